"""Two ways to avoid an N×N design: fewer candidate rows, or a thin root of the kernel matrix."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from prml_jax.numerics import loops
from prml_jax.numerics.floats import argmax_nonnegative, epsilon
from prml_jax.numerics.linalg import transposed
from prml_jax.rvm.kernels import Kernel


def spread_out(
    inputs: Float[Array, "N D"], used: Bool[Array, " N"], metric: Kernel, centre: Array, size: int
) -> Int[Array, " size"]:
    """Rows that cover the inputs evenly: each is the farthest from `centre` and those before it.

    The choice is the same whatever the rows' order and weights.
    """
    columns = transposed(inputs)

    def pick(nearest: Array, _: None) -> tuple[Array, Array]:
        row = argmax_nonnegative(nearest)
        return jnp.minimum(nearest, metric.separation(inputs[row][None], columns.T)[0]), row

    nearest = jnp.where(used, metric.separation(centre[None], inputs)[0], -1)
    return loops.scan(pick, nearest, length=size)[1]


def kernel_root(
    kernel: Kernel, points: Float[Array, "N D"], used: Bool[Array, " N"], rank: int
) -> tuple[Float[Array, "rank N"], Bool[Array, ""]]:
    """L with LᵀL = k(points, points), by pivoted Cholesky, and whether `rank` rows fell short.

    Over one input, the Gaussian kernel between thousands of rows has a few dozen eigenvalues above
    rounding error. The kernel must be stationary. Points that are not `used` get zeros.
    """
    rounding = 8 * epsilon(points)

    def add_row(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        root, unexplained, count = carry
        pivot = argmax_nonnegative(unexplained)
        row = jnp.where(used, kernel(points[pivot][None], points)[0], 0) - root[:, pivot] @ root
        row *= lax.rsqrt(unexplained[pivot])
        return root.at[count].set(row), (unexplained - row**2).at[pivot].set(0), count + 1

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        return (carry[1].max() > rounding) & (carry[2] < rank)

    start = jnp.zeros((rank, len(points)), points.dtype), used.astype(points.dtype), jnp.int32(0)
    root, unexplained, _ = loops.while_loop(unfinished, add_row, start)
    return root, unexplained.max() > rounding
