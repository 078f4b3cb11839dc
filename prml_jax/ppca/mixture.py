"""A mixture of PPCA models (Tipping and Bishop, 1999): its EM steps, its starts and its fit."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from prml_jax.iterate import Info, Status
from prml_jax.numerics import loops
from prml_jax.numerics.floats import as_float, at_floor, epsilon, noise_floor, positive_or
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca import em, inference, spectrum, updates
from prml_jax.ppca.anderson import Step, ascend
from prml_jax.ppca.data import Data, Params, Stats
from prml_jax.ppca.fitting import admit, judge_noise, require_rank, too_few_degrees

# Starts are compared after this many steps of K-means, and of EM unless a row gains this little.
K_MEANS_STEPS, TRIAL_STEPS, TRIAL_TOL_A_ROW = 2, 40, 1e-4


class Mixture(NamedTuple):
    """p(x) = Σₖ πₖ N(x | μₖ, WₖWₖᵀ + σₖ²I), (9.7). Each leaf of `clusters` has K first."""

    weights: Float[Array, " K"]
    clusters: Params


class Memberships(NamedTuple):
    """γₙₖ, and the moments of zₙ given each cluster."""

    responsibilities: Float[Array, "K N"]
    latents: Stats


def _responsibilities(
    weights: Float[Array, " K"], log_densities: Float[Array, "K N"]
) -> tuple[Float[Array, "K N"], Float[Array, " N"]]:
    """γₙₖ = πₖ p(xₙ | k) / p(xₙ), (9.13), and ln p(xₙ)."""
    joint = jnp.log(weights)[:, None] + log_densities
    peak = joint.max(0)
    odds = jnp.exp(joint - peak)
    return odds / odds.sum(0), peak + jnp.log(odds.sum(0))


def condition(mixture: Mixture, data: Data) -> tuple[Memberships, Float[Array, " N"]]:
    """The E-step, and ln p(xₙ)."""
    latents, each = lax.map(lambda params: inference.condition(params, data), mixture.clusters)
    responsibilities, log_densities = _responsibilities(mixture.weights, each)
    return Memberships(responsibilities, latents), log_densities


def share_of(data: Data, responsibilities: Float[Array, " N"]) -> Data:
    """The data as one cluster sees them. A trace of every row keeps an empty cluster defined."""
    return data.reweighted(data.weights * jnp.maximum(responsibilities, epsilon(data.weights) ** 3))


@on_any_device
def m_step(stats: Memberships, data: Data, expanded: bool = False) -> Mixture:
    """πₖ = Nₖ/N, (9.22), and PPCA's M-step for each cluster with γₙₖ as row weights."""

    def cluster(own: Memberships) -> tuple[Array, Params]:
        share = share_of(data, own.responsibilities)
        new = updates.m_step(own.latents, share)
        return share.weights.sum(), updates.expand(new, own.latents, share) if expanded else new

    counts, clusters = lax.map(cluster, stats)
    return Mixture(counts / counts.sum(), clusters)


@on_any_device
def posterior(
    mixture: Mixture, X: ArrayLike, *, complete: bool = False
) -> tuple[Float[Array, "N K"], Float[Array, " N"]]:
    """Each row's probability of each cluster, and its log density, given its observed entries."""
    each = lax.map(lambda own: inference.log_density(own, X, complete=complete), mixture.clusters)
    responsibilities, log_densities = _responsibilities(mixture.weights, each)
    return responsibilities.T, log_densities


@on_any_device
def impute(mixture: Mixture, X: ArrayLike) -> tuple[Float[Array, "N D"], Float[Array, "N D"]]:
    """X with each gap's conditional mean, and deviations that include doubt over the cluster."""
    X = as_float(X)
    shares = posterior(mixture, X)[0].T[..., None]
    means, deviations = jax.vmap(inference.impute, (0, None))(mixture.clusters, X)
    mean = jnp.where(jnp.isnan(X), (shares * means).sum(0), X)
    return mean, jnp.sqrt((shares * (deviations**2 + (means - mean) ** 2)).sum(0))


# The starts. Up to rounding, none depends on the rows' order, padding or units.


def _quantiles(weights: Float[Array, " N"], shares: Float[Array, "*n"]) -> Int[Array, "*n"]:
    running = jnp.cumsum(weights)
    places = jnp.searchsorted(running, shares * running[-1], side="right")
    return jnp.minimum(places, len(weights) - 1)


