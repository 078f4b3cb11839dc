"""Entries for the models built on PPCA: factor analysis and mixtures.

All the problems have gaps. The references are PPCA's, whose log joint takes a noise for each column
as readily as one for all.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from prml_jax import ppca
from prml_jax.check.catalogue.claims import Equals, Maximises
from prml_jax.check.catalogue.entry import Entry
from prml_jax.check.catalogue.ppca import (
    POSITIVE_NOISE,
    D,
    M,
    N,
    after_e_step,
    completed_rows,
    conditioned_rows,
    mean_log_joint,
    random_data,
    standardised,
    table_of,
)
from prml_jax.check.constraints import positive, simplex
from prml_jax.ppca import Data, Params, Stats, factors, mixture, objectives, rotation
from prml_jax.ppca.mixture import Memberships, Mixture

K = 2


class Turn(NamedTuple):
    angle: Array


class FactorStats(NamedTuple):
    mean: Array
    covariance: Array
    log_likelihood: Array
    objective: Array


class Responsibilities(NamedTuple):
    responsibilities: Array
    log_density: Array
    objective: Array


class Clusters(NamedTuple):
    weights: Array
    mean: Array
    loadings: Array
    noise_variance: Array


def _factor_problem(random: np.random.Generator) -> tuple[Params, Data]:
    params, data = random_data(random)
    return Params._make([*params[:2], random.uniform(0.2, 2, D)]), data


def _factor_e_step(params: Params, data: Data) -> FactorStats:
    (mean, covariance), value = factors.condition(params, data)
    return FactorStats(mean.T, covariance.T, value, objectives.factor_log_likelihood(params, data))


def _factor_reference(params: Params, data: Data) -> FactorStats:
    mean, covariance, log_density = conditioned_rows(params, table_of(data))
    return FactorStats(mean, covariance, *[data.weights @ log_density] * 2)


def _noise_step(random: np.random.Generator) -> tuple[Params, np.ndarray, Data]:
    """Noise variances both small and large, and any change in them."""
    params, data = random_data(random)
    psi = random.permutation(np.geomspace(0.02, 2, D))
    return Params._make([*params[:2], psi]), psi * random.uniform(0.95, 1.5, D), data


def _lengthened(old: Params, psi: Array, data: Data) -> Array:
    stats, _ = factors.condition(old, data)
    return factors.lengthened_noise_step(old, old._replace(noise_variance=psi), stats, data)


def _by_free_share(old: Params, psi: Array, data: Data) -> Array:
    """The free share of the noise is the slope of ln|C| in ln ψ, averaged over the rows."""
    # With every observed value at the mean, only −½ ln|C| of the log-likelihood depends on ψ.
    at_mean = data._replace(centred=0 * data.centred, sample_mean=old.mean)
    slope = jax.grad(objectives.factor_log_likelihood)(old, at_mean).noise_variance
    free = -2 * slope * old.noise_variance / data.column_counts
    to_maximum = (psi - old.noise_variance) / free**2
    longer = old.noise_variance + to_maximum * jnp.maximum(free, factors.LITTLE_FREEDOM)
    return jnp.maximum(longer, old.noise_variance / factors.LONGEST_STEP)


def _mixture_problem(random: np.random.Generator) -> tuple[Mixture, Data]:
    clusters = random.normal(size=(K, D)), random.normal(size=(K, D, M)), random.uniform(3, 6, K)
    model = Mixture._make([random.dirichlet([5] * K), Params._make(clusters)])
    return model, random_data(random)[1]


def _mixture_e_step(model: Mixture, data: Data) -> Responsibilities:
    stats, log_density = mixture.condition(model, data)
    objective = objectives.mixture_log_likelihood(*model, data)
    return Responsibilities(stats.responsibilities, log_density, objective)


def _by_bayes(model: Mixture, data: Data) -> Responsibilities:
    each = lax.map(lambda own: conditioned_rows(own, table_of(data)).log_density, model.clusters)
    joint = model.weights[:, None] * jnp.exp(each)
    log_density = jnp.log(joint.sum(0))
    return Responsibilities(joint / joint.sum(0), log_density, data.weights @ log_density)


def _over_clusters(model: Mixture, data: Data) -> tuple[Array, Array]:
    """Each value's mean and mean square."""
    shares = _by_bayes(model, data).responsibilities[..., None]
    mean, covariance = lax.map(lambda own: completed_rows(own, table_of(data)), model.clusters)
    return (shares * mean).sum(0), (shares * (mean**2 + jnp.diagonal(covariance, 0, 2, 3))).sum(0)


def _mixture_impute(model: Mixture, data: Data) -> tuple[Array, Array]:
    mean, deviation = mixture.impute(model, table_of(data))
    return mean, mean**2 + deviation**2


def _with_memberships(random: np.random.Generator) -> tuple[Memberships, Stats, Data]:
    """Any E-step's result, and its latents as each cluster's expansion standardises them."""
    _, stats, data = jax.device_get(after_e_step(random))
    gamma = random.dirichlet([1] * K, N).T
    own = [Stats._make([random.normal(size=(M, N)), stats.covariance]) for _ in range(K)]
    expanded = map(standardised, own, gamma * data.weights)
    latents, standard = (jax.tree.map(lambda *x: np.stack(x), *each) for each in (own, expanded))
    return Memberships._make([gamma, latents]), standard, data


def _mixture_m_step(stats: Memberships, _: Stats, data: Data) -> Clusters:
    weights, clusters = mixture.m_step(stats, data, expanded=True)
    return Clusters(weights, *clusters)


def _mixture_bound(new: Clusters, stats: Memberships, standard: Stats, data: Data) -> Array:
    """Σₙ Σₖ γₙₖ {ln πₖ + E[ln p(xₙ, zₙ | k)]}, (9.40)."""

    def cluster(own: Clusters, gamma: Array, latents: Stats) -> Array:
        seen = data._replace(weights=data.weights * gamma)
        fit = ppca.expected_log_likelihood(Params(*own[1:]), latents, seen)
        return seen.weights.sum() * jnp.log(own.weights) + fit

    return jax.vmap(cluster)(new, stats.responsibilities, standard).sum()


def _simplicity(turn: Turn, x: Array, y: Array) -> Array:
    cos, sin = jnp.cos(turn.angle), jnp.sin(turn.angle)
    return rotation.simplicity(jnp.column_stack([cos * x + sin * y, cos * y - sin * x]))


ENTRIES = (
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
            POSITIVE_NOISE,
        ),
    ),
    Entry(
        "ppca.factors.lengthened_noise_step",
        "(12.70), lengthened",
        _lengthened,
        _noise_step,
        Equals("a step set by ln|C|'s slope", _by_free_share),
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
        "ppca.mixture.impute",
        "(2.81)-(2.82), (9.13)",
        _mixture_impute,
        _mixture_problem,
        Equals("the mean over clusters", _over_clusters),
    ),
    Entry(
        "ppca.mixture.m_step",
        "(9.22), (12.56)-(12.57)",
        _mixture_m_step,
        _with_memberships,
        Maximises("(9.40)", _mixture_bound, Clusters._make([simplex, None, None, positive])),
    ),
)
