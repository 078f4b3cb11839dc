"""The linear-Gaussian model, PRML 2.3.3.

p(x) = N(x | μ, Λ⁻¹) is (2.113) and p(y | x) = N(y | Ax + b, L⁻¹) is (2.114). Both PPCA and the
RVM are cases of it; they use faster forms, and the tests hold those to the ones here.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from prml_jax.numerics.linalg import inverse_root
from prml_jax.numerics.tracing import on_any_device


class Gaussian(NamedTuple):
    """N(mean, covariance). As the prior p(x), (2.113)."""

    mean: Float[Array, " M"]
    covariance: Float[Array, "M M"]


class LinearGaussian(NamedTuple):
    """p(y | x) = N(y | matrix @ x + offset, covariance), (2.114)."""

    matrix: Float[Array, "D M"]
    offset: Float[Array, " D"]
    covariance: Float[Array, "D D"]


def _inverse(matrix: Float[Array, "K K"]) -> Float[Array, "K K"]:
    root, _ = inverse_root(matrix)
    return root.T @ root


@on_any_device
def marginal(prior: Gaussian, likelihood: LinearGaussian) -> Gaussian:
    """p(y) = N(y | Aμ + b, L⁻¹ + AΛ⁻¹Aᵀ), (2.115)."""
    A, b, noise = likelihood
    return Gaussian(A @ prior.mean + b, noise + A @ prior.covariance @ A.T)


@on_any_device
def posterior(prior: Gaussian, likelihood: LinearGaussian, y: Float[Array, " D"]) -> Gaussian:
    """p(x | y) = N(x | Σ{AᵀL(y − b) + Λμ}, Σ), (2.116), with Σ = (Λ + AᵀLA)⁻¹, (2.117)."""
    A, b, noise = likelihood
    prior_precision, L = _inverse(prior.covariance), _inverse(noise)
    covariance = _inverse(prior_precision + A.T @ L @ A)
    return Gaussian(covariance @ (A.T @ L @ (y - b) + prior_precision @ prior.mean), covariance)


@on_any_device
def log_density(gaussian: Gaussian, x: Float[Array, "*points M"]) -> Float[Array, "*points"]:
    """ln N(x | mean, covariance), (2.43)."""
    root, log_det = inverse_root(gaussian.covariance)
    whitened = (x - gaussian.mean) @ root.T
    return -0.5 * (len(root) * jnp.log(2 * jnp.pi) + log_det + (whitened**2).sum(-1))


@on_any_device
def sample(key: PRNGKeyArray, gaussian: Gaussian, n_samples: int) -> Float[Array, "n_samples M"]:
    """Independent draws, one a row."""
    mean, covariance = gaussian
    root, _ = inverse_root(covariance)
    draws = jax.random.normal(key, (n_samples, len(mean)), root.dtype)
    return mean + draws @ (root @ covariance)  # RΣ = R⁻ᵀ, the transposed Cholesky factor
