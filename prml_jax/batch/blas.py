"""Keeping LAPACK to one thread, since its idle ones spin on the cores that XLA needs."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_users = 0
_original: list[int] = []


@functools.cache
def _controllers() -> tuple[list, ThreadpoolController]:
    """The libraries whose limit is the whole process's, and a controller of none.

    MKL's and OpenMP's limits belong to one thread, and so would not reach XLA's.
    """
    found = ThreadpoolController().select(user_api="blas")
    shared = [
        library
        for library in found.lib_controllers
        if library.internal_api != "mkl" and getattr(library, "threading_layer", "") != "openmp"
    ]
    return shared, found.select(user_api=[])


def _exchange(limits: list[int] | None) -> list[int]:
    """Set each library's limit, or 1 for all, and return the limits that they had."""
    libraries, nothing = _controllers()
    before = [library.num_threads for library in libraries]
    # threadpoolctl ignores every other thread until the one that set a limit leaves a `with`.
    with nothing.limit():
        for library, limit in zip(libraries, limits or [1] * len(libraries), strict=True):
            library.set_num_threads(limit)
    return before


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The first thread to enter sets the limit, and the last to leave lifts it."""
    global _users, _original
    with _lock:
        if _users == 0:
            _original = _exchange(None)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _exchange(_original)
