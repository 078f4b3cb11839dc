"""A while loop that, under vmap, regroups the members that are still running.

A plain vmapped loop steps every member until the slowest ends. Here a large batch steps together
only while most of it is running. After that, each step gathers running members into a narrower
batch. All of it stays on the device, and each member takes exactly the steps it would take alone.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxtyping import Array, Bool

Carry = TypeVar("Carry")

# Each width compiles the loop's body once more, which a smaller batch would not repay.
SMALLEST_BATCH = 256
BUSY_SHARE = 0.7
NARROWING = 8


def while_loop(
    running: Callable[[Carry], Bool[Array, ""]], step: Callable[[Carry], Carry], carry: Carry
) -> Carry:
    """`lax.while_loop`, where `running` depends on the carry alone."""
    # Whatever `step` captures may be batched too, so it becomes an argument.
    traced = jax.make_jaxpr(jax.jit(step))(carry)
    structure = jax.tree.structure(carry)

    def advance(captured: list, carry: Carry) -> Carry:
        function = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, captured))
        return jax.tree.unflatten(structure, function(*jax.tree.leaves(carry)))

    def alone(captured: list, carry: Carry) -> Carry:
        return lax.while_loop(running, lambda carry: advance(captured, carry), carry)

    def together(size: int, batched: list, captured: list, carry: Carry) -> tuple[Carry, Any]:
        axes = [0 if flag else None for flag in batched[0]]
        carry = jax.tree.map(
            lambda x, flag: x if flag else jnp.broadcast_to(x, (size, *x.shape)), carry, batched[1]
        )
        if size < SMALLEST_BATCH:
            carry = jax.vmap(alone, (axes, 0))(captured, carry)
        else:
            carry = _narrowing(jax.vmap(running), advance, captured, axes, carry, size)
        return carry, jax.tree.map(lambda _: True, carry)

    loop = custom_vmap(alone)
    loop.def_vmap(together)
    return loop(list(traced.consts), carry)


def _narrowing(
    running: Callable, advance: Callable, captured: list, axes: list, carry: Carry, size: int
) -> Carry:
    def stage(carry: Carry, width: int, until: int) -> Carry:
        def step(carry: Carry) -> Carry:
            active = running(carry)
            if width == size:
                new = jax.vmap(advance, (axes, 0))(captured, carry)
                return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(active, a, b), new, carry)
            # Spare lanes repeat a running member, and so write what it writes.
            (members,) = jnp.nonzero(active, size=width, fill_value=active.argmax())
            own = [
                x if axis is None else x[members] for x, axis in zip(captured, axes, strict=True)
            ]
            new = jax.vmap(advance, (axes, 0))(own, jax.tree.map(lambda x: x[members], carry))
            return jax.tree.map(lambda x, part: x.at[members].set(part), carry, new)

        return lax.while_loop(lambda carry: running(carry).sum() > until, step, carry)

    narrow, narrowest = size // NARROWING, size // NARROWING**2
    carry = stage(carry, size, int(BUSY_SHARE * size))
    return stage(stage(carry, narrow, 2 * narrowest), narrowest, 0)
