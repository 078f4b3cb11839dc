"""Summing a function of rows over one table: by tiles, over cores, devices and processes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Float, PyTree

from prml_jax.batch.chunks import map_chunks
from prml_jax.batch.placement import Placement, has_float64
from prml_jax.batch.ragged import Ragged
from prml_jax.batch.rows import take_rows


class TiledTable(NamedTuple):
    """A table that is read a few tiles at a time. If `everywhere`, each process has a part."""

    table: Float[np.ndarray, "rows D"]
    weights: Float[np.ndarray, " rows"] | None
    tiles: Ragged
    length: int
    footprint: int
    placement: Placement
    everywhere: bool

    def gathered(self, arrays: PyTree) -> PyTree:
        """`arrays` from each process, stacked."""
        if not self.everywhere:
            return jax.tree.map(lambda array: array[None], arrays)
        with jax.enable_x64(has_float64(self.placement.devices[0])):
            return jax.tree.map(np.asarray, multihost_utils.process_allgather(arrays))

    def total(
        self, function: Callable, origin: Float[np.ndarray, " D"], *shared: Any, **options: Any
    ) -> PyTree:
        """The sum, in float64, of `function(rows − origin, weights, *shared)` over the tiles."""
        on = self.placement

        def work(members: np.ndarray, _: int) -> PyTree:
            rows, real = self.tiles.padded(members, self.length)
            weights = real * (1.0 if self.weights is None else self.weights[rows])
            X = take_rows(self.table, rows, on)
            X -= origin
            return _sum_first_axis(
                on.map(function, (X, weights), shared, self.footprint, **options)
            )

        kinds = np.zeros(len(self.tiles.sizes), int)
        parts = map_chunks(work, kinds, lambda _: self.footprint, on)
        total = next(parts)
        for part in parts:
            total = jax.tree.map(np.add, total, part)
        return _sum_first_axis(self.gathered(total))


def _sum_first_axis(stacks: PyTree) -> PyTree:
    return jax.tree.map(lambda stack: np.asarray(stack.sum(0, dtype=float)), stacks)
