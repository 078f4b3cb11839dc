"""Many small arrays as one for each dtype, since each array that crosses to a device costs time."""

import dataclasses
import math
from typing import Any

import jax
from jaxtyping import PyTree

LARGE = 2**12  # an array of this size travels alone


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed:
    """`layout` is the tree's structure, and each leaf's row, start and shape."""

    rows: list
    layout: Any = dataclasses.field(metadata={"static": True})


def pack(tree: PyTree, xp: Any) -> Packed:
    """`xp` is NumPy or its JAX twin."""
    leaves, structure = jax.tree.flatten(tree)
    numbers: dict[Any, int] = {}
    rows: list[list] = []
    lengths, places = [0] * len(leaves), []
    for at, leaf in enumerate(leaves):
        row = numbers.setdefault(leaf.dtype if leaf.size < LARGE else (at,), len(numbers))
        if row == len(rows):
            rows.append([])
        places.append((row, lengths[row], leaf.shape))
        rows[row].append(leaf.ravel())
        lengths[row] += leaf.size
    return Packed([xp.concatenate(row) for row in rows], (structure, tuple(places)))


def unpack(packed: Packed) -> PyTree:
    """The tree again, with whatever leading axes its rows have gained."""
    structure, places = packed.layout
    leading = packed.rows[0].shape[:-1] if places else ()
    leaves = [
        packed.rows[row][..., start : start + math.prod(shape)].reshape(leading + shape)
        for row, start, shape in places
    ]
    return jax.tree.unflatten(structure, leaves)
