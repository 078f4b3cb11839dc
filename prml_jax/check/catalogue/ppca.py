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
from prml_jax.check.catalogue.gaussian import draw_gaussian
from prml_jax.check.catalogue.quadratic import expectation, last_marginal, log_normal, normalise
from prml_jax.check.constraints import positive
from prml_jax.gaussian import Gaussian
from prml_jax.iterate import first_status
from prml_jax.ppca import Data, Params, Stats, em, spectrum, streaming
from prml_jax.ppca.data import compress
from prml_jax.ppca.updates import expanded_m_step

N, D, M = 12, 4, 2
POSITIVE_NOISE = Params._make([None, None, positive])
_prepare = jax.jit(ppca.prepare, static_argnames="complete")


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
    return old, _stats(old, data), data


def standardised(stats: Stats, weights: Any) -> Stats:
    """The latents moved to mean zero and covariance I over all rows.

    Regressing on these is parameter expansion, so an expanded step must maximise (12.53) with them.
    """
    mean, covariance = jax.device_get(stats)
    share = np.asarray(weights) / np.sum(weights)
    z = mean - (mean @ share)[:, None]
    root = np.linalg.inv(np.linalg.cholesky((covariance + z[:, None] * z) @ share))
    return Stats(root @ z, np.einsum("ij,jkn,lk->iln", root, covariance, root))


def _for_expansion(random: np.random.Generator, complete: bool = False) -> tuple[Any, ...]:
    old, stats, data = jax.device_get(after_e_step(random, complete))
    return old, standardised(stats, data.weights), data


