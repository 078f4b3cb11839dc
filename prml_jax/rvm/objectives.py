"""The RVM's objectives, as the book writes them. No update is used here, nor are these in one."""

import jax.numpy as jnp
from jax.nn import log_sigmoid
from jaxtyping import Array, ArrayLike, Float

from prml_jax.gaussian import Gaussian
from prml_jax.numerics.linalg import inverse_root
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Data, Params, Rows


@on_any_device
def log_evidence(params: Params, data: Data) -> Float[Array, ""]:
    """ln p(t | α, β) = −½{N ln 2π + ln|C| + tᵀC⁻¹t}, (7.85), C = β⁻¹I + ΦA⁻¹Φᵀ, (7.86).

    With an intercept this is the density of N − 1 orthonormal contrasts of t.
    """
    return log_evidence_of_variances(1 / params.alpha, 1 / params.beta, data)


@on_any_device
def log_evidence_of_variances(
    prior_variance: Float[Array, " M"], noise_variance: Float[Array, ""], data: Data
) -> Float[Array, ""]:
    """(7.85) in terms of 1/α and 1/β. A pruned basis is then a zero, where the slope is defined."""
    Phi, t, N = data.design, data.targets, data.n_rows
    # βC, since the stored rows need not number N.
    C = jnp.eye(len(t), dtype=t.dtype) + (Phi * prior_variance / noise_variance) @ Phi.T
    root, log_det = inverse_root(C)
    quadratic = ((root @ t) ** 2).sum() / noise_variance
    return -0.5 * (N * jnp.log(2 * jnp.pi * noise_variance) + log_det + quadratic)


@on_any_device
def expected_log_likelihood(params: Params, stats: Gaussian, data: Data) -> Float[Array, ""]:
    """E_w[ln p(t | w, β) p(w | α)], (9.66), under the weight posterior `stats`.

    A pruned basis has no weight to average over, and adds nothing.
    """
    Phi, t, N = data.design, data.targets, data.n_rows
    m, Sigma = stats
    squared_error = ((t - Phi @ m) ** 2).sum() + ((Phi @ Sigma) * Phi).sum()
    likelihood = 0.5 * N * jnp.log(params.beta / (2 * jnp.pi)) - 0.5 * params.beta * squared_error
    kept = jnp.isfinite(params.alpha)
    alpha = jnp.where(kept, params.alpha, 1)
    prior = 0.5 * jnp.log(alpha / (2 * jnp.pi)) - 0.5 * alpha * (m**2 + jnp.diagonal(Sigma))
    return likelihood + jnp.where(kept, prior, 0).sum()


@on_any_device
def log_posterior(
    weights: Float[Array, " M"], intercept: ArrayLike, alpha: Float[Array, " M"], rows: Rows
) -> Float[Array, ""]:
    """Σ{t ln y + (1 − t) ln(1 − y)} − ½wᵀAw, (7.109), for a classifier with y = σ(wᵀφ), (7.108).

    The intercept's prior is flat, and a pruned basis has no weight.
    """
    Phi, t, frequencies = rows
    kept = jnp.isfinite(alpha)
    w, A = jnp.where(kept, weights, 0), jnp.where(kept, alpha, 0)
    a = Phi @ w + intercept
    return frequencies @ (t * log_sigmoid(a) + (1 - t) * log_sigmoid(-a)) - 0.5 * A @ w**2


@on_any_device
def log_posterior_of_rates(
    w: Float[Array, " M"], intercept: Float[Array, ""], alpha: Float[Array, " M"], rows: Rows
) -> Float[Array, ""]:
    """(7.109) for Poisson counts, up to a constant. Targets are rates, and weights exposures."""
    w, A = (jnp.where(jnp.isfinite(alpha), x, 0) for x in (w, alpha))
    a = rows.design @ w + intercept
    return rows.weights @ (rows.targets * a - jnp.exp(a)) - A @ w**2 / 2
