"""The book's closed-form updates of α and β."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from prml_jax.gaussian import Gaussian
from prml_jax.numerics.floats import positive_or
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Data, Params
from prml_jax.rvm.inference import Posterior, posterior, well_determined


def e_step(params: Params, data: Data) -> Gaussian:
    """The weight posterior N(w | m, Σ), (7.81)-(7.83)."""
    weights = posterior(params, data)
    return Gaussian(weights.mean, weights.covariance)


def _fit_terms(stats: Gaussian, data: Data) -> tuple[Float[Array, ""], Float[Array, " M"]]:
    """‖t − Φm‖², and γᵢ/β = (ΣΦᵀΦ)ᵢᵢ, which equals (1 − αᵢΣᵢᵢ)/β of (7.89) without cancelling."""
    Phi, t = data.design, data.targets
    return ((t - Phi @ stats.mean) ** 2).sum(), (stats.covariance * (Phi.T @ Phi)).sum(1)


@on_any_device
def m_step(stats: Gaussian, data: Data) -> Params:
    """αᵢ = 1/(mᵢ² + Σᵢᵢ), (9.67), and 1/β = (‖t − Φm‖² + β⁻¹Σᵢγᵢ)/N, (9.68)."""
    m, Sigma = stats
    squared_error, gamma_over_beta = _fit_terms(stats, data)
    alpha = 1 / (m**2 + jnp.diagonal(Sigma))
    return Params(alpha, data.n_rows / (squared_error + gamma_over_beta.sum()))


def em_step(params: Params, data: Data) -> Params:
    """One round of EM, which never lowers the evidence."""
    return m_step(e_step(params, data), data)


@on_any_device
def mackay_step(params: Params, data: Data) -> Params:
    """αᵢ = γᵢ/mᵢ², (7.87), and 1/β = ‖t − Φm‖²/(N − Σᵢγᵢ), (7.88).

    This is no M-step. Its fixed points are stationary points of the evidence.
    """
    stats = e_step(params, data)
    squared_error, gamma_over_beta = _fit_terms(stats, data)
    gamma = params.beta * gamma_over_beta
    alpha = positive_or(gamma, jnp.inf) / stats.mean**2
    return Params(alpha, (data.n_rows - gamma.sum()) / squared_error)


def reestimate(alpha: Float[Array, " M"], weights: Posterior) -> Float[Array, " M"]:
    """αᵢ = γᵢ/wᵢ², (7.116), at a classifier's mode. Where rounding leaves no γ, α stays."""
    gamma = well_determined(alpha, weights)
    return positive_or(gamma / positive_or(weights.mean**2, jnp.inf), alpha)


def best_prior_variance(
    sparsity: Float[Array, "*bases"], quality_squared: Float[Array, "*bases"]
) -> Float[Array, "*bases"]:
    """1/αᵢ for αᵢ = sᵢ²/(qᵢ² − sᵢ), (7.101), or zero where qᵢ² ≤ sᵢ and the basis is pruned."""
    s, q2 = sparsity, quality_squared
    return jnp.where((q2 > s) & (s > 0), (q2 - s) / s**2, 0)
