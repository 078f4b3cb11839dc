"""Compiling a loop of small operations as one kernel, which jaxlib 0.10 does only when asked.

Its CPU runtime otherwise dispatches each operation, and that takes longer than most of them do.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib.version
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxprs_in_params

# True while a program for one dataset at a time on a CPU is traced. It is part of `jit`'s key.
on_one_core = jax.make_user_context(False)
MUST_ASK = jaxlib.version.__version_info__ < (0, 11)
# XLA aborts if the kernel holds what it would hand to a library or to its runtime.
_APART = ("dot_general", "scatter", "sort", "top_k", "cum", "conv_", "cholesky", "callback")


def _can_fuse(jaxpr: Any) -> bool:
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if any(word in name for word in _APART) or not all(
            map(_can_fuse, jaxprs_in_params(equation.params))
        ):
            return False
        if name.startswith("reduce") and equation.outvars[0].aval.dtype not in (bool, jnp.int64):
            return False
    return True


def as_one_kernel(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, in one kernel if it is made of elementwise operations and loops.

    A loop's constant start belongs inside `function`: XLA can abort on it as an argument.
    """
    if not (MUST_ASK and on_one_core.value):
        return function(*arguments)
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)

    def run(captured: list, leaves: list) -> list:
        return jax.core.eval_jaxpr(traced.jaxpr, captured, *leaves)

    results = jax.jit(run)(traced.consts, jax.tree.leaves(arguments))
    if _can_fuse(traced.jaxpr):
        results = set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
