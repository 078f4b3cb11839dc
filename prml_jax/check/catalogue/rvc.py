"""The classifier's entries, PRML 7.2.3, 4.5.2 and 10.7. The references start from (7.109)."""

from collections.abc import Callable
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
from prml_jax.check.catalogue.rvm import M, new_point
from prml_jax.rvm import Posterior, Rows
from prml_jax.rvm.likelihoods.bernoulli import BERNOULLI, Bernoulli
from prml_jax.rvm.likelihoods.poisson import POISSON
from prml_jax.rvm.propagation import propagate

N = 12
NEWTON_STEPS, SWEEPS = 12, 100
PROBIT_SCALE = (np.pi / 8) ** 0.5  # λ of (4.152)
NODES, MASSES = np.polynomial.hermite_e.hermegauss(200)  # quadrature under N(0, 1)
MASSES /= MASSES.sum()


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
    return random.uniform(1, 4, M), Rows._make([design, targets, random.uniform(0.5, 2, N)])


def _laplace(alpha: Array, rows: Rows) -> Laplace:
    posterior = rvm.laplace_posterior(alpha, rows, True)
    return Laplace(
        posterior.mean, posterior.intercept, posterior.covariance, posterior.log_evidence
    )


def _by_autodiff(alpha: Array, rows: Rows) -> Laplace:
    """Where the gradient of (7.109) vanishes, its Hessian there, and the integral (4.135)."""

    def log_posterior(point: Array) -> Array:
        return rvm.log_posterior(point[:M], point[M], alpha, rows)

    def newton(point: Array, _: None) -> tuple[Array, Array]:
        hessian, slope = jax.jacfwd(lambda x: (jax.grad(log_posterior)(x),) * 2, has_aux=True)(
            point
        )
        covariance = jnp.linalg.inv(-hessian)
        return point + covariance @ slope, covariance

    mode, covariances = lax.scan(newton, jnp.zeros(M + 1), length=NEWTON_STEPS)
    volume = jnp.linalg.slogdet(2 * jnp.pi * covariances[-1])[1] / 2
    evidence = log_posterior(mode) + jnp.log(alpha / (2 * jnp.pi)).sum() / 2 + volume
    return Laplace(mode[:M], mode[M], covariances[-1, :M, :M], evidence)


def _by_quadrature(posterior: Posterior, phi: Array) -> Averaged:
    """The mean of Φ(λa) over the weights and the intercept, for which (4.152) is exact."""

    def activation(normals: Array) -> Array:
        w = posterior.mean + normals[:M] @ posterior.root
        spread = jnp.sqrt(posterior.noise_variance * posterior.intercept_leverage)
        level = posterior.target_mean + normals[M] * spread
        return level + (phi - posterior.design_mean) @ w

    mean, slope = jax.value_and_grad(activation)(jnp.zeros(M + 1))
    return Averaged(ndtr(PROBIT_SCALE * (mean + jnp.linalg.norm(slope) * NODES)) @ MASSES)


def _log_bernoulli(a: Array, t: Array) -> Array:
    return t * jax.nn.log_sigmoid(a) + (1 - t) * jax.nn.log_sigmoid(-a)


def _slope_and_curvature(of_each: Callable[[Array], Array], a: Array) -> tuple[Array, Array]:
    slope, second = jax.jvp(jax.grad(lambda a: of_each(a).sum()), (a,), (jnp.ones_like(a),))
    return slope, -second


def _activations(random: np.random.Generator) -> tuple[np.ndarray, ...]:
    return 2 * random.normal(size=N), random.uniform(0.5, 4, N), np.arange(N) % 2.0


def _likelihood(a: Array, variance: Array, t: Array) -> tuple:
    value, derivatives = BERNOULLI.log_likelihood(a, t), BERNOULLI.slope_and_curvature(a, t)
    return value, derivatives, BERNOULLI.smoothed(a, variance, t)


def _differentiated(a: Array, variance: Array, t: Array) -> tuple:
    """ln p(t | a), its derivatives, and those of its Gaussian average (4.153)."""
    spread = jnp.sqrt(1 + PROBIT_SCALE**2 * variance)
    smoothed = _slope_and_curvature(lambda a: _log_bernoulli(a / spread, t), a)
    return _log_bernoulli(a, t), _slope_and_curvature(lambda a: _log_bernoulli(a, t), a), smoothed


