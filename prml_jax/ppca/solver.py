"""EM to convergence: expanded, and extrapolated wherever that raises the likelihood."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.anderson import Step, ascend
from prml_jax.iterate import Info
from prml_jax.numerics import epsilon, full_precision, noise_floor
from prml_jax.ppca.data import Data, Params
from prml_jax.ppca.inference import condition
from prml_jax.ppca.updates import expanded_m_step

Scalar = Float[Array, ""]


def to_vector(
    params: Params, variance: Scalar, floor: ArrayLike | None = None
) -> Float[Array, " P"]:
    """Coordinates to extrapolate in, which are free of the units of data of this `variance`."""
    linear = jnp.concatenate([params.mean, params.loadings.T.ravel()]) / jnp.sqrt(variance)
    noise = jnp.maximum(params.noise_variance, noise_floor(variance) if floor is None else floor)
    return jnp.append(linear, jnp.log(noise / variance) / 2)


def to_params(
    vector: Float[Array, " P"], variance: Scalar, n_columns: int, floor: ArrayLike | None = None
) -> Params:
    linear = jnp.sqrt(variance) * vector[:-1].reshape(-1, n_columns)
    noise = jnp.maximum(
        variance * jnp.exp(2 * vector[-1]), noise_floor(variance) if floor is None else floor
    )
    return Params(linear[0], linear[1:].T, noise)


def resolution(n_values: Array, noise_share: Array) -> Scalar:
    """The rounding error in the log-likelihood of values with this share of noise in them."""
    return 16 * epsilon(noise_share) * (n_values / jnp.sqrt(noise_share)).sum()


def expanded_em_step(params: Params, data: Data) -> tuple[Scalar, Params]:
    """The log-likelihood at `params`, and the parameters after one round."""
    stats, log_densities = condition(params, data)
    return data.weights @ log_densities, expanded_m_step(stats, data)


@full_precision
def maximise_likelihood(
    data: Data,
    start: Params,
    status: Int[Array, ""],
    tol: ArrayLike,
    max_iter: ArrayLike,
    history: int = 0,
    step: Callable[[Params, Data], tuple[Scalar, Params]] = expanded_em_step,
) -> tuple[Params, Info]:
    """Repeat `step` from `start` until two in a row each gain under `tol` nats."""
    sample_mean, variance, data = data.sample_mean, data.variance, data.at_origin()
    D, n_values = len(sample_mean), data.column_counts.sum()

    def update(vector: Array) -> Step:
        params = to_params(vector, variance, D)
        value, new = step(params, data)
        error = resolution(n_values, params.noise_variance / variance)
        return Step(value, error, to_vector(new, variance))

    first = to_vector(start._replace(mean=start.mean - sample_mean), variance)
    best, info = ascend(update, first, status, tol, max_iter, history)
    params = to_params(best, variance, D)
    return params._replace(mean=params.mean + sample_mean), info
