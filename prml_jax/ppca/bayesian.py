"""The rank of PPCA by Bayesian PCA (PRML 12.2.3), whose prior prunes what is not needed."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from prml_jax.iterate import Info, Status, first_status
from prml_jax.numerics import loops
from prml_jax.numerics.floats import at_floor, epsilon, noise_floor
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca import spectrum, variational
from prml_jax.ppca.data import Data, Params, compress
from prml_jax.ppca.fitting import Solver, admit, fit, require_rank
from prml_jax.ppca.variational import most_components

# Nats for each value. A component that is not needed fades slowly, so this is far below the usual.
TOLERANCE = 1e-7
EIGENGAP = 2  # the ratio of successive eigenvalues that counts as a gap


class RankedFit(NamedTuple):
    params: Params
    rank: Int[Array, ""]
    info: Info


@on_any_device
def last_eigengap(data: Data) -> Int[Array, ""]:
    """The last rank after which the eigenvalues fall by a factor of `EIGENGAP`.

    Many components of equal strength look like noise to a search that is narrower than that.
    """
    values = spectrum.eigenvalues(admit(data, 1)[0])
    ranks = jnp.arange(1, len(values), dtype=jnp.int32)
    # A constant column gives an eigenvalue of zero, which says nothing of the others.
    falls = (values[:-1] > EIGENGAP * values[1:]) & (ranks < (data.column_squares > 0).sum())
    falls &= values[:-1] > noise_floor(data.variance)
    return (ranks * (falls & (ranks <= most_components(data)))).max()


@functools.partial(jax.jit, static_argnames="max_components")
@on_any_device
def choose_rank(
    data: Data, max_components: int, *, tol: ArrayLike = 1e-6, max_iter: ArrayLike = 10_000
) -> RankedFit:
    """The variational posterior's mean, and how many components it supports. Those come first."""
    require_rank(data, max_components)
    data, status = admit(data, 1)
    rank = most_components(data)
    unit, sample_mean = jnp.sqrt(data.variance), data.sample_mean
    data = compress(data.at_origin().divided(jnp.full_like(sample_mean, unit)))
    tol = jnp.maximum(TOLERANCE, jnp.maximum(tol / data.column_counts.sum(), 16 * epsilon(unit)))
    start = spectrum.first_guess(data, max_components, rank)
    q, info = variational.fit(data, start, shared=True, tol=tol, max_iter=max_iter)
    found = Params(q.mean[-1], spectrum.principal_axes(q.mean[:-1].T), q.noise_variance[0])
    # Columns that depend exactly on others have unbounded evidence, which the bound can miss.
    floor = noise_floor(data.variance)
    exact_rank = ((start.loadings**2).sum(0) > floor).sum(dtype=jnp.int32)
    exact = at_floor(start.noise_variance, floor) & (exact_rank < (data.column_squares > 0).sum())
    (mean, W, noise), rank = loops.where(
        exact, (start, exact_rank), (found, variational.supported(q, data))
    )
    params = Params(
        sample_mean + unit * mean, unit * spectrum.first_columns(W, rank), unit**2 * noise
    )
    status = first_status((status != Status.RUNNING, status), otherwise=info.status)
    return RankedFit(params, rank, info._replace(status=status))


@functools.partial(jax.jit, static_argnames=("max_components", "solver"))
@on_any_device
def fit_rank(
    data: Data,
    max_components: int,
    *,
    bound: ArrayLike | None = None,
    solver: Solver = "auto",
    tol: ArrayLike = 1e-6,
    max_iter: ArrayLike = 10_000,
) -> RankedFit:
    """Maximum likelihood at the rank that `choose_rank` finds, kept from one to `bound`."""
    mode, found, search = choose_rank(data, max_components, tol=tol, max_iter=max_iter)
    rank, most = jnp.clip(found, 1, bound), most_components(data)
    lone = spectrum.first_guess(admit(data, 1)[0], max_components, 1)
    start = loops.where(found > 0, mode, lone)
    params, info = fit(
        data, max_components, start, rank=rank, solver=solver, tol=tol, max_iter=max_iter
    )
    converged = info.status == Status.CONVERGED
    short_of_rows = (rank == most) & (most < len(data.centred) - 1)
    status = first_status(
        (converged & (search.status != Status.CONVERGED), search.status),
        (converged & short_of_rows, Status.NOISE_UNDETERMINED),
        otherwise=info.status,
    )
    return RankedFit(params, rank, info._replace(status=status, n_iter=search.n_iter + info.n_iter))
