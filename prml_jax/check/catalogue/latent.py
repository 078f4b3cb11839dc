"""Entries for the models built on PPCA: Bayesian PCA, factor analysis and mixtures.

All the problems have gaps. The references are PPCA's, whose log joint takes a noise for each column
as readily as one for all.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from prml_jax import ppca
from prml_jax.check.catalogue.claims import Equals, Maximises
from prml_jax.check.catalogue.entry import Entry
from prml_jax.check.catalogue.ppca import (
    D,
    M,
    N,
    after_e_step,
    conditioned_rows,
    mean_log_joint,
    random_data,
    table_of,
)
from prml_jax.check.catalogue.quadratic import log_normal
from prml_jax.check.constraints import positive, simplex
from prml_jax.ppca import Data, Params, Stats, bayesian, factors, mixture, rotation
from prml_jax.ppca.mixture import Memberships, Mixture

K = 2
_POSITIVE_NOISE = Params._make([None, None, positive])
_m_step = jax.jit(ppca.m_step)


class Precisions(NamedTuple):
    alpha: Array


class Turn(NamedTuple):
    angle: Array


class FactorStats(NamedTuple):
    mean: Array
    covariance: Array
    log_likelihood: Array


class Responsibilities(NamedTuple):
    responsibilities: Array
    log_density: Array


class Clusters(NamedTuple):
    weights: Array
    mean: Array
    loadings: Array
    noise_variance: Array


def _log_prior(W: Array, alpha: Array) -> Array:
    """ln p(W | α), (12.60)."""
    return log_normal(W, 0, 1 / alpha).sum()


def _with_prior(random: np.random.Generator) -> tuple[Any, ...]:
    """(12.63) takes σ² as given, so α is drawn such that the σ² in the ridge is the new one."""
    _, stats, data = after_e_step(random)
    ridge = random.uniform(1, 5, M)
    return stats, data, ridge, ridge / _m_step(stats, data, ridge).noise_variance


def _log_posterior(new: Params, stats: Stats, data: Data, ridge: Array, alpha: Array) -> Array:
    return ppca.expected_log_likelihood(new, stats, data) + _log_prior(new.loadings, alpha)


def _factor_problem(random: np.random.Generator) -> tuple[Params, Data]:
    params, data = random_data(random)
    return Params._make([*params[:2], random.uniform(0.2, 2, D)]), data


def _factor_e_step(params: Params, data: Data) -> FactorStats:
    (mean, covariance), value = factors.condition(params, data)
    return FactorStats(mean.T, covariance.T, value)


def _factor_reference(params: Params, data: Data) -> FactorStats:
    mean, covariance, log_density = conditioned_rows(params, table_of(data))
    return FactorStats(mean, covariance, data.weights @ log_density)


def _mixture_problem(random: np.random.Generator) -> tuple[Mixture, Data]:
    clusters = random.normal(size=(K, D)), random.normal(size=(K, D, M)), random.uniform(3, 6, K)
    model = Mixture._make([random.dirichlet([5] * K), Params._make(clusters)])
    return model, random_data(random)[1]


def _mixture_e_step(model: Mixture, data: Data) -> Responsibilities:
    stats, log_density = mixture.condition(model, data)
    return Responsibilities(stats.responsibilities, log_density)


def _by_bayes(model: Mixture, data: Data) -> Responsibilities:
    each = lax.map(lambda own: conditioned_rows(own, table_of(data)).log_density, model.clusters)
    joint = model.weights[:, None] * jnp.exp(each)
    return Responsibilities(joint / joint.sum(0), jnp.log(joint.sum(0)))


def _with_memberships(random: np.random.Generator) -> tuple[Memberships, Data]:
    _, stats, data = after_e_step(random)
    latents = Stats._make([random.normal(size=(K, M, N)), np.stack([stats.covariance] * K)])
    return Memberships._make([random.dirichlet([1] * K, N).T, latents]), data


def _mixture_m_step(stats: Memberships, data: Data) -> Clusters:
    weights, clusters = mixture.m_step(stats, data)
    return Clusters(weights, *clusters)


def _mixture_bound(new: Clusters, stats: Memberships, data: Data) -> Array:
    """Σₙ Σₖ γₙₖ {ln πₖ + E[ln p(xₙ, zₙ | k)]}, (9.40)."""

    def cluster(own: Clusters, gamma: Array, latents: Stats) -> Array:
        seen = data._replace(weights=data.weights * gamma)
        fit = ppca.expected_log_likelihood(Params(*own[1:]), latents, seen)
        return seen.weights.sum() * jnp.log(own.weights) + fit

    return jax.vmap(cluster)(new, *stats).sum()


def _simplicity(turn: Turn, x: Array, y: Array) -> Array:
    cos, sin = jnp.cos(turn.angle), jnp.sin(turn.angle)
    return rotation.simplicity(jnp.column_stack([cos * x + sin * y, cos * y - sin * x]))


ENTRIES = (
    Entry(
        "ppca.bayesian.precisions",
        "(12.62)",
        lambda W: Precisions(bayesian.precisions(W, jnp.asarray(D))),
        lambda random: (random.normal(size=(D, M)),),
        Maximises("(12.60)", lambda new, W: _log_prior(W, new.alpha), positive),
    ),
    Entry(
        "ppca.m_step, with a prior",
        "(12.63)",
        lambda stats, data, ridge, alpha: ppca.m_step(stats, data, ridge),
        _with_prior,
        Maximises("(12.53) + (12.60)", _log_posterior, _POSITIVE_NOISE),
    ),
    Entry(
        "ppca.factors.condition",
        "(12.65)-(12.68)",
        _factor_e_step,
        _factor_problem,
        Equals("the joint's conditional", _factor_reference),
    ),
    Entry(
        "ppca.factors.m_step",
        "(12.69)-(12.70)",
        lambda old, stats, data: factors.m_step(stats, data),
        after_e_step,
        Maximises(
            "the log joint's mean",
            lambda new, old, stats, data: mean_log_joint(new, stats, data),
            _POSITIVE_NOISE,
        ),
    ),
    Entry(
        "ppca.rotation.best_angle",
        "",
        lambda x, y: Turn(rotation.best_angle(x, y)),
        lambda random: tuple(random.normal(size=(2, D))),
        Maximises("the varimax criterion", _simplicity),
    ),
    Entry(
        "ppca.mixture.condition",
        "(9.13)",
        _mixture_e_step,
        _mixture_problem,
        Equals("Bayes' theorem", _by_bayes),
    ),
    Entry(
        "ppca.mixture.m_step",
        "(9.22), (12.56)-(12.57)",
        _mixture_m_step,
        _with_memberships,
        Maximises("(9.40)", _mixture_bound, Clusters._make([simplex, None, None, positive])),
    ),
)
