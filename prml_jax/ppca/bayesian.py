"""Bayesian PCA (PRML 12.2.3): a prior on each column of W, (12.60), prunes those not needed."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.iterate import Info, Status, first_status
from prml_jax.numerics import loops
from prml_jax.numerics.floats import epsilon, noise_floor
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca import spectrum
from prml_jax.ppca.data import Data, Params, compress
from prml_jax.ppca.em import maximise_likelihood
from prml_jax.ppca.fitting import Solver, admit, fit, require_rank
from prml_jax.ppca.inference import condition
from prml_jax.ppca.updates import expand, m_step

# Filling gaps with means hides weak components, so EM looks for them before the prior judges.
STEPS_WITHOUT_PRIOR = 8
EIGENGAP = 2  # the ratio of successive eigenvalues that counts as a gap


class RankedFit(NamedTuple):
    params: Params
    rank: Int[Array, ""]
    info: Info


def _squared_lengths(W: Float[Array, "D M"]) -> Float[Array, " M"]:
    """wᵢᵀwᵢ in data of unit variance, kept from zero so that a pruned column has a finite α."""
    return (W**2).sum(0) + epsilon(W) ** 2


def precisions(W: Float[Array, "D M"], strength: Array) -> Float[Array, " M"]:
    """αᵢ = D / wᵢᵀwᵢ, (12.62), with `strength` for D.

    A strength of D + 2a is the mode under a hyperprior ∝ αᵃ.
    """
    return strength / _squared_lengths(W)


def log_prior(W: Float[Array, "D M"], strength: Array) -> Float[Array, ""]:
    """ln p(W | α), (12.60), at the best α, up to a constant."""
    return -strength / 2 * jnp.log(_squared_lengths(W)).sum()


@on_any_device
def align(W: Float[Array, "D M"], n_rows: Array, strength: Array) -> Float[Array, "D M"]:
    """What the prior adds to `expand`: it favours orthogonal columns, and shorter ones."""
    turn = jnp.linalg.eigh(W.T @ W)[1][:, ::-1]
    # Columns keep their signs from step to step, or extrapolation would be lost.
    turn = jnp.where(jnp.diagonal(turn) < 0, -turn, turn)
    return W @ turn * jnp.sqrt(n_rows / (n_rows + strength))


def _pruned(params: Params) -> Params:
    _, W, sigma2 = params
    return params._replace(loadings=jnp.where((W**2).sum(0) > epsilon(W) ** 0.5 * sigma2, W, 0))


def _step(params: Params, data: Data, strength: Array) -> tuple[Array, Params]:
    """The log posterior at `params`, and the parameters after one round of (12.62)-(12.63)."""
    stats, log_densities = condition(params, data)
    ridge = params.noise_variance * precisions(params.loadings, strength)
    new = expand(m_step(stats, data, ridge), stats, data)
    new = new._replace(loadings=align(new.loadings, data.weights.sum(), strength))
    return data.weights @ log_densities + log_prior(params.loadings, strength), _pruned(new)


def most_components(data: Data) -> Int[Array, ""]:
    """Half the values in a column. Many more can fit the noise exactly, which no prior resists."""
    return jnp.clip(data.column_counts.mean() / 2, 1, len(data.centred) - 1).astype(jnp.int32)


@on_any_device
def last_eigengap(data: Data) -> Int[Array, ""]:
    """The last rank after which the eigenvalues fall by a factor of `EIGENGAP`, but not to zero.

    Many components of equal strength look like noise to a search that is narrower than that.
    """
    values = spectrum.eigenvalues(admit(data, 1)[0])
    ranks = jnp.arange(1, len(values), dtype=jnp.int32)
    falls = (values[:-1] > EIGENGAP * values[1:]) & (values[1:] > noise_floor(data.variance))
    return (ranks * (falls & (ranks <= most_components(data)))).max()


@functools.partial(jax.jit, static_argnames="max_components")
@on_any_device
def choose_rank(
    data: Data, max_components: int, *, tol: ArrayLike = 1e-6, max_iter: ArrayLike = 10_000
) -> RankedFit:
    """The posterior mode, and how many of its columns are not zero. Those come first.

    Under the book's (12.62) a column must gain about D nats, which one of pure noise does in some
    narrow tables however long they are. So the strength here is D + ½ ln N.
    """
    require_rank(data, max_components)
    data, status = admit(data, 1)
    rank = jnp.minimum(most_components(data), max_components)
    unit, sample_mean = jnp.sqrt(data.variance), data.sample_mean
    data = compress(data.at_origin().divided(jnp.full_like(sample_mean, unit)))
    strength = len(sample_mean) + jnp.log(data.weights.sum()) / 2

    def stage(params: Params, settings: tuple[Array, Array]) -> tuple[Params, Info]:
        step = functools.partial(_step, strength=settings[0])
        return maximise_likelihood(data, params, status, tol, settings[1], step=step)

    stages = jnp.array([0, strength]), jnp.array([STEPS_WITHOUT_PRIOR, max_iter])
    params, infos = loops.scan(stage, spectrum.first_guess(data, max_components, rank), stages)
    mean, W, sigma2 = _pruned(params._replace(loadings=spectrum.principal_axes(params.loadings)))
    info = jax.tree.map(lambda both: both[1], infos)
    mode = Params(sample_mean + unit * mean, unit * W, unit**2 * sigma2)
    return RankedFit(mode, (W != 0).any(0).sum(dtype=jnp.int32), info)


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
    start = optax.tree.where(found > 0, mode, lone)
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
