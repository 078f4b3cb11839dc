"""The `RVR` estimator."""

from collections.abc import Callable
from typing import Any

from prml_jax.estimators.kernel_machine import KernelMachine
from prml_jax.estimators.regressor import SparseRegressor
from prml_jax.rvm.rounds import Solver


class RVR(KernelMachine, SparseRegressor):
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

    _rules = {**SparseRegressor._rules, **KernelMachine._rules}  # noqa: RUF012

    def __init__(
        self,
        kernel: str | Callable = "rbf",
        gamma: Any = "evidence",
        fit_intercept: bool = True,
        solver: Solver = "sequential",
        *,
        degree: int = 3,
        coef0: float = 1.0,
        nu: float = 1.5,
        noise_variance: float | None = None,
        max_candidates: int | None = None,
        tol: float = 1e-6,
        max_iter: int = 10_000,
        warm_start: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.degree = degree
        self.coef0 = coef0
        self.nu = nu
        self.noise_variance = noise_variance
        self.max_candidates = max_candidates
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.device = device
        self.dtype = dtype
