"""The `ARDRegressor` estimator."""

from typing import Any

import numpy as np

from prml_jax.estimators.bases import Bases
from prml_jax.estimators.outcomes import Outcome
from prml_jax.estimators.regressor import SparseRegressor
from prml_jax.rvm.rounds import Solver


class ARDRegressor(SparseRegressor):
    """Linear regression that keeps only the columns for which there is evidence (PRML 7.2).

    This is the RVM with the columns of X as its bases. Its parameters are `RVR`'s.

    Attributes:
        coef_, coef_std_: each column's posterior mean and deviation; zero if it was pruned.
        relevance_: the numbers of the columns that were kept.
        alpha_, dual_coef_, covariance_: as in `RVR`, for the kept columns.
        beta_, intercept_, log_evidence_, n_iter_, converged_, status_: as in `RVR`.
    """

    def __init__(
        self,
        fit_intercept: bool = True,
        solver: Solver = "sequential",
        *,
        noise_variance: float | None = None,
        tol: float = 1e-6,
        max_iter: int = 10_000,
        warm_start: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.noise_variance = noise_variance
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.device = device
        self.dtype = dtype

    def _make_bases(self) -> Bases:
        return Bases(ignores_offsets=self.fit_intercept)

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        attributes = super()._attributes(outcome)
        kept = attributes["relevance_"]
        coef, deviation = np.zeros((2, self._schema.n_features))
        coef[kept] = attributes["dual_coef_"]
        deviation[kept] = np.sqrt(np.diagonal(attributes["covariance_"])[: len(kept)])
        return attributes | {"coef_": coef, "coef_std_": deviation}
