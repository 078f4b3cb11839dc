"""PPCA's entries, PRML 12.2. The references know the model only through `_log_joint`."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from prml_jax import ppca
from prml_jax.check.catalogue.claims import Equals, Maximises
from prml_jax.check.catalogue.entry import Entry
from prml_jax.check.catalogue.quadratic import expectation, last_marginal, log_normal, normalise
from prml_jax.check.constraints import positive
from prml_jax.gaussian import Gaussian
from prml_jax.ppca import Data, Params, Stats
from prml_jax.ppca.spectrum import closed_form_log_likelihood

N, D, M = 12, 4, 2
_POSITIVE_NOISE = Params._make([None, None, positive])
_prepare = jax.jit(ppca.prepare, static_argnames="complete")
_e_step = jax.jit(ppca.e_step)


class Conditioned(NamedTuple):
    mean: Array
    covariance: Array
    log_density: Array


class Imputed(NamedTuple):
    mean: Array
    deviation: Array


def _rows(random: np.random.Generator, complete: bool = False) -> tuple[Params, np.ndarray]:
    """Parameters, and rows that they do not suit."""
    params = [random.normal(size=D), random.normal(size=(D, M)), random.uniform(0.3, 0.8)]
    X = 1 + random.normal(size=(N, D)) @ random.normal(size=(D, D))
    if not complete:
        X[M + 2 :][random.random((N - M - 2, D)) < 0.35] = np.nan
    return Params._make(params), X


def random_data(random: np.random.Generator, complete: bool = False) -> tuple[Params, Data]:
    params, X = _rows(random, complete)
    return params, _prepare(X, random.uniform(0.5, 2, N), complete=complete)


def after_e_step(random: np.random.Generator, complete: bool = False) -> tuple[Any, ...]:
    old, data = random_data(random, complete)
    return old, _e_step(old, data), data


_complete_data = functools.partial(random_data, complete=True)


def table_of(data: Data) -> Array:
    X = data.centred.T + data.sample_mean
    return X if data.observed is None else jnp.where(data.observed.T > 0, X, jnp.nan)


def _log_joint(z: Array, x: Array, params: Params) -> Array:
    """ln p(z) + ln p(x | z), (12.31)-(12.32), over the entries of x that are not NaN."""
    mean, W, sigma2 = params
    gap = jnp.isnan(x)
    terms = log_normal(jnp.where(gap, 0, x), W @ z + mean, sigma2)
    return log_normal(z, 0, 1).sum() + jnp.where(gap, 0, terms).sum()


def conditioned_rows(params: Params, X: Array) -> Conditioned:
    latent, log_density = lax.map(lambda x: normalise(lambda z: _log_joint(z, x, params), M), X)
    return Conditioned(latent.mean, latent.covariance, log_density)


def _stats(params: Params, data: Data) -> Stats:
    X = table_of(data)
    mean, covariance, _ = conditioned_rows(params, X)
    shared = data.observed is None
    return Stats(mean.T, (covariance[:1] if shared else covariance).T)


def _log_likelihood(params: Params, data: Data) -> Array:
    return data.weights @ conditioned_rows(params, table_of(data)).log_density


def mean_log_joint(params: Params, stats: Stats, data: Data) -> Array:
    def of_row(x: Array, latent: Gaussian) -> Array:
        return expectation(lambda z: _log_joint(z, x, params), latent)

    return data.weights @ jax.vmap(of_row)(
        table_of(data), Gaussian(stats.mean.T, stats.covariance.T)
    )


def _covariance(params: Params, _: Array) -> Array:
    return last_marginal(lambda zx: _log_joint(zx[:M], zx[M:], params), M, D).covariance


def _imputed(params: Params, X: Array) -> Imputed:
    def of_row(x: Array) -> Imputed:
        gap = jnp.isnan(x)

        # The observed entries get idle variables of their own, which keeps the shapes fixed.
        def log_joint(zx: Array) -> Array:
            idle = jnp.where(gap, 0, zx[M:] ** 2).sum()
            return _log_joint(zx[:M], jnp.where(gap, zx[M:], x), params) - idle

        mean, covariance = last_marginal(log_joint, M, D)
        return Imputed(jnp.where(gap, mean, x), gap * jnp.sqrt(jnp.diagonal(covariance)))

    return lax.map(of_row, X)


def _expanded_prior(new: Params, old: Params, stats: Stats, data: Data) -> Array:
    """Σₙ E[ln N(zₙ | m, AAᵀ)] for `new` = (μ + Wm, WA, σ²), less a penalty on any other change."""
    W = old.loadings
    moved = jnp.column_stack([new.mean - old.mean, new.loadings])
    within = jnp.linalg.solve(W.T @ W, W.T @ moved)
    m, ((a, b), (c, d)) = within[:, 0], within[:, 1:]
    determinant = a * d - b * c
    inverse = jnp.array([[d, -b], [-c, a]]) / determinant
    z = inverse @ (stats.mean - m[:, None])
    spread = ((inverse.T @ inverse)[..., None] * stats.covariance).sum((0, 1))
    prior = -0.5 * data.weights @ (jnp.log(determinant**2) + (z**2).sum(0) + spread)
    return (
        prior - ((moved - W @ within) ** 2).sum() - (new.noise_variance - old.noise_variance) ** 2
    )


def _at_closed_form(random: np.random.Generator) -> tuple[Params, Data]:
    _, data = _complete_data(random)
    return _closed_form(data, M), data


_closed_form = jax.jit(ppca.closed_form, static_argnums=1)
_M_STEP = Maximises(
    "(12.53)",
    lambda new, old, stats, data: ppca.expected_log_likelihood(new, stats, data),
    _POSITIVE_NOISE,
)

ENTRIES = (
    Entry(
        "ppca.covariance",
        "(12.36)",
        lambda params, _: ppca.covariance(params),
        _rows,
        Equals("the joint's marginal", _covariance),
    ),
    Entry(
        "ppca.latent_posterior, log_density",
        "(12.35), (12.42)",
        lambda params, X: Conditioned(
            *ppca.latent_posterior(params, X), ppca.log_density(params, X)
        ),
        _rows,
        Equals("the joint's conditional", conditioned_rows),
    ),
    Entry(
        "ppca.impute",
        "(2.81)-(2.82)",
        lambda params, X: Imputed(*ppca.impute(params, X)),
        _rows,
        Equals("the joint's conditional", _imputed),
    ),
    Entry(
        "ppca.log_likelihood",
        "(12.43)",
        ppca.log_likelihood,
        random_data,
        Equals("the joint's integral", _log_likelihood),
    ),
    Entry(
        "ppca.closed_form",
        "(12.45)-(12.46)",
        lambda _, data: ppca.closed_form(data, M),
        _complete_data,
        Maximises("(12.43)", lambda new, _, data: ppca.log_likelihood(new, data), _POSITIVE_NOISE),
    ),
    Entry(
        "ppca.fit, its log-likelihood",
        "(12.44)",
        closed_form_log_likelihood,
        _at_closed_form,
        Equals("the joint's integral", _log_likelihood),
    ),
    Entry(
        "ppca.expected_log_likelihood",
        "(12.53)",
        ppca.expected_log_likelihood,
        after_e_step,
        Equals("the log joint's mean", mean_log_joint),
    ),
    Entry(
        "ppca.e_step",
        "(12.54)-(12.55)",
        ppca.e_step,
        _complete_data,
        Equals("the joint's conditional", _stats),
    ),
    Entry(
        "ppca.e_step, with gaps",
        "(12.54)-(12.55)",
        ppca.e_step,
        random_data,
        Equals("the joint's conditional", _stats),
    ),
    Entry(
        "ppca.m_step",
        "(12.56)-(12.57)",
        lambda old, stats, data: ppca.m_step(stats, data),
        functools.partial(after_e_step, complete=True),
        _M_STEP,
    ),
    Entry(
        "ppca.m_step, with gaps",
        "(12.56)-(12.57)",
        lambda old, stats, data: ppca.m_step(stats, data),
        after_e_step,
        _M_STEP,
    ),
    Entry(
        "ppca.expand",
        "(12.31), expanded",
        ppca.expand,
        after_e_step,
        Maximises("the latents' log prior", _expanded_prior),
    ),
)
