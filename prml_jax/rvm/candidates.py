"""Which rows may become relevance vectors, when there are too many to try them all."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from prml_jax import loops
from prml_jax.rvm.kernels import Kernel


def spread_out(
    inputs: Float[Array, "N D"], used: Bool[Array, " N"], metric: Kernel, centre: Array, size: int
) -> Int[Array, " size"]:
    """Rows that cover the inputs evenly: each is the farthest from `centre` and those before it.

    The choice is the same whatever the rows' order and weights.
    """

    def pick(nearest: Array, _: None) -> tuple[Array, Array]:
        row = nearest.argmax().astype(jnp.int32)
        return jnp.minimum(nearest, metric.separation(inputs[row][None], inputs)[0]), row

    nearest = jnp.where(used, metric.separation(centre[None], inputs)[0], -1)
    return loops.scan(pick, nearest, length=size)[1]
