"""t = intercept + slopeᵀx + y(x) + noise, where y is a Gaussian process (PRML 6.4.2).

Variances are ratios to the noise variance σ², and inputs are standardised. Given those ratios and
the kernel, the intercept, the slopes and σ² are integrated out exactly. So `kalman` and `dense`
need only apply C⁻¹ of (6.62), and this file does the rest for both. Components, each a choice of
kernel and ratios, lie along the last axis of every array.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from prml_jax.numerics.floats import epsilon, noise_floor, positive_or
from prml_jax.numerics.linalg import inverse_roots, solve_roots, sum_leading


class Dataset(NamedTuple):
    """The inputs x as the user gave them, the targets t, and how many times each row counts."""

    inputs: Float[Array, "N padded_D"]
    targets: Float[Array, " N"]
    weights: Float[Array, " N"]


class Components(NamedTuple):
    """Matérn kernels of order ν at r² = 4νs, for s = Σ γ_d (x_d − x'_d)². ν = ∞ is exp(−s)."""

    nu: Float[Array, " C"]
    gamma: Float[Array, "padded_D C"]
    ratio: Float[Array, " C"]  # the variance of y(x); zero for the model with no kernel
    slope_ratio: Float[Array, " C"]  # the prior variance of each slope; zero for no trend


class Process(NamedTuple):
    """A fit: equally probable components, and how they see the rows of its `Dataset`."""

    components: Components
    origin: Float[Array, " padded_D"]
    scale: Float[Array, " padded_D"]  # infinite for a constant column
    precisions: Float[Array, " N"]  # of each row's noise; all 1 unless that is Student's t
    copies: Float[Array, ""]  # rows for each independent reading
    noise_variance: Float[Array, ""]  # under Student's t, the square of its scale
    student: Float[Array, ""]  # the noise's degrees of freedom; infinite if it is Gaussian
    gamma: Float[Array, " padded_D"]  # the geometric mean over the posterior, in the data's units
    n_parameters: Float[Array, ""]  # that the rows determine well, (3.91)
    roughness: Float[Array, ""]  # of the mean on one standardised input: `rows.roughness`
    kernel_probability: Float[Array, ""]
    trend_probability: Float[Array, ""]
    effects: Float[Array, " effects"] | None = None  # in a population, the mean of the group's own


class Sums(NamedTuple):
    """With H = [1 x], the products [H t]ᵀC⁻¹[H t …], and ln|C| less that of the noise alone."""

    products: Float[Array, "size columns C"]
    log_det: Float[Array, " C"]


class Smoothed(NamedTuple):
    """At new points, kᵀC⁻¹ of each column that was given, (6.66), and c − kᵀC⁻¹k, (6.67)."""

    columns: Float[Array, "Q columns C"]
    variance: Float[Array, "Q C"]  # without the noise


class Trend(NamedTuple):
    """The posterior of the intercept, and of the slopes in units of their prior deviation."""

    units: Float[Array, "P C"]
    mean: Float[Array, "P C"]
    root: Float[Array, "P P C"]
    misfit: Float[Array, " C"]  # tᵀC⁻¹t, where C now includes the trend
    log_det: Float[Array, " C"]


def largest_ratio(like: Array) -> float:
    """Beyond this, rounding in the kernel would swamp the noise."""
    return epsilon(like) ** -0.65


def correlation(nu: Array, squared_distance: Array) -> Array:
    """The kernel over its variance, at Σ γ_d (x_d − x'_d)²."""
    smooth = jnp.isinf(nu)
    r = jnp.sqrt(positive_or(4 * jnp.where(smooth, 0, nu) * squared_distance, 1e-30))
    polynomial = 1 + jnp.where(nu > 1, r, 0) + jnp.where(nu > 2, r**2 / 3, 0)
    return polynomial * jnp.exp(-jnp.where(smooth, squared_distance, r))


def with_constant(inputs: Float[Array, "N D"], *columns: Array) -> Float[Array, "N columns"]:
    return jnp.column_stack([jnp.ones_like(inputs[:, 0]), inputs, *columns])


def integrate_trend(sums: Sums, slope_ratio: Float[Array, " C"], n_flat: int = 1) -> Trend:
    """(2.116)-(2.117) for any intercept with a flat prior, and slopes with a Gaussian one."""
    products, size = sums.products, len(sums.products) - 1
    is_slope = (jnp.arange(size) >= n_flat).astype(products.dtype)
    units = jnp.where(is_slope[:, None], jnp.sqrt(slope_ratio), 1)
    precision = units[:, None] * products[:size, :size] * units + jnp.diag(is_slope)[..., None]
    # A unit diagonal keeps the determinant in range.
    diagonal = jnp.diagonal(precision).T
    root, log_det = inverse_roots(precision / jnp.sqrt(diagonal[:, None] * diagonal))
    root, projections = root / jnp.sqrt(diagonal), units * products[:size, size]
    mean = solve_roots(root, projections)
    total = products[size, size]
    misfit = jnp.maximum(total - sum_leading(mean * projections), noise_floor(total))
    return Trend(units, mean, root, misfit, sums.log_det + log_det + jnp.log(diagonal).sum(0))


def noise_variance(trend: Trend, degrees: Array, fixed: ArrayLike) -> Float[Array, " C"]:
    """The misfit over N − 1, unless the noise is `fixed` at other than NaN."""
    learned = jnp.maximum(trend.misfit / degrees, noise_floor(jnp.ones_like(degrees)))
    return jnp.where(jnp.isnan(fixed), learned, fixed)


def log_evidence(trend: Trend, degrees: Array, fixed: ArrayLike) -> Float[Array, " C"]:
    """(6.69) of N − 1 contrasts, less ½ ln N, at the best σ². Its integral is proportional."""
    noise = noise_variance(trend, degrees, fixed)
    return -0.5 * (degrees * jnp.log(2 * jnp.pi * noise) + trend.log_det + trend.misfit / noise)


def unexplained(trend: Trend, smoothed: Smoothed, H: Float[Array, "Q P"]) -> Float[Array, "P Q C"]:
    """What the kernel leaves of each new point's H, whitened by the trend's posterior."""
    size = len(trend.mean)
    left = (H[..., None] - smoothed.columns[:, :size]) * trend.units
    return (
        jnp.einsum("ijc,qjc->iqc", trend.root, left)
        if size > 2
        else (trend.root[:, None] * left).sum(2)
    )


def predictive(trend: Trend, smoothed: Smoothed, H: Float[Array, "Q P"]) -> tuple[Array, Array]:
    """Each component's mean of the noise-free target at new points, and its variance over σ²."""
    size = len(trend.mean)
    left = H[..., None] - smoothed.columns[:, :size]
    mean = smoothed.columns[:, size] + (left * (trend.units * trend.mean)).sum(1)
    return mean, jnp.maximum(smoothed.variance, 0) + (unexplained(trend, smoothed, H) ** 2).sum(0)


def interpolated(
    sums: Sums, trend: Trend, smoothed: Smoothed, H: Float[Array, "Q P"]
) -> Float[Array, "Q others C"]:
    """The mean that `predictive` would give if each column after t held the targets."""
    size = len(trend.mean)
    projections = trend.units[:, None] * sums.products[:size, size + 1 :]
    whitened = jnp.einsum("ijc,jkc->ikc", trend.root, projections)
    by_trend = jnp.einsum("iqc,ikc->qkc", unexplained(trend, smoothed, H), whitened)
    return smoothed.columns[:, size + 1 :] + by_trend


def representatives(components: Components, shares: Float[Array, " C"], size: int) -> Components:
    """The components at evenly spaced quantiles, which stand for them all."""
    quantiles = (jnp.arange(size, dtype=shares.dtype)[:, None] + 0.5) / size
    drawn = (jnp.cumsum(shares) < quantiles).sum(1)
    return Components._make(x[..., drawn] for x in components)
