"""The classifier's entries, PRML 7.2.3 and 4.5.2. The references start from (7.109)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr
from jaxtyping import Array

from prml_jax import rvm
from prml_jax.check.catalogue.claims import Equals
from prml_jax.check.catalogue.entry import Entry
from prml_jax.check.catalogue.gaussian import draw_gaussian
from prml_jax.rvm import Posterior, Rows

N, M = 12, 3
NEWTON_STEPS = 12
PROBIT_SCALE = (np.pi / 8) ** 0.5  # λ of (4.152)


class Laplace(NamedTuple):
    weights: Array
    intercept: Array
    covariance: Array
    log_evidence: Array


class Averaged(NamedTuple):
    probability: Array


def _labelled(random: np.random.Generator) -> tuple[np.ndarray, Rows]:
    """Any α, and rows of both classes with unequal weights."""
    targets = (np.arange(N) % 3 == 0) * 1.0
    design = random.normal(size=(N, M)) + targets[:, None] * random.normal(size=M)
    return random.uniform(0.3, 3, M), Rows._make([design, targets, random.uniform(0.5, 2, N)])


def _laplace(alpha: Array, rows: Rows) -> Laplace:
    posterior = rvm.laplace_posterior(alpha, rows, True)
    return Laplace(
        posterior.mean, posterior.intercept, posterior.covariance, posterior.log_evidence
    )


def _by_autodiff(alpha: Array, rows: Rows) -> Laplace:
    """Where the gradient of (7.109) vanishes, its Hessian there, and the integral (4.135)."""

    def height(point: Array) -> Array:
        return rvm.log_posterior(point[:M], point[M], alpha, rows)

    def newton(point: Array, _: None) -> tuple[Array, Array]:
        hessian, slope = jax.jacfwd(lambda x: (jax.grad(height)(x),) * 2, has_aux=True)(point)
        covariance = jnp.linalg.inv(-hessian)
        return point + covariance @ slope, covariance

    mode, covariances = lax.scan(newton, jnp.zeros(M + 1), length=NEWTON_STEPS)
    volume = jnp.linalg.slogdet(2 * jnp.pi * covariances[-1])[1] / 2
    evidence = height(mode) + jnp.log(alpha / (2 * jnp.pi)).sum() / 2 + volume
    return Laplace(mode[:M], mode[M], covariances[-1, :M, :M], evidence)


def _new_point(random: np.random.Generator) -> tuple[Posterior, np.ndarray]:
    """Any posterior with an intercept, and the bases' values at a new input."""
    mean, covariance = draw_gaussian(random, M)
    root, design_mean = np.linalg.cholesky(covariance).T, random.normal(size=M) / 4
    posterior = Posterior._make([mean, root, 1.0, design_mean, random.normal(), 0.3, 0.0])
    return posterior, random.normal(size=M) / 2


def _by_quadrature(posterior: Posterior, phi: Array) -> Averaged:
    """The mean of Φ(λa) over the weights and the intercept, for which (4.152) is exact."""

    def activation(normals: Array) -> Array:
        w = posterior.mean + normals[:M] @ posterior.root
        level = posterior.target_mean + normals[M] * jnp.sqrt(posterior.intercept_leverage)
        return level + (phi - posterior.design_mean) @ w

    mean, slope = jax.value_and_grad(activation)(jnp.zeros(M + 1))
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)
    values = ndtr(PROBIT_SCALE * (mean + jnp.linalg.norm(slope) * nodes))
    return Averaged(values @ weights / weights.sum())


ENTRIES = (
    Entry(
        "rvm.laplace_posterior",
        "(7.110)-(7.114)",
        _laplace,
        _labelled,
        Equals("(7.109)'s mode and Hessian", _by_autodiff),
    ),
    Entry(
        "rvm.log_odds",
        "(4.153)-(4.155)",
        lambda posterior, phi: Averaged(ndtr(PROBIT_SCALE * rvm.log_odds(posterior, phi))),
        _new_point,
        Equals("the probit's mean", _by_quadrature),
    ),
)