def _tilted(mean: Array, variance: Array, t: Array) -> tuple[Array, Array]:
    """Quadrature points for each row, and their masses under p(t | a) N(a | mean, variance)."""
    a = mean + jnp.sqrt(variance) * NODES[:, None]
    return a, jnp.exp(_log_bernoulli(a, t)) * MASSES[:, None]


class _ExactlySmoothed(Bernoulli):
    """With quadrature in place of (4.153), so that the moments must match to the last digit."""

    def smoothed(self, mean: Array, variance: Array, t: Array) -> tuple[Array, Array]:
        return _slope_and_curvature(lambda a: jnp.log(_tilted(a, variance, t)[1].sum(0)), mean)


def _propagated(start: Posterior, alpha: Array, rows: Rows) -> tuple[Array, ...]:
    moments = propagate(_ExactlySmoothed(), start, alpha, rows, True, tolerance=1e-11)
    return moments.mean, moments.intercept, moments.covariance


def _moments_matched(_: Posterior, alpha: Array, rows: Rows) -> tuple[Array, ...]:
    """The Gaussian that keeps its moments when a row's likelihood replaces that row's factor."""
    Phi = jnp.column_stack([rows.design, jnp.ones(N)])

    def natural(mean: Array, variance: Array) -> Array:
        return jnp.stack([1 / variance, mean / variance])

    def sweep(factors: Array, _: None) -> tuple[Array, tuple[Array, ...]]:
        precision, shift = factors * rows.weights
        Sigma = jnp.linalg.inv(jnp.diag(jnp.append(alpha, 0)) + Phi.T * precision @ Phi)
        w = Sigma @ (shift @ Phi)
        cavity = natural(Phi @ w, (Phi @ Sigma * Phi).sum(1)) - factors * rows.weights.clip(max=1)
        a, mass = _tilted(cavity[1] / cavity[0], 1 / cavity[0], rows.targets)
        mean = jnp.average(a, 0, mass)
        matched = natural(mean, jnp.average((a - mean) ** 2, 0, mass)) - cavity
        return (factors + matched) / 2, (w[:M], w[M], Sigma[:M, :M])

    return tuple(x[-1] for x in lax.scan(sweep, jnp.full((2, N), 0.2), length=SWEEPS)[1])


def _of_rates(a: Array, exposure: Array, count: Array) -> tuple[Array, ...]:
    """The log-likelihood's change from a = 0, its slope and its curvature."""
    change = POISSON.log_likelihood(a, count / exposure) - POISSON.log_likelihood(
        0 * a, count / exposure
    )
    return tuple(exposure * x for x in (change, *POISSON.slope_and_curvature(a, count / exposure)))


def _of_counts(a: Array, exposure: Array, count: Array) -> tuple[Array, ...]:
    def value(a: Array) -> Array:
        return jax.scipy.stats.poisson.logpmf(count, exposure * jnp.exp(a))

    return value(a) - value(0 * a), jax.grad(value)(a), -jax.hessian(value)(a)


ENTRIES = (
    Entry(
        "rvm.likelihoods.bernoulli",
        "(7.109)-(7.111)",
        _likelihood,
        _activations,
        Equals("the likelihood's derivatives", _differentiated),
    ),
    Entry(
        "rvm.laplace_posterior",
        "(7.110)-(7.114)",
        _laplace,
        _labelled,
        Equals("(7.109)'s mode and Hessian", _by_autodiff),
    ),
    Entry(
        "rvm.propagation.propagate",
        "(10.203)-(10.207)",
        _propagated,
        lambda random: (new_point(random)[0], *_labelled(random)),
        Equals("moments by quadrature", _moments_matched),
    ),
    Entry(
        "rvm.log_odds",
        "(4.153)-(4.155)",
        lambda posterior, phi: Averaged(ndtr(PROBIT_SCALE * rvm.log_odds(posterior, phi))),
        new_point,
        Equals("the probit's mean", _by_quadrature),
    ),
    Entry(
        "rvm.likelihoods.poisson",
        "(4.124)",
        _of_rates,
        lambda random: (random.normal(), random.uniform(0.5, 2), random.integers(1, 9) * 1.0),
        Equals("the Poisson's derivatives", _of_counts),
    ),
)
