"""The RVM's entries, PRML 7.2 and 9.3.4. The references start from `_log_joint` or from (7.85)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from prml_jax import rvm
from prml_jax.check.catalogue.claims import Equals, Maximises
from prml_jax.check.catalogue.entry import Entry
from prml_jax.check.catalogue.gaussian import draw_gaussian
from prml_jax.check.catalogue.quadratic import expectation, last_marginal, log_normal, normalise
from prml_jax.check.constraints import positive
from prml_jax.gaussian import Gaussian
from prml_jax.rvm import Data, Params, Posterior, Rows
from prml_jax.rvm.data import in_few_rows, mixed
from prml_jax.rvm.reduction import kernel_root
from prml_jax.rvm.updates import reestimate

N, M = 9, 4
_prepare = jax.jit(rvm.prepare)
_e_step = jax.jit(rvm.e_step)


class Conditioned(NamedTuple):
    mean: Array
    covariance: Array
    log_evidence: Array


class Predicted(NamedTuple):
    mean: Array
    variance: Array


class Variances(NamedTuple):
    """1/α, which brings a pruned basis from infinity to a bound."""

    prior_variance: Array


def _data(random: np.random.Generator) -> tuple[Params, Data]:
    """Random hyperparameters, and targets to which only half of the bases are relevant."""
    design = random.normal(size=(N, M)) + random.normal(size=(N, 1)) / 2
    targets = design[:, ::2] @ random.uniform(1, 2, M // 2) + random.normal(size=N) / 2
    params = Params._make([random.uniform(0.3, 3, M), random.uniform(2, 4)])
    return params, _prepare(design, targets)


def _after_e_step(random: np.random.Generator) -> tuple[Params, Gaussian, Data]:
    old, data = _data(random)
    return old, _e_step(old, data), data


def new_point(random: np.random.Generator) -> tuple[Posterior, np.ndarray]:
    """Any posterior with an intercept, and the bases' values at a new input."""
    mean, covariance = draw_gaussian(random, M)
    noise, design_mean, target_mean = random.uniform(2, 4), random.normal(size=M), random.normal()
    # Small enough for the classifier's references, which use quadrature.
    mean, root = mean / 4, np.linalg.cholesky(covariance).T / 4
    posterior = Posterior._make([mean, root, noise, design_mean, target_mean, 1 / N, 0.0])
    return posterior, random.normal(size=M)


def _weighted_rows(random: np.random.Generator) -> tuple[Params, Rows, np.ndarray]:
    """Rows of unequal weight, and a matrix that mixes their columns into the bases."""
    params, data = _data(random)
    rows = Rows._make([data.design, 3 + np.asarray(data.targets), random.uniform(0.5, 2, N)])
    return params, rows, random.normal(size=(M, M))


