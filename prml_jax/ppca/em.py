"""EM to convergence (PRML 12.2.2): expanded, and extrapolated where that helps."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int
from joblib import cpu_count

from prml_jax.iterate import Info
from prml_jax.numerics import regroup
from prml_jax.numerics.floats import epsilon, noise_floor
from prml_jax.numerics.fusion import on_one_core
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca.anderson import Step, ascend
from prml_jax.ppca.data import Data, Params
from prml_jax.ppca.inference import condition
from prml_jax.ppca.updates import Sums, expanded_m_step, sums

Scalar = Float[Array, ""]
# A block of rows holds about this many floats. Blocks halve the time on 50,000 × 20 with two cores.
# With more than a few cores, XLA can share out the whole table instead.
CACHED_FLOATS, FEWEST_ROWS, FEW_CORES = 90_000, 64, 4


def expanded_em_step(params: Params, data: Data) -> tuple[Scalar, Params]:
    """The log-likelihood at `params`, and the parameters after one E-step and one M-step."""

    def e_step(rows: Data) -> tuple[Scalar, Sums]:
        stats, log_densities = condition(params, rows)
        return rows.weights @ log_densities, sums(stats, rows)

    D, M = params.loadings.shape
    value, total = _by_blocks(e_step, data, max(CACHED_FLOATS // (D + M**2) // 8 * 8, FEWEST_ROWS))
    return value, expanded_m_step(total, data.sample_mean)


def _by_blocks(function: Callable[[Data], Any], data: Data, length: int) -> Any:
    """A sum over rows. With gaps each has its own matrices, so a CPU takes a cacheful at a time."""
    N = len(data.weights)
    if data.observed is None or 4 * length > N or not on_one_core.value or cpu_count() > FEW_CORES:
        return function(data)

    by_row = data.centred, data.observed, data.weights

    def of_block(first: Array) -> Any:
        # The last block is moved back to fit, and the rows that it repeats lose their weight.
        start = jnp.minimum(first, N - length)
        x, observed, weights = (lax.dynamic_slice_in_dim(a, start, length, -1) for a in by_row)
        weights *= start + jnp.arange(length) >= first
        return function(Data(x, observed, weights, data.sample_mean))

    def add(total: Any, first: Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, of_block(first)), None

    firsts = jnp.arange(0, N, length)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_block, firsts[0]))
    return lax.scan(add, zeros, firsts)[0]


@on_any_device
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
    start = start._replace(mean=start.mean - sample_mean)
    scale = variance, data.column_counts.sum()
    params, info = accelerate(
        lambda p: step(p, data), start, *scale, status, tol, max_iter, history
    )
    return params._replace(mean=params.mean + sample_mean), info


def accelerate(
    step: Callable[[Params], tuple[Scalar, Params]],
    start: Params,
    variance: Scalar,
    n_values: Scalar,
    status: Int[Array, ""],
    tol: ArrayLike,
    max_iter: ArrayLike,
    history: int = 0,
    loop: Callable = regroup.while_loop,
) -> tuple[Params, Info]:
    """Anderson acceleration of `step`, on `n_values` centred values of this `variance`."""
    floor, D = noise_floor(variance), len(start.mean)

    def update(vector: Array) -> Step:
        params = to_params(vector, variance, floor, D)
        value, new = step(params)
        error = resolution(n_values, params.noise_variance / variance)
        return Step(value, error, to_vector(new, variance, floor))

    first = to_vector(start, variance, floor)
    best, info = ascend(update, first, status, tol, max_iter, history, loop)
    return to_params(best, variance, floor, D), info


def to_vector(params: Params, variance: Scalar, floor: ArrayLike) -> Float[Array, " P"]:
    """Coordinates to extrapolate in, which are free of the units of data of this `variance`."""
    linear = jnp.concatenate([params.mean, params.loadings.T.ravel()]) / jnp.sqrt(variance)
    return jnp.append(linear, jnp.log(jnp.maximum(params.noise_variance, floor) / variance) / 2)


def to_params(vector: Float[Array, " P"], variance: Scalar, floor: ArrayLike, D: int) -> Params:
    linear = jnp.sqrt(variance) * vector[:-1].reshape(-1, D)
    return Params(linear[0], linear[1:].T, jnp.maximum(variance * jnp.exp(2 * vector[-1]), floor))


def resolution(n_values: Array, noise_share: Array) -> Scalar:
    """The rounding error in the log-likelihood of values with this share of noise in them."""
    return 16 * epsilon(n_values) * (n_values / jnp.sqrt(noise_share)).sum()
