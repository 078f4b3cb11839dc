"""The regularised least squares behind (7.82)-(7.83), in a form to suit the precision.

Float64 works from ΦᵀΦ, which is fast. That squares the condition number, which float32 cannot
afford with overlapping kernels, so float32 works from Φ itself.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from prml_jax.linalg import inverse_root
from prml_jax.numerics import epsilon


class Ridge(NamedTuple):
    """With A = diag(prior deviation)⁻²: RᵀR = (A + ΦᵀΦ)⁻¹, RᵀRΦᵀt, and ln|I + A⁻¹ΦᵀΦ|.

    A pruned basis has deviation zero, and gets a column of zeros in R.
    """

    root: Float[Array, "K K"]
    mean: Float[Array, " K"]
    log_det: Float[Array, ""]


def can_square(like: Array) -> bool:
    return epsilon(like) < 1e-10


def from_products(
    gram: Float[Array, "K K"], projections: Float[Array, " K"], deviation: Float[Array, " K"]
) -> Ridge:
    """From ΦᵀΦ and Φᵀt, by Cholesky."""
    identity = jnp.eye(len(gram), dtype=gram.dtype)
    root, log_det = inverse_root(identity + deviation[:, None] * gram * deviation)
    root *= deviation
    return Ridge(root, (root @ projections) @ root, log_det)


def from_rows(
    design: Float[Array, "N K"], targets: Float[Array, " N"], deviation: Float[Array, " K"]
) -> Ridge:
    """From Φ and t, by QR with the prior as K more rows."""
    K = len(deviation)
    prior = jnp.eye(K, K + 1, dtype=design.dtype)
    stacked = jnp.vstack([jnp.column_stack([design * deviation, targets]), prior])
    triangle = jnp.linalg.qr(stacked, mode="r")
    factor = triangle[:K, :K].T
    root = lax.linalg.triangular_solve(factor, prior[:, :K], left_side=True, lower=True) * deviation
    return Ridge(root, triangle[:K, K] @ root, 2 * jnp.log(jnp.abs(jnp.diagonal(factor))).sum())
