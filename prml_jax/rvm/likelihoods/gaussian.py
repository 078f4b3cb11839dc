"""Regression: p(t | a) = N(t | a, β⁻¹), (7.76)."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from prml_jax.iterate import Info
from prml_jax.numerics.floats import epsilon
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Params, Rows, in_few_rows, kept_first, mixed, prepare, restrict
from prml_jax.rvm.inference import Posterior, posterior, predictive
from prml_jax.rvm.likelihoods.base import Likelihood
from prml_jax.rvm.model import Settings, SparseModel
from prml_jax.rvm.solver import Solver
from prml_jax.rvm.solver.evidence import maximise_evidence

# A lone far row can be extrapolated wildly, and must not choose the width for all the rest. So a
# row's error counts for no more than the mean's does, plus this many times the targets' variance.
WILDEST_ERROR = 4.0


def _left_out_error(weights: Posterior, rows: Rows, spread: Array) -> Float[Array, ""]:
    """The mean squared error in predicting each row from the others, with α and β held."""
    mean, variance = predictive(weights, rows.design)
    share = jnp.maximum(2 - variance / weights.noise_variance, epsilon(variance) ** 0.5)
    most = (rows.targets - weights.target_mean) ** 2 + WILDEST_ERROR * spread
    squares = jnp.where(
        rows.weights > 0, jnp.minimum(((rows.targets - mean) / share) ** 2, most), 0
    )
    return jnp.maximum((rows.weights * squares).sum() / rows.weights.sum(), weights.noise_variance)


@dataclasses.dataclass(frozen=True)
class GaussianNoise(Likelihood):
    is_gaussian: ClassVar[bool] = True

    @on_any_device
    def fit(
        self,
        rows: Rows,
        start: Params | None,
        settings: Settings,
        solver: Solver,
        slots: int,
        mixing: Float[Array, "rank M"] | None = None,
    ) -> tuple[SparseModel, Info, Float[Array, ""]]:
        """With `mixing`, the design matrix is `rows.design @ mixing`, which is never formed.

        The merit averages the evidence with the leave-one-out log likelihood. Either alone picks
        worse widths than cross-validation does.
        """
        data = prepare(*rows, fit_intercept=settings.fit_intercept)
        data = data if mixing is None else mixed(in_few_rows(data), mixing)
        params, info = maximise_evidence(
            data, start, *settings[1:], solver=solver, n_slots=slots, history=0
        )
        basis = kept_first(params, slots)
        weights = posterior(Params(params.alpha[basis], params.beta), restrict(data, basis))
        spread = (data.targets**2).sum() / data.n_rows
        model = SparseModel(basis, params.alpha[basis], weights, data.n_rows, spread)
        kept = rows.design.T[basis].T if mixing is None else rows.design @ mixing[:, basis]
        error = _left_out_error(weights, rows._replace(design=kept), spread)
        return model, info, (info.objective - data.n_rows / 2 * jnp.log(error)) / 2

    def log_evidence(self, params: Params, rows: Rows, settings: Settings) -> Float[Array, ""]:
        return posterior(params, prepare(*rows, fit_intercept=settings.fit_intercept)).log_evidence


GAUSSIAN = GaussianNoise()
