"""`fit`: the likelihood's maximiser, as a function that `jax.grad` passes through."""

import functools
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.iterate import Info, Status, first_status
from prml_jax.numerics import loops
from prml_jax.numerics.floats import at_floor, noise_floor, positive_or
from prml_jax.numerics.implicit import follow_optimum
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca import spectrum
from prml_jax.ppca.data import Data, Params
from prml_jax.ppca.em import maximise_likelihood
from prml_jax.ppca.inference import condition

Solver = Literal["auto", "em", "eigh"]

# Beyond this size of the shorter side, an eigendecomposition costs more than EM.
EIGH_LIMIT_FOR_FIT = 1000
# With no more degrees of freedom than this, the noise variance is uncertain by half or more.
FEW_DEGREES = 8


class Fit(NamedTuple):
    params: Params
    info: Info


def admit(data: Data, n_components: ArrayLike) -> tuple[Data, Int[Array, ""]]:
    """The data to work on, and RUNNING or the reason that they cannot be fitted."""
    status = first_status(
        (~jnp.isfinite(data.sample_mean.sum()), Status.NON_FINITE),
        (~(data.weights.sum() > n_components), Status.TOO_FEW_ROWS),
        ((data.column_counts == 0).any(), Status.EMPTY_COLUMN),
        (~jnp.isfinite(data.variance), Status.BREAKDOWN),
    )
    # LAPACK's iterations may not end on NaN, so a dataset that has failed is blanked.
    return data._replace(centred=jnp.where(status == Status.RUNNING, data.centred, 0)), status


def require_rank(data: Data, n_components: int) -> None:
    largest = min(len(data.centred) - 1, data.centred.shape[1])
    if not 1 <= n_components <= largest:
        raise ValueError(f"n_components must be from 1 to {largest}, got {n_components}")


def _at_floor(params: Params, data: Data) -> Bool[Array, ""]:
    return at_floor(params.noise_variance, noise_floor(data.variance))


def noise_degrees(residual_count: ArrayLike, n_columns: int, rank: ArrayLike) -> Array:
    """The degrees of freedom that are left for the noise once μ and W have been fitted."""
    return jnp.asarray(residual_count - (n_columns - rank) * (rank + 1))


def too_few_degrees(data: Data, rank: ArrayLike) -> Bool[Array, ""]:
    return noise_degrees(data.residual_count(rank), len(data.centred), rank) <= FEW_DEGREES


def judge_noise(
    status: Int[Array, ""], floored: ArrayLike, undetermined: ArrayLike
) -> Int[Array, ""]:
    """Qualify a converged status where the noise estimate is not to be trusted."""
    converged = status == Status.CONVERGED
    return first_status(
        (converged & floored, Status.NOISE_AT_FLOOR),
        (converged & undetermined, Status.NOISE_UNDETERMINED),
        otherwise=status,
    )


def _in_closed_form(params: Params, data: Data, status: Int[Array, ""], history: int) -> Info:
    value = spectrum.closed_form_log_likelihood(params, data)
    status = first_status(
        (status != Status.RUNNING, status),
        (~jnp.isfinite(value), Status.BREAKDOWN),
        otherwise=Status.CONVERGED,
    )
    return Info(status, jnp.int32(1), value, jnp.where(jnp.arange(history) == 0, value, jnp.nan))


