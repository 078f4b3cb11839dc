"""The entries of EM across groups. The references hold each group's covariance whole."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats
from jaxtyping import Array

from prml_jax import gaussian
from prml_jax.check.catalogue.claims import Equals, Maximises
from prml_jax.check.catalogue.entry import Entry
from prml_jax.check.constraints import positive, positive_definite, simplex
from prml_jax.gaussian import Gaussian, LinearGaussian
from prml_jax.gp import pooling
from prml_jax.gp.model import Components, Dataset
from prml_jax.gp.pooling import Moments, Priors
from prml_jax.gp.population import Curve, Population
from prml_jax.rvm.kernels import Kernel

N, KNOTS, GROUPS = 5, 4, 6


class Expected(NamedTuple):
    log_evidence: Array
    precision: Array
    log_precision: Array
    effects: Array
    information: Array
    projections: Array
    spread_slope: Array


def _group(random: np.random.Generator) -> tuple[Dataset, Population]:
    """A population with one kernel for its departures, and a curve that is known."""
    knots, one = np.sort(random.normal(size=(KNOTS, 1)), axis=0), np.ones(())
    kernel = Components._make([2.5 * one, np.ones(1), one, one])
    whitener = random.normal(size=(KNOTS, KNOTS)) / 20
    curve = Curve._make([kernel, knots, knots, whitener, random.normal(size=KNOTS), 0 * whitener])
    grid = Components._make(
        [np.full(1, 2.5), random.uniform(1, 2, (1, 1)), np.full(1, 3.0), np.zeros(1)]
    )
    priors = random.normal(size=(3, 3)), random.uniform(2, 5, 2), random.normal(size=3) / 3, 0 * one
    population = Population._make(
        [np.zeros(1), np.ones(1), 0 * one, one, curve, grid, np.zeros(1), *priors]
    )
    return Dataset._make(
        [random.normal(size=(N, 1)), random.normal(size=N), np.ones(N)]
    ), population


def _expected(rows: Dataset, population: Population) -> Expected:
    moments = pooling.e_step(rows, jnp.ones(N), population, population.curve, jnp.nan)
    return Expected._make(getattr(moments, name) for name in Expected._fields)


def _densely(rows: Dataset, population: Population) -> Expected:
    (x, t, _), (a, b) = rows, population.noise_prior / 2
    Phi, prior = population.curve.features(x), population.effects_root @ population.effects_root.T
    residual = t - (m := Phi @ population.curve.mean)
    H, kernel = (
        jnp.column_stack([jnp.ones(N), x, m]),
        Kernel("matern", 2 * population.grid.gamma[0], nu=2.5),
    )

    def seen(log_spread: Array) -> LinearGaussian:
        s = population._replace(spread=log_spread).at(x).spread
        return LinearGaussian(
            H, jnp.zeros(N), s[:, None] * s * (population.grid.ratio * kernel(x, x) + jnp.eye(N))
        )

    def evidence(log_spread: Array) -> Array:
        """By Bayes' theorem at τ = 1, where the posterior of τ is (2.149)."""
        marginal = gaussian.marginal(Gaussian(jnp.zeros(3), prior), seen(log_spread))
        rate = b + residual @ jnp.linalg.solve(marginal.covariance, residual) / 2
        odds = stats.gamma.logpdf(1, a, scale=1 / b) - stats.gamma.logpdf(
            1, a + N / 2, scale=1 / rate
        )
        return gaussian.log_density(marginal, residual) + odds

    effects, likelihood = Gaussian(jnp.zeros(3), prior), seen(population.spread)
    inverse = jnp.linalg.inv(gaussian.marginal(effects, likelihood).covariance)
    shape, rate = a + N / 2, b + residual @ inverse @ residual / 2
    mean, covariance = gaussian.posterior(effects, likelihood, residual)
    value, slope = jax.value_and_grad(evidence)(population.spread)
    precision, log_precision = shape / rate, special.digamma(shape) - jnp.log(rate)
    weighted = precision * Phi.T @ inverse
    second = covariance + precision * jnp.outer(mean, mean)
    return Expected(value, precision, log_precision, second, weighted @ Phi, weighted @ t, slope)


def _hidden(random: np.random.Generator) -> tuple:
    """Each group's kernel, noise precision and effects, as if they had been seen."""
    kernels = (
        np.eye(3)[np.arange(GROUPS + 1) % 3][1:] * 0.7 + random.dirichlet([1] * 3, GROUPS) * 0.3
    )
    return kernels, random.gamma(3, size=GROUPS), random.normal(size=(GROUPS, 2))


def _priors(kernels: Array, precisions: Array, effects: Array) -> Priors:
    sums = (
        GROUPS,
        kernels.sum(0),
        precisions.sum(),
        jnp.log(precisions).sum(),
        effects.T * precisions @ effects,
    )
    return pooling.update_priors(Moments._make([*sums, *[0.0] * 6]))


def _log_joint(priors: Priors, kernels: Array, precisions: Array, effects: Array) -> Array:
    def of_effects(u: Array, precision: Array) -> Array:
        return gaussian.log_density(Gaussian(0 * u, priors.effects / precision), u)

    of_noise = stats.gamma.logpdf(precisions, priors.shape, scale=1 / priors.rate)
    return (
        kernels @ jnp.log(priors.shares) + jax.vmap(of_effects)(effects, precisions) + of_noise
    ).sum()


def _curve(design: Array, targets: Array) -> tuple[Gaussian, Array]:
    mean, root, evidence = pooling.curve_posterior(design.T @ design, targets @ design)
    return Gaussian(mean, root.T @ root), evidence + stats.norm.logpdf(targets).sum()


def _curve_densely(design: Array, targets: Array) -> tuple[Gaussian, Array]:
    prior, seen = (
        Gaussian(jnp.zeros(KNOTS), jnp.eye(KNOTS)),
        LinearGaussian(design, jnp.zeros(N), jnp.eye(N)),
    )
    return gaussian.posterior(prior, seen, targets), gaussian.log_density(
        gaussian.marginal(prior, seen), targets
    )


ENTRIES = (
    Entry(
        "gp.pooling.e_step",
        "(2.116), (2.149)",
        _expected,
        _group,
        Equals("the dense posterior's", _densely),
    ),
    Entry(
        "gp.pooling.update_priors",
        "(9.25), (9.26), (2.146)",
        _priors,
        _hidden,
        Maximises(
            "the log joint",
            _log_joint,
            Priors._make([simplex, positive_definite, positive, positive]),
        ),
    ),
    Entry(
        "gp.pooling.curve_posterior",
        "(3.53), (3.54), (3.86)",
        _curve,
        lambda random: (random.normal(size=(N, KNOTS)), random.normal(size=N)),
        Equals("(2.115)-(2.116)", _curve_densely),
    ),
)