def representatives(data: Data, size: int) -> Data:
    """The rows in order along a fixed direction; if there are over `size`, evenly spaced ones."""
    D, N = data.centred.shape
    direction = jnp.cos(jnp.arange(1, D + 1, dtype=data.centred.dtype) ** 2)
    rows = jnp.argsort(jnp.where(data.weights > 0, direction @ data.centred, jnp.inf))
    weights = data.weights[rows]
    if size < N:
        few = (weights > 0).sum() <= size
        spaced = _quantiles(weights, (jnp.arange(size, dtype=weights.dtype) + 0.5) / size)
        rows = jnp.where(few, rows[:size], rows[spaced])
        weights = jnp.where(few, weights[:size], jnp.minimum(weights.sum() / size, 1))
    observed = None
    if data.observed is not None:
        # A rare column may be in none of these rows. A trace of its mean keeps it defined.
        observed = data.observed[:, rows]
        observed = jnp.where(observed.any(1, keepdims=True), observed, epsilon(weights))
    return Data(data.centred[:, rows], observed, weights, data.sample_mean).reweighted(weights)


def partition(key: PRNGKeyArray, data: Data, n_clusters: int) -> Float[Array, "K N"]:
    """Each row's cluster, one-hot, by k-means++ and a few steps of K-means (PRML 9.1)."""

    def distances(centre: Float[Array, " D"]) -> Float[Array, " N"]:
        return (data.masked(data.centred - centre[:, None]) ** 2).sum(0)

    def seed(nearest: Array, draw: Array) -> tuple[Array, Array]:
        row = _quantiles(data.weights * jnp.nan_to_num(nearest, nan=1), draw)
        own = distances(data.centred[:, row])
        return jnp.fmin(nearest, own), own

    def assign(to_each: Float[Array, "K N"]) -> Float[Array, "K N"]:
        return jax.nn.one_hot(to_each.argmin(0), n_clusters, dtype=to_each.dtype, axis=0)

    def lloyd(_: Array, members: Array) -> Array:
        weights = members * data.weights
        counts = weights.sum(1)[:, None] if data.observed is None else weights @ data.observed.T
        return assign(jax.vmap(distances)(weights @ data.centred.T / positive_or(counts, 1)))

    # Float32 draws, so that both precisions start alike.
    draws = jax.random.uniform(key, (n_clusters,), jnp.float32).astype(data.weights.dtype)
    _, to_seeds = loops.scan(seed, jnp.full_like(data.weights, jnp.nan), draws)
    return lax.fori_loop(0, K_MEANS_STEPS, lloyd, assign(to_seeds))


class MixtureFit(NamedTuple):
    mixture: Mixture
    collapsed: Bool[Array, " K"]  # clusters whose noise is at its floor
    info: Info


def trial_rows(n_clusters: int, n_components: int) -> int:
    """The most rows on which starts are compared."""
    return 128 * n_clusters * max(n_components + 1, 4)


def _mean_variance(cluster: Params) -> Float[Array, ""]:
    return (cluster.loadings**2).sum(1).mean() + cluster.noise_variance


def _run_em(
    start: Mixture,
    data: Data,
    variance: Float[Array, ""],
    rank: ArrayLike,
    status: Int[Array, ""],
    tol: ArrayLike,
    max_iter: ArrayLike,
) -> MixtureFit:
    K, D = start.clusters.mean.shape
    n_values = data.column_counts.sum()

    # Clusters can be far narrower than the data, so each has its own origin and unit.
    origins, units = start.clusters.mean, jax.vmap(_mean_variance)(start.clusters)

    def floors(clusters: Params) -> Float[Array, " K"]:
        """Noise is measurable only against a cluster's own variance and its distance from x̄."""
        return noise_floor((clusters.loadings**2).sum((1, 2)) / D + noise_floor(variance))

    def to_vector(mixture: Mixture) -> Array:
        own = _moved(mixture, -origins).clusters
        clusters = jax.vmap(em.to_vector)(own, units, floors(own))
        return jnp.append(jnp.sqrt(mixture.weights), clusters)

    def to_mixture(vector: Array) -> Mixture:
        weights = jnp.maximum(vector[:K], epsilon(vector)) ** 2
        to_params = functools.partial(em.to_params, D=D, floor=0)
        own = jax.vmap(to_params)(vector[K:].reshape(K, -1), units)
        own = own._replace(noise_variance=jnp.maximum(own.noise_variance, floors(own)))
        return _moved(Mixture(weights / weights.sum(), own), origins)

    def update(vector: Array) -> Step:
        mixture = to_mixture(vector)
        stats, log_densities = condition(mixture, data)
        noise_shares = mixture.clusters.noise_variance / jax.vmap(_mean_variance)(mixture.clusters)
        error = em.resolution(n_values * mixture.weights, noise_shares)
        image = to_vector(m_step(stats, data, expanded=True))
        return Step(data.weights @ log_densities, error, image)

    best, info = ascend(update, to_vector(start), status, tol, max_iter)
    mixture = to_mixture(best)
    collapsed = at_floor(mixture.clusters.noise_variance, floors(mixture.clusters))
    smallest = data._replace(weights=data.weights * mixture.weights.min())
    status = judge_noise(info.status, collapsed.any(), too_few_degrees(smallest, rank))
    return MixtureFit(mixture, collapsed, info._replace(status=status))


