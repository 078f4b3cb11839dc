"""The mean and covariance of a classifier's weights, by expectation propagation (PRML 10.7).

Where classes are nearly separable the posterior is skewed: weights can grow, but cannot shrink.
Laplace's Gaussian is symmetric about the mode, so it gives a few percent to weights of the wrong
sign, and (4.155) then leaves no probability under that. A Gaussian with the posterior's own moments
lies further out, and has no such tail.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from prml_jax.iterate import Status, first_status, iterate
from prml_jax.numerics import loops
from prml_jax.numerics.floats import epsilon
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Params, Rows, prepare
from prml_jax.rvm.inference import Posterior, posterior, predictive
from prml_jax.rvm.laplace import LogConcave, quadratic_rows

# All rows' factors are refined at once, which overshoots. At full steps most separable sets cycle.
LONGEST_STEP = 0.7
# Sweeps end when no activation's mean has further to go than this share of its deviation.
TOLERANCE = 0.02
MOST_SWEEPS = 200


class Smoothable(LogConcave, Protocol):
    def smoothed(self, mean: Array, variance: Array, t: Array) -> tuple[Array, Array]:
        """`slope_and_curvature`, in the mean, of ln ∫ p(t | a) N(a | mean, variance) da."""


class Factors(NamedTuple):
    """For each row, exp(shift·a − precision·a²/2), which stands for its likelihood, (10.203)."""

    precision: Float[Array, " N"]
    shift: Float[Array, " N"]


def matched(likelihood: Smoothable, mean: Array, variance: Array, t: Array) -> Factors:
    """The factors that give N(a | mean, variance) the moments that p(t | a) would, (10.207)."""
    slope, curvature = likelihood.smoothed(mean, variance, t)
    narrowing = 1 - variance * curvature
    return Factors(curvature / narrowing, (slope + mean * curvature) / narrowing)


@on_any_device
def propagate(
    likelihood: Smoothable,
    laplace: Posterior,
    alpha: Float[Array, " K"],
    rows: Rows,
    fit_intercept: ArrayLike,
    tolerance: float = TOLERANCE,
) -> Posterior:
    """Refine the factors, from those of the Laplace approximation, until the moments settle."""
    used = rows.weights > 0

    def sweep(state: tuple) -> tuple[tuple, Array, Array]:
        factors, _, last_mean, last_move, step = state
        # The prior times the factors, (10.204), is a regression's posterior.
        regression = quadratic_rows(
            rows, jnp.zeros_like(last_mean), factors.shift, factors.precision
        )
        data = prepare(*regression, fit_intercept=fit_intercept)
        gaussian = posterior(Params(alpha, jnp.ones((), alpha.dtype)), data)
        mean, variance = predictive(gaussian, rows.design)
        variance = jnp.maximum(variance - 1, epsilon(mean))  # less the regression's unit noise

        # The cavity, (10.205), lacks one copy of the row's factor.
        own = jnp.minimum(rows.weights, 1) * variance
        left = jnp.maximum(1 - own * factors.precision, epsilon(mean) ** 0.5)
        new = matched(
            likelihood, (mean - own * factors.shift) / left, variance / left, rows.targets
        )

        move = jnp.where(used, (mean - last_mean) * lax.rsqrt(variance), 0)
        settled = jnp.abs(move).max() <= tolerance * step
        # A move that turns back has overshot.
        step = jnp.minimum(jnp.where(move @ last_move < 0, 0.5, 1.25) * step, LONGEST_STEP)
        factors = jax.tree.map(lambda old, new: old + step * (new - old), factors, new)
        status = first_status((settled, Status.CONVERGED))
        return (factors, gaussian, mean, move, step), gaussian.target_mean, status

    mode = predictive(laplace, rows.design)[0]
    slope, curvature = likelihood.slope_and_curvature(mode, rows.targets)
    unknown = jnp.full_like(mode, jnp.nan)
    start = Factors(curvature, slope + curvature * mode), laplace, unknown, unknown
    (_, gaussian, *_), info = iterate(
        sweep,
        (*start, jnp.full((), LONGEST_STEP, mode.dtype)),
        status=first_status((~jnp.isfinite(laplace.log_evidence), Status.BREAKDOWN)),
        objective=laplace.target_mean,
        max_iter=MOST_SWEEPS,
    )
    gaussian = gaussian._replace(log_evidence=laplace.log_evidence)
    return loops.where(info.status == Status.BREAKDOWN, laplace, gaussian)
