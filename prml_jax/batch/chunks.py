"""Sending chunks of datasets to worker threads."""

from collections.abc import Callable, Iterator
from itertools import starmap
from typing import TypeVar

import numpy as np
from jaxtyping import Int

from prml_jax.batch.blas import one_blas_thread
from prml_jax.batch.placement import Placement
from prml_jax.batch.progress import Progress
from prml_jax.batch.threads import in_threads

Result = TypeVar("Result")
# Floats. Work on no more than this is soon over, and a thread would add a fifth to its time.
BRIEF_FOOTPRINT = 2**18


def map_chunks(
    work: Callable[[Int[np.ndarray, " n"], int], Result],
    kinds: Int[np.ndarray, " B"],
    footprint: Callable[[int], int],
    placement: Placement,
    progress: Progress | None = None,
    *,
    cheap: bool = False,
    inputs: Callable[[int], int] = lambda _: 0,
) -> Iterator[Result]:
    """`work(members, kind)` for chunks whose members are of one kind, on every core.

    Members of a negative kind are left out. `progress` is told how many each chunk held.
    Members that are `cheap` are not worth a thread until they fill a chunk. `inputs` gives the
    floats that a member of each kind sends to the device.
    """
    order = np.argsort(kinds, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1) if len(order) else []
    groups = [(kind, run, footprint(kind)) for run in runs if (kind := int(kinds[run[0]])) >= 0]
    workers = placement.workers(max((size for _, _, size in groups), default=1))
    firsts, others = [], []
    # Large kinds go first, so that small chunks even out the threads at the end.
    for kind, members, size in reversed(groups):
        shares = 1 if cheap or placement.vectorised or workers == 1 else 2 * workers
        most = placement.chunk_size(size, inputs(kind))
        if placement.vectorised or len(members) < shares * most:
            # Chunks of equal length share one program on an accelerator.
            shares = min(max(shares, -(-len(members) // most)), len(members))
            first, *rest = np.array_split(members, shares)
        else:
            # A full chunk needs no padding, which would copy it.
            first, *rest = np.split(members, range(most, len(members), most))
        firsts.append((first, kind))
        others += [(some, kind) for some in rest]
    # With one chunk of each kind in front, their programs compile side by side.
    chunks, progress = firsts + others, progress or Progress()

    def placed(members: np.ndarray, kind: int) -> Result:
        with placement.entered():
            return work(members, kind)

    brief = len(chunks) == 1 and (cheap or groups[0][2] * len(chunks[0][0]) <= BRIEF_FOOTPRINT)
    with one_blas_thread():
        results = (
            starmap(placed, chunks)
            if brief
            else in_threads(placed, chunks, workers, progress.update)
        )
        for (members, _), result in zip(chunks, results, strict=True):
            progress.update(len(members))
            yield result
