"""XLA's options, and the bounded cache of all compiled programs."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jaxlib.version
import joblib

# LLVM's higher levels unroll these small loops to no gain, and take longer over it.
TUNED: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
# Splitting a program into more parts than there are cores costs a tenth more time.
TUNED["xla_cpu_parallel_codegen_split_count"] = min(joblib.cpu_count(), 32)
if jaxlib.version.__version_info__ < (0, 11):
    # The older code generator takes half the time, for programs a few percent slower.
    TUNED["xla_cpu_use_fusion_emitters"] = False

# These compile several times faster, into code that runs about three times slower.
HASTY: dict[str, Any] = TUNED | {"xla_backend_optimization_level": 0}

# Timing each product's variants takes up to two thirds of an H100's compilation, for under a tenth
# of the run time.
FOR_GPU: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}

# On a CPU each kernel takes up to three of the 65,530 memory maps that Linux allows a process, and
# XLA crashes when they run out. A program takes about as many more as `KERNELS_A_PROGRAM` would.
MOST_KERNELS, KERNELS_A_PROGRAM = 10_000, 60


def options_for(platform: str) -> dict[str, Any] | None:
    return {"cpu": TUNED, "gpu": FOR_GPU}.get(platform)


class Program(NamedTuple):
    executable: Any
    kernels: int

    @classmethod
    def of(cls, executable: jax.stages.Compiled) -> "Program":
        return cls(executable, KERNELS_A_PROGRAM + (executable.as_text() or "").count(" fusion("))


class _Entry:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.program: Program | None = None


_lock = threading.Lock()
_entries: OrderedDict[Hashable, _Entry] = OrderedDict()


def cached(key: Hashable, compile: Callable[[], Program]) -> Callable:
    """The program that `compile` gave for this key.

    Threads that want the same program wait for one compilation. The programs that have gone
    unused for longest are released.
    """
    with _lock:
        entry = _entries.setdefault(key, _Entry())
        _entries.move_to_end(key)
    with entry.lock:
        if entry.program is None:
            try:
                entry.program = compile()
            except BaseException:
                with _lock:
                    _entries.pop(key, None)
                raise
            with _lock:
                while sum(e.program.kernels for e in _entries.values() if e.program) > MOST_KERNELS:
                    _entries.popitem(last=False)
        return entry.program.executable


def clear() -> None:
    with _lock:
        _entries.clear()


def signature(arguments: Any) -> Hashable:
    """What a compiled program depends on of its arguments."""
    arrays, structure = jax.tree.flatten(arguments)
    return structure, *((array.shape, array.dtype) for array in arrays)
