"""What a fitted process says of new points (PRML 6.4.2)."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from prml_jax.gp import dense, kalman, model
from prml_jax.gp.model import Components, Dataset, Process
from prml_jax.gp.rows import Standardised, in_order, standardise
from prml_jax.numerics.tracing import on_any_device


def _rows(process: Process, dataset: Dataset) -> tuple[Standardised, Array]:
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
    return standardise(inputs, targets, weights), jnp.maximum(counts.sum() - 1, 1)


@on_any_device
def predict(
    process: Process,
    dataset: Dataset,
    inputs: Float[Array, "Q D"],
    noise_variance: ArrayLike = jnp.nan,
    about: Float[Array, " Q"] | None = None,
) -> tuple[Array, Array, Array]:
    """The location, scale and degrees of freedom of a Student's t for each new target.

    Each component gives (6.66)-(6.67), and the scale includes their disagreement. It is measured
    `about` another model's predictions if those are given. `noise_variance` is as in `fit`.
    """
    (rows, degrees), new = _rows(process, dataset), (inputs - process.origin) / process.scale
    engine = kalman if inputs.shape[1] == 1 else dense
    sums, smoothed = engine.smooth(process.components, rows.inputs, rows.columns, rows.weights, new)
    trend = model.integrate_trend(sums, process.components.slope_ratio)
    noise = model.noise_variance(trend, degrees, noise_variance / rows.unit**2)
    means, variances = model.predictive(trend, smoothed, new)
    middle = means.mean(1) if about is None else (about - rows.level) / rows.unit
    squares = (noise * (1 + variances) + (means - middle[:, None]) ** 2).mean(1)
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
) -> Float[Array, "Q A"]:
    """The posterior covariance of the noise-free function between two sets of points."""
    (rows, degrees), engine = _rows(process, dataset), kalman if inputs.shape[1] == 1 else dense
    new, Q = (jnp.concatenate([inputs, others]) - process.origin) / process.scale, len(inputs)

    def of(one: Components) -> tuple[Array, Array]:
        columns = jnp.column_stack([rows.columns, dense.kernel(one, rows.inputs, new[Q:])])
        alone = jax.tree.map(lambda x: x[..., None], one)
        sums, smoothed = engine.smooth(alone, rows.inputs, columns, rows.weights, new)
        trend = model.integrate_trend(sums, alone.slope_ratio)
        left = model.unexplained(trend, smoothed, new)[..., 0]
        own = dense.kernel(one, new[:Q], new[Q:]) - smoothed.columns[:Q, -len(others) :, 0]
        noise = model.noise_variance(trend, degrees, noise_variance / rows.unit**2)
        return noise * (own + left[:, :Q].T @ left[:, Q:]), model.predictive(trend, smoothed, new)[
            0
        ][:, 0]

    covariances, means = lax.map(of, jax.tree.map(jnp.transpose, process.components))
    means -= means.mean(0)
    return rows.unit**2 * (covariances.mean(0) + means[:, :Q].T @ means[:, Q:] / len(means))
