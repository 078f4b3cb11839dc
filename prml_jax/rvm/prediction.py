"""Predictions, intervals and draws from a `SparseModel`."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from prml_jax.numerics import full_precision
from prml_jax.rvm.inference import predictive
from prml_jax.rvm.regression import SparseModel


class Training(NamedTuple):
    """What intervals need of the data that a kernel model was fitted to."""

    inputs: Float[Array, "N D"]
    weights: Float[Array, " N"]
    target_variance: Float[Array, ""]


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


@full_precision
def _augmentation(model: SparseModel, training: Training, inputs: Float[Array, "Q D"]) -> Array:
    """The variance that one more basis, centred on each new point, would add.

    (7.91) shrinks to the noise away from the relevance vectors. Rasmussen and Quiñonero-Candela
    (2005) restore it with such a basis, whose weight has the targets' variance as its prior.
    """
    assert model.centres is not None
    posterior, weights = model.posterior, training.weights
    kernel = model.centres.kernel(inputs, training.inputs)
    level = posterior.intercept_leverage * (kernel @ weights)
    added = kernel - level[:, None]
    whitened = (model.design(training.inputs) - posterior.design_mean) @ posterior.root.T
    overlap = (added * weights) @ whitened / posterior.noise_variance
    sparsity = added**2 @ weights / posterior.noise_variance - (overlap**2).sum(1)  # (7.106)
    here = (model.design(inputs) - posterior.design_mean) @ posterior.root.T
    unexplained = 1 - level - (here * overlap).sum(1)
    prior = training.target_variance
    return prior * unexplained**2 / (1 + prior * jnp.maximum(sparsity, 0))


def student(
    model: SparseModel, training: Training | None, inputs: Float[Array, "Q D"], learned: ArrayLike
) -> tuple[Array, Array, Array]:
    mean, variance = predictive(model.posterior, model.design(inputs))
    extra = 0 * mean if training is None else _augmentation(model, training, inputs)
    return mean, variance, extra
