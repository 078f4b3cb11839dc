"""Worker threads that Ctrl-C does not wait for.

Nothing can stop a compiled program once it runs. So the caller's thread only waits, and an
interrupt tells each worker to go no further. XLA's own threads finish the present program, unless
the process ends first.
"""

import collections
import concurrent.futures
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")
TICK_SECONDS = 0.2
# Tasks in hand for each worker. The bound keeps finished results from piling up.
AHEAD = 16
# The share of a long program's time that may pass before its end is noticed.
LATENESS = 0.02


class _Worker(threading.Thread):
    def __init__(self, tasks: queue.SimpleQueue, abandoned: threading.Event) -> None:
        super().__init__(name="prml-jax")
        self.tasks, self.abandoned = tasks, abandoned

    def run(self) -> None:
        for future, work, task in iter(self.tasks.get, None):
            try:
                stop_if_abandoned()
                future.set_result(work(*task))
            except BaseException as error:
                future.set_exception(error)


def stop_if_abandoned() -> None:
    """In a worker whose result is no longer wanted, raise."""
    if isinstance(thread := threading.current_thread(), _Worker) and thread.abandoned.is_set():
        raise KeyboardInterrupt


def wait_for(array: Any) -> None:
    """Wait for a program that may run long. Python cannot exit while a worker is blocked in XLA."""
    start = time.perf_counter()
    while isinstance(threading.current_thread(), _Worker) and not array.is_ready():
        stop_if_abandoned()
        time.sleep(min(LATENESS * (time.perf_counter() - start), TICK_SECONDS))


def in_threads(
    work: Callable[..., Result], tasks: list[tuple], n_workers: int, tick: Callable[[], object]
) -> Iterator[Result]:
    """`work(*task)` for each task, in order. `tick` is called a few times a second meanwhile."""
    waiting: queue.SimpleQueue = queue.SimpleQueue()
    pending: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
    abandoned, interrupted = threading.Event(), False
    workers = [_Worker(waiting, abandoned) for _ in range(min(n_workers, len(tasks)))]

    def next_result() -> Result:
        while not concurrent.futures.wait([pending[0]], TICK_SECONDS).done:
            stop_if_abandoned()
            tick()
        return pending.popleft().result()

    try:
        for worker in workers:
            worker.start()
        for task in tasks:
            pending.append(concurrent.futures.Future())
            waiting.put((pending[-1], work, task))
            if len(pending) > AHEAD * n_workers:
                yield next_result()
        while pending:
            yield next_result()
    except (KeyboardInterrupt, GeneratorExit):
        interrupted = True
        raise
    finally:
        abandoned.set()
        for _ in workers:
            waiting.put(None)
        for worker in [] if interrupted else workers:
            worker.join()


def beside(other: Callable[[], object] | None, work: Callable[[], Result]) -> Result:
    """`work()` in this thread, while `other` runs in a worker."""
    if other is None:
        return work()
    tasks: queue.SimpleQueue = queue.SimpleQueue()
    tasks.put((concurrent.futures.Future(), other, ()))
    tasks.put(None)
    (worker := _Worker(tasks, threading.Event())).start()
    result = work()
    worker.join()
    return result
