"""What the spacing of the rows says of a kernel's width, before any fit."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from prml_jax.numerics.floats import argmax_nonnegative, centre
from prml_jax.rvm.kernels import Kernel
from prml_jax.rvm.model import Dataset

# A target is a gross outlier if it lies this many of the others' deviations from them, and moves
# the mean by this many. A lesser one costs a wide kernel less than a narrow kernel would lose.
GROSS_DISTANCE = 15.0
GROSS_PULL = 0.5
# This many rungs after a kernel just reaches a row's neighbour, e⁻⁸ of it is left there.
RUNGS_TO_ISOLATE = 3


class WidthLimits(NamedTuple):
    """The first three are exponents: e multiplies the kernel's gamma by 2ᵉ.

    Attributes:
        bulk: where the kernel just spans a typical pair of rows. A far outlier makes it large.
        spike: where it no longer reaches a typical row's neighbour. Tied targets can give such a
            kernel unbounded evidence, though it predicts nothing.
        outlier: where it isolates a gross outlier in the targets, if there is one. Every wider
            kernel spreads that error over the other rows.
        most_noise: half the mean squared difference between neighbours' targets, and a margin
            for chance. A fit that leaves more noise than this has missed some finer structure.
    """

    bulk: Float[Array, ""]
    spike: Float[Array, ""]
    outlier: Float[Array, ""]
    most_noise: Float[Array, ""]


def _gross_outlier(rows: Dataset) -> Bool[Array, " N"]:
    """The rows that hold the most extreme target, if they are few and it swamps all the others."""
    used = rows.weights > 0
    targets, _ = centre(jnp.where(used, rows.targets, 0), rows.weights)
    extreme = used & (targets == targets[argmax_nonnegative(jnp.where(used, jnp.abs(targets), 0))])
    others = jnp.where(extreme, 0, rows.weights)
    distances, pull = centre(targets, others)
    deviation = jnp.sqrt((others * distances**2).sum() / others.sum())
    # Two levels alone are a pulse, or labels.
    suspect = (deviation > 0) & (10 * others.sum() >= 9 * rows.weights.sum())
    swamps = jnp.abs(pull) > GROSS_PULL * deviation
    return extreme & suspect & swamps & (jnp.abs(distances) > GROSS_DISTANCE * deviation)


def width_limits(kernel: Kernel, rows: Dataset) -> WidthLimits:
    inputs, targets, weights = rows
    if not kernel.stationary:
        infinity = jnp.full((), jnp.inf, inputs.dtype)
        return WidthLimits(-infinity, infinity, -infinity, infinity)
    separation = kernel.separation(inputs, inputs)
    pairs = jnp.where(separation > 0, weights[:, None] * weights, 0)
    nearest = jnp.where(pairs > 0, separation, jnp.inf).min(0)
    powers = jnp.frexp(separation)[1].astype(weights.dtype)  # log₂ rounded up, at far less cost

    def mean(values: Float[Array, " N"]) -> Float[Array, ""]:
        return jnp.where(weights > 0, weights * values, 0).sum() / weights.sum()

    neighbours = jnp.where(separation <= 1.001 * nearest, pairs, 0)
    squares = jnp.where(neighbours > 0, neighbours * (targets[:, None] - targets) ** 2, 0)
    roughness = mean(squares.sum(0) / neighbours.sum(0)) / 2
    bulk = -(pairs * powers).sum() / pairs.sum()
    touching = -jnp.log2(nearest)
    spike = mean(touching)
    outlier = jnp.where(_gross_outlier(rows), jnp.minimum(touching, spike), -jnp.inf).max()
    outlier += RUNGS_TO_ISOLATE
    return WidthLimits(bulk, spike, outlier, roughness * (1.1 + 4 / jnp.sqrt(weights.sum())))
