"""Rounding sizes up to a few shapes, since each shape costs a compilation."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

# Multiples of eight just above round numbers of rows, then four sizes to each doubling. Rows
# whose length is a multiple of a large power of two would all compete for the same cache lines.
ROW_GRID = np.array(
    [32, 64, 104, 160, 208, 256, 384, 520, 768]
    + [(quarter << power) + 8 for power in range(8, 40) for quarter in (4, 5, 6, 7)]
)
# A batch takes a size from between those if that saves this many seconds of a core.
FINE_GRID, WORTH_A_SHAPE = np.union1d(ROW_GRID, [48, 80, 136, 184, 304, 448, 632]), 0.05
MOST_BUCKETS = 8
# Padding that adds less than this to a batch is cheaper than another program.
SPARE_SECONDS = 0.3
SPARE_SHARE = 0.1
# An H100 does about this much of a core's work in the time that it takes to compile a program.
SPARE_ON_ACCELERATOR = 80.0
# There, a job is padded to one of these if that is cheap. They are the last sizes before borders.
COARSE_GRID = np.array([64, 104, 520, 768, 2056])
ALIGNMENT = 64


def row_buckets(
    sizes: Int[np.ndarray, " B"],
    seconds: Callable[[np.ndarray], np.ndarray],
    borders: Sequence[int] = (),
    vectorised: bool = False,
) -> Int[np.ndarray, " B"]:
    """The padded size of each dataset. `seconds` estimates the cost of one fit at each size.

    No dataset is padded past one of the `borders`, where the method changes, to share a program.
    """
    rungs = np.searchsorted(ROW_GRID, sizes)
    counts = np.bincount(rungs)
    lengths, counts = ROW_GRID[: len(counts)][counts > 0], counts[counts > 0]
    spare = max(
        SPARE_ON_ACCELERATOR if vectorised else SPARE_SECONDS,
        SPARE_SHARE * counts @ seconds(lengths),
    )
    while len(lengths) > 1:
        crosses = np.diff(np.searchsorted(np.array(borders), lengths)) > 0
        added = np.where(crosses, np.inf, counts[:-1] * np.diff(seconds(lengths)))
        cheapest = added.argmin()
        spare -= added[cheapest]
        if spare < 0 and len(lengths) <= MOST_BUCKETS:
            break
        counts[cheapest + 1] += counts[cheapest]
        lengths, counts = np.delete(lengths, cheapest), np.delete(counts, cheapest)
    bucket = np.searchsorted(lengths, sizes)
    if len(sizes) > 1:
        tight = np.array([sizes[bucket == at].max() for at in range(len(lengths))])
        tight = FINE_GRID[np.searchsorted(FINE_GRID, tight)]
        lengths = np.where(
            counts * (seconds(lengths) - seconds(tight)) > WORTH_A_SHAPE, tight, lengths
        )
    if vectorised:
        coarse = np.maximum(COARSE_GRID[np.searchsorted(COARSE_GRID[:-1], lengths)], lengths)
        cheap = counts * (seconds(coarse) - seconds(lengths)) < SPARE_ON_ACCELERATOR
        lengths = np.where(cheap, coarse, lengths)
    return lengths[bucket]


def column_bucket(n_columns: int) -> int:
    """The padded number of columns, for models to which a column of zeros makes no difference."""
    if n_columns <= 4:
        return 1 if n_columns == 1 else 4
    step = max(16, 1 << max(n_columns.bit_length() - 3, 0))
    return -(-n_columns // step) * step


def pad_axis(array: Any, axis: int, length: int) -> Any:
    """`array`, on the host or a device, with zeros appended along `axis` up to `length`."""
    shape = list(array.shape)
    shape[axis] = length - shape[axis]
    if shape[axis] == 0:
        return array
    if not isinstance(array, np.ndarray):
        return jnp.concat([array, jnp.zeros(shape, array.dtype)], axis=axis)
    shape[axis] = length
    padded = aligned(np.zeros, shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def aligned(allocate: Callable, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """A new array that XLA can read in place, where it would copy any other."""
    size = math.prod(shape) * dtype.itemsize
    if size < 2**14:
        return allocate(shape, dtype)
    raw = allocate(size + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)