def _wide(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """More columns than rows, and enough of both for the eigenvectors to be found by iteration."""
    X = (
        random.normal(size=(16, M)) @ random.normal(size=(M, 20))
        + random.normal(size=(16, 20)) / 20
    )
    return X, random.uniform(0.5, 2, 16)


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


@jax.jit
def _stats(params: Params, data: Data) -> Stats:
    X = table_of(data)
    mean, covariance, _ = conditioned_rows(params, X)
    shared = data.observed is None
    return Stats(mean.T, (covariance[:1] if shared else covariance).T)


def log_likelihood(params: Params, data: Data) -> Array:
    return data.weights @ conditioned_rows(params, table_of(data)).log_density


def mean_log_joint(params: Params, stats: Stats, data: Data) -> Array:
    def of_row(x: Array, latent: Gaussian) -> Array:
        return expectation(lambda z: _log_joint(z, x, params), latent)

    return data.weights @ jax.vmap(of_row)(
        table_of(data), Gaussian(stats.mean.T, stats.covariance.T)
    )


def _marginal(params: Params, _: Array) -> tuple[Gaussian, Array]:
    marginal = last_marginal(lambda zx: _log_joint(zx[:M], zx[M:], params), M, D)
    return marginal, marginal.covariance


def _generated(params: Params, _: Array) -> tuple[Gaussian, Array]:
    """A linear map of standard normals has its value at zero for a mean, and covariance JJᵀ."""

    def row(normals: Array) -> Array:
        return ppca.generate(params, normals[None, :M], normals[None, M:])[0]

    J = jax.jacfwd(row)(zeros := jnp.zeros(M + D))
    return Gaussian(row(zeros), J @ J.T), ppca.covariance(params)


def completed_rows(params: Params, X: Array) -> Gaussian:
    """Each whole row, given its observed entries."""

    def of_row(x: Array) -> Gaussian:
        gap = jnp.isnan(x)

        # The observed entries get idle variables of their own, which keeps the shapes fixed.
        def log_joint(zx: Array) -> Array:
            idle = jnp.where(gap, 0, zx[M:] ** 2).sum()
            return _log_joint(zx[:M], jnp.where(gap, zx[M:], x), params) - idle

        mean, covariance = last_marginal(log_joint, M, D)
        return Gaussian(jnp.where(gap, mean, x), covariance * jnp.outer(gap, gap))

    return lax.map(of_row, X)


def _imputed(params: Params, X: Array) -> Imputed:
    mean, covariance = completed_rows(params, X)
    return Imputed(mean, jnp.sqrt(jnp.diagonal(covariance, 0, 1, 2)))


def _in_two_blocks(params: Params, data: Data) -> tuple[Array, Params]:
    """The log-likelihood and the step of `em.expanded_em_step`, from streamed sums."""
    scale = 1.0 + jnp.arange(D)
    blocks = (scale * (table_of(data) - data.sample_mean)).reshape(2, -1, D)
    params = params._replace(mean=params.mean - data.sample_mean)
    each = lax.map(
        lambda block: streaming.e_step_sums(block[0], block[1], scale, params, M, complete=False),
        (blocks, data.weights.reshape(2, -1)),
    )
    value, total, _ = jax.tree.map(lambda sums: sums.sum(0), each)
    return value, expanded_m_step(total, data.sample_mean)


def _log_likelihoods(params: Params, data: Data) -> Array:
    """As the book writes it, as EM reports it, and as streamed."""
    steps = em.expanded_em_step(params, data), _in_two_blocks(params, data)
    return jnp.stack([ppca.log_likelihood(params, data), *(value for value, _ in steps)])


def _streamed_moments(params: Params, data: Data) -> tuple:
    X, weights = table_of(data), data.weights
    scatter = streaming.scatter(jnp.nan_to_num(X), weights)
    return streaming.totals(X, weights)[:3], scatter, streaming.expected_scatter(X, weights, params)


def _moments(params: Params, data: Data) -> tuple:
    X, weights = table_of(data), data.weights
    powers = tuple(weights @ jnp.where(jnp.isnan(X), 0, X**power) for power in range(3))
    mean, covariance = completed_rows(params, X)
    second = jnp.tensordot(weights, covariance + mean[:, None] * mean[..., None], 1)
    X = jnp.nan_to_num(X)
    return powers, X.T * weights @ X, (weights.sum(), weights @ mean, second)


def _condensed(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """`rows_like` is NumPy code, so it runs as the problem is drawn."""
    covariance = np.asarray(draw_gaussian(random, D).covariance)
    return streaming.rows_like(covariance), covariance


def _by_iteration(X: Array, weights: Array) -> Array:
    """The fitted covariance from `closed_form`, with and without a spare column, and `sketch`."""
    data = ppca.prepare(X, weights, complete=True)
    sketched, _ = spectrum.sketch(data, M)
    turned = sketched._replace(loadings=spectrum.principal_axes(sketched.loadings))
    fits = ppca.closed_form(data, M), ppca.closed_form(data, 5, rank=M), turned
    return jnp.stack([ppca.covariance(fit) for fit in fits])


def _flattened_spectrum(X: Array, weights: Array) -> Array:
    """The sample covariance, with all but M of its eigenvalues replaced by their mean."""
    values, vectors = jnp.linalg.eigh(jnp.cov(X.T, aweights=weights, bias=True))
    return jnp.stack([vectors * values.at[:-M].set(values[:-M].mean()) @ vectors.T] * 3)


def _at_closed_form(random: np.random.Generator) -> tuple[Params, Data]:
    _, data = _complete_data(random)
    return _closed_form(data, M), data


_closed_form = jax.jit(ppca.closed_form, static_argnums=1)
_M_STEP = Maximises(
    "(12.53)",
    lambda new, old, stats, data: ppca.expected_log_likelihood(new, stats, data),
    POSITIVE_NOISE,
)

ENTRIES = (
    Entry(
        "ppca.generate, covariance",
        "(12.33), (12.36)",
        _generated,
        _rows,
        Equals("the joint's marginal", _marginal),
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
        _log_likelihoods,
        random_data,
        Equals("the joint's integral", lambda *drawn: jnp.full(3, log_likelihood(*drawn))),
    ),
    Entry(
        "ppca.data.compress",
        "(12.43)",
        lambda params, data: ppca.log_likelihood(params, compress(data)),
        _complete_data,
        Equals("the joint's integral", log_likelihood),
    ),
    Entry(
        "ppca.closed_form",
        "(12.45)-(12.46)",
        lambda _, data: ppca.closed_form(data, M),
        _complete_data,
        Maximises("(12.43)", lambda new, _, data: ppca.log_likelihood(new, data), POSITIVE_NOISE),
    ),
    Entry(
        "ppca.spectrum, by iteration",
        "(12.45)-(12.46)",
        _by_iteration,
        _wide,
        Equals("a full eigendecomposition", _flattened_spectrum),
    ),
    Entry(
        "ppca.fit: its log-likelihood",
        "(12.44)",
        spectrum.closed_form_log_likelihood,
        _at_closed_form,
        Equals("the joint's integral", log_likelihood),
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
        "ppca.fit: an expanded step",
        "(12.54)-(12.57)",
        lambda old, _, data: em.expanded_em_step(old, data)[1],
        functools.partial(_for_expansion, complete=True),
        _M_STEP,
    ),
    Entry(
        "ppca.fit: an expanded step, with gaps",
        "(12.54)-(12.57)",
        # The first of the two iterations evaluates the start, and the second accepts its step.
        lambda old, _, data: em.maximise_likelihood(data, old, first_status(), 0, 2)[0],
        _for_expansion,
        _M_STEP,
    ),
    Entry(
        "ppca.streaming: an expanded step",
        "(12.54)-(12.57)",
        lambda old, _, data: _in_two_blocks(old, data)[1],
        _for_expansion,
        _M_STEP,
    ),
    Entry(
        "ppca.streaming: moments",
        "(2.81)-(2.82)",
        _streamed_moments,
        random_data,
        Equals("the joint's conditional", _moments),
    ),
    Entry(
        "ppca.streaming.rows_like",
        "(12.3)",
        lambda rows, _: jnp.cov(rows.T, bias=True),
        _condensed,
        Equals("the covariance asked for", lambda _, covariance: covariance),
    ),
)
