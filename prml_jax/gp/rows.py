"""A dataset as the process sees it: standardised, in order, and with copies counted once."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.gp.model import Components, Dataset, Sums, Trend, integrate_trend, with_constant
from prml_jax.numerics.floats import centre, column_moments, epsilon, positive_or

# Neighbours' targets are tied if they differ by less than this share of the mean difference.
TIE = 0.01
# Up to this many rows, comparing all pairs takes half as long as XLA's sort.
MOST_COMPARED = 256


class Standardised(NamedTuple):
    """[H t] with t = (target − level)/unit, and each row's weight times its noise precision.

    H is [1 x], unless the rows are a group's. Then all of its weights have a standard normal prior,
    and the noise has a gamma prior, (2.146), worth `noise_prior`'s rows and squared errors.
    """

    inputs: Float[Array, "N D"]
    columns: Float[Array, "N size"]
    weights: Float[Array, " N"]
    level: Float[Array, ""]
    unit: Float[Array, ""]
    noise_prior: Float[Array, " 2"] | None = None

    @property
    def targets(self) -> Float[Array, " N"]:
        return self.columns[:, -1]

    def degrees(self, n_readings: Array) -> Float[Array, ""]:
        """The noise's degrees of freedom."""
        if self.noise_prior is None:
            return jnp.maximum(n_readings - 1, 1)
        return n_readings + self.noise_prior[0]

    def trend(self, sums: Sums, components: Components) -> Trend:
        if self.noise_prior is None:
            return integrate_trend(sums, components.slope_ratio)
        t = len(sums.products) - 1
        sums = sums._replace(products=sums.products.at[t, t].add(self.noise_prior[1]))
        return integrate_trend(sums, jnp.ones_like(components.ratio), n_flat=0)


def standardise(inputs: Float[Array, "N D"], targets: Array, weights: Array) -> Standardised:
    """For inputs that are already standardised."""
    deviations, level = centre(targets, weights)
    rounding = epsilon(level) * positive_or(jnp.abs(level), 1)
    unit = positive_or(jnp.sqrt(weights @ deviations**2 / weights.sum()), rounding)
    return Standardised(inputs, with_constant(inputs, deviations / unit), weights, level, unit)


def input_scales(dataset: Dataset) -> tuple[Float[Array, " D"], Float[Array, " D"]]:
    """Each column's origin and scale. That of a constant column is infinite."""
    inputs = jnp.where(dataset.weights[:, None] > 0, dataset.inputs, 0)
    origin, variance = column_moments(inputs, dataset.weights, trimmed=True)
    return origin, jnp.sqrt(positive_or(variance, jnp.inf))


def in_order(
    dataset: Dataset, origin: ArrayLike, scale: ArrayLike
) -> tuple[Dataset, Int[Array, " N"]]:
    """Standardised rows along a line, on which like inputs are neighbours, and their numbers.

    Rows of no weight come last, as copies of the last row.
    """
    inputs, targets, weights = dataset
    used, D = weights > 0, inputs.shape[1]
    inputs = (inputs - origin) / scale
    places = (inputs * jnp.asarray(np.sqrt(np.arange(D) + np.pi), inputs.dtype)).sum(1)
    numbers = jnp.arange(len(used), dtype=jnp.int32)
    # NaN compares with nothing, so its row would get no place and go unnoticed.
    places = jnp.where(used, jnp.nan_to_num(places), jnp.inf)
    ties = jnp.where(used, jnp.nan_to_num(targets), 0)
    if len(used) > MOST_COMPARED:
        order = lax.sort((places, ties, numbers), num_keys=2)[2]
    else:
        before = numbers[:, None] < numbers
        for key in (ties, places):
            before = (key[:, None] < key) | ((key[:, None] == key) & before)
        order = numbers.at[before.sum(0, dtype=jnp.int32)].set(numbers)
    filled = order[jnp.minimum(numbers, used.sum() - 1)]
    return Dataset(inputs[filled], targets[filled], weights[order]), order


def count_readings(rows: Dataset) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The number of independent readings among rows `in_order`, and of distinct inputs.

    Copies would look like proof that there is no noise. Rows at one input are one reading if all
    their targets are equal. A reading that is held and logged again nearby is tied with its
    neighbour, and counts in proportion to how far it has moved, compared with neighbours that are
    not tied. So the ties of a step or of rounding, which are no closer than others, count in full.
    """
    inputs, targets, weights = rows
    gaps, changes = jnp.linalg.norm(jnp.diff(inputs, axis=0), axis=1), jnp.abs(jnp.diff(targets))
    site = jnp.append(0, jnp.cumsum(gaps > 0))
    disagrees = jnp.zeros_like(weights).at[site[1:]].add(changes * (gaps == 0)) > 0
    totals = jnp.zeros_like(weights).at[site].add(weights)
    counts = jnp.where(disagrees, totals, jnp.minimum(totals, 1))

    tied = (gaps > 0) & (changes <= TIE * changes.sum() / jnp.maximum((changes > 0).sum(), 1))
    usual = jnp.mean(gaps, where=(gaps > 0) & ~tied)
    repeated = jnp.nan_to_num(1 - jnp.mean(gaps, where=tied) / usual).clip(0)
    held = repeated * (tied * jnp.minimum(counts[site[1:]], 1)).sum()
    return counts.sum() - held, (site[-1] + 1).astype(weights.dtype) - held


def roughness(x: Float[Array, " N"], y: Float[Array, " N"]) -> Float[Array, ""]:
    """∫y″² / ∫(y′ − its mean)² along sorted x, which is ω² for sin ωx."""
    gaps = jnp.diff(x)
    # A step of no length takes the slope of the one before it.
    step = lax.cummax(jnp.where(gaps > 0, jnp.arange(len(gaps)), jnp.argmax(gaps > 0)))
    slopes, middles = (jnp.diff(y) / positive_or(gaps, 1))[step], (x[1:] - gaps / 2)[step]
    bending = (jnp.diff(slopes) ** 2 / positive_or(jnp.diff(middles), 1)).sum()
    return bending / positive_or(gaps @ (slopes - gaps @ slopes / gaps.sum()) ** 2, 1)
