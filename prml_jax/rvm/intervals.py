"""A Student's t for new targets, which allows for what (7.91) takes as known."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.inference import predictive, well_determined
from prml_jax.rvm.model import SparseModel

# A weight that was chosen from many, with its α tuned too, costs this many degrees of freedom.
# The value is empirical: `python -m bench.coverage` measures it.
COST_OF_A_WEIGHT = 2.75
LEAST_DEGREES = 3.0


class Training(NamedTuple):
    """Where a kernel model's rows lay."""

    inputs: Float[Array, "N padded_D"]
    weights: Float[Array, " N"]


@on_any_device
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
    prior = model.target_variance
    return prior * unexplained**2 / (1 + prior * jnp.maximum(sparsity, 0))


def student(
    model: SparseModel, training: Training | None, inputs: Float[Array, "Q D"], learned: ArrayLike
) -> tuple[Array, Array, Array]:
    """The location, scale and degrees of freedom at each point. `learned` is about the noise."""
    mean, variance = predictive(model.posterior, model.design(inputs))
    determined = well_determined(model.alpha, model.posterior).sum()

    left = model.n_rows - COST_OF_A_WEIGHT * determined
    degrees = jnp.maximum(left, LEAST_DEGREES)
    inflation = jnp.maximum(model.n_rows - determined, LEAST_DEGREES) / degrees
    # Residuals with no freedom left say nothing of the noise, so the targets' spread stands in.
    shortfall = (degrees - left) / ((COST_OF_A_WEIGHT - 1) * model.n_rows + LEAST_DEGREES)
    widened = variance * inflation + 0.5 * shortfall * model.target_variance

    variance = jnp.where(learned, widened, variance)
    if training is not None:
        variance += _augmentation(model, training, inputs)
    return mean, jnp.sqrt(variance), jnp.full_like(mean, jnp.where(learned, degrees, jnp.inf))
