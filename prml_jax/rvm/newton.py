"""A joint Newton step in the log ratios, where one-at-a-time updates would crawl."""

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from prml_jax.rvm.problem import Problem, Slots
from prml_jax.rvm.tableau import Tableau

LONGEST_STEP = 2.0  # in ln v


def slope_and_curvature(
    problem: Problem, tableau: Tableau
) -> tuple[Float[Array, " K"], Float[Array, "K K"]]:
    """Gradient and negated Hessian of (7.85) in ln v, with the noise kept at its best."""
    root_precision = jnp.sqrt(tableau.slots.precision)
    noise = problem.best_noise(tableau.misfit)
    undetermined = tableau.covariance * root_precision[:, None] * root_precision  # 1 − γ, (7.89)
    diagonal = tableau.variance * tableau.slots.precision
    z = root_precision * tableau.mean * lax.rsqrt(noise)
    zz = z[:, None] * z
    noise_is_free = (noise > problem.least_noise) & (noise < problem.most_noise)
    slope = jnp.where(tableau.slots.ratio > 0, z**2 + diagonal - 1, 0)
    coupling = undetermined * (undetermined + 2 * zz) + noise_is_free * zz**2 / problem.n_rows
    return 0.5 * slope, 0.5 * (jnp.diag(diagonal + z**2) - coupling)


def newton_step(problem: Problem, tableau: Tableau, damping: Float[Array, ""]) -> Slots:
    """Proposed slots, with NaN ratios where the damped evidence is not concave."""
    slots = tableau.slots
    slope, curvature = slope_and_curvature(problem, tableau)
    free = (slots.ratio > 0) & ((slots.ratio < problem.max_ratio) | (slope < 0))
    slope = jnp.where(free, slope, 0)
    # |slope| damps the step far from the optimum and vanishes at it, so convergence stays fast.
    ridge = jnp.where(free, jnp.abs(slope) + damping, 1)
    curvature = jnp.where(free[:, None] & free, curvature, 0) + jnp.diag(ridge)
    step = cho_solve((lax.linalg.cholesky(curvature, symmetrize_input=False), True), slope)
    step = step / jnp.maximum(1, jnp.abs(step).max() / LONGEST_STEP)
    return slots._replace(ratio=jnp.minimum(slots.ratio * jnp.exp(step), problem.max_ratio))
