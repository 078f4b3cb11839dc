"""Confirming that the arrays of a file's results belong together."""

import typing
from typing import Any

import jax
import numpy as np

from prml_jax.batch.results import Results


def require_consistent(results: Results, n_results: int, n_columns: int | None) -> None:
    """Raise a ValueError for what would otherwise fail, or be misread, only in a prediction."""
    lengths: list[int] = []
    for block in results.blocks:
        stacked = {len(leaf) for leaf in jax.tree.leaves(block)}
        if len(stacked) != 1:
            raise ValueError(f"arrays that should have one entry a fit have {sorted(stacked)}")
        lengths += stacked
        _require_named_axes(block, {} if n_columns is None else {"D": n_columns})
    block, position = results.block, results.position
    if not block.shape == position.shape == (n_results,):
        raise ValueError(f"it should index {n_results} fits")
    if min(block.min(), position.min()) < 0 or (position >= np.array(lengths)[block]).any():
        raise ValueError("it indexes fits that it does not hold")


def _require_named_axes(record: Any, outer: dict[str, int]) -> None:
    """Axes that the annotations name alike, here and in the records within, are equally long."""
    if not hasattr(record, "_fields"):
        return
    sizes = dict(outer)
    for field, annotation in type(record).__annotations__.items():
        value = getattr(record, field)
        shape = getattr((*typing.get_args(annotation), annotation)[0], "dim_str", None)
        if shape is not None and value is not None:
            names = [name for name in reversed(shape.split()) if name.isidentifier()]
            for name, size in zip(names, value.shape[:0:-1], strict=False):
                if sizes.setdefault(name, size) != size:
                    raise ValueError(f"{field} has {size} entries where {sizes[name]} are expected")
    for value in record:
        _require_named_axes(value, sizes)
