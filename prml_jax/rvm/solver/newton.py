"""A Newton step in all the kept bases' ratios v at once, where single moves would be slow.

The evidence has a ridge along which two like bases keep the sum of their ratios. It is straight in
v and bent in ln v, so the step is taken in v, as far as the first ratio to reach zero.
"""

import math

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.numerics import regroup
from prml_jax.numerics.floats import epsilon
from prml_jax.rvm.solver import tuning
from prml_jax.rvm.solver.moves import Tableau
from prml_jax.rvm.solver.problem import Problem, Slots


def _undetermined(tableau: Tableau) -> Float[Array, "K K"]:
    """A^½ΣA^½, whose diagonal is 1 − γ, (7.89)."""
    root_precision = jnp.sqrt(tableau.slots.precision)
    return tableau.covariance * root_precision[:, None] * root_precision


def slope_and_curvature(
    problem: Problem, tableau: Tableau
) -> tuple[Float[Array, " K"], Float[Array, "K K"]]:
    """Gradient and negated Hessian of (7.85) in ln v, with the noise kept at its best."""
    noise, undetermined = problem.best_noise(tableau.misfit), _undetermined(tableau)
    diagonal = tableau.variance * tableau.slots.precision
    z = jnp.sqrt(tableau.slots.precision) * tableau.mean * lax.rsqrt(noise)
    zz = z[:, None] * z
    noise_is_free = (noise > problem.least_noise) & (noise < problem.most_noise)
    slope = jnp.where(tableau.slots.ratio > 0, z**2 + diagonal - 1, 0)
    coupling = undetermined * (undetermined + 2 * zz) + noise_is_free * zz**2 / problem.n_rows
    return 0.5 * slope, 0.5 * (jnp.diag(diagonal + z**2) - coupling)


def next_damping(damping: Float[Array, ""], rejected: ArrayLike) -> Float[Array, ""]:
    raised = jnp.clip(tuning.DAMPING_RISE * damping, tuning.LEAST_DAMPING, tuning.MOST_DAMPING)
    return jnp.where(rejected, raised, 0)


def newton_step(
    problem: Problem, tableau: Tableau, damping: Float[Array, ""], most_shrinkage: ArrayLike
) -> Slots:
    """Proposed slots, with NaN ratios if no damping makes the evidence concave.

    No ratio loses more than the share `most_shrinkage`.
    """
    slots = tableau.slots
    slope, curvature = slope_and_curvature(problem, tableau)
    free = (slots.ratio > 0) & ((slots.ratio < problem.max_ratio) | (slope < 0))
    slope, identity = jnp.where(free, slope, 0), jnp.eye(len(slope), dtype=slope.dtype)
    # The curvature in δv/v is that in ln v plus the slope. Adding |slope| is the same for a rising
    # ratio, and for a falling one keeps the matrix positive and the step short.
    curvature += jnp.diag(jnp.abs(slope))
    # Damping is by the Fisher information, which is as small along a ridge as the curvature is.
    # Rounding can leave it indefinite among many close neighbours.
    determined, slight = identity - _undetermined(tableau), epsilon(slope) ** 0.5
    information = determined**2 / 2 + slight * identity

    n_attempts = 2 + int(math.log(tuning.MOST_DAMPING / tuning.LEAST_DAMPING, tuning.DAMPING_RISE))
    dampings = [jnp.minimum(damping, tuning.MOST_DAMPING / 2)]
    for _ in range(n_attempts - 1):
        dampings.append(next_damping(dampings[-1], True))

    def attempt(position: Int[Array, ""]) -> tuple[Bool[Array, ""], Float[Array, " K"]]:
        damping = lax.select_n(position, *dampings)
        damped = jnp.where(free[:, None] & free, curvature + damping * information, identity)
        step = cho_solve((lax.linalg.cholesky(damped, symmetrize_input=False), True), slope)
        return ~jnp.isnan(step[0]) | (next_damping(damping, True) >= tuning.MOST_DAMPING), step

    _, step = regroup.first_accepted(attempt, n_attempts)
    shortening = jnp.maximum(1, -step.min() / most_shrinkage)
    factor = (shortening + step) / shortening
    # Pruning a basis that has all but vanished would gain too little to be chosen as a move.
    vanishes = factor * (jnp.abs(jnp.diagonal(determined)) + jnp.abs(slope)) < slight
    ratio = jnp.where(free & vanishes, 0, slots.ratio * factor)
    return slots._replace(ratio=jnp.minimum(ratio, problem.max_ratio))
