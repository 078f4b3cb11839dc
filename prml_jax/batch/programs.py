"""Compiling a function of one dataset into a program over a chunk of them."""

import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Int, PyTree

from prml_jax.batch import store
from prml_jax.batch.packing import Packed, pack, unpack
from prml_jax.batch.threads import beside
from prml_jax.numerics import compiler, fusion


def _looped(member: Callable, count: Int[Array, " 1"], chunk: PyTree, shared: PyTree) -> PyTree:
    """One member after another, which on a CPU stays in cache and wastes no step.

    Only the first `count` run, so one dataset and a million share a program.
    """
    capacity = len(jax.tree.leaves(chunk)[0])
    member = jax.jit(member)  # so that taking its shape does not trace it a second time

    def at(position: Array | int) -> PyTree:
        return jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, position, 0, False), chunk)

    def run(position: Array, results: PyTree) -> PyTree:
        return jax.tree.map(
            lambda stack, leaf: lax.dynamic_update_index_in_dim(stack, leaf, position, 0),
            results,
            member(at(position), shared),
        )

    shapes = member.eval_shape(at(0), shared)
    blank = jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), shapes)
    return lax.fori_loop(0, count[0], run, blank)


def _vectorised(member: Callable, count: Int[Array, " 1"], chunk: PyTree, shared: PyTree) -> PyTree:
    return jax.vmap(member, (0, None))(chunk, shared)


def program(
    function: Callable,
    options: tuple[tuple[str, Any], ...],
    devices: tuple[Any, ...],
    vectorised: bool,
    suffix: str = "",
) -> jax.stages.Wrapped:
    """`function(*member, *shared, **options)` over a chunk, which several devices split evenly.

    The program takes each device's number of real members, the chunk and `shared`, which is
    packed, as each result is.
    """

    def member(own: tuple, shared: Packed) -> Packed:
        with fusion.on_one_core(not vectorised and len(devices) == 1):
            return pack(function(*own, *unpack(shared), **dict(options)), jnp)

    def mapped(*arguments: PyTree) -> PyTree:
        return (_vectorised if vectorised else _looped)(member, *arguments)

    mapped.__name__ = getattr(function, "__name__", "") + suffix
    if len(devices) > 1:
        split = PartitionSpec("datasets")
        mapped = jax.shard_map(
            mapped,
            mesh=Mesh(np.array(devices), "datasets"),
            in_specs=(split, split, PartitionSpec()),
            out_specs=split,
            check_vma=False,
        )
    return jax.jit(mapped, compiler_options=compiler.options_for(devices[0].platform))


def compiled(
    how: tuple, arguments: tuple, meanwhile: Callable[[], object] | None = None
) -> Callable[..., Packed]:
    """`program(*how)`, compiled once for each shape of the arguments.

    If it is not in memory, `meanwhile` runs in another thread while it is loaded or compiled.
    """
    function, options, devices, vectorised = how
    places = tuple(x.sharding for x in jax.tree.leaves(arguments) if isinstance(x, jax.Array))
    shapes = compiler.signature(arguments)

    def compile(suffix: str) -> compiler.Program:
        lowered = program(function, options, devices, vectorised, suffix).lower(*arguments)
        return compiler.Program.of(lowered.compile())

    def fetch() -> compiler.Program:
        # The store's key covers the package's source, and no other.
        if not getattr(function, "__module__", "").startswith("prml_jax."):
            return compile("")
        flags = compiler.options_for(devices[0].platform)
        # Pickle would name a plain function, but refuses a jitted one.
        name = function.__module__, function.__name__
        known = name if getattr(sys.modules[name[0]], name[1], None) is function else function
        description = known, options, vectorised, repr(shapes), repr(places), flags
        return store.stored(description, devices, compile)

    return compiler.cached((how, shapes, places), lambda: beside(meanwhile, fetch))
