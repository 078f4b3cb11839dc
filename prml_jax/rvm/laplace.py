"""The Laplace approximation to a logistic model's weight posterior, at given α (PRML 7.2.3).

Rows hold the design matrix, targets that are 1 for the class and 0 for the rest, and frequencies.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from prml_jax import loops
from prml_jax.iterate import Status, first_status, iterate
from prml_jax.numerics import epsilon, full_precision, positive_or
from prml_jax.rvm.data import Data, Params, prepare
from prml_jax.rvm.inference import Posterior, posterior, predictive
from prml_jax.rvm.model import Rows

MOST_NEWTON_STEPS = 100
MOST_HALVINGS = 40


class Point(NamedTuple):
    """Weights, and the activation a = wᵀφ + intercept that they give each row."""

    weights: Float[Array, " K"]
    activations: Float[Array, " N"]


def linearise(activations: Float[Array, " N"], rows: Rows) -> Rows:
    """The regression with unit noise that has the same slope and curvature at `activations`.

    Its row weights are B of (7.111) and its targets are t̂ = Φw + B⁻¹(t − y), (7.117).
    """
    y, not_y = jax.nn.sigmoid(activations), jax.nn.sigmoid(-activations)
    error = rows.targets * not_y - (1 - rows.targets) * y
    # Far on the wrong side, a row's t̂ would swamp all the others. The slope stays exact.
    curvature = jnp.maximum(y * not_y, epsilon(error) ** 0.5 * error**2)
    counts = curvature > epsilon(error) ** 2
    targets = activations + error / jnp.where(counts, curvature, 1)
    return Rows(rows.inputs, targets, jnp.where(counts, rows.weights * curvature, 0))


def as_regression(activations: Float[Array, " N"], rows: Rows, fit_intercept: ArrayLike) -> Data:
    """`linearise` as `Data`, on which (7.85) with β = 1 is (7.118) up to a constant."""
    data = prepare(*linearise(activations, rows), fit_intercept=fit_intercept)
    return data._replace(n_rows=rows.weights.sum())


def without_unused(rows: Rows) -> Rows:
    """Zeros in the rows of no weight, which may hold anything."""
    used = rows.weights > 0
    return Rows(jnp.where(used, rows.inputs.T, 0).T, jnp.where(used, rows.targets, 0), rows.weights)


def _height(point: Point, alpha: Float[Array, " K"], rows: Rows) -> Float[Array, ""]:
    """(7.109), from activations already at hand and in terms that cannot cancel."""
    w, a = point
    loss = (
        jnp.log1p(jnp.exp(jnp.where(a > 0, -a, a)))
        + jnp.where(a > 0, 1 - rows.targets, -rows.targets) * a
    )
    return -rows.weights @ loss - jnp.where(jnp.isinf(alpha), 0, alpha) @ w**2 / 2


def newton_step(
    activations: Float[Array, " N"], alpha: Float[Array, " K"], rows: Rows, fit_intercept: ArrayLike
) -> tuple[Point, Posterior]:
    """One step of IRLS, by (7.110)-(7.111). At the mode it gives w* and Σ of (7.112)-(7.113).

    The posterior's evidence is (7.114), with the determinant taken at `activations`.
    """
    data = as_regression(activations, rows, fit_intercept)
    gaussian = posterior(Params(alpha, jnp.ones((), alpha.dtype)), data)
    point = Point(gaussian.mean, predictive(gaussian, rows.inputs)[0])
    kept = jnp.isfinite(alpha)
    # ln|AΣ|, from Σ's root, which is triangular.
    narrowing = jnp.diagonal(gaussian.root) ** 2 * jnp.where(kept, alpha, 1)
    volume = jnp.log(jnp.where(kept, narrowing, 1)).sum()
    volume += jnp.log(positive_or(2 * jnp.pi * data.intercept_leverage, 1))
    return point, gaussian._replace(log_evidence=_height(point, alpha, rows) + volume / 2)


@full_precision
def find_mode(
    start: Point, alpha: Float[Array, " K"], rows: Rows, fit_intercept: ArrayLike, tol: ArrayLike
) -> tuple[Point, Posterior]:
    """Newton's method from `start`, until a step promises less than `tol` nats."""
    precision = jnp.where(jnp.isinf(alpha), 0, alpha)

    def step(state: tuple[Point, Array, Posterior]) -> tuple[tuple, Array, Array]:
        old, height, _ = state
        new, gaussian = newton_step(old.activations, alpha, rows, fit_intercept)
        move = jax.tree.map(jnp.subtract, new, old)
        curvature = linearise(old.activations, rows).weights
        promised = (curvature @ move.activations**2 + precision @ move.weights**2) / 2
        rounding = 16 * epsilon(height) * (1 - height)

        def halve(trial: tuple[Point, Array, Array]) -> tuple[Point, Array, Array]:
            point = jax.tree.map(lambda a, b: (a + b) / 2, old, trial[0])
            return point, _height(point, alpha, rows), trial[2] + 1

        new, new_height, _ = loops.while_loop(
            lambda trial: (trial[1] < height - rounding) & (trial[2] < MOST_HALVINGS),
            halve,
            (new, _height(new, alpha, rows), jnp.int32(0)),
        )
        done = (promised <= tol + rounding) | (new_height <= height)
        status = first_status((done, Status.CONVERGED))
        return (new, new_height, gaussian), new_height, status

    # From a start that is worse than no model, every row can be saturated.
    origin = jax.tree.map(jnp.zeros_like, start)
    height, plain = _height(start, alpha, rows), _height(origin, alpha, rows)
    start = jax.tree.map(lambda a, b: jnp.where(height > plain, a, b), start, origin)
    height = jnp.fmax(height, plain)
    zeros, zero = jnp.zeros_like(alpha), jnp.zeros_like(height)
    blank = Posterior(zeros, jnp.diag(zeros), zero + 1, zeros, zero, zero, zero)
    (mode, _, gaussian), _ = iterate(
        step,
        (start, height, blank),
        status=first_status(),
        objective=height,
        max_iter=MOST_NEWTON_STEPS,
    )
    return mode, gaussian


@full_precision
def laplace_posterior(
    alpha: Float[Array, " M"], rows: Rows, fit_intercept: ArrayLike = False
) -> Posterior:
    """N(w | w*, Σ) of (7.112)-(7.113), and the evidence (7.114). Differentiable in α and Φ."""
    rows = without_unused(rows)
    origin = Point(jnp.zeros_like(alpha), jnp.zeros_like(rows.targets))
    mode, _ = find_mode(origin, *lax.stop_gradient((alpha, rows)), fit_intercept, 0)
    # A Newton step from the mode stays there, and has the mode's own derivative.
    mode, _ = newton_step(mode.activations, alpha, rows, fit_intercept)
    return newton_step(mode.activations, alpha, rows, fit_intercept)[1]


def log_odds(posterior: Posterior, design: Float[Array, "*points M"]) -> Float[Array, "*points"]:
    """κ(σ²)μ for each row φ of `design`, whose sigmoid is the class's probability, (4.155).

    μ and σ² are the moments of wᵀφ, (4.149)-(4.150). With κ = (1 + πσ²/8)^−½, (4.154), σ(κμ) is
    close to the mean of σ(wᵀφ) over the weights, (4.153).
    """
    mean, variance = predictive(posterior, design)
    return mean * lax.rsqrt(1 + jnp.pi * (variance - posterior.noise_variance) / 8)
