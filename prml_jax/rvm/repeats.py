"""How many rows bear on the noise, when some are copies of others."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from prml_jax.numerics import centre
from prml_jax.rvm.model import Rows

# Targets agree if they span less than this share of their deviation.
AGREEMENT = 0.01
# Inputs are one if they are within this share of their deviation, over N. Rows that are spread
# evenly lie some thirty times further apart.
NEARNESS = 0.1


def distinct_rows(rows: Rows, deviations: ArrayLike = 0) -> Float[Array, ""]:
    """The rows' total weight, except that those at one input count once if their targets agree.

    One basis fits all such copies exactly, and they then look like proof that there is no noise.
    Without the `deviations` of the columns, only equal inputs are one.
    """
    used, n_rows = rows.weights > 0, rows.weights.sum()
    # Like inputs get like keys, and so become neighbours.
    mix = jnp.asarray(np.sqrt(np.arange(rows.inputs.shape[1]) + np.pi), rows.inputs.dtype)
    order = jnp.argsort(jnp.where(used, (rows.inputs * mix).sum(1), jnp.inf))
    inputs, targets, weights = jax.tree.map(lambda column: column[order], rows)
    near = jnp.abs(inputs[1:] - inputs[:-1]) <= NEARNESS * deviations / n_rows
    site = jnp.append(0, jnp.cumsum(~(near.all(1) & (weights[1:] > 0))))

    targets, _ = centre(jnp.where(weights > 0, targets, 0), weights)
    both = jnp.stack([targets, -targets], axis=1)
    span = jnp.full_like(both, -jnp.inf).at[site].max(both).sum(1)
    total = jnp.zeros_like(weights).at[site].add(weights)
    agree = span <= AGREEMENT * jnp.sqrt((weights * targets**2).sum() / n_rows)
    return jnp.where(agree, jnp.minimum(total, 1), total).sum()
