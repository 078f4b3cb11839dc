"""Anderson acceleration of EM, seen as a fixed-point iteration x ← g(x). g(x) is x's image."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.iterate import Info, Status, first_status, iterate
from prml_jax.numerics import loops
from prml_jax.numerics.floats import epsilon, positive_or
from prml_jax.numerics.linalg import inverse_root
from prml_jax.numerics.regroup import while_loop

DEPTH = 5  # earlier steps that an extrapolation mixes


class Memory(NamedTuple):
    """The latest images g(x) and residuals g(x) − x, newest first. Unused rows hold NaN."""

    images: Float[Array, "depth P"]
    residuals: Float[Array, "depth P"]


def empty(point: Float[Array, " P"]) -> Memory:
    unused = jnp.full((DEPTH + 1, len(point)), jnp.nan, point.dtype)
    return Memory(unused, unused)


def extrapolate(
    memory: Memory, point: Float[Array, " P"], image: Float[Array, " P"]
) -> tuple[Float[Array, " P"], Memory]:
    """The mix of recent images whose residuals cancel best, and the memory with this step in it."""
    residual = image - point
    images = jnp.concatenate([image[None], memory.images[:-1]])
    residuals = jnp.concatenate([residual[None], memory.residuals[:-1]])
    changes = jnp.nan_to_num(residual - residuals[1:])
    gram = changes @ changes.T
    ridge = positive_or(jnp.sqrt(epsilon(gram)) * jnp.diagonal(gram), 1)
    root, _ = inverse_root(gram + jnp.diag(ridge))
    mix = (root @ (changes @ residual)) @ root
    further = -mix @ jnp.nan_to_num(image - images[1:])
    # A saddle is a fixed point too. There the mix leads back against the step, and would be undone
    # for hundreds of steps, whereas its mirror image doubles the distance from the saddle.
    return image + jnp.where(further @ residual < 0, -further, further), Memory(images, residuals)


class Step(NamedTuple):
    """What one round of an ascent finds at a point."""

    objective: Float[Array, ""]
    resolution: Float[Array, ""]  # the gain that rounding alone can show
    image: Float[Array, " P"]  # after a plain step, which cannot lower the objective
    longer: Float[Array, " P"] | None = None  # after a longer step, to extrapolate in its place


class _State(NamedTuple):
    """The best point so far, its image, and the next to try."""

    best: Float[Array, " P"]
    image: Float[Array, " P"]
    trial: Float[Array, " P"]
    trial_is_image: Bool[Array, ""]
    objective: Float[Array, ""]
    last_gain: Float[Array, ""]
    memory: Memory


def ascend(
    update: Callable[[Float[Array, " P"]], Step],
    first: Float[Array, " P"],
    status: Int[Array, ""],
    tol: ArrayLike,
    max_iter: ArrayLike,
    history: int = 0,
    loop: Callable = while_loop,
) -> tuple[Float[Array, " P"], Info]:
    """Iterate `update` until two steps in a row each gain under `tol`.

    An extrapolation that lowers the objective is undone, and the plain image taken.
    """

    def step(state: _State) -> tuple[_State, Array, Array]:
        value, resolution, image, longer = update(state.trial)
        trial, memory = extrapolate(state.memory, state.trial, image if longer is None else longer)

        gain = value - state.objective
        is_image = jnp.isnan(state.memory.images[0, 0]) & (longer is None)
        kept = _State(state.trial, image, trial, is_image, value, gain, memory)
        undone = state._replace(
            trial=state.image, trial_is_image=jnp.bool_(True), memory=empty(image)
        )
        new = loops.where(gain >= 0, kept, undone)

        settled = jnp.maximum(jnp.abs(gain), state.last_gain) <= tol + resolution
        # A plain step cannot lower the objective, so one that does has met rounding error.
        status = first_status(
            (state.trial_is_image & ~jnp.isfinite(value), Status.BREAKDOWN),
            (settled | (state.trial_is_image & (gain <= 0)), Status.CONVERGED),
        )
        return new, new.objective, status

    lowest = jnp.full((), -jnp.inf, first.dtype)
    state = _State(first, first, first, jnp.bool_(True), lowest, -lowest, empty(first))
    state, info = iterate(
        step, state, status=status, objective=lowest, max_iter=max_iter, history=history, loop=loop
    )
    return state.best, info
