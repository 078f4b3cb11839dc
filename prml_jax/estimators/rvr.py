"""The `RVR` estimator."""

from collections.abc import Callable
from typing import Any

import numpy as np

from prml_jax.batch.results import Results
from prml_jax.estimators.base import Estimator, Schema
from prml_jax.estimators.bases import Bases, KernelFunction, KernelMatrix, NamedKernel
from prml_jax.estimators.outcomes import Outcome
from prml_jax.estimators.parameters import COUNT, NUMBER, POSITIVE, Rule, one_of
from prml_jax.estimators.regressor import SparseRegressor
from prml_jax.rvm.kernels import KERNEL_NAMES, MATERN_ORDERS, Kernel
from prml_jax.rvm.machines import Width
from prml_jax.rvm.solver import Solver
from prml_jax.rvm.width import Ladder

FUNCTION = Rule("a function of two tables", callable)
ONE_FOR_EACH_COLUMN = Rule(
    "one number from 0 for each column",
    lambda gamma: np.ndim(gamma) == 1 and all(g == 0 or POSITIVE.admits(g) for g in gamma),
)
LADDERS = {"poly": Ladder(-4, 4), "linear": Ladder(0, 0)}
STATIONARY_LADDER = Ladder(-4, 40)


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
        tol: stop when no step gains this much, in nats.
        max_iter: the most rounds of the solver.
        warm_start: start from the last fit's vectors, noise and width.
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

    _rules = {  # noqa: RUF012
        **SparseRegressor._rules,
        "kernel": one_of(*KERNEL_NAMES, "precomputed") | FUNCTION,
        "gamma": one_of("evidence", "scale", "ard") | POSITIVE | ONE_FOR_EACH_COLUMN,
        "max_candidates": COUNT | one_of(None),
        "degree": COUNT,
        "coef0": NUMBER,
        "nu": one_of(*MATERN_ORDERS),
    }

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

    @property
    def _takes_kernel_matrices(self) -> bool:
        return self.kernel == "precomputed"

    def _make_bases(self) -> Bases:
        if callable(self.kernel):
            return KernelFunction(function=self.kernel)
        if self._takes_kernel_matrices:
            return KernelMatrix()
        relative = isinstance(self.gamma, str)
        gamma = 1.0 if relative else np.asarray(self.gamma, float)
        kernel = Kernel(self.kernel, gamma, float(self.coef0), int(self.degree), float(self.nu))
        searches = relative and self.gamma != "scale"
        return NamedKernel(
            ignores_offsets=kernel.stationary or (relative and self.fit_intercept),
            kernel=kernel,
            width=Width(
                relative, LADDERS.get(self.kernel, STATIONARY_LADDER) if searches else Ladder(0, 0)
            ),
            each_column=searches and self.gamma == "ard",
            max_candidates=self.max_candidates and int(self.max_candidates),
        )

    def _can_start_from(self, other: Estimator, schema: Schema) -> bool:
        if self._takes_kernel_matrices:
            schema = schema._replace(n_features=other._schema.n_features)
        if not super()._can_start_from(other, schema):
            return False
        kernel, gamma = (other._fitted_settings[name] for name in ("kernel", "gamma"))
        same_search = not isinstance(self.gamma, str) or self.gamma == str(gamma)
        return kernel == self.kernel and same_search

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        attributes = super()._attributes(outcome)
        kept, D = len(attributes["relevance_"]), self._schema.n_features
        centres = self._bases.unshifted(outcome.model, outcome.shift).centres
        if centres is not None:
            gamma = np.asarray(centres.kernel.gamma, float)[:D]
            attributes["gamma_"] = float(gamma[0]) if D == 1 or NUMBER.admits(self.gamma) else gamma
            attributes["relevance_vectors_"] = np.array(centres.vectors[:kept, :D], float)
        elif outcome.training is not None:
            attributes["relevance_vectors_"] = outcome.training[:kept].copy()
        return attributes

    def _summary(self, results: Results) -> dict[str, np.ndarray]:
        summary = super()._summary(results)
        if isinstance(self._bases, NamedKernel) and self._schema.n_features == 1:
            summary["gamma"] = results.column(lambda fit: fit.model.centres.kernel.gamma[:, 0])
        return summary

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._takes_kernel_matrices
        return tags
