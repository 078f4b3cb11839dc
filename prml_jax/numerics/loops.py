"""JAX's loops, in a form that also passes `shard_map`'s check of what varies between devices.

That check wants a loop's carry to start out as varying if any step makes it so. A solver's counters
and flags start as constants.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax

Carry = TypeVar("Carry")


def _varying(x: Any) -> frozenset:
    return jax.typeof(x).manual_axis_type.varying


def as_varying(step: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """`carry`, marked as varying over the mesh axes that any leaf will be after a `step`."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return carry
    after = jax.make_jaxpr(step)(carry).out_avals
    axes = frozenset().union(*(x.manual_axis_type.varying for x in after))
    return jax.tree.map(lambda x: _marked(x, axes), carry)


def _marked(x: Any, axes: frozenset) -> Any:
    return lax.pcast(x, tuple(missing), to="varying") if (missing := axes - _varying(x)) else x


def like(new: Carry, old: Carry) -> Carry:
    """`new`, marked as varying wherever `old` is."""
    return jax.tree.map(lambda x, y: _marked(x, _varying(y)), new, old)


def where(condition: Any, if_true: Carry, if_false: Carry) -> Carry:
    """`jnp.where` on each leaf."""
    return jax.tree.map(lambda a, b: jax.numpy.where(condition, a, b), if_true, if_false)


def while_loop(
    running: Callable[[Carry], Any], step: Callable[[Carry], Carry], carry: Carry
) -> Carry:
    return lax.while_loop(running, lambda old: like(step(old), old), as_varying(step, carry))


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]], carry: Carry, xs: Any = None, **options: Any
) -> tuple[Carry, Any]:
    def kept_varying(old: Carry, x: Any) -> tuple[Carry, Any]:
        new, y = step(old, x)
        return like(new, old), y

    first = as_varying(lambda old: step(old, jax.tree.map(lambda x: x[0], xs))[0], carry)
    return lax.scan(kept_varying, first, xs, **options)


def cond(condition: Any, if_true: Callable[[], Carry], if_false: Callable[[], Carry]) -> Carry:
    def either(_: Any) -> tuple:
        return condition, if_true(), if_false()

    axes = _varying(as_varying(either, condition))

    def marked(branch: Callable[[], Carry]) -> Callable[[], Carry]:
        return lambda: jax.tree.map(lambda x: _marked(x, axes), branch())

    return lax.cond(condition, marked(if_true), marked(if_false))
