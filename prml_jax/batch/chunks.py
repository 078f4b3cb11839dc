"""Sending chunks of datasets to worker threads."""

import collections
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from jaxtyping import Int
from tqdm import tqdm

from prml_jax.batch.blas import one_blas_thread
from prml_jax.batch.placement import Placement

Result = TypeVar("Result")
QUIET_SECONDS = 5


def map_chunks(
    work: Callable[[Int[np.ndarray, " n"], int], Result],
    kinds: Int[np.ndarray, " B"],
    footprint: Callable[[int], int],
    placement: Placement,
    progress: Callable[[int], object] | None = None,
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
    chunks = []
    # Large kinds go first, so that small chunks even out the threads at the end.
    for kind, members, size in reversed(groups):
        shares = 1 if cheap or placement.vectorised or workers == 1 else 2 * workers
        length = min(placement.chunk_size(size, inputs(kind)), -(-len(members) // shares))
        chunks += [(members[at : at + length], kind) for at in range(0, len(members), length)]

    def placed(members: np.ndarray, kind: int) -> Result:
        with placement.entered():
            return work(members, kind)

    with one_blas_thread():
        for (members, _), result in zip(chunks, _in_threads(placed, chunks, workers), strict=True):
            if progress is not None:
                progress(len(members))
            yield result


def _in_threads(work: Callable[..., Result], tasks: list[tuple], workers: int) -> Iterator[Result]:
    if len(tasks) <= 1 or workers == 1:
        yield from (work(*task) for task in tasks)
        return
    # A bounded queue keeps finished results from piling up, and lets an interrupt end the run.
    pool = ThreadPoolExecutor(workers, thread_name_prefix="prml-jax")
    pending: collections.deque[Future[Result]] = collections.deque()
    try:
        for task in tasks:
            pending.append(pool.submit(work, *task))
            if len(pending) > 16 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def progress_bar(total: int | None, shown: bool) -> tqdm:
    """A bar on stderr that appears only once the work has proved long."""
    shown = shown and sys.stderr is not None
    if shown and sys.stderr.isatty():
        style: dict = {"leave": False}
    else:
        style = {
            "mininterval": QUIET_SECONDS,
            "bar_format": "{n_fmt}/{total_fmt} fits after {elapsed}\n",
            "leave": False,
        }
    return tqdm(total=total, unit=" fits", disable=not shown, delay=QUIET_SECONDS, **style)
