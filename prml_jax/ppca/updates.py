"""EM for PPCA (PRML 12.2.2), with and without gaps, and its parameter expansion."""

from typing import NamedTuple

from jaxtyping import Array, Float

from prml_jax.numerics.linalg import inverse_root, inverse_roots, solve_roots
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca.data import Data, Params, Stats
from prml_jax.ppca.inference import condition


class Sums(NamedTuple):
    """All that the M-step needs of the rows. These add up over blocks of rows.

    With gaps each column of X has its own sums, over the rows that observe it.
    """

    counts: Float[Array, " D"]
    squares: Float[Array, " D"]  # Σ (xₙ − x̄)²
    xz: Float[Array, "M D"]  # Σ (xₙ − x̄) E[zₙ]ᵀ
    z: Float[Array, "M #D"]
    zz: Float[Array, "M M #D"]  # Σ E[zₙzₙᵀ]
    all_rows: Float[Array, ""]
    all_z: Float[Array, " M"]
    all_zz: Float[Array, "M M"]


def e_step(params: Params, data: Data) -> Stats:
    """E[zₙ] = M⁻¹Wᵀ(xₙ − μ), (12.54), and E[zₙzₙᵀ] = σ²M⁻¹ + E[zₙ]E[zₙ]ᵀ, (12.55)."""
    return condition(params, data)[0]


@on_any_device
def sums(stats: Stats, data: Data) -> Sums:
    M, N = len(stats.mean), data.weights.sum()
    weighted_z, all_z = stats.mean * data.weights, stats.mean @ data.weights
    if data.observed is None:
        all_zz = N * stats.covariance[..., 0] + weighted_z @ stats.mean.T
        z, zz = all_z[:, None], all_zz[..., None]
    else:
        weighted_zz = (stats.second_moment * data.weights).reshape(M * M, -1)
        all_zz = weighted_zz.sum(1).reshape(M, M)
        observed = data.transposed(data.observed)
        z, zz = weighted_z @ observed, (weighted_zz @ observed).reshape(M, M, -1)
    xz = weighted_z @ data.transposed(data.centred)
    return Sums(data.column_counts, data.column_squares, xz, z, zz, N, all_z, all_zz)


@on_any_device
def regress(total: Sums, sample_mean: Float[Array, " D"]) -> Params:
    """Each column regressed on z: its μ, its row of W and its own mean squared residual.

    The book has μ = x̄, where the E[zₙ] sum to zero. Here z is measured from its mean z̄, and
    μ = x̄ − Wz̄, which holds from any start. With gaps, μ is then no longer the column mean.
    """
    counts = total.counts[: total.z.shape[1]]
    xz_mean, z_mean = total.xz / counts, total.z / counts
    z_covariance = total.zz / counts - z_mean[:, None] * z_mean

    Wt = solve_roots(inverse_roots(z_covariance)[0], xz_mean)  # (12.56)
    # At this W the trace term of the noise's update cancels one of its two cross terms.
    residuals = total.squares / counts - (Wt * xz_mean).sum(0)  # (12.57) and (12.70), by column
    return Params(sample_mean - (Wt * z_mean).sum(0), Wt.T, residuals)


def _pooled(total: Sums, sample_mean: Float[Array, " D"]) -> Params:
    mean, W, residuals = regress(total, sample_mean)
    return Params(mean, W, (total.counts * residuals).sum() / total.counts.sum())  # (12.57)


def m_step(stats: Stats, data: Data) -> Params:
    """The maximiser of (12.53) in μ, W and σ²: `regress`, with the columns' residuals pooled.

    W = [Σₙ (xₙ − x̄) E[zₙ]ᵀ] [Σₙ E[zₙzₙᵀ]]⁻¹                                      (12.56)
    σ² = Σₙ {‖xₙ − x̄‖² − 2 E[zₙ]ᵀWᵀ(xₙ − x̄) + Tr(E[zₙzₙᵀ]WᵀW)} / ND               (12.57)
    """
    return _pooled(sums(stats, data), data.sample_mean)


def expand(params: Params, stats: Stats, data: Data) -> Params:
    """Parameter expansion: fit the latents' mean m and covariance C too, and fold them back in.

    μ + Wm and W chol(C) describe the same distribution with z standard normal again. The likelihood
    still never falls, and EM takes a few steps in place of hundreds.
    """
    return _expanded(params, sums(stats, data))


@on_any_device
def _expanded(params: Params, total: Sums) -> Params:
    mean = total.all_z / total.all_rows
    covariance = total.all_zz / total.all_rows - mean[:, None] * mean
    factor = (inverse_root(covariance)[0] @ covariance).T
    W = params.loadings
    return Params(params.mean + W @ mean, W @ factor, params.noise_variance)


def expanded_m_step(total: Sums, sample_mean: Float[Array, " D"]) -> Params:
    """`m_step` and then `expand`, which is what every fit by EM runs."""
    return _expanded(_pooled(total, sample_mean), total)


def em_step(params: Params, data: Data) -> Params:
    """One round of plain EM."""
    return m_step(e_step(params, data), data)
