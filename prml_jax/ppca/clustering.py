"""Fitting a mixture: short runs from several starts side by side, then the best to the end."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from prml_jax import loops
from prml_jax.anderson import Step, ascend
from prml_jax.iterate import Info, Status
from prml_jax.numerics import epsilon, full_precision, noise_floor
from prml_jax.ppca import solver, spectrum
from prml_jax.ppca.data import Data, Params
from prml_jax.ppca.fitting import admit, judge_noise, require_rank, too_few_degrees
from prml_jax.ppca.mixture import Mixture, condition, m_step, share_of
from prml_jax.ppca.seeding import partition, representatives
from prml_jax.ppca.updates import expanded_m_step

# Starts are compared after at most this many steps.
TRIAL_STEPS = 40
TRIAL_TOL_A_ROW = 1e-4


class MixtureFit(NamedTuple):
    mixture: Mixture
    collapsed: Bool[Array, " K"]  # clusters whose noise is at its floor
    info: Info


def trial_rows(n_clusters: int, n_components: int) -> int:
    """The most rows on which starts are compared."""
    return 128 * n_clusters * max(n_components + 1, 4)


def _mean_variance(cluster: Params) -> Float[Array, ""]:
    return (cluster.loadings**2).sum(1).mean() + cluster.noise_variance


def _climb(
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
        """Rounding hides noise under a cluster's own spread, or under the digits that x̄ takes."""
        return noise_floor((clusters.loadings**2).sum((1, 2)) / D + noise_floor(variance))

    def to_vector(mixture: Mixture) -> Array:
        own = _moved(mixture, -origins).clusters
        clusters = jax.vmap(solver.to_vector)(own, units, floors(own))
        return jnp.append(jnp.sqrt(mixture.weights), clusters)

    def to_mixture(vector: Array) -> Mixture:
        weights = jnp.maximum(vector[:K], epsilon(vector)) ** 2
        to_params = functools.partial(solver.to_params, n_columns=D, floor=0)
        own = jax.vmap(to_params)(vector[K:].reshape(K, -1), units)
        own = own._replace(noise_variance=jnp.maximum(own.noise_variance, floors(own)))
        return _moved(Mixture(weights / weights.sum(), own), origins)

    def update(vector: Array) -> Step:
        mixture = to_mixture(vector)
        stats, log_densities = condition(mixture, data)
        noise_shares = mixture.clusters.noise_variance / jax.vmap(_mean_variance)(mixture.clusters)
        error = solver.resolution(n_values * mixture.weights, noise_shares)
        image = to_vector(m_step(stats, data, expanded_m_step))
        return Step(data.weights @ log_densities, error, image)

    best, info = ascend(update, to_vector(start), status, tol, max_iter)
    mixture = to_mixture(best)
    collapsed = mixture.clusters.noise_variance <= 1.01 * floors(mixture.clusters)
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
    """Sound trials first, best first. Of those within `margin` of the best, the earliest."""
    grade = jnp.where(_is_sound(trials), 0, jnp.maximum(trials.info.status, 1))
    value = trials.info.objective
    best = jnp.where(grade == grade.min(), value, -jnp.inf).max()
    return jnp.lexsort((jnp.maximum(best - value, margin), grade))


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
@full_precision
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
        return _climb(first, data, variance, rank, status, tol, max_iter)

    if start is None:
        few = representatives(data, trial_rows(n_clusters, n_components))
        margin = TRIAL_TOL_A_ROW * few.weights.sum()
        # In turn, since a batch of eigendecompositions can deadlock.
        keys = jax.random.split(key, n_init)
        firsts = lax.map(lambda key: _first_guess(key, few, n_clusters, n_components, rank), keys)
        trials = jax.vmap(
            lambda first: _climb(first, few, variance, rank, status, margin, TRIAL_STEPS)
        )(firsts)
        order, n_sound = _ranking(trials, margin), _is_sound(trials).sum()

        def attempt(carry: tuple[Array, MixtureFit]) -> tuple[Array, MixtureFit]:
            turn, kept = carry
            new = finish(jax.tree.map(lambda leaf: leaf[order[turn]], trials.mixture))
            better = (turn == 0) | _is_sound(new) | (kept.info.status == Status.BREAKDOWN)
            return turn + 1, jax.tree.map(lambda a, b: jnp.where(better, a, b), new, kept)

        def unfinished(carry: tuple[Array, MixtureFit]) -> Array:
            turn, kept = carry
            return (turn == 0) | ((turn < n_sound) & ~_is_sound(kept))

        blank = jax.tree.map(lambda leaf: leaf[0], trials)
        _, fit = loops.while_loop(unfinished, attempt, (jnp.int32(0), blank))
    else:
        fit = finish(_moved(start, -sample_mean))
    mixture, collapsed, info = _in_order(fit, variance, rank)
    return MixtureFit(_moved(mixture, sample_mean), collapsed, info)
