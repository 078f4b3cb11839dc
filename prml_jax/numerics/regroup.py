"""Loops that, under vmap, do not make a whole batch wait for its slowest members.

A plain vmapped loop steps every member until the last ends. Here a large batch steps together only
while much of it is running, and the running members are then gathered into a narrower batch. The
loop can also leave its slowest members unfinished, for the caller to resume or repeat. All of it
stays on the device, and each member takes exactly the steps it would take alone.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxtyping import Array, ArrayLike, Bool, Int

from prml_jax.numerics import loops

Carry = TypeVar("Carry")
Result = TypeVar("Result")

# Each width compiles the loop's body once more, which a smaller batch would not repay.
SMALLEST_BATCH = 256


class _Counts(NamedTuple):
    running: Int[Array, ""]
    may_be_left: Int[Array, ""]  # negative until the first step has been taken


def while_loop(
    running: Callable[[Carry], Bool[Array, ""]],
    step: Callable[[Carry], Carry],
    carry: Carry,
    *,
    unfinished: ArrayLike = 0,
    idles: bool = False,
) -> Carry:
    """`lax.while_loop`, where `running` depends on the carry alone.

    Under vmap, of the members that outlast the first step, the share `unfinished` may be returned
    still running. `idles` says that a step leaves a finished member as it is, and costs less than
    gathering would.
    """
    carry = loops.as_varying(step, carry)
    advance, captured = _without_closure(lambda old: loops.like(step(old), old), carry)

    def alone(captured: list, carry: Carry, _: Array) -> Carry:
        return loops.while_loop(running, lambda carry: advance(captured, carry), carry)

    def together(
        size: int, batched: list, captured: list, carry: Carry, share: Array
    ) -> tuple[Carry, Any]:
        axes = _axes(batched[0])
        carry = jax.tree.map(
            lambda x, flag: x if flag else jnp.broadcast_to(x, (size, *x.shape)), carry, batched[1]
        )
        each_running = jax.vmap(running)

        def steps(captured: list, carry: Carry, counts: _Counts, until: int) -> tuple:
            def one(both: tuple[Carry, _Counts]) -> tuple[Carry, _Counts]:
                old, (_, may_be_left) = both
                new = jax.vmap(advance, (axes, 0))(captured, old)
                new = new if idles else jax.vmap(loops.where)(each_running(old), new, old)
                count = each_running(new).sum(dtype=jnp.int32)
                first = (share.min() * count).astype(jnp.int32)
                return new, _Counts(count, jnp.where(may_be_left < 0, first, may_be_left))

            return loops.while_loop(
                lambda both: both[1].running > jnp.maximum(both[1].may_be_left, until),
                one,
                (carry, counts),
            )

        narrower = [size // 4, size // 32] if size >= SMALLEST_BATCH and not idles else []
        counts = _Counts(each_running(carry).sum(dtype=jnp.int32), jnp.int32(-1))
        carry, counts = steps(captured, carry, counts, [*narrower, 0][0])
        for width, until in itertools.pairwise([*narrower, 0]):
            # Spare lanes hold a member that has finished, and write it back as it was.
            active = each_running(carry)
            (members,) = jnp.nonzero(active, size=width, fill_value=active.argmin())
            own = [x if at is None else x[members] for x, at in zip(captured, axes, strict=True)]
            part, counts = steps(own, _taken(carry, members), counts, until)
            carry = _replaced(carry, members, part)
        return carry, jax.tree.map(lambda _: True, carry)

    loop = custom_vmap(alone)
    loop.def_vmap(together)
    return loop(captured, carry, jnp.asarray(unfinished, jnp.float32))


def first_accepted(
    attempt: Callable[[Int[Array, ""]], tuple[Bool[Array, ""], Result]], n_attempts: int
) -> tuple[Int[Array, ""], Result]:
    """The first i for which `attempt(i)` gives true, or else the last, and that attempt's result.

    In a large batch some member needs every attempt, so under vmap they are all made at once.
    """
    attempt = jax.jit(attempt)  # so that taking its shape does not trace it a second time
    make, captured = _without_closure(attempt, jnp.int32(0))
    shapes = attempt.eval_shape(jnp.int32(0))

    def in_turn(captured: list) -> tuple:
        position, (_, result) = loops.while_loop(
            lambda carry: ~carry[1][0] & (carry[0] < n_attempts - 1),
            lambda carry: (carry[0] + 1, make(captured, carry[0] + 1)),
            (jnp.int32(-1), jax.tree.map(jnp.zeros_like, shapes)),
        )
        return position, result

    def at_once(captured: list) -> tuple:
        positions = jnp.arange(n_attempts, dtype=jnp.int32)
        accepted, results = jax.vmap(make, (None, 0))(captured, positions)
        position = jnp.where(accepted, positions, n_attempts - 1).min()
        return position, jax.tree.map(lambda x: lax.select_n(position, *x), results)

    def together(size: int, batched: list, captured: list) -> tuple:
        each = at_once if size >= SMALLEST_BATCH else in_turn
        found = jax.vmap(each, (_axes(batched[0]),), axis_size=size)(captured)
        return found, jax.tree.map(lambda _: True, found)

    search = custom_vmap(in_turn)
    search.def_vmap(together)
    return search(captured)


def _without_closure(function: Callable[[Any], Any], example: Any) -> tuple[Callable, list]:
    """`function` with what it captures as a first argument, since that may be batched too."""
    traced, shapes = jax.make_jaxpr(jax.jit(function), return_shape=True)(example)

    def call(captured: list, argument: Any) -> Any:
        leaves = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, captured))(*jax.tree.leaves(argument))
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    return call, list(traced.consts)


def _axes(batched: list[bool]) -> list[int | None]:
    return [0 if flag else None for flag in batched]


def _taken(carry: Carry, members: Int[Array, " width"]) -> Carry:
    return jax.tree.map(lambda x: x[members], carry)


def _replaced(carry: Carry, members: Int[Array, " width"], part: Carry) -> Carry:
    return jax.tree.map(lambda x, new: x.at[members].set(new), carry, part)
