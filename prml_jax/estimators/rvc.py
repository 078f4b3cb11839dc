"""The `RVC` estimator."""

from collections.abc import Callable
from typing import Any

from prml_jax.estimators.classifier import SparseClassifier
from prml_jax.estimators.kernel_machine import KernelMachine
from prml_jax.rvm.rounds import Solver


class RVC(KernelMachine, SparseClassifier):
    """Relevance vector classification (PRML 7.2.3).

    The parameters are `RVR`'s, less `noise_variance`. Each of the `max_iter` rounds finds the
    weights' mode, and then updates α as if for the regression (7.117)-(7.119) at that mode.

    Attributes:
        classes_: the labels, sorted.
        relevance_, relevance_vectors_, alpha_, gamma_: as in `RVR`.
        dual_coef_, intercept_: the posterior mode, (7.112). Positive favours the second class.
        covariance_: the Laplace covariance, (7.113), with the intercept last if there is one.
        log_evidence_: (7.114).
        n_iter_, converged_, status_: how the fit went.

    With more than two classes, each is fitted against the rest, and each attribute has one entry
    for each class, bar `converged_` and `status_`.
    """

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
        self.max_candidates = max_candidates
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.device = device
        self.dtype = dtype
