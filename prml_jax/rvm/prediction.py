"""Predictions and draws from a `SparseModel`."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from prml_jax.numerics import full_precision
from prml_jax.rvm.inference import predictive
from prml_jax.rvm.model import SparseModel


def predict(model: SparseModel, inputs: Float[Array, "Q D"]) -> tuple[Array, Array]:
    """The mean (7.90) and the root of the variance (7.91)."""
    mean, variance = predictive(model.posterior, model.design(inputs))
    return mean, jnp.sqrt(variance)


@full_precision
def curves(
    model: SparseModel, inputs: Float[Array, "Q D"], normals: Float[Array, "K+1 S"]
) -> tuple[Float[Array, "Q S"]]:
    """Noise-free functions, with weights drawn from (7.81) by way of standard `normals`."""
    posterior = model.posterior
    weights = posterior.mean[:, None] + posterior.root.T @ normals[1:]
    level = jnp.sqrt(posterior.noise_variance * posterior.intercept_leverage) * normals[0]
    return (
        posterior.target_mean + level + (model.design(inputs) - posterior.design_mean) @ weights,
    )
