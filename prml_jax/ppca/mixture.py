"""A mixture of PPCA models (Tipping and Bishop, 1999): its EM steps and what it says of rows."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from prml_jax.numerics import as_float, epsilon, full_precision
from prml_jax.ppca import inference, updates
from prml_jax.ppca.data import Data, Params, Stats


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


@full_precision
def m_step(
    stats: Memberships, data: Data, update: Callable[[Stats, Data], Params] = updates.m_step
) -> Mixture:
    """πₖ = Nₖ/N, (9.22), and PPCA's `update` of each cluster with γₙₖ as row weights."""

    def cluster(own: Memberships) -> tuple[Array, Params]:
        share = share_of(data, own.responsibilities)
        return share.weights.sum(), update(own.latents, share)

    counts, clusters = lax.map(cluster, stats)
    return Mixture(counts / counts.sum(), clusters)


@full_precision
def posterior(
    mixture: Mixture, X: ArrayLike, *, complete: bool = False
) -> tuple[Float[Array, "N K"], Float[Array, " N"]]:
    """Each row's probability of each cluster, and its log density, given its observed entries."""
    each = lax.map(lambda own: inference.log_density(own, X, complete=complete), mixture.clusters)
    responsibilities, log_densities = _responsibilities(mixture.weights, each)
    return responsibilities.T, log_densities


@full_precision
def impute(mixture: Mixture, X: ArrayLike) -> tuple[Float[Array, "N D"], Float[Array, "N D"]]:
    """X with each gap's conditional mean, and deviations that include doubt over the cluster."""
    X = as_float(X)
    shares = posterior(mixture, X)[0].T[..., None]
    means, deviations = jax.vmap(inference.impute, (0, None))(mixture.clusters, X)
    mean = jnp.where(jnp.isnan(X), (shares * means).sum(0), X)
    return mean, jnp.sqrt((shares * (deviations**2 + (means - mean) ** 2)).sum(0))
