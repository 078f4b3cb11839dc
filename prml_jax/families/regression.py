"""Sparse regression: targets, predictions, intervals and draws."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from prml_jax.data.arrays import first_bad_cell
from prml_jax.data.datasets import Datasets
from prml_jax.data.parameters import COUNT, SHARE, generator, require
from prml_jax.families.intervals import student_interval
from prml_jax.families.jobs import Query
from prml_jax.families.sparse import Sparse
from prml_jax.rvm import intervals
from prml_jax.rvm.model import curves, predict


@dataclasses.dataclass(frozen=True)
class Regression(Sparse):
    def with_targets(self, data: Datasets, y: Any) -> Datasets:
        targets = data.align(y, "y")
        if targets.ndim > 2 or targets.size == 0:
            raise ValueError(f"y must hold one or more numbers a row, got {targets.shape[1:]}")
        return dataclasses.replace(data, y=targets)

    @property
    def methods(self) -> Mapping[str, Callable[..., Any]]:
        return {
            "predict": self._predict,
            "predict_interval": self._interval,
            "sample_y": self._sample,
        }

    def _predict(self, query: Query, return_std: bool) -> Any:
        mean, deviation = self.apply(query, predict, (), ())
        return (mean, deviation) if return_std else mean

    def _interval(self, query: Query, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        require("coverage", coverage, SHARE)
        learned = (np.isnan(self.settings.noise_variance),)
        student = self.apply(
            query, intervals.student, (), (), (), shared=lambda _: learned, training=True
        )
        return student_interval(coverage, *student)

    def _sample(self, query: Query, n_samples: int, random_state: Any, noise: bool) -> np.ndarray:
        """For one dataset."""
        require("n_samples", n_samples, COUNT)
        normal, results = generator(random_state).standard_normal, query.results

        def weights(target: int) -> tuple:
            return (normal((len(results[target].model.alpha) + 1, n_samples)),)

        (draws,) = self.apply(query, curves, (n_samples,), shared=weights)
        deviation = results.column(lambda fit: fit.model.posterior.noise_variance) ** 0.5
        return draws + noise * deviation[:, None] * normal(draws.shape)

    def score(self, query: Query) -> np.ndarray:
        data = query.data
        ragged, predictions = data.ragged, self._predict(query, False).reshape(len(data.X), -1)
        y = np.asarray(data.y, float).reshape(len(data.X), -1)
        if y.shape != predictions.shape:
            raise ValueError(f"y has {y.shape[1]} targets, but {predictions.shape[1]} were fitted")
        weights = data.row_weights[:, None]
        owners = ragged.owners()
        y = np.where(weights > 0, y, 0)
        if text := first_bad_cell(y, ~np.isfinite(y) & (query.chosen[owners, None] >= 0), "y"):
            raise ValueError(text)
        with np.errstate(all="ignore"):
            mean = ragged.sums(weights * y) / ragged.sums(weights)
            residual = ragged.sums(weights * (y - predictions) ** 2)
            total = ragged.sums(weights * (y - mean[owners]) ** 2)
            # scikit-learn's values for constant targets.
            scores = np.where(total > 0, 1 - residual / total, residual == 0)
        return np.where(ragged.sizes > 1, scores.mean(1), np.nan)
