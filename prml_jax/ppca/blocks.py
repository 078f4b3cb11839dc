"""How far blocks of rows that observe different columns share one latent space.

The likelihood ties two blocks together only through the columns that both observe. Along a latent
direction on which none of those loads, one block can be reflected or turned at no cost (PRML 12.2).
A fit settles on one such choice, and fills across the blocks must average over them all.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from prml_jax.numerics.floats import positive_or
from prml_jax.numerics.linalg import inverse_root
from prml_jax.ppca.data import Data, Params

# Of the power method. Blocks dominate the pattern of gaps, so they show after two or three.
STEPS = 4


class Blocks(NamedTuple):
    """The two blocks of rows that have least in common."""

    side: Float[Array, " D"]  # 1 or −1 for a column that only one block observes, 0 if both do
    untied: Float[Array, "D M"]  # the part of the loadings that the shared columns do not tie

    def across(self, observed: Float[Array, "D N"], noise: Array) -> Float[Array, "D N"]:
        """From 0 to 1: how far a row knows the untied directions only from a cell's other side."""
        information = (self.untied**2).sum(1) / noise
        own = (information * self.side) @ observed / positive_or(information @ observed, 1)
        return jnp.maximum(-self.side[:, None] * own, 0)


def weakest_cut(params: Params, data: Data) -> Blocks:
    """Split the rows by the second singular vector of the pattern of gaps.

    A column seen n and n′ times in the two blocks charges nn′/(n + n′) |δw|²/2ψ nats for loadings
    that differ by δw. So the blocks' relative turn has the precision I + Σ nn′/(n + n′) wwᵀ/ψ.
    """
    (_, W, noise), observed = params, data.masked(jnp.ones_like(data.centred))
    counts, cells = positive_or(data.column_counts, 1), positive_or(data.row_counts, 1)

    def of_rows(columns: Array) -> Array:
        return (columns - counts @ columns / counts.sum()) @ observed / cells

    def of_columns(rows: Array) -> Array:
        return observed @ (data.weights * rows) / counts

    start = jnp.asarray(np.cos(np.arange(len(W)) ** 2), W.dtype)
    columns = lax.fori_loop(0, STEPS, lambda _, x: of_columns(of_rows(x)), start)
    side = of_columns(jnp.where(of_rows(columns) > 0, 1, -1).astype(W.dtype))
    shared = data.column_counts * (1 - side**2) / (4 * noise)
    root, _ = inverse_root(jnp.eye(W.shape[1], dtype=W.dtype) + (W.T * shared) @ W)
    return Blocks(side, W @ root.T @ root)
