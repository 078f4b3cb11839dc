"""The convergence loop that every solver shares, and the status that it gives each dataset."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.numerics.regroup import while_loop

State = TypeVar("State")

LARGEST_COUNT = 2**31 - 1  # counters are int32, so a higher limit is no limit


class Status(IntEnum):
    """How a fit ended. Nothing raises inside `jit`, so solvers return one of these."""

    RUNNING = -1
    CONVERGED = 0
    ITERATION_LIMIT = 1
    NOISE_AT_FLOOR = 2
    NOISE_UNDETERMINED = 3
    TOO_FEW_ROWS = 4
    EMPTY_COLUMN = 5
    NON_FINITE = 6
    BREAKDOWN = 7
    SLOTS_FULL = 8
    RANK_TOO_LOW = 9  # for a kernel's root; the estimators then fit again, so users never see it

    @classmethod
    def _missing_(cls, value: Any) -> "Status | None":
        """A solver returns its status as an array."""
        return None if isinstance(value, int) else cls(int(value))

    @property
    def usable(self) -> bool:
        return Status.CONVERGED <= self <= Status.NOISE_UNDETERMINED

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class Info(NamedTuple):
    """How a fit went. `history` is the objective after each iteration, then NaN."""

    status: Int[Array, ""]
    n_iter: Int[Array, ""]
    objective: Float[Array, ""]
    history: Float[Array, " history"]


def first_status(*cases: tuple[ArrayLike, Any], otherwise: Any = Status.RUNNING) -> Int[Array, ""]:
    """The status paired with the first condition that holds."""
    status = jnp.asarray(otherwise, jnp.int32)
    for condition, value in reversed(cases):
        status = jnp.where(condition, jnp.asarray(value, jnp.int32), status)
    return status


def is_usable(statuses: Int[np.ndarray, " B"]) -> np.ndarray:
    return statuses <= Status.NOISE_UNDETERMINED


def worst(statuses: Int[np.ndarray, "B T"]) -> Int[np.ndarray, " B"]:
    """One status for all the targets of each dataset."""
    highest = statuses.max(1)
    unconverged = (statuses == Status.ITERATION_LIMIT).any(1)
    return np.where(unconverged & is_usable(highest), Status.ITERATION_LIMIT, highest)


def status_names(statuses: Int[np.ndarray, " B"]) -> np.ndarray:
    return np.array([str(Status(code)) for code in range(max(Status) + 1)])[statuses]


def on_host(running: Callable[[State], Any], step: Callable[[State], State], carry: State) -> State:
    """A `loop` for `iterate` whose step may do what cannot be traced, such as read a file."""
    while running(carry):
        carry = step(carry)
    return carry


def iterate(
    step: Callable[[State], tuple[State, Float[Array, ""], Int[Array, ""]]],
    state: State,
    *,
    status: Int[Array, ""],
    objective: Float[Array, ""],
    max_iter: ArrayLike,
    history: int = 0,
    loop: Callable = while_loop,
    paused: Callable[[State], ArrayLike] = lambda _: False,
) -> tuple[State, Info]:
    """Repeat `step`, which returns (state, objective, status), while the status is RUNNING.

    `status` and `objective` describe the start: a dataset that has already failed takes no step.
    A step that ends `paused` goes on in the next, and the two count as one.
    """

    def advance(carry: tuple[State, Info]) -> tuple[State, Info]:
        state, info = carry
        state, objective, status = step(state)
        n_iter = jnp.where(paused(state), info.n_iter, info.n_iter + 1)
        status = first_status(
            (~jnp.isfinite(objective), Status.BREAKDOWN),
            (status != Status.RUNNING, status),
            (n_iter >= max_iter, Status.ITERATION_LIMIT),
        )
        record = jnp.where(jnp.arange(history) == info.n_iter, objective, info.history)
        return state, Info(status, n_iter, objective, record)

    start = Info(status, jnp.int32(0), objective, jnp.full(history, jnp.nan, objective.dtype))
    return loop(lambda carry: carry[1].status == Status.RUNNING, advance, (state, start))
