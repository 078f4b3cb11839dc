"""`fit`: the evidence's maximiser, as a function that `jax.grad` passes through."""

import functools
from typing import NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from prml_jax.implicit import follow_optimum
from prml_jax.iterate import Info, Status
from prml_jax.numerics import full_precision
from prml_jax.rvm.data import Data, Params, kept_first, restrict
from prml_jax.rvm.inference import posterior
from prml_jax.rvm.rounds import Solver
from prml_jax.rvm.solver import maximise_evidence


class Fit(NamedTuple):
    params: Params
    info: Info


def rescaled(params: Params, log_factor: Params) -> Params:
    """`params` times exp(`log_factor`); a pruned basis stays pruned, with zero derivative."""
    kept = jnp.isfinite(params.alpha)
    alpha = jnp.where(kept, params.alpha, 1) * jnp.exp(log_factor.alpha)
    return Params(jnp.where(kept, alpha, jnp.inf), params.beta * jnp.exp(log_factor.beta))


def _evidence_nearby(log_factor: Params, context: tuple[Params, Params, Data]) -> Float[Array, ""]:
    """(7.85) around a fit. `held` is 1 for what may not vary, which a quadratic pins in place."""
    params, held, data = context
    free = jax.tree.map(lambda step, held: step * (1 - held), log_factor, held)
    pin = (held.alpha * log_factor.alpha**2).sum() + held.beta * log_factor.beta**2
    return posterior(rescaled(params, free), data).log_evidence - pin


@functools.partial(jax.jit, static_argnames=("solver", "max_active", "history"))
@full_precision
def fit(
    data: Data,
    start: Params | None = None,
    *,
    solver: Solver = "sequential",
    noise_variance: ArrayLike | None = None,
    tol: ArrayLike = 1e-6,
    max_iter: ArrayLike = 10_000,
    max_active: int | None = None,
    history: int = 0,
) -> Fit:
    """Maximise the evidence (7.85) over α and β, from `start` or from the empty model.

    Stops when neither a round nor any single move gains `tol` nats. `noise_variance` fixes 1/β.
    `max_active` bounds the bases held at once, and so the cost; the status is SLOTS_FULL if the
    bound was reached. `history` is how many rounds' evidence to record.

    The result is differentiable in `data` and `noise_variance`, with the kept set held fixed.
    """
    if solver not in get_args(Solver):
        raise ValueError(f"solver must be one of {get_args(Solver)}, got {solver!r}")
    n_bases = data.design.shape[1]
    n_slots = min(max_active or n_bases, n_bases)
    noise = jnp.asarray(jnp.nan if noise_variance is None else noise_variance, data.n_rows.dtype)
    params, info = maximise_evidence(
        *lax.stop_gradient((data, start, noise, tol, max_iter)),
        solver=solver,
        n_slots=n_slots,
        history=history,
    )

    index = kept_first(params, n_slots)
    fixed = noise > 0
    kept = Params(
        params.alpha[index], jnp.where(fixed, 1 / jnp.where(fixed, noise, 1), params.beta)
    )
    held = Params(jnp.isinf(kept.alpha), fixed | (info.status == Status.NOISE_AT_FLOOR))
    log_factor, evidence = follow_optimum(
        _evidence_nearby,
        jax.tree.map(jnp.zeros_like, lax.stop_gradient(kept)),
        info.objective,
        (kept, jax.tree.map(lambda flag: flag.astype(noise.dtype), held), restrict(data, index)),
    )
    alpha, beta = rescaled(kept, log_factor)
    return Fit(Params(params.alpha.at[index].set(alpha), beta), info._replace(objective=evidence))
