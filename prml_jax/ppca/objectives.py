"""PPCA's objectives, as the book writes them. No update is used here, nor are these in one."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from prml_jax.numerics.linalg import log_det_less_quadratic
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca.data import Data, Params, Stats


@on_any_device
def _log_densities(params: Params, data: Data) -> Float[Array, " N"]:
    """ln N(xₙ | μ, C), (12.35), of each row's observed entries, C = WWᵀ + σ²I, (12.36).

    C⁻¹ = σ⁻²(I − WM⁻¹Wᵀ), (12.40), and |C| = σ²ᴰ|M/σ²|, so no D×D matrix is formed.
    """
    mean, W, sigma2 = params
    n_components = W.shape[1]
    observed = jnp.ones_like(W[:, :1]) if data.observed is None else data.observed
    # x − μ is expanded, so that each derivative is a product with the table and not a copy of it.
    (x, shift), D = (data.centred, mean - data.sample_mean), data.row_counts
    squares = (x**2).sum(0) - 2 * shift @ x + shift**2 @ observed
    projected = W.T / sigma2 @ x - (W.T * shift / sigma2) @ observed
    identity = jnp.eye(n_components, dtype=W.dtype)[..., None]
    M = jnp.einsum("dij,dn->ijn", W[:, :, None] * W[:, None], observed) + sigma2 * identity
    # ln|C| + (x − μ)ᵀC⁻¹(x − μ), in its parts with and without M.
    through_M = log_det_less_quadratic(M / sigma2, projected)
    return -0.5 * (D * jnp.log(2 * jnp.pi * sigma2) + squares / sigma2 + through_M)


@on_any_device
def log_likelihood(params: Params, data: Data) -> Float[Array, ""]:
    """Σₙ ln N(xₙ | μ, C), (12.43), over each row's observed entries."""
    return data.weights @ _log_densities(params, data)


@on_any_device
def factor_log_likelihood(params: Params, data: Data) -> Float[Array, ""]:
    """Σₙ ln N(xₙ | μ, C) with C = WWᵀ + Ψ, (12.65), by the change of variables to Ψ^(−½)x."""
    mean, W, psi = params
    root = jnp.sqrt(psi)
    changed = Params(mean / root, W / root[:, None], jnp.ones((), W.dtype))
    return log_likelihood(changed, data.divided(root)) - data.column_counts @ jnp.log(root)


@on_any_device
def mixture_log_likelihood(
    weights: Float[Array, " K"], clusters: Params, data: Data
) -> Float[Array, ""]:
    """Σₙ ln Σₖ πₖ N(xₙ | μₖ, Cₖ), (9.14)."""
    each = jax.vmap(_log_densities, (0, None))(clusters, data)
    return data.weights @ jax.nn.logsumexp(jnp.log(weights)[:, None] + each, axis=0)


@on_any_device
def expected_log_likelihood(params: Params, stats: Stats, data: Data) -> Float[Array, ""]:
    """E[ln p(X, Z | μ, W, σ²)], (12.53), over each row's observed entries."""
    mean, W, sigma2 = params
    x, D = data.deviations(mean), data.row_counts
    Ez, Ezz = stats.mean, stats.second_moment
    trace_Ezz_WtW = data.masked(jnp.einsum("dij,ijn->dn", W[:, :, None] * W[:, None], Ezz)).sum(0)
    return -data.weights @ (
        D / 2 * jnp.log(2 * jnp.pi * sigma2)
        + len(Ez) / 2 * jnp.log(2 * jnp.pi)
        + jnp.trace(Ezz) / 2
        + (x**2).sum(0) / (2 * sigma2)
        - (Ez * (W.T @ x)).sum(0) / sigma2
        + trace_Ezz_WtW / (2 * sigma2)
    )
