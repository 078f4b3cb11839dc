"""The public fits to a design matrix. `jax.grad` passes through that for regression."""

import functools
from typing import NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from prml_jax.iterate import Info, Status
from prml_jax.numerics.implicit import follow_optimum
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Data, Params, Rows, kept_first, restrict
from prml_jax.rvm.inference import Posterior, posterior
from prml_jax.rvm.likelihoods.bernoulli import BERNOULLI
from prml_jax.rvm.model import Settings
from prml_jax.rvm.solver import Solver
from prml_jax.rvm.solver.evidence import maximise_evidence


class Fit(NamedTuple):
    params: Params
    info: Info


def _evidence_nearby(log_factor: Params, context: tuple[Params, Params, Data]) -> Float[Array, ""]:
    """(7.85) around a fit. `held` is 1 for what may not vary, which a quadratic pins in place."""
    params, held, data = context
    free = jax.tree.map(lambda step, held: step * (1 - held), log_factor, held)
    pin = (held.alpha * log_factor.alpha**2).sum() + held.beta * log_factor.beta**2
    return posterior(params.times_exp(free), data).log_evidence - pin


@functools.partial(jax.jit, static_argnames=("solver", "max_active", "history"))
@on_any_device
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
    alpha, beta = kept.times_exp(log_factor)
    return Fit(Params(params.alpha.at[index].set(alpha), beta), info._replace(objective=evidence))


class Classifier(NamedTuple):
    """α for each basis, infinite if it was pruned, and the Laplace approximation under it."""

    alpha: Float[Array, " M"]
    posterior: Posterior
    info: Info


@functools.partial(jax.jit, static_argnames=("solver", "max_active"))
@on_any_device
def fit_classifier(
    rows: Rows,
    start: Float[Array, " M"] | None = None,
    *,
    fit_intercept: ArrayLike = False,
    solver: Solver = "sequential",
    tol: ArrayLike = 1e-6,
    max_iter: ArrayLike = 10_000,
    max_active: int | None = None,
) -> Classifier:
    """Learn α for a two-class model, from the α in `start` or from the empty model.

    The options are `fit`'s. The status is TOO_FEW_ROWS if one class has no row. For gradients,
    pass the result's α to `laplace_posterior`.
    """
    n_bases = rows.design.shape[1]
    settings, slots = Settings(fit_intercept, 1, tol, max_iter), min(max_active or n_bases, n_bases)
    earlier = None if start is None else Params(start, jnp.ones((), start.dtype))
    model, info = BERNOULLI.fit(rows, earlier, settings, solver, slots)

    def to_bases(values: Float[Array, "*rows K"]) -> Float[Array, "*rows M"]:
        zeros = jnp.zeros((*values.shape[:-1], n_bases), values.dtype)
        return zeros.at[..., model.basis].add(values * jnp.isfinite(model.alpha))

    each = ("mean", "root", "design_mean")
    posterior = model.posterior._replace(**{n: to_bases(getattr(model.posterior, n)) for n in each})
    return Classifier(model.carried_to(model.basis, n_bases).alpha, posterior, info)
