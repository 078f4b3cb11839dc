"""Compiling a function of one dataset into a program over a chunk of them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Int, PyTree

from prml_jax.batch.packing import Packed, pack, unpack
from prml_jax.numerics import compiler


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
) -> jax.stages.Wrapped:
    """`function(*member, *shared, **options)` over a chunk, which several devices split evenly.

    The program takes each device's number of real members, the chunk and `shared`, which is
    packed, as each result is.
    """

    def member(own: tuple, shared: Packed) -> Packed:
        return pack(function(*own, *unpack(shared), **dict(options)), jnp)

    mapped = functools.partial(_vectorised if vectorised else _looped, member)
    if len(devices) > 1:
        split = PartitionSpec("datasets")
        mapped = jax.shard_map(
            mapped,
            mesh=Mesh(np.array(devices), "datasets"),
            in_specs=(split, split, PartitionSpec()),
            out_specs=split,
            check_vma=False,
        )
    return jax.jit(
        mapped, compiler_options=compiler.TUNED if devices[0].platform == "cpu" else None
    )


def run(how: tuple, *arguments: PyTree) -> Packed:
    """`program(*how)(*arguments)`, compiled once for each shape of the arguments."""
    places = tuple(x.sharding for x in jax.tree.leaves(arguments) if isinstance(x, jax.Array))
    key = how, compiler.signature(arguments), places
    return compiler.cached(key, lambda: (program(*how).lower(*arguments).compile(), ()))(*arguments)
