"""How many rows bear on the noise, when some are copies of others."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from prml_jax.rvm.model import Rows


def distinct_rows(rows: Rows) -> Float[Array, ""]:
    """The rows' total weight, except that those at one input count once if their targets agree.

    One basis fits all such copies exactly, and they then look like proof that there is no noise.
    """
    used = rows.weights > 0
    # Equal inputs get equal keys, and so become neighbours.
    mix = jnp.asarray(np.sqrt(np.arange(rows.inputs.shape[1]) + np.pi), rows.inputs.dtype)
    order = jnp.argsort(jnp.where(used, (rows.inputs * mix).sum(1), jnp.inf))
    inputs, targets, weights = jax.tree.map(lambda column: column[order], rows)
    follows = (inputs[1:] == inputs[:-1]).all(1) & (weights[1:] > 0)
    site = jnp.append(0, jnp.cumsum(~follows))
    differs = jnp.append(False, follows & (targets[1:] != targets[:-1]))
    both = jnp.stack([weights, differs.astype(weights.dtype)], axis=1)
    total, disagreements = jnp.zeros_like(both).at[site].add(both).T
    return jnp.where(disagreements > 0, total, jnp.minimum(total, 1)).sum()