@on_any_device
def _solve(
    data: Data,
    start: Params | None,
    rank: ArrayLike | None,
    tol: ArrayLike,
    max_iter: ArrayLike,
    n_components: int,
    solver: Solver,
    history: int,
) -> Fit:
    M = n_components if rank is None else rank
    _, status = admit(data, M)  # `spectrum` guards its own LAPACK calls, which spares a copy
    complete, shorter = data.observed is None, min(data.centred.shape)
    if solver == "eigh" or (solver == "auto" and complete and shorter <= EIGH_LIMIT_FOR_FIT):
        params = spectrum.closed_form(data, n_components, rank)
        info = _in_closed_form(params, data, status, history)
        W = spectrum.with_positive_peaks(params.loadings)
    else:
        # A large complete table may yield its eigenvectors to a sketch, and then needs no EM.
        found = jnp.bool_(False)
        if start is None and solver == "auto" and complete:
            start, found = spectrum.sketch(data, n_components, rank)
        guess = spectrum.first_guess if complete else spectrum.guess_with_gaps
        start = start or guess(data, n_components, rank)
        start = start._replace(loadings=spectrum.first_columns(start.loadings, rank))
        # Outside the branch, this shares its sums over the table with the rest.
        sketched = start, _in_closed_form(start, data, status, history)
        params, info = loops.cond(
            found,
            lambda: sketched,
            lambda: maximise_likelihood(data, start, status, tol, max_iter, history),
        )
        W = spectrum.first_columns(spectrum.principal_axes(params.loadings), rank)
    status = judge_noise(info.status, _at_floor(params, data), too_few_degrees(data, M))
    return Fit(params._replace(loadings=W), info._replace(status=status))


def moved(params: Params, step: Params) -> Params:
    """`params` after a step measured in noise deviations, and in ln σ² or each ln ψ."""
    unit = jnp.sqrt(params.noise_variance)
    mean, loadings = (
        params.mean + unit * step.mean,
        params.loadings + unit[..., None] * step.loadings,
    )
    return Params(mean, loadings, params.noise_variance * jnp.exp(step.noise_variance))


def overlap(W: Float[Array, "D M"], near: Float[Array, "D M"]) -> Float[Array, ""]:
    """How far W's columns are from orthogonal, measured by the lengths of those `near` it."""
    lengths = jnp.sqrt(positive_or((near**2).sum(0), 1))
    return (jnp.triu(W.T @ W / (lengths[:, None] * lengths), 1) ** 2).sum()


def _likelihood_nearby(step: Params, context: tuple[Params, Data]) -> Float[Array, ""]:
    """The log-likelihood around a fit, less penalties that make the fit a strict maximum.

    One holds W to its principal axes. The other pins σ² if it is at its floor, and not stationary.
    """
    params, data = context
    held = _at_floor(params, data)
    new = moved(params, step._replace(noise_variance=jnp.where(held, 0, step.noise_variance)))
    penalty = overlap(new.loadings, params.loadings) + jnp.where(held, step.noise_variance**2, 0)
    return data.weights @ (condition(new, data)[1] - penalty)


@functools.partial(jax.jit, static_argnames=("n_components", "solver", "history"))
@on_any_device
def fit(
    data: Data,
    n_components: int,
    start: Params | None = None,
    *,
    rank: ArrayLike | None = None,
    solver: Solver = "auto",
    tol: ArrayLike = 1e-6,
    max_iter: ArrayLike = 10_000,
    history: int = 0,
) -> Fit:
    """Maximise the likelihood, with W returned on its principal axes, longest first.

    "eigh" is the closed form, for data prepared as complete, and "auto" takes it where it can.
    EM runs from `start` or from the leading eigenvectors, until two steps in a row each gain
    under `tol` nats. `history` is how many steps' log-likelihood to record. `rank`, which may be
    traced, uses only that many of the `n_components` columns and leaves zeros in the rest.

    The result is differentiable in `data` wherever the axes' lengths differ. A noise variance at
    its floor counts as a constant.
    """
    if solver not in get_args(Solver):
        raise ValueError(f"solver must be one of {get_args(Solver)}, got {solver!r}")
    if solver == "eigh" and data.observed is not None:
        raise ValueError('solver="eigh" needs data from prepare(X, complete=True)')
    require_rank(data, n_components)
    params, info = _solve(
        *lax.stop_gradient((data, start, rank, tol, max_iter)), n_components, solver, history
    )
    step, value = follow_optimum(
        _likelihood_nearby, jax.tree.map(jnp.zeros_like, params), info.objective, (params, data)
    )
    return Fit(moved(params, step), info._replace(objective=value))
