"""What a fitted process says of new points (PRML 6.4.2)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from prml_jax.gp import dense, kalman, model
from prml_jax.gp.model import Components, Dataset, Process
from prml_jax.gp.population import Population, Shared
from prml_jax.gp.rows import Standardised, in_order, standardise
from prml_jax.numerics.tracing import on_any_device


def _rows(
    process: Process, dataset: Dataset, population: Population | None
) -> tuple[Standardised, Array]:
    """The fitted rows, and the degrees of freedom that they leave the noise."""
    counts = dataset.weights / process.copies
    inputs, targets, weights = dataset._replace(weights=counts * process.precisions)
    used = weights > 0
    if inputs.shape[1] == 1 or len(used) <= dense.MOST_ROWS:  # the order makes no difference
        inputs = jnp.where(used[:, None], (inputs - process.origin) / process.scale, 0)
        targets = jnp.where(used, targets, 0)
    else:
        (inputs, targets, weights), _ = in_order(
            Dataset(inputs, targets, weights), process.origin, process.scale
        )
    rows = (population.rows if population else standardise)(inputs, targets, weights)
    return rows, rows.degrees(counts.sum())


class _Conditioned(NamedTuple):
    """At new points, for each component."""

    means: Float[Array, "Q C"]
    variances: Float[Array, "Q C"]  # over σ², with the curve of any population taken as known
    noise: Float[Array, " C"]
    interpolated: Float[Array, "Q others C"]
    spread: Float[Array, " Q"]  # the unit of the variances and of what is interpolated
    smoothed: Float[Array, "Q others C"]  # by the kernel alone
    unexplained: Float[Array, "P Q C"]


def _conditioned(
    components: Components,
    rows: Standardised,
    degrees: Array,
    new: Float[Array, "Q D"],
    noise_variance: ArrayLike,
    population: Population | None,
    *others: Float[Array, "N some"],
) -> _Conditioned:
    """`others` are more columns to predict, as if they held the targets."""
    engine, columns = kalman if new.shape[1] == 1 else dense, jnp.hstack([rows.columns, *others])
    sums, smoothed = engine.smooth(
        components, rows.inputs, columns, rows.weights, new, rows.columns.shape[1]
    )
    trend, (curve, H, spread) = rows.trend(sums, components), _bases(new, population)
    means, variances = model.predictive(trend, smoothed, H)
    noise = model.noise_variance(trend, degrees, noise_variance / rows.unit**2)
    interpolated = model.interpolated(sums, trend, smoothed, H)
    return _Conditioned(
        curve[:, None] + spread[:, None] * means,
        variances,
        noise,
        interpolated,
        spread,
        smoothed.columns[:, rows.columns.shape[1] :],
        model.unexplained(trend, smoothed, H),
    )


def _bases(x: Float[Array, "Q D"], population: Population | None) -> Shared:
    zeros = jnp.zeros_like(x[:, 0])
    return population.at(x) if population else Shared(zeros, model.with_constant(x), zeros + 1)


def _curve_errors(population: Population | None, x: Float[Array, "N D"]) -> Float[Array, "N knots"]:
    """Times a standard normal, these are the posterior's error in the curve, over the spread."""
    if population is None:
        return x[:, :0]
    return population.curve.features(x) @ population.curve.root.T / population.at(x).spread[:, None]


@on_any_device
def predict(
    process: Process,
    dataset: Dataset,
    inputs: Float[Array, "Q D"],
    noise_variance: ArrayLike = jnp.nan,
    about: Float[Array, " Q"] | None = None,
    population: Population | None = None,
) -> tuple[Array, Array, Array]:
    """The location, scale and degrees of freedom of a Student's t for each new target.

    Each component gives (6.66)-(6.67), and the scale includes their disagreement. It is measured
    `about` another model's predictions if those are given. The other options are as in `fit`.
    """
    rows, degrees = _rows(process, dataset, population)
    new, errors = (inputs - process.origin) / process.scale, _curve_errors(population, rows.inputs)
    means, variances, noise, corrected, spread, *_ = _conditioned(
        process.components, rows, degrees, new, noise_variance, population, errors
    )
    middle = means.mean(1) if about is None else (about - rows.level) / rows.unit
    squares = (
        spread[:, None] ** 2 * noise * (1 + variances) + (means - middle[:, None]) ** 2
    ).mean(1)
    if population:
        # A group's own rows correct some of the error in the curve.
        left = _curve_errors(population, new) - corrected.mean(2)
        missed = jnp.maximum(population.curve.missed(new) - population.absorbed, 0)
        squares += spread**2 * (left**2).sum(1) + missed
    degrees = 1 / (jnp.where(jnp.isnan(noise_variance), 1 / degrees, 0) + 1 / process.student)
    location = rows.level + rows.unit * middle if about is None else about
    return location, rows.unit * jnp.sqrt(squares), jnp.full_like(middle, degrees)


@on_any_device
def covariance(
    process: Process,
    dataset: Dataset,
    inputs: Float[Array, "Q D"],
    others: Float[Array, "A D"],
    noise_variance: ArrayLike = jnp.nan,
    population: Population | None = None,
) -> Float[Array, "Q A"]:
    """The posterior covariance of the noise-free function between two sets of points."""
    (rows, degrees), (Q, A) = _rows(process, dataset, population), (len(inputs), len(others))
    new = (jnp.concatenate([inputs, others]) - process.origin) / process.scale

    def of(one: Components) -> tuple[Array, Array]:
        alone = jax.tree.map(lambda x: x[..., None], one)
        columns = dense.kernel(one, rows.inputs, new[Q:]), _curve_errors(population, rows.inputs)
        at = _conditioned(alone, rows, degrees, new, noise_variance, population, *columns)
        own, left = (
            dense.kernel(one, new[:Q], new[Q:]) - at.smoothed[:Q, :A, 0],
            at.unexplained[..., 0],
        )
        errors = _curve_errors(population, new) - at.interpolated[:, A:, 0]
        whole = at.noise * (own + left[:, :Q].T @ left[:, Q:]) + errors[:Q] @ errors[Q:].T
        return at.spread[:Q, None] * whole * at.spread[Q:], at.means[:, 0]

    covariances, means = lax.map(of, jax.tree.map(jnp.transpose, process.components))
    means -= means.mean(0)
    return rows.unit**2 * (covariances.mean(0) + means[:, :Q].T @ means[:, Q:] / len(means))
