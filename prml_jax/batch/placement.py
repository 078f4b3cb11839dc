"""Where and in what precision a batch runs, and how much of it at a time."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any

import jax
import joblib
import numpy as np
from jaxtyping import PyTree

from prml_jax.batch import programs
from prml_jax.batch.buckets import pad_axis
from prml_jax.batch.memory import total_bytes
from prml_jax.batch.packing import Packed, pack, unpack
from prml_jax.batch.threads import stop_if_abandoned, wait_for
from prml_jax.iterate import LARGEST_COUNT

# A CPU's chunk, in bytes and in datasets; and an accelerator's, in datasets.
LOOP_BYTES, LONGEST_LOOP, WIDEST_VECTOR = 2**26, 128, 2**14
# A fit that can go by tiles does so on a CPU beyond this many bytes.
HOST_BYTES = 2**29
# Floats. Larger chunks reach a GPU several times more slowly.
LARGEST_TRANSFER = 20 * 2**20
# Floats. On so few, an accelerator's time goes on launching kernels, and narrowing gains nothing.
FREE_LANES = 2**22
MOST_LOADERS = 8
# Two programs on an accelerator fill each other's pauses. More would only hold more memory.
_RUNNING = threading.Semaphore(2)


@functools.cache
def cores() -> int:
    return joblib.cpu_count()


def _power_of_two_within(value: int, most: int) -> int:
    return 1 << (min(max(value, 1), most).bit_length() - 1)


@dataclasses.dataclass(frozen=True)
class Placement:
    """Devices and a dtype. Sizes go by a dataset's `footprint`: the floats it needs at its peak."""

    devices: tuple[Any, ...]
    dtype: np.dtype
    vectorised: bool

    def require(self, footprint: int, job: str) -> None:
        """Refuse at once what cannot fit."""
        needed, memory = footprint * self.dtype.itemsize, total_bytes(self.devices[0])
        if needed > memory:
            raise ValueError(
                f"{job} needs about {needed / 2**30:,.1f} GiB of memory, and the "
                f"{self.devices[0].platform} has {memory / 2**30:,.1f} GiB"
            )

    def total_floats(self) -> int:
        return total_bytes(self.devices[0]) // self.dtype.itemsize

    def tiling_threshold(self) -> int:
        """The footprint beyond which a job that can go by tiles should."""
        return self.total_floats() // 2 if self.vectorised else HOST_BYTES // self.dtype.itemsize

    def workers(self, footprint: int) -> int:
        """Threads that feed chunks. On an accelerator, most of them load while it computes."""
        if len(self.devices) > 1 and not self.vectorised:
            return 1
        most = min(cores() + 1, MOST_LOADERS) if self.vectorised else cores()
        return max(1, min(most, self.total_floats() // (2 * footprint)))

    def chunk_size(self, footprint: int, inputs: int = 0) -> int:
        """The most datasets in one call, if each brings this many floats of `inputs`."""
        budget, longest = LOOP_BYTES, LONGEST_LOOP
        if self.vectorised:
            budget, longest = total_bytes(self.devices[0]) // 8, WIDEST_VECTOR
        size = _power_of_two_within(budget // (footprint * self.dtype.itemsize), longest)
        while self.vectorised and size >= 4 and size * inputs > LARGEST_TRANSFER:
            size //= 4  # the widths that `_arguments` pads to
        return size * len(self.devices)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """JAX set to this device and precision, for the current thread alone."""
        with jax.enable_x64(self.dtype == np.float64), jax.default_device(self.devices[0]):
            yield

    def map(
        self,
        function: Callable,
        chunk: PyTree,
        shared: PyTree,
        footprint: int,
        meanwhile: Any = None,
        **options: Any,
    ) -> PyTree:
        """`function(*member, *shared, **options)` for each member of `chunk`, stacked.

        `meanwhile` may `prepare` the next program, and is called only if this one is not ready.
        """
        how = function, tuple(options.items()), self.devices, self.vectorised
        size, capacity = len(jax.tree.leaves(chunk)[0]), self.chunk_size(footprint)
        if size <= capacity:
            return self._call(how, chunk, shared, footprint, meanwhile)
        parts = [
            self._call(how, select(chunk, slice(at, at + capacity)), shared, footprint, meanwhile)
            for at in range(0, size, capacity)
        ]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    def prepare(
        self, function: Callable, chunk: PyTree, shared: PyTree, footprint: int, **options: Any
    ) -> None:
        """Load or compile the program that `map` would run."""
        how = function, tuple(options.items()), self.devices, self.vectorised
        first = select(chunk, slice(self.chunk_size(footprint)))
        with self.entered():
            programs.compiled(how, self._arguments(first, shared, footprint))

    def _arguments(self, chunk: PyTree, shared: PyTree, footprint: int) -> tuple:
        size, n_devices = len(jax.tree.leaves(chunk)[0]), len(self.devices)
        length = self.chunk_size(footprint) // n_devices
        if self.vectorised:
            # Idle lanes cost arithmetic here, so a short chunk takes a narrower program.
            while length >= 4 * max(-(-size // n_devices), 1) and length * footprint > FREE_LANES:
                length //= 4
        counts = [min(max(size - length * at, 0), length) for at in range(n_devices)]
        chunk = jax.tree.map(lambda x: pad_axis(self._cast(x), 0, length * n_devices), chunk)
        arguments = np.array(counts, "i4"), chunk, pack(jax.tree.map(self._cast, shared), np)
        if self.vectorised and n_devices == 1:
            return jax.block_until_ready(jax.device_put(arguments))
        return arguments

    def _call(
        self, how: tuple, chunk: PyTree, shared: PyTree, footprint: int, meanwhile: Callable | None
    ) -> PyTree:
        stop_if_abandoned()
        size = len(jax.tree.leaves(chunk)[0])
        with self.entered():
            arguments = self._arguments(chunk, shared, footprint)
            program = programs.compiled(how, arguments, meanwhile)
            with _RUNNING if self.vectorised else contextlib.nullcontext():
                results = program(*arguments)
                if size == 1:  # in a chunk of several, each is small
                    wait_for(results.rows[0])
                jax.block_until_ready(results)
        # A view of a few results would keep the whole chunk's alive.
        rows = [np.array(np.asarray(x)[:size], copy=size < len(x) or None) for x in results.rows]
        return unpack(Packed(rows, results.layout))

    @property
    def name(self) -> str:
        """Such as "cpu:0", or "gpu:0,gpu:1"."""
        return ",".join(map(device_name, self.devices))

    def _cast(self, value: Any) -> Any:
        """One dtype for each kind of value, so that no spelling of an argument compiles anew."""
        if isinstance(value, Integral) and not isinstance(value, bool):
            value = min(int(value), LARGEST_COUNT)
        array = value if isinstance(value, jax.Array) else np.asarray(value)
        dtype = {"b": bool, "i": np.int32}.get(array.dtype.kind, self.dtype)
        return array.astype(dtype, copy=False)


def select(tree: PyTree, which: Any) -> PyTree:
    """Index the first axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[which], tree)


def _devices(choice: Any, every: bool) -> tuple[Any, ...]:
    if isinstance(choice, jax.Device):
        return (choice,)
    if isinstance(choice, Sequence) and not isinstance(choice, str) and len(choice) > 0:
        return tuple(device for item in choice for device in _devices(item, every))
    platform, _, number = (choice if isinstance(choice, str) else "?").partition(":")
    try:
        devices = jax.local_devices(backend=platform or None)
        if number:
            return (devices[int(number)],)
    except (RuntimeError, IndexError, ValueError):
        known = sorted({f"{d.platform}:{i}" for i, d in enumerate(jax.local_devices())})
        raise ValueError(f"device must be a JAX device or in {known}, got {choice!r}") from None
    # Several CPU devices share the same cores, which threads already fill.
    return tuple(devices if every and devices[0].platform != "cpu" else devices[:1])


def device_name(choice: Any) -> Any:
    """`choice` with each JAX device, which can be neither copied nor saved, named as text."""
    if isinstance(choice, jax.Device):
        return f"{choice.platform}:{choice.client.local_devices().index(choice)}"
    return [device_name(item) for item in choice] if isinstance(choice, list | tuple) else choice


def has_float64(device: Any) -> bool:
    return device.platform.lower() not in ("tpu", "metal", "mps")


def in_float64() -> Placement:
    """For small, exact work: the CPU or, where JAX was told to use none, its default device."""
    try:
        return place("cpu", np.float64)
    except ValueError:
        return place()


def place(device: Any = None, dtype: Any = None, *, every: bool = False) -> Placement:
    """Resolve a user's `device` and `dtype`. A platform stands for `every` device or its first."""
    if device is None:
        device = jax.config.jax_default_device or ""  # type: ignore[attr-defined]
    devices = _devices(device, every)
    allowed = ("float64", "float32") if has_float64(devices[0]) else ("float32",)
    try:
        name = allowed[0] if dtype is None else np.dtype(dtype).name
    except TypeError:
        name = None
    if name not in allowed:
        raise ValueError(f"dtype must be None or one of {allowed} on this device, got {dtype!r}")
    return Placement(devices, np.dtype(name), devices[0].platform != "cpu")
