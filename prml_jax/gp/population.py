"""Groups that share a prior: t = m(x) + [1 x m(x)]u + s(x){y(x) + noise}.

The population curve m is a Gaussian process, held by its values at some knots (PRML 6.4.2). Each
group has its own offset, slopes and share of the curve in u, its own departure y and its own noise.
As for one dataset, the variances of u and y are ratios to the group's noise variance. The spread s
is shared, and lets groups scatter more where the curve is high, as growth and concentrations do.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Float

from prml_jax.gp import dense, kalman, model
from prml_jax.gp.model import Components, Sums
from prml_jax.gp.rows import Standardised
from prml_jax.numerics.floats import positive_or

# The prior variance of the curve's level, and of its slopes, where the targets have variance 1.
VAGUE = 10.0
REACH = 3.0  # in deviations of an input or of the targets


class Curve(NamedTuple):
    """m(x) = φ(x)ᵀw, with φ(x) = whitener · k(knots, x), so that w has a standard normal prior."""

    kernel: Components  # one of them, whose ratios here are plain variances
    knots: Float[Array, "knots padded_D"]
    places: Float[Array, "knots padded_D"]  # where the kernel takes the knots to be
    whitener: Float[Array, "knots knots"]
    mean: Float[Array, " knots"]
    root: Float[Array, "knots knots"]  # of the posterior covariance of w

    def warped(self, x: Float[Array, "N D"]) -> Float[Array, "N D"]:
        """One input is stretched as the knots are, and beyond them as their outer quarters are."""
        if x.shape[1] > 1:
            return x
        (knots,), (places,), quarter = self.knots.T, self.places.T, len(self.knots) // 4

        def slope(end: int, inner: int) -> Array:
            gap = jnp.abs(knots[end] - knots[inner])
            return jnp.where(gap > 0, jnp.abs(places[end] - places[inner]) / positive_or(gap, 1), 1)

        below, above = jnp.minimum(x - knots[0], 0), jnp.maximum(x - knots[-1], 0)
        inside = jnp.interp(x, knots, places)
        return inside + slope(0, quarter) * below + slope(-1, -1 - quarter) * above

    def features(self, x: Float[Array, "N D"]) -> Float[Array, "N knots"]:
        return prior_covariance(self.kernel, self.warped(x), self.places) @ self.whitener.T

    def missed(self, x: Float[Array, "N D"]) -> Float[Array, " N"]:
        """The prior variance of m(x) that its values at the knots leave."""
        whole = self.kernel.ratio + VAGUE + self.kernel.slope_ratio * (self.warped(x) ** 2).sum(1)
        return jnp.maximum(whole - (self.features(x) ** 2).sum(1), 0)


def prior_covariance(one: Components, x: Array, y: Array) -> Float[Array, "N M"]:
    return dense.kernel(one, x, y) + VAGUE + one.slope_ratio * x @ y.T


class Shared(NamedTuple):
    """What a population gives at some inputs."""

    curve: Float[Array, " N"]
    bases: Float[Array, "N effects"]  # H of the whitened u, over the spread
    spread: Float[Array, " N"]


class Population(NamedTuple):
    """All that the groups share, for inputs (x − origin)/scale and targets (t − level)/unit."""

    origin: Float[Array, " padded_D"]
    scale: Float[Array, " padded_D"]
    level: Float[Array, ""]
    unit: Float[Array, ""]
    curve: Curve
    grid: Components  # the departures' kernels
    log_prior: Float[Array, " grid"]
    effects_root: Float[Array, "effects effects"]  # u is this times a standard normal
    noise_prior: Float[Array, " 2"]  # 2a and 2b of (2.146)
    spread: Float[Array, " effects"]  # ln s is this times `spread_bases`
    absorbed: Float[Array, ""]  # `curve.missed` at rows off the knots, which is in their noise

    def at(self, x: Float[Array, "N D"]) -> Shared:
        """For standardised inputs."""
        mean = self.curve.features(x) @ self.curve.mean
        spread = jnp.exp(spread_bases(x, mean) @ self.spread)
        return Shared(
            mean, model.with_constant(x, mean) @ self.effects_root / spread[:, None], spread
        )

    def rows(self, inputs: Array, targets: Array, weights: Array) -> Standardised:
        """A group's rows less the curve and over the spread, for inputs that are standardised."""
        mean, H, spread = self.at(inputs)
        columns = jnp.column_stack([H, ((targets - self.level) / self.unit - mean) / spread])
        columns = jnp.where(weights[:, None] > 0, columns, 0)
        return Standardised(inputs, columns, weights, self.level, self.unit, self.noise_prior)


def spread_bases(x: Float[Array, "N D"], mean: Float[Array, " N"]) -> Float[Array, "N D+2"]:
    """They level off outside the data."""
    x, mean = (REACH * jnp.tanh(values / REACH) for values in (x, mean))
    return jnp.column_stack([mean, mean**2 - 1, x])


def sums(components: Components, inputs: Array, columns: Array, weights: Array) -> Sums:
    """For rows `in_order`. On several inputs, those that `weighed` counts."""
    if inputs.shape[1] == 1:
        return kalman.sums(components, inputs, columns, weights)
    used = dense.evenly_spaced(weights)
    return dense.sums(components, inputs[used], columns[used], weights[used])


def weighed(inputs: Array, counts: Float[Array, " N"]) -> Float[Array, ""]:
    return counts.sum() if inputs.shape[1] == 1 else counts[dense.evenly_spaced(counts)].sum()


def log_joint(
    population: Population, rows: Standardised, n_readings: Array, fixed: ArrayLike
) -> tuple[Float[Array, " grid"], model.Trend]:
    """ln p(t/s, kernel) with u and the noise integrated out, which is a Student's t, (2.162)."""
    trend = rows.trend(sums(population.grid, *rows[:3]), population.grid)
    (a, b), n = population.noise_prior / 2, n_readings / 2
    student = gammaln(a + n) - gammaln(a) + a * jnp.log(b) - (a + n) * jnp.log(trend.misfit / 2)
    gaussian = -n * jnp.log(fixed) - (trend.misfit / 2 - b) / fixed
    value = jnp.where(jnp.isnan(fixed), student, gaussian) - trend.log_det / 2
    value += population.log_prior - n * jnp.log(2 * jnp.pi * population.unit**2)
    return jnp.where(jnp.isnan(value), -jnp.inf, value), trend
