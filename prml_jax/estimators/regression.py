"""`RVR` and `ARDRegressor`."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from prml_jax.data.parameters import POSITIVE, one_of
from prml_jax.estimators.sparse import KERNEL_RULES, SPARSE_RULES, SparseEstimator, kernel_design
from prml_jax.families.designs import Columns
from prml_jax.families.jobs import Outcome
from prml_jax.families.regression import Regression
from prml_jax.rvm.likelihoods.gaussian import GAUSSIAN
from prml_jax.rvm.solver import Solver

REGRESSION_RULES = {**SPARSE_RULES, "noise_variance": POSITIVE | one_of(None)}


class SparseRegressor(MultiOutputMixin, RegressorMixin, SparseEstimator):
    """t = wᵀφ(x) + noise, with a precision α for each weight, set by the evidence (PRML 7.2.1)."""

    noise_variance: float | None
    solver: Solver

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Maximise the evidence. Each column of a 2-D y gets its own model. Weights count rows."""
        return self._fit(X, y, sample_weight)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean, (7.90), and if asked the root of its variance, (7.91)."""
        return self._apply("predict", X, return_std)

    def predict_interval(self, X: Any, coverage: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds for new targets.

        Unlike (7.91), these allow for the noise being an estimate and widen away from the data.
        """
        return self._apply("predict_interval", X, coverage)

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = None, *, noise: bool = True
    ) -> np.ndarray:
        """Joint draws from the posterior predictive, along the last axis.

        Each draw has one set of weights, so without `noise` it is a smooth curve through X.
        """
        return self._apply("sample_y", X, n_samples, random_state, noise)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions, averaged over the targets."""
        return float(self._scores(self._query(X), y, sample_weight)[0])

    def _regression(self, design: Columns) -> Regression:
        noise = np.nan if self.noise_variance is None else float(self.noise_variance)
        return Regression(GAUSSIAN, design, self.solver, self._settings(noise))


@dataclass(eq=False, repr=False)
class RVR(SparseRegressor):
    """Relevance vector regression (PRML 7.2.1).

    Args:
        kernel: "rbf", "laplacian", "matern", "linear", "poly", "precomputed", or a function that
            takes two tables and returns the kernel between their rows.
        gamma: a number or one for each column, in the data's units; "scale", 1/(D var) for each
            column; "evidence", the best of a ladder of multiples of "scale"; or "ard", each
            column's width learned by gradient from there.
        fit_intercept: add a constant with a flat prior.
        solver: "sequential", "mackay" or "em".
        degree, coef0: of the polynomial kernel.
        nu: the order of the Matérn kernel: 0.5, 1.5 or 2.5.
        noise_variance: fix 1/β at this. None learns it.
        max_candidates: the most rows that are tried as relevance vectors. None means all of up to
            8,192 rows, and then as many as keep the design matrix to half a GiB.
        tol: the nats that may be left to gain. The sequential solver goes on to steps of a
            ten-thousandth of this, since it can be crossing a plateau.
        max_iter: the most rounds of the solver.
        warm_start: start from the last fit's vectors and noise.
        device: a JAX device or a name such as "gpu:1". None means JAX's default.
        dtype: None means float64, or float32 on a TPU.

    Attributes:
        relevance_: the numbers of the rows that were kept, and `relevance_vectors_` those rows.
        alpha_, beta_: the precision of each kept weight, and of the noise.
        dual_coef_, intercept_: the posterior mean, (7.82).
        covariance_: the posterior covariance, (7.83), with the intercept last if there is one.
        gamma_: a number, or one for each column where the columns' widths can differ.
        log_evidence_: (7.85) with all constants.
        n_iter_, converged_, status_: how the fit went.

    With several targets, each attribute has one entry for each, bar `converged_` and `status_`.
    """

    _rules = REGRESSION_RULES | KERNEL_RULES

    kernel: str | Callable = "rbf"
    gamma: Any = "evidence"
    fit_intercept: bool = True
    solver: Solver = "sequential"
    _: KW_ONLY
    degree: int = 3
    coef0: float = 1.0
    nu: float = 1.5
    noise_variance: float | None = None
    max_candidates: int | None = None

    def _make_family(self) -> Regression:
        return self._regression(kernel_design(self))


@dataclass(eq=False, repr=False)
class ARDRegressor(SparseRegressor):
    """Linear regression that keeps only the columns for which there is evidence (PRML 7.2).

    This is the RVM with the columns of X as its bases. Its parameters are `RVR`'s.

    Attributes:
        coef_, coef_std_: each column's posterior mean and deviation; zero if it was pruned.
        relevance_: the numbers of the columns that were kept.
        alpha_, dual_coef_, covariance_: as in `RVR`, for the kept columns.
        beta_, intercept_, log_evidence_, n_iter_, converged_, status_: as in `RVR`.
    """

    _rules = REGRESSION_RULES

    fit_intercept: bool = True
    solver: Solver = "sequential"
    _: KW_ONLY
    noise_variance: float | None = None

    def _make_family(self) -> Regression:
        return self._regression(Columns())

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        attributes = super()._attributes(outcome)
        kept = attributes["relevance_"]
        coef, deviation = np.zeros((2, self._schema.n_features))
        coef[kept] = attributes["dual_coef_"]
        deviation[kept] = np.sqrt(np.diagonal(attributes["covariance_"])[: len(kept)])
        return attributes | {"coef_": coef, "coef_std_": deviation}
