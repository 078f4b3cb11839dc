"""Compilation is most of what the core's tests cost, and their programs run for milliseconds."""

import functools

import jax
import numpy as np

from prml_jax.check.programs import finish


def hasty(function):
    """`jit` without XLA's optimisations, returning NumPy arrays. Also cheaper than op by op."""
    programs = {}

    @functools.wraps(function)
    def run(*arguments):
        lowered = jax.jit(function).lower
        leaves, structure = jax.tree.flatten(arguments)
        key = (structure, *map(jax.typeof, leaves))
        if key not in programs:
            programs[key] = finish(lowered(*arguments), hasty=True)
        return jax.device_get(programs[key](*arguments))

    return run


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def unstack(tree):
    count = len(jax.tree.leaves(tree)[0])
    return [jax.tree.map(lambda leaf, i=i: leaf[i], tree) for i in range(count)]


def each(function):
    """`function` under jit and vmap, from a list of argument tuples to a list of results."""
    batched = hasty(jax.vmap(function))
    return lambda cases: unstack(batched(*stack(cases)))
