"""The linear-Gaussian model's entries, PRML 2.3.3."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats.multivariate_normal import logpdf
from jaxtyping import Array

from prml_jax import gaussian
from prml_jax.check.catalogue.claims import Equals
from prml_jax.check.catalogue.entry import Entry
from prml_jax.check.catalogue.quadratic import last_marginal, normalise
from prml_jax.gaussian import Gaussian, LinearGaussian

M, D = 2, 3


def draw_gaussian(random: np.random.Generator, size: int) -> Gaussian:
    root = random.normal(size=(size, size))
    return Gaussian._make([random.normal(size=size), root @ root.T + np.eye(size) / 2])


def _model(random: np.random.Generator) -> tuple[Gaussian, LinearGaussian]:
    likelihood = LinearGaussian._make([random.normal(size=(D, M)), *draw_gaussian(random, D)])
    return draw_gaussian(random, M), likelihood


def _log_joint(x: Array, y: Array, prior: Gaussian, likelihood: LinearGaussian) -> Array:
    """ln p(x) + ln p(y | x), (2.113)-(2.114)."""
    A, b, noise = likelihood
    return jnp.add(logpdf(x, *prior), logpdf(y, A @ x + b, noise))


def _marginal(prior: Gaussian, likelihood: LinearGaussian) -> Gaussian:
    return last_marginal(lambda xy: _log_joint(xy[:M], xy[M:], prior, likelihood), M, D)


def _posterior(prior: Gaussian, likelihood: LinearGaussian, y: Array) -> Gaussian:
    return normalise(lambda x: _log_joint(x, y, prior, likelihood), M)[0]


ENTRIES = (
    Entry(
        "gaussian.log_density",
        "(2.43)",
        gaussian.log_density,
        lambda random: (draw_gaussian(random, D), random.normal(size=D)),
        Equals("JAX's own density", lambda normal, x: logpdf(x, *normal)),
    ),
    Entry(
        "gaussian.marginal",
        "(2.115)",
        gaussian.marginal,
        _model,
        Equals("the joint's marginal", _marginal),
    ),
    Entry(
        "gaussian.posterior",
        "(2.116)-(2.117)",
        gaussian.posterior,
        lambda random: (*_model(random), random.normal(size=D)),
        Equals("the joint's conditional", _posterior),
    ),
)
