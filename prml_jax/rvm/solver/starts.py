"""Starts that weigh all the bases at once: for few bases, and for more bases than rows."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from prml_jax.numerics import loops
from prml_jax.numerics.floats import epsilon, positive_or
from prml_jax.numerics.linalg import inverse_root, transposed
from prml_jax.rvm.solver import tuning
from prml_jax.rvm.solver.problem import Problem, Slots, solve
from prml_jax.rvm.updates import best_prior_variance


def least_squares_start(problem: Problem, n_slots: int) -> Slots:
    """(7.101) for every basis at once, with all the others in the model under a flat prior."""
    n_bases, zeros = len(problem.bases), jnp.zeros_like(problem.projections)
    flat = Slots(jnp.arange(n_bases), zeros + epsilon(zeros) ** -0.5, problem.least_noise)
    _, root, mean, misfit, _ = solve(problem, flat, best_noise=False)
    n_fitted = problem.bases.any(1).sum()
    noise = problem.bounded(misfit / jnp.maximum(problem.n_rows - n_fitted, 1))
    s = 1 / (root**2).sum(0)
    enough_rows = problem.n_rows >= tuning.ROWS_A_COEFFICIENT * n_fitted
    trusted = (s * tuning.MOST_VARIANCE_INFLATION > 1) & enough_rows
    ratio = jnp.minimum(best_prior_variance(s, (s * mean) ** 2 / noise), problem.max_ratio)
    ratio = jnp.where(trusted, ratio, 0)
    basis = lax.top_k(ratio.astype(jnp.float32), n_slots)[1]
    # With a slot to spare, the moves find out whether more are really needed.
    return Slots(basis, ratio[basis].at[-1].multiply(n_slots == n_bases), noise)


def wide_start(problem: Problem, n_slots: int) -> Slots:
    """MacKay's update (7.87) from the model with every basis, by way of the N×N matrix C.

    Among more bases than rows, greedy growth takes early bases that only resemble the true ones,
    and never recovers. In terms of (7.102)-(7.103), (7.87) multiplies each variance by Q²/S.
    With no more bases than rows, this is the empty model.
    """
    # Single precision takes half the time, and with this much noise C is well conditioned.
    bases, targets = problem.bases.astype(jnp.float32), problem.targets.astype(jnp.float32)
    wide = jnp.asarray(problem.basis_cost) > 0
    columns, identity = transposed(bases), jnp.eye(bases.shape[1], dtype=bases.dtype)
    noise = tuning.WIDE_NOISE / problem.n_rows

    def step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        variances, count = carry
        root, _ = inverse_root(noise.astype(bases.dtype) * identity + columns * variances @ bases)
        whitened = root @ columns
        Q, S = root @ targets @ whitened, (whitened**2).sum(0)
        return variances * Q**2 / positive_or(S, 1), count + 1

    offered = bases.any(1).astype(bases.dtype)
    first = wide * offered / positive_or(offered.sum(), 1), jnp.int32(0)
    variances, _ = loops.while_loop(lambda c: wide & (c[1] < tuning.WIDE_STEPS), step, first)
    basis = lax.top_k(variances, n_slots)[1]
    most = jnp.minimum(problem.n_rows * tuning.WIDE_SHARE, n_slots - 1)
    ratio = jnp.where(jnp.arange(1, n_slots + 1) <= most, variances[basis] / noise, 0)
    return Slots(basis, jnp.where(ratio > 1, ratio, 0), problem.bounded(noise))
