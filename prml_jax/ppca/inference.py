"""What a PPCA model says of new rows: latents, gaps, densities and draws."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from prml_jax.gaussian import Gaussian
from prml_jax.numerics.floats import as_float
from prml_jax.numerics.linalg import inverse_roots, inverses, solve_roots
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca.data import Data, Params, Stats

Draws = Float[Array | np.ndarray, "N size"]


def outer_rows(W: Float[Array, "D M"]) -> Float[Array, "M*M D"]:
    """wwᵀ for each row w of W, so that a product with a mask sums the observed ones."""
    return (W.T[:, None] * W.T).reshape(-1, len(W))


@on_any_device
def condition(params: Params, data: Data) -> tuple[Stats, Float[Array, " N"]]:
    """p(zₙ | xₙ) = N(M⁻¹Wᵀ(xₙ − μ), σ²M⁻¹), (12.42), and its normaliser ln p(xₙ).

    M = WᵀW + σ²I, (12.41), takes only the rows of W that xₙ observes. It is factorised as M/σ².
    """
    mean, W, sigma2 = params
    n_components = W.shape[1]
    outer = outer_rows(W) / sigma2
    WtW = outer.sum(1) if data.observed is None else outer @ data.observed
    identity = jnp.eye(n_components, dtype=W.dtype)[..., None]
    root, log_det = inverse_roots(WtW.reshape(n_components, n_components, -1) + identity)

    x = data.deviations(mean)
    z = solve_roots(root, W.T / sigma2 @ x)  # (12.54)
    covariance = inverses(root)  # σ²M⁻¹ of (12.55)

    # The residual form of (x − μ)ᵀC⁻¹(x − μ) stays exact however small the noise is.
    quadratic = (data.masked(x - W @ z) ** 2).sum(0) / sigma2 + (z**2).sum(0)
    log_det_C = data.row_counts * jnp.log(sigma2) + log_det
    log_density = -0.5 * (data.row_counts * jnp.log(2 * jnp.pi) + log_det_C + quadratic)
    return Stats(z, covariance), log_density


def _condition_rows(params: Params, X: ArrayLike, complete: bool) -> tuple[Stats, Array]:
    x = as_float(X).T - params.mean[:, None]
    present = ~jnp.isnan(x)
    observed = None if complete else present.astype(x.dtype)
    return condition(
        params, Data(jnp.where(present, x, 0), observed, jnp.ones_like(x[0]), params.mean)
    )


@on_any_device
def latent_posterior(params: Params, X: ArrayLike, *, complete: bool = False) -> Gaussian:
    """(12.42) for each row of X given its observed entries: means (N, M), covariances (N, M, M)."""
    (mean, covariance), _ = _condition_rows(params, X, complete)
    covariance = jnp.broadcast_to(covariance, (len(mean), *mean.shape))
    return Gaussian(mean.T, jnp.moveaxis(covariance, -1, 0))


@on_any_device
def log_density(params: Params, X: ArrayLike, *, complete: bool = False) -> Float[Array, " N"]:
    """ln p(x), (12.35), of the observed entries of each row of X."""
    return _condition_rows(params, X, complete)[1]


@on_any_device
def impute(params: Params, X: ArrayLike) -> tuple[Float[Array, "N D"], Float[Array, "N D"]]:
    """X with each gap's conditional mean, and the deviations, which are zero where observed."""
    X = as_float(X)
    mean, W, sigma2 = params
    (z, covariance), _ = _condition_rows(params, X, complete=False)
    variance = sigma2 + jnp.maximum(covariance.reshape(-1, len(X)).T @ outer_rows(W), 0)
    gap = jnp.isnan(X)
    return jnp.where(gap, z.T @ W.T + mean, X), jnp.where(gap, jnp.sqrt(variance), 0)


@on_any_device
def covariance(params: Params) -> Float[Array, "D D"]:
    """C = WWᵀ + σ²I, (12.36). NumPy parameters give a NumPy result."""
    _, W, sigma2 = params
    return W @ W.mT + sigma2 * np.eye(W.shape[-2], dtype=W.dtype)


@on_any_device
def generate(params: Params, z: Draws, noise: Draws) -> Float[Array, "N D"]:
    """x = Wz + μ + ε, (12.33), from standard normal draws for z and for ε/σ."""
    mean, W, sigma2 = params
    return z @ W.T + mean + sigma2**0.5 * noise


def sample(key: PRNGKeyArray, params: Params, n_samples: int) -> Float[Array, "n_samples D"]:
    """Rows drawn by (12.33)."""
    D, M = params.loadings.shape
    draws = jax.random.normal(key, (n_samples, D + M), params.loadings.dtype)
    return generate(params, draws[:, D:], draws[:, :D])
