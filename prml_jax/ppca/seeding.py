"""Starts for a mixture. Up to rounding, none depends on the rows' order, padding or units."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from prml_jax import loops
from prml_jax.numerics import epsilon, positive_or
from prml_jax.ppca.data import Data

LLOYD_STEPS = 2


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
    return lax.fori_loop(0, LLOYD_STEPS, lloyd, assign(to_seeds))
