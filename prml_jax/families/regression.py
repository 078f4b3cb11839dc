"""Sparse regression: predictions, intervals and draws."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from prml_jax.batch.results import Results
from prml_jax.data.datasets import Schema
from prml_jax.data.parameters import COUNT, generator, require
from prml_jax.families import process
from prml_jax.families.intervals import student_interval
from prml_jax.families.jobs import Outcome, Query
from prml_jax.families.sparse import Sparse
from prml_jax.rvm import twin
from prml_jax.rvm.model import SparseModel, curves, predict


def _without_twin(model: SparseModel, inputs: Any, noise_variance: Any) -> tuple:
    return twin.student(model, None, inputs, noise_variance)


def _has_twin(query: Query) -> bool:
    outcome = query.results.blocks[0]
    return isinstance(outcome.training, twin.Training) and outcome.model.centres.kernel.stationary


@dataclasses.dataclass(frozen=True)
class Regression(Sparse):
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

    def _with_training(self, outcome: Outcome, X: np.ndarray) -> tuple:
        model, inputs = self.design.for_prediction(outcome, X)
        return model, outcome.training, inputs

    def _interval(self, query: Query, coverage: Any) -> tuple[np.ndarray, np.ndarray]:
        noise, shapes = self.settings.noise_variance, ((), (), ())
        if _has_twin(query):
            student = process.map_with_rows(query, twin.student, self._with_training, shapes, noise)
        else:
            student = self.apply(query, _without_twin, *shapes, shared=lambda _: (noise,))
        return student_interval(coverage, *student)

    def _sample(self, query: Query, n_samples: int, random_state: Any, noise: bool) -> np.ndarray:
        """For one dataset. Without a twin, the weights are drawn from (7.81)."""
        if _has_twin(query):
            how = twin.student, twin.covariance, self._with_training, self.settings.noise_variance
            return process.draw(query, *how, n_samples, random_state, noise)  # type: ignore[arg-type]
        require("n_samples", n_samples, COUNT)
        normal, results = generator(random_state).standard_normal, query.results

        def weights(target: int) -> tuple:
            return (normal((len(results[target].model.alpha) + 1, n_samples)),)

        (draws,) = self.apply(query, curves, (n_samples,), shared=weights)
        deviation = results.column(lambda fit: fit.model.posterior.noise_variance) ** 0.5
        return draws + noise * deviation[:, None] * normal(draws.shape)

    def summary(self, results: Results, schema: Schema) -> dict[str, np.ndarray]:
        columns = super().summary(results, schema)
        if all(block.model.twin is not None for block in results.blocks):
            columns["outliers"] = results.column(
                lambda fit: process.discounted(fit.model.twin, fit.training).sum(1)
            )
        return columns
