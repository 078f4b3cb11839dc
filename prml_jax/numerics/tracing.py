"""Tracing a function so that it gives the same answers on any device or mesh."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def on_any_device(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Trace `function` with exact float32 products, where GPUs and TPUs would round them.

    On a mesh with explicit axes, the compiler places what it computes, and results are replicated.
    """

    @functools.wraps(function)
    def traced(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return _with_automatic_axes(function, args, kwargs)

    return traced


def _with_automatic_axes(function: Callable[..., Result], args: tuple, kwargs: dict) -> Result:
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {at: leaf for at, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
    meshes = [mesh for x in arrays.values() if (mesh := jax.typeof(x).sharding.mesh).explicit_axes]
    if not meshes:
        return function(*args, **kwargs)

    def of_arrays(arrays: dict) -> Result:
        args, kwargs = jax.tree.unflatten(
            structure, [arrays.get(at, x) for at, x in enumerate(leaves)]
        )
        return function(*args, **kwargs)

    with jax.sharding.use_abstract_mesh(meshes[0]):
        return jax.sharding.auto_axes(of_arrays, out_sharding=jax.P())(arrays)
