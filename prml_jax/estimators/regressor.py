"""What `RVR` and `ARDRegressor` share: targets, predictions, intervals and draws."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from prml_jax.batch.results import Results
from prml_jax.batch.rows import Query
from prml_jax.estimators.intervals import student_interval
from prml_jax.estimators.jobs import Job
from prml_jax.estimators.layouts import Datasets
from prml_jax.estimators.outcomes import Outcome, first_bad_cell
from prml_jax.estimators.parameters import (
    COUNT,
    POSITIVE,
    SHARE,
    generator,
    one_of,
    require,
)
from prml_jax.estimators.sparse import SparseEstimator
from prml_jax.rvm import intervals, prediction
from prml_jax.rvm.machines import REGRESSION


class SparseRegressor(MultiOutputMixin, RegressorMixin, SparseEstimator):
    """t = wᵀφ(x) + noise, with a precision α for each weight, set by the evidence (PRML 7.2.1)."""

    _rules = {**SparseEstimator._rules, "noise_variance": POSITIVE | one_of(None)}  # noqa: RUF012
    _task = REGRESSION

    noise_variance: float | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Maximise the evidence. Each column of a 2-D y gets its own model. Weights count rows."""
        return self._fit_one(X, y, sample_weight)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean, (7.90), and if asked the root of its variance, (7.91)."""
        return self._predict(self._query(X)[0], return_std)

    def predict_interval(self, X: Any, coverage: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds for new targets.

        Unlike (7.91), these allow for the noise being an estimate and widen away from the data.
        """
        return self._predict_interval(self._query(X)[0], coverage)

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = None, *, noise: bool = True
    ) -> np.ndarray:
        """Joint draws from the posterior predictive, along the last axis.

        Each draw has one set of weights, so without `noise` it is a smooth curve through X.
        """
        query, _ = self._query(X)
        require("n_samples", n_samples, COUNT)
        normal = generator(random_state).standard_normal
        draws = []
        for target in range(self._schema.n_targets):
            model = self._results[target].model
            shared = (normal((len(model.alpha) + 1, n_samples)),)
            (curves,) = self._map_target(query, target, prediction.curves, [(n_samples,)], shared)
            draws.append(
                curves + noise * model.posterior.noise_variance**0.5 * normal(curves.shape)
            )
        return self._stack_targets(draws)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions, averaged over the targets."""
        return self._score_one(X, y, sample_weight)

    def _with_targets(self, data: Datasets, y: Any) -> Datasets:
        targets = data.align(y, "y")
        if targets.ndim > 2 or targets.size == 0:
            raise ValueError(f"y must hold one or more numbers a row, got {targets.shape[1:]}")
        return dataclasses.replace(data, y=targets)

    def _fit_batch(self, job: Job) -> Results:
        noise = np.nan if self.noise_variance is None else float(self.noise_variance)
        return self._fit_targets(job, job.data.y, noise)

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        beta = float(1 / outcome.model.posterior.noise_variance)
        return super()._attributes(outcome) | {"beta_": beta}

    def _certificate(self) -> Any:
        from prml_jax.estimators.certificates import regression_certificate

        settings = self._fitted_settings
        fixed_noise = settings["noise_variance"] is not None
        return regression_certificate(self._bases, settings["fit_intercept"], fixed_noise)

    def _summary(self, results: Results) -> dict[str, np.ndarray]:
        noise = results.column(lambda fit: fit.model.posterior.noise_variance)
        return super()._summary(results) | {"noise_std": noise**0.5}

    def _predict(self, query: Query, return_std: bool) -> Any:
        mean, deviation = self._map(query, prediction.predict, 2)
        return (mean, deviation) if return_std else mean

    def _predict_interval(self, query: Query, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        require("coverage", coverage, SHARE)
        learned = self._fitted_settings["noise_variance"] is None
        return student_interval(coverage, *self._map(query, intervals.student, 3, learned))

    def _scores(self, query: Query, data: Datasets) -> np.ndarray:
        ragged, predictions = data.ragged, self._predict(query, False).reshape(len(data.X), -1)
        y = np.asarray(data.y, float).reshape(len(data.X), -1)
        if y.shape != predictions.shape:
            raise ValueError(f"y has {y.shape[1]} targets, but {predictions.shape[1]} were fitted")
        weights = (np.ones(len(y)) if data.weights is None else data.weights)[:, None]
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
