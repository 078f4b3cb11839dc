"""The Laplace approximation to the weight posterior at given α (PRML 7.2.3, 4.4).

It serves any likelihood that is log-concave in the activation a = wᵀφ + intercept.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from prml_jax.iterate import Status, first_status, iterate
from prml_jax.numerics import loops
from prml_jax.numerics.floats import epsilon, positive_or
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Data, Params, Rows, prepare
from prml_jax.rvm.inference import Posterior, posterior, predictive

# Bounds that only a fit which has broken down reaches.
MOST_NEWTON_STEPS, MOST_HALVINGS = 100, 40


class LogConcave(Protocol):
    """p(t | a), for each row."""

    def log_likelihood(self, a: Array, t: Array) -> Array: ...

    def slope_and_curvature(self, a: Array, t: Array) -> tuple[Array, Array]:
        """The first derivative of `log_likelihood` in a, and minus the second."""

    def has_mode(self, rows: Rows) -> Bool[Array, ""]:
        """Whether these targets bound an intercept with a flat prior."""

    def first_activations(self, null: Array, t: Array) -> Array:
        """Where to linearise first, given the activations of the model with no basis."""
        return null


class Point(NamedTuple):
    """Weights, and the activation that they give each row."""

    weights: Float[Array, " K"]
    activations: Float[Array, " N"]


def quadratic_rows(rows: Rows, activations: Array, slope: Array, curvature: Array) -> Rows:
    """The regression with unit noise that has this slope and curvature at `activations`.

    Its row weights are B of (7.111) and its targets are t̂ = Φw + B⁻¹(t − y), (7.117).
    """
    # Far on the wrong side, a row's t̂ would swamp all the others. The slope stays exact.
    curvature = jnp.maximum(curvature, epsilon(slope) ** 0.5 * jnp.abs(slope))
    counts = curvature > epsilon(slope) ** 2
    targets = activations + slope / jnp.where(counts, curvature, 1)
    return Rows(rows.design, targets, jnp.where(counts, rows.weights * curvature, 0))


def linearise(likelihood: LogConcave, activations: Float[Array, " N"], rows: Rows) -> Rows:
    derivatives = likelihood.slope_and_curvature(activations, rows.targets)
    return quadratic_rows(rows, activations, *derivatives)


def as_regression(
    likelihood: LogConcave, activations: Float[Array, " N"], rows: Rows, fit_intercept: ArrayLike
) -> Data:
    """`linearise` as `Data`, on which (7.85) with β = 1 is (7.118) up to a constant."""
    data = prepare(*linearise(likelihood, activations, rows), fit_intercept=fit_intercept)
    return data._replace(n_rows=rows.weights.sum())


def _log_posterior(likelihood: LogConcave, point: Point, alpha: Array, rows: Rows) -> Array:
    """(7.109), from activations that are already at hand."""
    fit = rows.weights @ likelihood.log_likelihood(point.activations, rows.targets)
    return fit - jnp.where(jnp.isinf(alpha), 0, alpha) @ point.weights**2 / 2


def _irls_step(
    likelihood: LogConcave, activations: Array, alpha: Array, rows: Rows, fit_intercept: ArrayLike
) -> tuple[Point, Posterior]:
    """One Newton step, by (7.110)-(7.111). At the mode it gives w* and Σ of (7.112)-(7.113).

    The posterior's evidence is (7.114) less (7.109), with the determinant taken at `activations`.
    """
    data = as_regression(likelihood, activations, rows, fit_intercept)
    gaussian = posterior(Params(alpha, jnp.ones((), alpha.dtype)), data)
    point = Point(gaussian.mean, predictive(gaussian, rows.design)[0])
    kept = jnp.isfinite(alpha)
    # ln|AΣ|, from Σ's root, which is triangular; then the intercept's own width.
    narrowing = jnp.diagonal(gaussian.root) ** 2 * jnp.where(kept, alpha, 1)
    volume = jnp.log(jnp.where(kept, narrowing, 1)).sum()
    volume += jnp.log(positive_or(2 * jnp.pi * data.intercept_leverage, 1))
    return point, gaussian._replace(log_evidence=volume / 2)


@on_any_device
def find_mode(
    likelihood: LogConcave,
    start: Point,
    alpha: Float[Array, " K"],
    rows: Rows,
    fit_intercept: ArrayLike,
    tol: ArrayLike,
) -> tuple[Point, Posterior]:
    """Newton's method from `start`, until a step promises less than `tol` nats."""
    precision = jnp.where(jnp.isinf(alpha), 0, alpha)

    def value_at(point: Point) -> Float[Array, ""]:
        return _log_posterior(likelihood, point, alpha, rows)

    def step(state: tuple[Point, Array, Posterior]) -> tuple[tuple, Array, Array]:
        old, value, _ = state
        new, gaussian = _irls_step(likelihood, old.activations, alpha, rows, fit_intercept)
        move = jax.tree.map(jnp.subtract, new, old)
        curvature = linearise(likelihood, old.activations, rows).weights
        promised = (curvature @ move.activations**2 + precision @ move.weights**2) / 2
        rounding = 16 * epsilon(value) * (1 + jnp.abs(value))

        def halve(trial: tuple[Point, Array, Array]) -> tuple[Point, Array, Array]:
            point = jax.tree.map(lambda a, b: (a + b) / 2, old, trial[0])
            return point, value_at(point), trial[2] + 1

        new, new_value, halvings = loops.while_loop(
            lambda trial: ~(trial[1] >= value - rounding) & (trial[2] < MOST_HALVINGS),
            halve,
            (new, value_at(new), jnp.int32(0)),
        )
        done = ((promised <= tol + rounding) & (halvings == 0)) | (new_value <= value)
        return (new, new_value, gaussian), new_value, first_status((done, Status.CONVERGED))

    # From a start that is worse than zero weights, every row can be saturated.
    origin = jax.tree.map(jnp.zeros_like, start)
    at_start, at_origin = value_at(start), value_at(origin)
    start, value = (
        loops.where(at_start > at_origin, start, origin),
        jnp.fmax(at_start, at_origin),
    )
    zeros, zero = jnp.zeros_like(alpha), jnp.zeros_like(value)
    blank = Posterior(zeros, jnp.diag(zeros), zero + 1, zeros, zero, zero, zero)
    (mode, value, gaussian), _ = iterate(
        step,
        (start, value, blank),
        status=first_status(),
        objective=value,
        max_iter=MOST_NEWTON_STEPS,
    )
    # The last step may have been shortened, so the Gaussian is moved to where it ended.
    intercept = rows.weights @ (mode.activations - rows.design @ mode.weights) / rows.weights.sum()
    level = jnp.where(fit_intercept, intercept, 0) + gaussian.design_mean @ mode.weights
    evidence = gaussian.log_evidence + value
    return mode, gaussian._replace(mean=mode.weights, target_mean=level, log_evidence=evidence)


@on_any_device
def approximation(
    likelihood: LogConcave, alpha: Float[Array, " M"], rows: Rows, fit_intercept: ArrayLike
) -> Posterior:
    """N(w | w*, Σ) of (7.112)-(7.113), and the evidence (7.114). Differentiable in α and Φ."""
    rows = rows.without_unused()
    origin = Point(jnp.zeros_like(alpha), jnp.zeros_like(rows.targets))
    mode, _ = find_mode(likelihood, origin, *lax.stop_gradient((alpha, rows)), fit_intercept, 0)
    # A Newton step from the mode stays there, and has the mode's own derivative.
    mode, _ = _irls_step(likelihood, mode.activations, alpha, rows, fit_intercept)
    mode, gaussian = _irls_step(likelihood, mode.activations, alpha, rows, fit_intercept)
    evidence = gaussian.log_evidence + _log_posterior(likelihood, mode, alpha, rows)
    return gaussian._replace(log_evidence=evidence)
