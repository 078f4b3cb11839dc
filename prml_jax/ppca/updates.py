"""EM for PPCA (PRML 12.2.2), with and without gaps, and its parameter expansion."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from prml_jax.linalg import inverse_roots, solve_roots
from prml_jax.numerics import full_precision
from prml_jax.ppca.data import Data, Params, Stats
from prml_jax.ppca.inference import condition


def e_step(params: Params, data: Data) -> Stats:
    """E[zₙ] = M⁻¹Wᵀ(xₙ − μ), (12.54), and E[zₙzₙᵀ] = σ²M⁻¹ + E[zₙ]E[zₙ]ᵀ, (12.55)."""
    return condition(params, data)[0]


def _latent_moments(stats: Stats, data: Data) -> tuple[Array, Array]:
    """The mean of z over all rows, and its covariance about that mean."""
    share = data.weights / data.weights.sum()
    mean = stats.mean @ share
    z = stats.mean - mean[:, None]
    within = stats.covariance[..., 0] if data.observed is None else stats.covariance @ share
    return mean, within + (z * share) @ z.T


@full_precision
def regress(stats: Stats, data: Data, ridge: Float[Array, " M"] | None = None) -> Params:
    """Each column regressed on z: its μ, its row of W and its own mean squared residual.

        W = [Σₙ (xₙ − x̄) E[zₙ]ᵀ] [Σₙ E[zₙzₙᵀ] + diag(ridge)]⁻¹                (12.56), (12.63)

    The book has μ = x̄, where the E[zₙ] sum to zero. Here z is measured from its mean z̄, and
    μ = x̄ − Wz̄, which holds from any start. With gaps, each column of X has its own sums, over the
    rows that observe it, so μ is no longer the column mean.
    """
    n_components = len(stats.mean)
    counts = data.column_counts
    weighted_z = stats.mean * data.weights
    xz_mean = weighted_z @ data.centred.T / counts
    if data.observed is None:
        counts = counts[:1]
        z_mean, z_covariance = (moment[..., None] for moment in _latent_moments(stats, data))
    else:
        weighted_zz = (stats.second_moment * data.weights).reshape(n_components**2, -1)
        z_mean = weighted_z @ data.observed.T / counts
        zz_mean = (weighted_zz @ data.observed.T / counts).reshape(n_components, n_components, -1)
        z_covariance = zz_mean - z_mean[:, None] * z_mean
    if ridge is not None:
        z_covariance += jnp.diag(ridge)[..., None] / counts

    Wt = solve_roots(inverse_roots(z_covariance)[0], xz_mean)
    # At this W the trace in (12.57) cancels one of its two cross terms, but for the ridge.
    residuals = data.column_squares / counts - (Wt * xz_mean).sum(0)
    if ridge is not None:
        residuals -= ridge @ Wt**2 / counts
    return Params(data.sample_mean - (Wt * z_mean).sum(0), Wt.T, residuals)


@full_precision
def m_step(stats: Stats, data: Data, ridge: Float[Array, " M"] | None = None) -> Params:
    """The maximiser of (12.53) in μ, W and σ²: `regress`, with the columns' residuals pooled.

        W = [Σₙ (xₙ − x̄) E[zₙ]ᵀ] [Σₙ E[zₙzₙᵀ]]⁻¹                                      (12.56)
        σ² = Σₙ {‖xₙ − x̄‖² − 2 E[zₙ]ᵀWᵀ(xₙ − x̄) + Tr(E[zₙzₙᵀ]WᵀW)} / ND               (12.57)

    A `ridge` of σ²α makes it Bayesian PCA's (12.63).
    """
    mean, W, residuals = regress(stats, data, ridge)
    counts = data.column_counts
    return Params(mean, W, counts @ residuals / counts.sum())


@full_precision
def expand(params: Params, stats: Stats, data: Data) -> Params:
    """Parameter expansion: fit the latents' mean m and covariance C too, and fold them back in.

    μ + Wm and W chol(C) describe the same distribution with z standard normal again. The likelihood
    still never falls, and EM takes a few steps in place of hundreds.
    """
    mean, covariance = _latent_moments(stats, data)
    factor = (inverse_roots(covariance[..., None])[0][..., 0] @ covariance).T
    W = params.loadings
    return Params(params.mean + W @ mean, W @ factor, params.noise_variance)


def expanded_m_step(stats: Stats, data: Data) -> Params:
    return expand(m_step(stats, data), stats, data)


def em_step(params: Params, data: Data) -> Params:
    """One round of plain EM."""
    return m_step(e_step(params, data), data)
