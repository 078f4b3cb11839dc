"""The weight posterior and the predictive distribution, at given hyperparameters."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from prml_jax.numerics import full_precision
from prml_jax.rvm import ridge
from prml_jax.rvm.data import Data, Params


class Posterior(NamedTuple):
    """p(w | t) = N(w | mean, rootᵀ root), (7.81), with all else that prediction needs.

    Σ is held as a root because φᵀΣφ cancels badly when bases overlap.
    """

    mean: Float[Array, " M"]
    root: Float[Array, "M M"]
    noise_variance: Float[Array, ""]
    design_mean: Float[Array, " M"]
    target_mean: Float[Array, ""]
    intercept_leverage: Float[Array, ""]
    log_evidence: Float[Array, ""]

    @property
    def covariance(self) -> Float[Array, "M M"]:
        return jnp.matmul(self.root.mT, self.root, precision="highest")

    @property
    def intercept(self) -> Float[Array, ""]:
        return self.target_mean - (self.design_mean * self.mean).sum(-1)


@full_precision
def posterior(params: Params, data: Data) -> Posterior:
    """m = βΣΦᵀt, (7.82), and Σ = (A + βΦᵀΦ)⁻¹, (7.83). Their normaliser is (7.85)."""
    Phi, t, (alpha, beta) = data.design, data.targets, params
    if ridge.can_square(t):
        solved = ridge.from_products(beta * (Phi.T @ Phi), beta * (t @ Phi), lax.rsqrt(alpha))
    else:
        solved = ridge.from_rows(jnp.sqrt(beta) * Phi, jnp.sqrt(beta) * t, lax.rsqrt(alpha))
    root, mean, log_det = solved
    misfit = beta * ((t - Phi @ mean) ** 2).sum() + jnp.where(jnp.isinf(alpha), 0, alpha) @ mean**2
    evidence = -0.5 * (data.n_rows * jnp.log(2 * jnp.pi / beta) + log_det + misfit)
    return Posterior(
        mean, root, 1 / beta, data.design_mean, data.target_mean, data.intercept_leverage, evidence
    )


@full_precision
def predictive(
    posterior: Posterior, design: Float[Array, "*points M"]
) -> tuple[Float[Array, "*points"], Float[Array, "*points"]]:
    """Mean mᵀφ(x), (7.90), and variance β⁻¹ + φ(x)ᵀΣφ(x), (7.91), for each row φ(x) of `design`.

    The intercept, if there is one, counts among the weights.
    """
    phi = design - posterior.design_mean
    mean = posterior.target_mean + phi @ posterior.mean
    noise = posterior.noise_variance * (1 + posterior.intercept_leverage)
    return mean, noise + ((phi @ posterior.root.T) ** 2).sum(-1)
