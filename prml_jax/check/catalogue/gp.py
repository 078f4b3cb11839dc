"""The Gaussian process's entries, PRML 6.4. The references go through (2.115)-(2.117)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.scipy import stats
from jaxtyping import Array

from prml_jax import gaussian, gp
from prml_jax.check.catalogue.claims import Equals, Maximises
from prml_jax.check.catalogue.entry import Entry
from prml_jax.check.constraints import positive
from prml_jax.gaussian import Gaussian, LinearGaussian
from prml_jax.gp import dense, kalman, model, student
from prml_jax.gp.model import Components, Dataset, Process
from prml_jax.rvm.kernels import Kernel

N, Q = 7, 3
# Orthonormal, and blind to the intercept.
CONTRASTS = scipy.linalg.null_space(np.ones((1, N))).T


class Conditioned(NamedTuple):
    log_evidence: Array
    mean: Array
    variance: Array
    covariance: Array


class Scale(NamedTuple):
    scale: Array


def _problem(random: np.random.Generator, D: int) -> tuple[Components, Dataset, np.ndarray]:
    """A component with a trend, rows in order whose weights add up to N, and new points."""
    one = Components._make([[2.5], random.uniform(0.2, 1, (D, 1)), *random.uniform(1, 5, (2, 1))])
    inputs, weights = np.sort(random.normal(size=(N, D)), axis=0), N * random.dirichlet([5] * N)
    rows = Dataset._make([inputs, random.normal(size=N), weights])
    return Components._make(map(np.asarray, one)), rows, 2 * random.normal(size=(Q, D))


def _prior(one: Components, x: Array, nu: float = 2.5) -> Array:
    gamma = one.gamma[:, 0]
    kernel = Kernel("rbf", gamma) if nu == np.inf else Kernel("matern", 2 * gamma, nu=nu)
    return one.ratio * kernel(x, x) + one.slope_ratio * x @ x.T


def _log_evidence(prior: Array, rows: Dataset) -> tuple[Array, Array]:
    """The contrasts' density at the best σ², and that σ²."""
    noise = CONTRASTS / rows.weights @ CONTRASTS.T
    seen = LinearGaussian(jnp.asarray(CONTRASTS), jnp.zeros(N - 1), noise)
    t, (zero, C) = CONTRASTS @ rows.targets, gaussian.marginal(Gaussian(jnp.zeros(N), prior), seen)
    variance = t @ jnp.linalg.solve(C, t) / (N - 1)
    return gaussian.log_density(Gaussian(zero, variance * C), t), variance


def _reference(one: Components, rows: Dataset, new: Array, nu: float) -> Conditioned:
    """The hidden variables are the function's values and the noise. Only contrasts are observed."""
    K = _prior(one, jnp.concatenate([rows.inputs, new]), nu)
    evidence, noise = _log_evidence(K[:N, :N], rows)
    hidden = Gaussian(
        jnp.zeros(2 * N + Q), jax.scipy.linalg.block_diag(K, jnp.diag(1 / rows.weights))
    )
    # Less their mean over the rows, the targets are the contrasts, and the new values are wanted.
    targets, values = np.hstack([np.eye(N, N + Q), np.eye(N)]), np.eye(Q, 2 * N + Q, N)
    both = np.vstack([CONTRASTS @ targets, values - targets.mean(0)])
    zeros = jnp.zeros((len(both), len(both)))
    C = gaussian.marginal(hidden, LinearGaussian(jnp.asarray(both), zeros[0], zeros)).covariance
    gain = jnp.linalg.solve(C[:-Q, :-Q], C[:-Q, -Q:]).T  # (2.81)-(2.82)
    covariance = noise * (C[-Q:, -Q:] - gain @ C[:-Q, -Q:])
    mean = rows.targets.mean() + gain @ CONTRASTS @ rows.targets
    return Conditioned(evidence, mean, noise + jnp.diagonal(covariance), covariance)


def _conditioned(one: Components, rows: Dataset, new: Array, nu: float) -> Conditioned:
    one, D, unit = one._replace(nu=jnp.full(1, nu)), new.shape[1], jnp.ones(())
    process = Process(
        one, jnp.zeros(D), jnp.ones(D), jnp.ones(N), unit, unit, unit * jnp.inf, *[unit] * 5
    )
    columns = model.with_constant(rows.inputs, rows.targets)
    sums = (kalman if D == 1 else dense).sums(one, rows.inputs, columns, rows.weights)
    evidence = model.log_evidence(
        model.integrate_trend(sums, one.slope_ratio), unit * (N - 1), jnp.nan
    )
    # The weights count rows there, and are precisions in the reference.
    evidence += (np.log(N) + jnp.log(rows.weights).sum()) / 2
    mean, scale, _ = gp.predict(process, rows, new)
    return Conditioned(evidence[0], mean, scale**2, gp.covariance(process, rows, new, new))


def _process_entry(name: str, D: int, nu: float) -> Entry:
    return Entry(
        f"gp.predict, {name}",
        "(6.66)-(6.69)",
        lambda one, rows, new: _conditioned(one, rows, new, nu),
        lambda random: _problem(random, D),
        Equals("the joint's conditional", lambda one, rows, new: _reference(one, rows, new, nu)),
    )


def _logs(one: Components) -> Array:
    return jnp.log(jnp.append(one.gamma, one.ratio))


def _slope(one: Components, rows: Dataset, _: Array) -> Array:
    def evidence(logs: Array) -> Array:
        at = Components(one.nu, jnp.exp(logs[:-1, None]), jnp.exp(logs[-1:]), 0 * one.ratio)
        return _log_evidence(_prior(at, rows.inputs), rows)[0]

    return jax.grad(evidence)(_logs(one))


def _residuals(random: np.random.Generator) -> tuple:
    return random.normal(size=N) ** 2, random.uniform(0.2, 2, N), random.uniform(0.5, 2, N)


def _expected(new: Scale, squares: Array, precisions: Array, weights: Array) -> Array:
    return weights @ stats.norm.logpdf(jnp.sqrt(squares), scale=jnp.sqrt(new.scale / precisions))


def _bound(squares: Array, scales: Array, _: Array) -> Array:
    precisions = student.e_step(squares, scales)
    fit = stats.norm.logpdf(jnp.sqrt(squares), scale=jnp.sqrt(scales / precisions))
    return fit - jnp.log(precisions) / 2 + student.bound(precisions)


ENTRIES = (
    _process_entry("by Kalman, ν = 3/2", 1, 1.5),
    _process_entry("by Kalman, ν = 5/2", 1, 2.5),
    _process_entry("by Cholesky, rbf", 2, np.inf),
    Entry(
        "gp.fit, its slope in the widths",
        "(6.70)",
        lambda one, rows, _: dense.derivatives(one.nu[0], _logs(one), *rows).slope,
        lambda random: _problem(random, 2),
        Equals("(6.69)'s gradient", _slope),
    ),
    Entry(
        "gp.student.e_step, bound",
        "(2.158)-(2.159)",
        _bound,
        _residuals,
        Equals(
            "Student's log density",
            lambda r2, s2, _: stats.t.logpdf(r2**0.5, student.DEGREES, scale=s2**0.5),
        ),
    ),
    Entry(
        "gp.student.m_step",
        "exercise 12.24",
        lambda *drawn: Scale(student.m_step(*drawn)),
        _residuals,
        Maximises("the log joint's mean", _expected, positive),
    ),
)
