"""The parameters and attributes that `RVR`, `RVC` and `ARDRegressor` share."""

from dataclasses import replace
from typing import Any, get_args

import numpy as np

from prml_jax.data.parameters import COUNT, FLAG, NUMBER, POSITIVE, Rule, one_of
from prml_jax.estimators.base import ITERATION_RULES, IterativeEstimator
from prml_jax.families.designs import Columns, KernelFunction, KernelMatrix, NamedKernel
from prml_jax.families.jobs import Outcome
from prml_jax.families.sparse import Sparse
from prml_jax.gp import Options
from prml_jax.rvm.kernels import KERNEL_NAMES, MATERN_ORDERS, Kernel
from prml_jax.rvm.model import Settings
from prml_jax.rvm.solver import Solver

SPARSE_RULES = {**ITERATION_RULES, "fit_intercept": FLAG, "solver": one_of(*get_args(Solver))}
ONE_FOR_EACH_COLUMN = Rule(
    "one number from 0 for each column",
    lambda gamma: np.ndim(gamma) == 1 and all(g == 0 or POSITIVE.admits(g) for g in gamma),
)
KERNEL_RULES = {
    "kernel": one_of(*KERNEL_NAMES, "precomputed") | Rule("a function of two tables", callable),
    "gamma": one_of("evidence", "scale", "ard") | POSITIVE | ONE_FOR_EACH_COLUMN,
    "max_candidates": COUNT | one_of(None),
    "degree": COUNT,
    "coef0": NUMBER,
    "nu": one_of(*MATERN_ORDERS),
}


def kernel_design(model: Any, options: Options) -> Columns:
    """The design that an estimator's kernel parameters describe, given its `options` for a twin."""
    if callable(model.kernel) or model.kernel == "precomputed":
        if 1 in (options.trend, options.student):
            raise ValueError('trend=True and likelihood="student" need a named kernel')
        return KernelFunction(model.kernel) if callable(model.kernel) else KernelMatrix()
    width = model.gamma if isinstance(model.gamma, str) else None
    gamma = 1.0 if width else np.asarray(model.gamma, float)
    kernel = Kernel(model.kernel, gamma, float(model.coef0), int(model.degree), float(model.nu))
    design = NamedKernel(
        kernel, width, model.max_candidates and int(model.max_candidates), bool(options.trend == 1)
    )
    if design.chooses_width:
        options = options._replace(own_widths=1.0) if width == "ard" else options
        return replace(design, trend=bool(options.trend != 0), twin=options)
    # With a given width, "auto" means the book's model.
    return replace(design, twin=options if options.student == 1 else None)


class SparseEstimator(IterativeEstimator):
    _family: Sparse

    fit_intercept: bool

    def _settings(self, noise_variance: float) -> Settings:
        return Settings(self.fit_intercept, noise_variance, float(self.tol), self.max_iter)

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        model = self._family.design.unshifted(outcome.model, outcome.shift)
        kept, posterior, D = np.isfinite(model.alpha), model.posterior, self._schema.n_features
        slopes: Any = np.zeros((len(kept), D))
        if model.centres is not None and model.centres.slopes is not None:
            # Lines are reported about x = 0, and apart from the kernels.
            slopes, vectors = model.centres.slopes[:, :D], model.centres.vectors[:, :D]
            posterior = posterior._replace(
                design_mean=posterior.design_mean + (slopes * vectors).sum(1)
            )
        kept &= ~slopes.any(1)
        linear = model.centres is not None and model.centres.kernel.name == "linear"
        if linear:
            # Each basis is a plane through the origin that the fit chose, which is moved to x = 0.
            kernel, origin, vectors, _ = model.centres  # type: ignore[misc]
            planes = kept[:, None] * kernel.gamma * (vectors - origin)
            posterior = posterior._replace(design_mean=posterior.design_mean + planes @ origin)
        attributes = {
            "relevance_": model.basis[kept].astype(np.intp),
            "alpha_": model.alpha[kept].astype(float),
            "dual_coef_": posterior.mean[kept].astype(float),
            "intercept_": float(posterior.intercept) + float(outcome.shift.targets),  # type: ignore[arg-type]
            "covariance_": posterior.joint_covariance(kept, self.fit_intercept),
        }
        if linear:
            attributes["coef_"] = np.asarray(posterior.mean @ (planes[:, :D] + slopes), float)
        if "trend" in self._rules and model.centres is not None:
            attributes["trend_"] = np.asarray(posterior.mean @ slopes, float)
        if self._family.likelihood.is_gaussian:
            attributes["beta_"] = float(1 / posterior.noise_variance)
        if model.centres is not None:
            gamma = np.asarray(model.centres.kernel.gamma, float)[:D]
            one = D == 1 or NUMBER.admits(self._fitted_settings["gamma"])
            attributes["gamma_"] = float(gamma[0]) if one else gamma
            attributes["relevance_vectors_"] = np.array(model.centres.vectors[kept, :D], float)
        elif outcome.training is not None:
            attributes["relevance_vectors_"] = outcome.training[kept]
        return attributes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = getattr(self, "kernel", None) == "precomputed"
        return tags
