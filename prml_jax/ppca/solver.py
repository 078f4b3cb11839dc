"""EM to convergence: expanded, and extrapolated wherever that raises the likelihood."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax import anderson
from prml_jax.iterate import Info, Status, first_status, iterate
from prml_jax.numerics import epsilon, full_precision, noise_floor
from prml_jax.ppca.data import Data, Params
from prml_jax.ppca.inference import condition
from prml_jax.ppca.updates import expand, m_step


class _State(NamedTuple):
    """Parameters as vectors: the best so far, its EM image, and the next to try."""

    best: Float[Array, " P"]
    image: Float[Array, " P"]
    trial: Float[Array, " P"]
    trial_is_image: Bool[Array, ""]
    log_likelihood: Float[Array, ""]
    last_gain: Float[Array, ""]
    memory: anderson.Memory


@full_precision
def maximise_likelihood(
    data: Data,
    start: Params,
    status: Int[Array, ""],
    tol: ArrayLike,
    max_iter: ArrayLike,
    history: int,
) -> tuple[Params, Info]:
    """Run EM from `start` until two steps in a row each gain under `tol` nats."""
    sample_mean, data = (
        data.sample_mean,
        data._replace(sample_mean=jnp.zeros_like(data.sample_mean)),
    )
    variance = data._replace(sample_mean=sample_mean).variance
    unit, floor = jnp.sqrt(variance), noise_floor(variance)
    D, M = start.loadings.shape
    n_values = data.column_counts.sum()

    def to_vector(params: Params) -> Array:
        linear = jnp.concatenate([params.mean, params.loadings.T.ravel()]) / unit
        return jnp.append(linear, jnp.log(jnp.maximum(params.noise_variance, floor) / variance) / 2)

    def to_params(vector: Array) -> Params:
        noise = jnp.maximum(variance * jnp.exp(2 * vector[-1]), floor)
        return Params(unit * vector[:D], unit * vector[D:-1].reshape(M, D).T, noise)

    def step(state: _State) -> tuple[_State, Array, Array]:
        params = to_params(state.trial)
        stats, log_densities = condition(params, data)
        value = data.weights @ log_densities
        image = to_vector(expand(m_step(stats, data), stats, data))
        trial, memory = anderson.extrapolate(state.memory, state.trial, image)

        gain = value - state.log_likelihood
        is_image = jnp.isnan(state.memory.images[0, 0])
        kept = _State(state.trial, image, trial, is_image, value, gain, memory)
        undone = state._replace(
            trial=state.image, trial_is_image=jnp.bool_(True), memory=anderson.empty(image)
        )
        new = jax.tree.map(lambda a, b: jnp.where(gain >= 0, a, b), kept, undone)

        resolution = 16 * epsilon(value) * n_values * unit / jnp.sqrt(params.noise_variance)
        settled = jnp.maximum(jnp.abs(gain), state.last_gain) <= tol + resolution
        # A plain step cannot lower the likelihood, so one that does has met rounding error.
        status = first_status(
            (state.trial_is_image & ~jnp.isfinite(value), Status.BREAKDOWN),
            (settled | (state.trial_is_image & (gain <= 0)), Status.CONVERGED),
        )
        return new, new.log_likelihood, status

    first = to_vector(start._replace(mean=start.mean - sample_mean))
    lowest = jnp.full_like(variance, -jnp.inf)
    state = _State(first, first, first, jnp.bool_(True), lowest, -lowest, anderson.empty(first))
    state, info = iterate(
        step, state, status=status, objective=lowest, max_iter=max_iter, history=history
    )
    params = to_params(state.best)
    return params._replace(mean=params.mean + sample_mean), info