def _first_guess(key: PRNGKeyArray, data: Data, K: int, width: int, rank: ArrayLike) -> Mixture:
    def cluster(members: Array) -> tuple[Array, Params]:
        # One row's worth of all the data keeps a cluster of one from starting collapsed.
        share = share_of(data, members + 1 / data.weights.sum())
        return share.weights.sum(), spectrum.first_guess(share, width, rank)

    counts, clusters = lax.map(cluster, partition(key, data, K))
    return Mixture(counts / counts.sum(), clusters)


def _is_sound(fit: MixtureFit) -> Bool[Array, "*fits"]:
    """A collapse has the highest likelihood of all (PRML 9.2.1), and must not win by it."""
    return (fit.info.status <= Status.ITERATION_LIMIT) & ~fit.collapsed.any(-1)


def _ranking(trials: MixtureFit, margin: Array) -> Int[Array, " n_init"]:
    """Sound trials first, best first. Of those within `margin` of the best, the earliest.

    A collapsed trial's likelihood says nothing, so those go by their smallest cluster's weight.
    """
    grade = jnp.where(_is_sound(trials), 0, jnp.maximum(trials.info.status, 1))
    value = trials.info.objective
    best = jnp.where(grade == grade.min(), value, -jnp.inf).max()
    smallest = trials.collapsed.any(1) * trials.mixture.weights.min(1)
    return jnp.lexsort((jnp.maximum(best - value, margin), -smallest, grade))


def _in_order(fit: MixtureFit, variance: Float[Array, ""], rank: ArrayLike) -> MixtureFit:
    """Heaviest cluster first, with ties settled by the means, and each W on its principal axes."""
    weights, (mean, W, noise) = fit.mixture
    W = spectrum.first_columns(lax.map(spectrum.principal_axes, W), rank)
    order = jnp.argsort(epsilon(W) ** 0.5 * jnp.tanh(mean.mean(1) / jnp.sqrt(variance)) - weights)
    parts = Mixture(weights, Params(mean, W, noise)), fit.collapsed
    mixture, collapsed = jax.tree.map(lambda leaf: leaf[order], parts)
    return MixtureFit(mixture, collapsed, fit.info)


def _moved(mixture: Mixture, shift: Float[Array, " D"]) -> Mixture:
    return mixture._replace(clusters=mixture.clusters._replace(mean=mixture.clusters.mean + shift))


@functools.partial(jax.jit, static_argnames=("n_clusters", "n_components", "n_init"))
@on_any_device
def fit_mixture(
    key: PRNGKeyArray,
    data: Data,
    n_clusters: int,
    n_components: int,
    start: Mixture | None = None,
    *,
    rank: ArrayLike | None = None,
    n_init: int = 8,
    tol: ArrayLike = 1e-6,
    max_iter: ArrayLike = 10_000,
) -> MixtureFit:
    """Maximise the likelihood from `start`, or from the most promising of `n_init` starts.

    If that run ends with a collapsed cluster, the next most promising is taken, for as long as any
    is sound. The other arguments are those of `ppca.fit`.
    """
    require_rank(data, n_components)
    rank = n_components if rank is None else rank
    data, status = admit(data, jnp.maximum(rank, n_clusters - 1))
    sample_mean, variance, data = data.sample_mean, data.variance, data.at_origin()

    def finish(first: Mixture) -> MixtureFit:
        return _run_em(first, data, variance, rank, status, tol, max_iter)

    if start is None:
        few = representatives(data, trial_rows(n_clusters, n_components))
        margin = TRIAL_TOL_A_ROW * few.weights.sum()
        # In turn, since a batch of eigendecompositions can deadlock: see `numerics.lapack`.
        keys = jax.random.split(key, n_init)
        firsts = lax.map(lambda key: _first_guess(key, few, n_clusters, n_components, rank), keys)
        trials = jax.vmap(
            lambda first: _run_em(first, few, variance, rank, status, margin, TRIAL_STEPS)
        )(firsts)
        order, n_sound = _ranking(trials, margin), _is_sound(trials).sum()

        def attempt(carry: tuple[Array, MixtureFit]) -> tuple[Array, MixtureFit]:
            turn, kept = carry
            new = finish(jax.tree.map(lambda leaf: leaf[order[turn]], trials.mixture))
            better = (turn == 0) | _is_sound(new) | (kept.info.status == Status.BREAKDOWN)
            return turn + 1, loops.where(better, new, kept)

        def unfinished(carry: tuple[Array, MixtureFit]) -> Array:
            turn, kept = carry
            return (turn == 0) | ((turn < n_sound) & ~_is_sound(kept))

        blank = jax.tree.map(lambda leaf: leaf[0], trials)
        _, fit = loops.while_loop(unfinished, attempt, (jnp.int32(0), blank))
    else:
        fit = finish(_moved(start, -sample_mean))
    mixture, collapsed, info = _in_order(fit, variance, rank)
    return MixtureFit(_moved(mixture, sample_mean), collapsed, info)
