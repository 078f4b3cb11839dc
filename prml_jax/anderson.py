"""Anderson acceleration of a fixed-point iteration x ← g(x)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from prml_jax.linalg import inverse_root
from prml_jax.numerics import epsilon, positive_or

DEPTH = 5


class Memory(NamedTuple):
    """The latest images g(x) and residuals g(x) − x, newest first. Unused rows hold NaN."""

    images: Float[Array, "depth P"]
    residuals: Float[Array, "depth P"]


def empty(point: Float[Array, " P"]) -> Memory:
    unused = jnp.full((DEPTH + 1, len(point)), jnp.nan, point.dtype)
    return Memory(unused, unused)


def extrapolate(
    memory: Memory, point: Float[Array, " P"], image: Float[Array, " P"]
) -> tuple[Float[Array, " P"], Memory]:
    """The mix of recent images whose residuals cancel best, and the memory with this step in it."""
    residual = image - point
    images = jnp.concatenate([image[None], memory.images[:-1]])
    residuals = jnp.concatenate([residual[None], memory.residuals[:-1]])
    changes = jnp.nan_to_num(residual - residuals[1:])
    gram = changes @ changes.T
    ridge = positive_or(jnp.sqrt(epsilon(gram)) * jnp.diagonal(gram), 1)
    root, _ = inverse_root(gram + jnp.diag(ridge))
    mix = (root @ (changes @ residual)) @ root
    return image - mix @ jnp.nan_to_num(image - images[1:]), Memory(images, residuals)
