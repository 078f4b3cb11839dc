"""How many rows bear on the noise, when some are copies of others."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from prml_jax.numerics.floats import centre, positive_or
from prml_jax.rvm.model import Dataset

# Targets agree if they span less than this share of their deviation.
AGREEMENT = 0.01
# Inputs are one if they are within this share of their deviation, over N. Dataset that are spread
# evenly lie some thirty times further apart.
NEARNESS = 0.1
# A pause is this many times the mean gap within bursts. Between steps of a function there is none.
PAUSE = 5
# Dataset come in bursts if this share of the readings, and this many, are repeated after a pause.
SHARE_OF_BURSTS = 0.2
FEWEST_BURSTS = 6


def _direction(inputs: Float[Array, "N D"]) -> Float[Array, " D"]:
    """A line along which to sort rows. Like inputs become neighbours on it, and others seldom."""
    return jnp.asarray(np.sqrt(np.arange(inputs.shape[1]) + np.pi), inputs.dtype)


def gather_bursts(rows: Dataset, deviations: Float[Array, " D"]) -> Dataset:
    """The rows, with a reading that was held and logged again nearby moved back to its first input.

    Steps and rounding also tie the targets of neighbours. So nothing moves unless pauses set the
    runs of ties apart.
    """
    inputs, targets, weights = rows
    used, numbers = weights > 0, jnp.arange(len(weights))
    direction = jnp.where(deviations > 0, _direction(inputs), 0)
    scaled = inputs * direction / positive_or(deviations * jnp.linalg.norm(direction), 1)
    # NaN sorts last, and equals nothing.
    places, targets = (jnp.where(used, values, jnp.nan) for values in (scaled.sum(1), targets))
    places, targets, order = lax.sort((places, targets, numbers))
    gaps = jnp.diff(places, prepend=jnp.nan)
    targets, places, gaps, order = lax.sort((targets, places, gaps, order))

    tied, since_tie = jnp.diff(targets, prepend=jnp.nan) == 0, jnp.diff(places, prepend=jnp.nan)
    # Distinct readings lie some three deviations over their number apart. Further ties are chance.
    held = tied & (since_tie * (used.sum() - tied.sum()) <= 3)
    first = lax.cummax(jnp.where(held, 0, numbers))
    moved = held & (since_tie > 0)
    repeated = jnp.zeros_like(moved).at[first].max(moved)
    n_bursts = (repeated & (gaps > PAUSE * jnp.mean(since_tie, where=moved))).sum()
    enough = n_bursts >= jnp.maximum(SHARE_OF_BURSTS * (used.sum() - held.sum()), FEWEST_BURSTS)
    gathered = inputs.at[order].set(inputs[order[first]])
    return rows._replace(inputs=jnp.where(enough, gathered, inputs))


def distinct_rows(rows: Dataset, deviations: ArrayLike = 0) -> Float[Array, ""]:
    """The rows' total weight, except that those at one input count once if their targets agree.

    One basis fits all such copies exactly, and they then look like proof that there is no noise.
    Without the `deviations` of the columns, only equal inputs are one.
    """
    used, n_rows = rows.weights > 0, rows.weights.sum()
    order = jnp.argsort(jnp.where(used, (rows.inputs * _direction(rows.inputs)).sum(1), jnp.inf))
    inputs, targets, weights = jax.tree.map(lambda column: column[order], rows)
    near = jnp.abs(inputs[1:] - inputs[:-1]) <= NEARNESS * deviations / n_rows
    site = jnp.append(0, jnp.cumsum(~(near.all(1) & (weights[1:] > 0))))

    targets, _ = centre(jnp.where(weights > 0, targets, 0), weights)
    both = jnp.stack([targets, -targets], axis=1)
    span = jnp.full_like(both, -jnp.inf).at[site].max(both).sum(1)
    total = jnp.zeros_like(weights).at[site].add(weights)
    agree = span <= AGREEMENT * jnp.sqrt((weights * targets**2).sum() / n_rows)
    return jnp.where(agree, jnp.minimum(total, 1), total).sum()
