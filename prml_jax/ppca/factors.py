"""Factor analysis (PRML 12.2.4): PPCA with a noise variance ψ for each column, (12.64)."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from prml_jax.iterate import Info
from prml_jax.numerics import loops
from prml_jax.numerics.floats import at_floor, epsilon
from prml_jax.numerics.implicit import follow_optimum
from prml_jax.numerics.linalg import inverse_root
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca import inference, spectrum
from prml_jax.ppca.anderson import Step, ascend
from prml_jax.ppca.data import Data, Params, Stats, compress, standardize
from prml_jax.ppca.em import resolution
from prml_jax.ppca.fitting import admit, judge_noise, moved, overlap, require_rank, too_few_degrees
from prml_jax.ppca.updates import expand, regress, sums

# The most that one lengthened step may divide a noise variance by.
LONGEST_STEP = 10
# A column's step goes at least this share of the way to the maximum along its own ψ.
LITTLE_FREEDOM = 0.3
SPARSE_FLOOR = 0.005  # the least uniqueness of R's factanal


class FactorFit(NamedTuple):
    params: Params
    heywood: Bool[Array, " D"]  # columns whose ψ is at its floor
    info: Info


def least_uniqueness(data: Data, rank: Array) -> Float[Array, ""]:
    """The floor of ψ as a share of its column's variance. Below ε^⅓, its steps are all rounding.

    If M + 1 columns meet in no more rows than that, M factors fit them exactly and the likelihood
    has no maximum. Where rows are so short that this is the rule, the floor is that of R.
    """
    n_rows, n_values = data.weights.sum(), data.column_counts.sum()
    meetings = n_rows * (n_values / (n_rows * len(data.centred))) ** (rank + 1)
    sparse = (meetings < rank + 1) & (n_values < 2 * (rank + 1) * n_rows)
    return jnp.maximum(sparse.astype(n_rows.dtype) * SPARSE_FLOOR, epsilon(n_rows) ** (1 / 3))


def whiten(params: Params) -> tuple[Params, Float[Array, " D"]]:
    """The same model as PPCA, with unit noise, of x/√ψ; and √ψ."""
    mean, W, psi = params
    scale = jnp.sqrt(psi)
    return Params(mean / scale, W / scale[:, None], jnp.ones((), W.dtype)), scale


@on_any_device
def condition(params: Params, data: Data) -> tuple[Stats, Float[Array, ""]]:
    """E[zₙ] = GWᵀΨ⁻¹(xₙ − μ), (12.66), G = (I + WᵀΨ⁻¹W)⁻¹, (12.68), and the log-likelihood."""
    unit_noise, scale = whiten(params)
    stats, log_densities = inference.condition(unit_noise, data.divided(scale))
    return stats, data.weights @ log_densities - data.column_counts @ jnp.log(scale)


def m_step(stats: Stats, data: Data) -> Params:
    """W as in PPCA, (12.69), and Ψ = diag{S − W Σₙ E[zₙ](xₙ − x̄)ᵀ / N}, (12.70)."""
    return regress(sums(stats, data), data.sample_mean)


def lengthened_noise_step(old: Params, new: Params, stats: Stats, data: Data) -> Float[Array, " D"]:
    """EM's change in ψ, divided by the share ψ(C⁻¹)_dd of each column's noise that z leaves free.

    As ψ nears zero so does that share, and EM's own step with it. Dividing by the share's square
    would reach the maximum along that ψ alone. That overshoots if many columns do it at once, so
    none goes further than its own share, or `LITTLE_FREEDOM`, of the way.
    """
    _, W, psi = old
    G = stats.covariance.reshape(W.shape[1] ** 2, -1)
    if data.observed is not None:
        G = (G * data.weights) @ data.observed.T / data.column_counts
    free = jnp.maximum(1 - (inference.outer_rows(W) * G).sum(0) / psi, epsilon(psi))
    free *= jnp.minimum(free / LITTLE_FREEDOM, 1)
    return jnp.maximum(psi + (new.noise_variance - psi) / free, psi / LONGEST_STEP)


def _first_guess(data: Data, n_components: int, rank: ArrayLike | None, floor: Array) -> Params:
    """PPCA of standardised data, with each ψ in proportion to what the other columns leave.

    That residual variance, 1/(S⁻¹)_dd, bounds ψ from above. Starting from equal shares ends at a
    lower maximum about twice as often when the number of factors is wrong.
    """
    shares = jnp.ones_like(data.sample_mean)
    if len(shares) <= spectrum.EIGH_LIMIT_FOR_START:
        S = (data.centred * data.weights) @ data.centred.T / data.weights.sum()
        root, _ = inverse_root(S + jnp.diag(floor * shares))
        shares = 1 / (root**2).sum(0)
    _, W, sigma2 = spectrum.first_guess(data.divided(jnp.sqrt(shares)), n_components, rank)
    return Params(data.sample_mean, W * jnp.sqrt(shares)[:, None], sigma2 * shares)


@on_any_device
def _solve(
    data: Data,
    start: Params | None,
    rank: ArrayLike | None,
    tol: ArrayLike,
    max_iter: ArrayLike,
    n_components: int,
    history: int,
) -> FactorFit:
    D, M = len(data.centred), jnp.asarray(n_components if rank is None else rank)
    data, status = admit(data, M)
    sample_mean, floor = data.sample_mean, least_uniqueness(data, M)
    data, unit = standardize(data.at_origin())
    data = compress(data)
    counts = data.column_counts

    # In √ψ, the approach to a Heywood case is linear, and so can be extrapolated.
    def to_vector(params: Params) -> Array:
        mean, W, psi = params
        return jnp.concatenate([mean, jnp.sqrt(jnp.maximum(psi, floor)), W.T.ravel()])

    def to_params(vector: Array) -> Params:
        rows = vector.reshape(-1, D)
        return Params(rows[0], rows[2:].T, jnp.maximum(rows[1], floor**0.5) ** 2)

    def update(vector: Array) -> Step:
        params = to_params(vector)
        stats, value = condition(params, data)
        new = expand(m_step(stats, data), stats, data)
        longer = new._replace(noise_variance=lengthened_noise_step(params, new, stats, data))
        error = resolution(counts, params.noise_variance)
        return Step(value, error, to_vector(new), to_vector(longer))

    first = _first_guess(data, n_components, rank, floor)
    if start is not None:
        mean, W, psi = start
        warm = Params((mean - sample_mean) / unit, W / unit[:, None], psi / unit**2)
        # EM never revives a factor that has no length.
        better = condition(warm, data)[1] > condition(first, data)[1]
        better &= (W != 0).any(0).sum() == M
        first = loops.where(better, warm, first)
    best, info = ascend(update, to_vector(first), status, tol, max_iter, history)

    params = to_params(best)
    unit_noise, scale = whiten(params)
    W = scale[:, None] * spectrum.principal_axes(unit_noise.loadings)
    W = spectrum.first_columns(spectrum.with_positive_peaks(W), rank)
    # With fewer covariances than parameters, many Ψ fit equally well.
    undetermined = too_few_degrees(data, M) | ((D - M) ** 2 < D + M)
    heywood = at_floor(params.noise_variance, floor)
    stretch = counts @ jnp.log(unit)
    info = info._replace(
        status=judge_noise(info.status, heywood.any(), undetermined),
        objective=info.objective - stretch,
        history=info.history - stretch,
    )
    mean = sample_mean + unit * params.mean
    return FactorFit(Params(mean, unit[:, None] * W, (unit * scale) ** 2), heywood, info)


def _likelihood_nearby(step: Params, context: tuple[Params, Array, Data]) -> Float[Array, ""]:
    """The log-likelihood around a fit, less penalties that make the fit a strict maximum.

    One keeps WᵀΨ⁻¹W diagonal. The other pins each ψ that is `held` at its floor.
    """
    params, held, data = context
    new = moved(params, step._replace(noise_variance=(1 - held) * step.noise_variance))
    W = whiten(new)[0].loadings
    penalty = overlap(W, whiten(params)[0].loadings) + held @ step.noise_variance**2
    return condition(new, data)[1] - data.weights.sum() * penalty


@functools.partial(jax.jit, static_argnames=("n_components", "history"))
@on_any_device
def fit(
    data: Data,
    n_components: int,
    start: Params | None = None,
    *,
    rank: ArrayLike | None = None,
    tol: ArrayLike = 1e-6,
    max_iter: ArrayLike = 10_000,
    history: int = 0,
) -> FactorFit:
    """Maximise the likelihood, with WᵀΨ⁻¹W diagonal and descending. The rest is as `ppca.fit`.

    A Heywood case, in which some ψ ends at `least_uniqueness`, has the status NOISE_AT_FLOOR.
    Derivatives take such a ψ as constant.
    """
    require_rank(data, n_components)
    params, heywood, info = _solve(
        *lax.stop_gradient((data, start, rank, tol, max_iter)), n_components, history
    )
    context = params, heywood.astype(data.weights.dtype), data
    zeros = jax.tree.map(jnp.zeros_like, params)
    step, value = follow_optimum(_likelihood_nearby, zeros, info.objective, context)
    return FactorFit(moved(params, step), heywood, info._replace(objective=value))
