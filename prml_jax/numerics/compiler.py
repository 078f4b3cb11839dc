"""XLA's options for programs on a CPU, and the bounded cache of all compiled programs."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jaxlib.version

# LLVM's higher levels unroll these small loops to no gain, and take longer over it.
TUNED: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
if jaxlib.version.__version_info__ < (0, 11):
    # The older code generator takes half the time, for programs a few percent slower.
    TUNED["xla_cpu_use_fusion_emitters"] = False

# These compile several times faster, into code that runs about three times slower.
HASTY: dict[str, Any] = TUNED | {"xla_backend_optimization_level": 0}

# On a CPU each kernel takes up to three of the 65,530 memory maps that Linux allows a process, and
# XLA crashes when they run out. A program takes about as many more as `KERNELS_A_PROGRAM` would.
MOST_KERNELS, KERNELS_A_PROGRAM = 10_000, 60


class _Entry:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.program: Callable | None = None
        self.kernels = 0


_lock = threading.Lock()
_entries: OrderedDict[Hashable, _Entry] = OrderedDict()


def cached(key: Hashable, compile: Callable[[], tuple[jax.stages.Compiled, tuple]]) -> Callable:
    """The program that `compile` gave for this key, with its leading arguments bound.

    Threads that want the same program wait for one compilation. The programs that have gone
    unused for longest are released.
    """
    with _lock:
        entry = _entries.setdefault(key, _Entry())
        _entries.move_to_end(key)
    with entry.lock:
        if entry.program is None:
            try:
                executable, leading = compile()
            except BaseException:
                with _lock:
                    _entries.pop(key, None)
                raise
            entry.kernels = KERNELS_A_PROGRAM + (executable.as_text() or "").count(" fusion(")
            entry.program = functools.partial(executable, *leading)
            with _lock:
                while sum(kept.kernels for kept in _entries.values()) > MOST_KERNELS:
                    _entries.popitem(last=False)
        return entry.program


def clear() -> None:
    with _lock:
        _entries.clear()


def signature(arguments: Any) -> Hashable:
    """What a compiled program depends on of its arguments."""
    arrays, structure = jax.tree.flatten(arguments)
    return structure, *((array.shape, array.dtype) for array in arrays)
