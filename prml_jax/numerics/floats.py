"""Floating-point policy: floors that are relative to the data, and safe centring."""

import functools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

# A variance that was clipped to its floor can end this much above it, after changes of units.
FLOOR_MARGIN = 1.01


def as_float(values: ArrayLike) -> Array:
    """`values` as a JAX array of its own floating type, or of the default one."""
    array = jnp.asarray(values)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def epsilon(like: Array) -> float:
    return float(jnp.finfo(like.dtype).eps)


def noise_floor(variance: Float[Array, ""]) -> Float[Array, ""]:
    """The least noise variance that rounding leaves measurable in data of this variance."""
    return epsilon(variance) ** 0.75 * variance


def at_floor(noise: ArrayLike, floor: ArrayLike) -> Bool[Array, "*noises"]:
    return jnp.less_equal(noise, FLOOR_MARGIN * floor)


def positive_or(value: Array, fallback: ArrayLike) -> Array:
    """`value` where it is positive. Guards a root or a division, and its gradient too."""
    return jnp.where(value > 0, value, fallback)


def root_weights(weights: Float[Array, " N"]) -> Float[Array, " N"]:
    """Square roots that have a finite slope at zero."""
    return jnp.sqrt(positive_or(weights, 1)) * (weights > 0)


def centre(
    values: Float[Array, "*columns N"], weights: Float[Array, "*#columns N"]
) -> tuple[Float[Array, "*columns N"], Float[Array, "*columns"]]:
    """Deviations from the weighted mean along the last axis, and that mean.

    One entry is subtracted first, so a large offset costs no digits and a constant gives exact
    zeros. Entries of weight zero must be finite.
    """
    heaviest = argmax_nonnegative(lax.stop_gradient(weights))[..., None]
    heaviest = jnp.broadcast_to(heaviest, (*values.shape[:-1], 1))
    anchor = jnp.take_along_axis(values, heaviest, axis=-1, mode="promise_in_bounds")
    total = positive_or(weights.sum(-1, keepdims=True), 1)
    shift = jnp.vecdot(values - anchor, weights, precision="highest")[..., None] / total
    return values - anchor - shift, (anchor + shift)[..., 0]


def argmax_nonnegative(values: Float[Array, "*rows M"]) -> Int[Array, "*rows"]:
    return largest_nonnegative(values)[0]


def largest_nonnegative(
    values: Float[Array, "*rows M"],
) -> tuple[Int[Array, "*rows"], Float[Array, "*rows"]]:
    """Along the last axis, the largest entry's position, and its value to within 2M ulps below.

    Non-negative floats order as their bits do, so the position can ride in the lowest bits of
    one integer maximum. XLA vectorises that, and not `argmax`. Negative entries never win, and
    among near ties the first does.
    """
    size = values.shape[-1]
    integer = jnp.dtype(f"int{8 * values.dtype.itemsize}")
    low_bits = (1 << (size - 1).bit_length()) - 1
    tagged = (lax.bitcast_convert_type(values, integer) | low_bits) - jnp.arange(
        size, dtype=integer
    )
    if size >= 64 and size % 16 == 0:
        # An elementwise maximum fuses with what makes the values, and leaves less to reduce.
        tagged = functools.reduce(jnp.maximum, jnp.split(tagged, 4, axis=-1))
    most = tagged.max(-1)
    position = (low_bits - (most & low_bits)).astype(jnp.int32)
    return position, lax.bitcast_convert_type(most & ~low_bits, values.dtype)


def bulk_moments(
    values: Float[Array, "D N"], weights: Float[Array, "D N"], reach: float, cuts: int
) -> tuple[Float[Array, " D"], Float[Array, " D"]]:
    """Means and variances of what is left after cutting at `reach` deviations `cuts` times."""

    def cut(inside: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        deviations, mean = centre(values, inside)
        variance = (deviations**2 * inside).sum(1) / positive_or(inside.sum(1), 1)
        return weights * (deviations**2 <= reach**2 * variance[:, None]), (mean, variance)

    means, variances = lax.scan(cut, weights, length=cuts + 1)[1]
    return means[-1], variances[-1]


def column_moments(
    inputs: Float[Array, "N D"], weights: Float[Array, " N"], trimmed: bool = False
) -> tuple[Float[Array, " D"], Float[Array, " D"]]:
    """Means and variances. If `trimmed`, a variance mostly due to outliers leaves them out."""
    deviations, mean = centre(inputs.T, weights)
    variance = (deviations**2 * weights).sum(1) / weights.sum()
    if not trimmed:
        return mean, variance
    _, bulk = bulk_moments(deviations, weights + 0 * deviations, 3, 3)
    return mean, jnp.where((bulk > 0) & (4 * bulk < variance), bulk, variance)
