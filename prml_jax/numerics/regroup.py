"""A while loop that, under vmap, regroups the members that are still running.

A plain vmapped loop steps every member until the slowest ends. Here a large batch steps together
only while much of it is running. After that, the running members are gathered into a narrower
batch. All of it stays on the device, and each member takes exactly the steps it would take alone.
"""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxtyping import Array, Bool

from prml_jax.numerics import loops

Carry = TypeVar("Carry")

# Each width compiles the loop's body once more, which a smaller batch would not repay.
SMALLEST_BATCH = 256
NARROWING = 8


def long_steps(size: int) -> list[int]:
    """The widths to step at in turn. Each is left once those still running fit the next."""
    return [size, size // 4, size // 32] if size >= SMALLEST_BATCH else [size]


def short_steps(size: int) -> list[int]:
    """For steps that cost less than gathering does: the last few members are gathered once."""
    return [size, size // NARROWING] if size // NARROWING > SMALLEST_BATCH else [size]


def while_loop(
    running: Callable[[Carry], Bool[Array, ""]],
    step: Callable[[Carry], Carry],
    carry: Carry,
    stages: Callable[[int], list[int]] = long_steps,
) -> Carry:
    """`lax.while_loop`, where `running` depends on the carry alone."""
    # Whatever `step` captures may be batched too, so it becomes an argument.
    carry = loops.as_varying(step, carry)
    traced = jax.make_jaxpr(jax.jit(lambda old: loops.like(step(old), old)))(carry)
    structure = jax.tree.structure(carry)

    def advance(captured: list, carry: Carry) -> Carry:
        function = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, captured))
        return jax.tree.unflatten(structure, function(*jax.tree.leaves(carry)))

    def alone(captured: list, carry: Carry) -> Carry:
        return loops.while_loop(running, lambda carry: advance(captured, carry), carry)

    def together(size: int, batched: list, captured: list, carry: Carry) -> tuple[Carry, Any]:
        axes = [0 if flag else None for flag in batched[0]]
        carry = jax.tree.map(
            lambda x, flag: x if flag else jnp.broadcast_to(x, (size, *x.shape)), carry, batched[1]
        )
        for width, until in itertools.pairwise([*stages(size), 0]):
            carry = _stage(jax.vmap(running), advance, captured, axes, carry, width, until)
        return carry, jax.tree.map(lambda _: True, carry)

    loop = custom_vmap(alone)
    loop.def_vmap(together)
    return loop(list(traced.consts), carry)


def _stage(
    running: Callable,
    advance: Callable,
    captured: list,
    axes: list,
    carry: Carry,
    width: int,
    until: int,
) -> Carry:
    """Step the running members, who fit in `width` lanes, until no more than `until` are left."""

    def in_step(captured: list, carry: Carry) -> Carry:
        def step(carry: Carry) -> Carry:
            active, new = running(carry), jax.vmap(advance, (axes, 0))(captured, carry)
            return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(active, a, b), new, carry)

        return loops.while_loop(lambda carry: running(carry).sum() > until, step, carry)

    if width == len(jax.tree.leaves(carry)[0]):
        return in_step(captured, carry)
    # Spare lanes hold a member that has finished, and write it back as it was.
    active = running(carry)
    (members,) = jnp.nonzero(active, size=width, fill_value=active.argmin())
    own = [x if axis is None else x[members] for x, axis in zip(captured, axes, strict=True)]
    new = in_step(own, jax.tree.map(lambda x: x[members], carry))
    return jax.tree.map(lambda x, part: x.at[members].set(part), carry, new)