def _points(random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """More columns than the kernel sums at once, a width for each, and a row that is not used."""
    return random.normal(size=(N, 18)), random.uniform(0, 0.05, 18), np.arange(N) != 2


def _with_factors(random: np.random.Generator) -> tuple[Any, ...]:
    """sᵢ and qᵢ², straight from their definitions (7.98)-(7.99), then the problem itself."""
    params, data = jax.device_get(_data(random))
    Phi, t = data.design, data.targets
    C = np.eye(N) / params.beta + (Phi / params.alpha) @ Phi.T
    solved = [
        np.linalg.solve(C - np.outer(phi, phi) / alpha, phi)
        for phi, alpha in zip(Phi.T, params.alpha, strict=True)
    ]
    return (solved * Phi.T).sum(1), (solved @ t) ** 2, params, data


def _log_joint(w: Array, params: Params, data: Data) -> Array:
    """ln p(t | w, β) + ln p(w | α), (7.79)-(7.80)."""
    likelihood = log_normal(data.targets, data.design @ w, 1 / params.beta)
    return likelihood.sum() + log_normal(w, 0, 1 / params.alpha).sum()


def _conditioned(params: Params, data: Data) -> Conditioned:
    weights, log_evidence = normalise(lambda w: _log_joint(w, params, data), M)
    return Conditioned(*weights, log_evidence)


def _posterior(params: Params, data: Data) -> Conditioned:
    posterior = rvm.posterior(params, data)
    return Conditioned(posterior.mean, posterior.covariance, posterior.log_evidence)


def _in_float32(params: Params, data: Data) -> Conditioned:
    return _posterior(*jax.tree.map(jnp.float32, (params, data)))


def _with_intercept(params: Params, rows: Rows, mixing: Array) -> tuple[Array, ...]:
    data = mixed(in_few_rows(rvm.prepare(*rows, fit_intercept=True)), mixing)
    posterior = rvm.posterior(params, data)
    variance = rvm.predictive(posterior, jnp.zeros(M))[1] - posterior.noise_variance
    return posterior.mean, posterior.intercept, variance, posterior.log_evidence


def _under_a_flat_prior(params: Params, rows: Rows, mixing: Array) -> tuple[Array, ...]:
    """The weights' mean, the intercept's mean and variance, and the evidence."""

    def log_joint(variables: Array) -> Array:
        w, intercept = variables[:M], variables[M]
        each = log_normal(rows.targets, rows.design @ mixing @ w + intercept, 1 / params.beta)
        return rows.weights @ each + log_normal(w, 0, 1 / params.alpha).sum()

    (mean, covariance), integral = normalise(log_joint, M + 1)
    # The flat prior has unit density along the unit vector 1/√N, and so √N in the intercept.
    return mean[:M], mean[M], covariance[M, M], integral + jnp.log(rows.weights.sum()) / 2


def _from_root(x: Array, gamma: Array, used: Array) -> Array:
    root, _ = kernel_root(rvm.Kernel("rbf", gamma), x, used, N)
    return root.T @ root


def _gaussian_kernel(x: Array, gamma: Array, used: Array) -> Array:
    return jnp.exp(-((x[:, None] - x) ** 2) @ gamma) * jnp.outer(used, used)


def _predicted(posterior: Posterior, phi: Array) -> Predicted:
    noise = posterior.noise_variance

    def log_joint(variables: Array) -> Array:
        w, intercept, t = variables[:M], variables[M], variables[M + 1]
        mean_residual = posterior.target_mean - posterior.design_mean @ w
        return (
            jax.scipy.stats.multivariate_normal.logpdf(w, posterior.mean, posterior.covariance)
            + log_normal(intercept, mean_residual, noise / N)
            + log_normal(t, intercept + phi @ w, noise)
        )

    mean, covariance = last_marginal(log_joint, M + 1, 1)
    return Predicted(mean[0], covariance[0, 0])


def _balanced(params: Params, data: Data) -> Params:
    """Each parameter times the ratio of the two opposing slopes of (7.85), of ln|C| and of tᵀC⁻¹t.

    The ratio is one just where their sum is zero, so the fixed points are the stationary points.
    """

    def terms(params: Params) -> Array:
        volume = rvm.log_evidence(params, data._replace(targets=0 * data.targets))
        return jnp.stack([volume, rvm.log_evidence(params, data) - volume])

    return jax.tree.map(
        lambda x, slope: -x * slope[0] / slope[1], params, jax.jacrev(terms)(params)
    )


def _along_each_basis(best: Variances, _s: Array, _q2: Array, old: Params, data: Data) -> Array:
    """The sum over i of (7.85) with only αᵢ changed."""
    one_changed = jnp.where(jnp.eye(M, dtype=bool), best.prior_variance, 1 / old.alpha)
    return lax.map(
        lambda v: rvm.log_evidence_of_variances(v, 1 / old.beta, data), one_changed
    ).sum()


ENTRIES = (
    Entry(
        "rvm.posterior",
        "(7.82)-(7.83)",
        _posterior,
        _data,
        Equals("the joint's conditional", _conditioned),
    ),
    Entry(
        "rvm.posterior, in float32",
        "(7.82)-(7.83)",
        _in_float32,
        _data,
        Equals("the joint's conditional", _conditioned, rtol=1e-4),
    ),
    Entry(
        "rvm.prepare, with an intercept",
        "(7.82)-(7.85)",
        _with_intercept,
        _weighted_rows,
        Equals("the joint's conditional", _under_a_flat_prior),
    ),
    Entry(
        "rvm.reduction.kernel_root",
        "(6.23)",
        _from_root,
        _points,
        Equals("the kernel matrix", _gaussian_kernel),
    ),
    Entry(
        "rvm.log_evidence",
        "(7.85)-(7.86)",
        rvm.log_evidence,
        _data,
        Equals("the joint's integral", lambda *drawn: _conditioned(*drawn).log_evidence),
    ),
    Entry(
        "rvm.mackay_step",
        "(7.87)-(7.89)",
        rvm.mackay_step,
        _data,
        Equals("a balance of (7.85)'s slopes", _balanced),
    ),
    Entry(
        "rvm.predictive",
        "(7.90)-(7.91)",
        lambda posterior, phi: Predicted(*rvm.predictive(posterior, phi)),
        new_point,
        Equals("the joint's marginal", _predicted),
    ),
    Entry(
        "rvm.best_prior_variance",
        "(7.101)",
        lambda s, q2, *_: Variances(rvm.best_prior_variance(s, q2)),
        _with_factors,
        Maximises("(7.85) in one α", _along_each_basis, positive),
    ),
    Entry(
        "rvm.updates.reestimate",
        "(7.116)",
        lambda params, data: reestimate(params.alpha, rvm.posterior(params, data)),
        _data,
        Equals("a balance of (7.85)'s slopes", lambda *drawn: _balanced(*drawn).alpha),
    ),
    Entry(
        "rvm.expected_log_likelihood",
        "(9.66)",
        rvm.expected_log_likelihood,
        _after_e_step,
        Equals(
            "the log joint's mean",
            lambda params, stats, data: expectation(lambda w: _log_joint(w, params, data), stats),
        ),
    ),
    Entry(
        "rvm.m_step",
        "(9.67)-(9.68)",
        lambda old, stats, data: rvm.m_step(stats, data),
        _after_e_step,
        Maximises(
            "(9.66)",
            lambda new, old, stats, data: rvm.expected_log_likelihood(new, stats, data),
            positive,
        ),
    ),
)
