"""Applying each dataset's result to its rows."""

import contextlib
import mmap
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from prml_jax.batch.buckets import aligned
from prml_jax.batch.chunks import map_chunks
from prml_jax.batch.placement import Placement, cores, select
from prml_jax.batch.ragged import Ragged
from prml_jax.batch.results import Results
from prml_jax.batch.threads import in_threads

TILE_LENGTHS = tuple(32 * 8**power for power in range(8))
LARGEST_TILE = 2**21  # floats
TILE_OVERHEAD = 24  # in rows
LARGE_MAP, COPIED_BY_A_THREAD = 2**27, 2**25  # bytes


def _tile_length(sizes: Int[np.ndarray, " B"], width: int, fitted_rows: int) -> int:
    most = max(min(LARGEST_TILE // width, 2048), 8 * fitted_rows, TILE_LENGTHS[0])
    lengths = [n for n in TILE_LENGTHS if n <= most]
    return min(lengths, key=lambda n: (-(-sizes // n)).sum() * (n + TILE_OVERHEAD + fitted_rows))


def map_rows(
    work: Callable[[PyTree, Float[np.ndarray, "n length D"], int], tuple[np.ndarray, ...]],
    table: Float[np.ndarray, "rows D"],
    ragged: Ragged,
    results: Results,
    chosen: Int[np.ndarray, " B"],
    placement: Placement,
    shapes: tuple[tuple[int, ...], ...],
    width: Callable[[PyTree], int],
    fitted_rows: int = 0,
) -> tuple[np.ndarray, ...]:
    """`work(results, rows, footprint)` over tiles of rows, put back in the table's order.

    Each dataset uses its `chosen` result, or gets NaN for −1. `shapes` are those of one row's
    outputs. `width` gives the floats that a row needs under a block of results. Work that goes
    through `fitted_rows` again for each tile gets longer tiles.
    """
    widths = [width(block) + table.shape[1] for block in results.blocks]
    length = _tile_length(ragged.sizes, max(widths), fitted_rows)
    tiles, owner = ragged.tiles(length)
    chosen = chosen[owner]
    outputs = tuple(np.empty((len(table), *shape)) for shape in shapes)
    for output in outputs:
        output[tiles.padded(np.flatnonzero(chosen < 0), length)[0]] = np.nan

    def footprint(block: int) -> int:
        stored = sum(leaf[0].size for leaf in jax.tree.leaves(results.blocks[block]))
        return stored + 4 * (length + fitted_rows) * widths[block]

    def fill(members: np.ndarray, block: int) -> None:
        rows, _ = tiles.padded(members, length)
        stack = select(results.blocks[block], results.position[chosen[members]])
        values = work(stack, take_rows(table, rows, placement), footprint(block))
        for output, value in zip(outputs, values, strict=True):
            output[rows] = value  # padding repeats the last row, and so its answer

    blocks = np.where(chosen < 0, -1, results.block[chosen])
    for _ in map_chunks(fill, blocks, footprint, placement, cheap=True):
        pass
    return outputs


def take_rows(
    table: np.ndarray, rows: Int[np.ndarray, "*shape"], placement: Placement
) -> np.ndarray:
    """`table[rows]` as floats. A table on an accelerator stays there."""
    if isinstance(table, jax.Array):
        with placement.entered():
            return table[rows].astype(placement.dtype)
    # `take` is the faster, but would first copy a whole table that is not contiguous.
    if table.flags.c_contiguous:
        taken = aligned(np.empty, rows.shape + table.shape[1:], table.dtype)
        _copy_rows(table, rows.ravel(), taken.reshape(rows.size, *table.shape[1:]))
    else:
        taken = table[rows]
    release_pages(table)
    return taken.astype(np.float64, copy=False)


def _copy_rows(table: np.ndarray, rows: Int[np.ndarray, " n"], out: np.ndarray) -> None:
    """Most of the time goes on the first touch of fresh memory, which threads can share."""

    def copy(rows: np.ndarray, out: np.ndarray) -> None:
        table.take(rows, axis=0, out=out, mode="clip")

    if (n_parts := min(cores(), out.nbytes // COPIED_BY_A_THREAD)) < 2:
        return copy(rows, out)
    parts = zip(np.array_split(rows, n_parts), np.array_split(out, n_parts), strict=True)
    for _ in in_threads(copy, list(parts), n_parts, lambda: None):
        pass


def release_pages(*arrays: Any) -> None:
    """Hand back what has been read of large memory maps, which would count as memory in use."""
    for array in arrays:
        while isinstance(getattr(array, "base", None), np.ndarray):
            array = array.base
        # A copy-on-write map keeps the user's changes in those pages.
        if isinstance(array, np.memmap) and array.mode != "c" and array.nbytes > LARGE_MAP:
            with contextlib.suppress(AttributeError):  # Windows has no madvise
                array.base.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]
