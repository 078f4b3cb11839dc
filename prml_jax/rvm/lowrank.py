"""A smooth kernel's matrix as a product of two thin ones, exact to rounding.

Over one input, the Gaussian kernel between thousands of rows has a few dozen eigenvalues above
rounding error. The whole problem then fits in that many rows, and nothing N×N is formed.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from prml_jax import loops
from prml_jax.iterate import Info, Status, first_status
from prml_jax.numerics import argmax_nonnegative, epsilon
from prml_jax.rvm.data import Params
from prml_jax.rvm.kernels import Kernel
from prml_jax.rvm.model import Rows, Settings, SparseModel
from prml_jax.rvm.regression import regress
from prml_jax.rvm.rounds import Solver


def kernel_root(
    kernel: Kernel, points: Float[Array, "N D"], used: Bool[Array, " N"], rank: int
) -> tuple[Float[Array, "rank N"], Bool[Array, ""]]:
    """L with LᵀL = k(points, points), by pivoted Cholesky, and whether `rank` rows fell short.

    The kernel must be stationary. Points that are not `used` get zeros.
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


def regress_on_root(
    kernel: Kernel,
    rank: int,
    candidates: Int[Array, " M"] | None,
    rows: Rows,
    start: Params | None,
    settings: Settings,
    solver: Solver,
    slots: int,
) -> tuple[SparseModel, Info, Float[Array, ""]]:
    """`regress` on a kernel at the `candidates`, or at every row.

    If `rank` is too low, the status is SLOTS_FULL and the merit NaN.
    """
    root, short = kernel_root(kernel, rows.inputs, rows.weights > 0, rank)
    mixing = root if candidates is None else root[:, candidates]
    thin = rows._replace(inputs=jnp.where(short, jnp.nan, root.T))  # NaN ends the solver at once
    model, info, merit = regress(thin, start, settings, solver, slots, mixing)
    status = first_status((short, Status.SLOTS_FULL), otherwise=info.status)
    return model, info._replace(status=status), merit
