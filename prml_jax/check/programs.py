"""Compile the checks' programs, with a cache that notices when captured data has changed.

`jit` bakes captured arrays into the program. Someone who redefines `X` in a notebook and checks the
same objective again would otherwise get a verdict on the old data.
"""

import contextlib
import contextvars
import functools
import gc
import inspect
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np

from prml_jax.check.rewrite import rewrite
from prml_jax.numerics import compiler

_LITTLE_WORK = 2e7
_stored: contextvars.ContextVar[Callable | None] = contextvars.ContextVar("stored", default=None)


@contextlib.contextmanager
def kept_by(stored: Callable) -> Iterator[None]:
    """Keep programs between processes. Not for users' objectives, which can hold their data."""
    # Where JAX keeps programs itself, one that it has loaded could not be saved again.
    token = _stored.set(None if jax.config.values["jax_compilation_cache_dir"] else stored)
    try:
        yield
    finally:
        _stored.reset(token)


def x64_enabled() -> bool:
    return bool(jax.dtypes.canonicalize_dtype(np.float64) == np.float64)


def finish(lowered: jax.stages.Lowered, hasty: bool) -> jax.stages.Compiled:
    """Compile. Haste pays when the program will spend less time running than compiling."""
    if hasty and jax.default_backend() == "cpu":
        return lowered.compile(compiler.HASTY)
    return lowered.compile()


def compiled(
    build: Callable[..., Callable[..., Any]],
    *ingredients: Any,
    static: tuple[Hashable, ...] = (),
    like: tuple[Any, ...],
    passes: int = 1,
) -> Callable[..., Any]:
    """`build(*ingredients, *static)`, compiled for arguments shaped `like` these.

    `passes` estimates how many times the caller will have the program read all of its data.
    """
    key = (build, static, compiler.signature(like), x64_enabled(), _fingerprint(ingredients, set()))
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return compiler.cached(
        (key, device), lambda: _compile(lambda: build(*ingredients, *static), like, passes)
    )


def _compile(
    build: Callable[[], Callable[..., Any]], like: tuple[Any, ...], passes: int
) -> compiler.Program:
    """Like `jit`, but safe for NumPy arrays that are captured both with and without float64.

    While any trace holds a captured NumPy array, JAX reuses that conversion of it in every other
    trace, whatever the precision, and then fails or silently rounds the data. So a float32 copy
    left by the user's own `jit` must be dropped first, and our float64 one must not stay behind.
    """
    traces = []
    try:
        traces.append(jax.make_jaxpr(build(), return_shape=True)(*like))
        stale = any(x.dtype in (np.float32, np.int32) for x in _captured_arrays(traces[0][0]))
    except TypeError as error:
        if not (stale := "same dtypes" in str(error)) or not x64_enabled():
            raise
    if stale and x64_enabled():
        traces.clear()
        _forget_traces()
        traces.append(jax.make_jaxpr(build(), return_shape=True)(*like))
    jaxpr, shapes = traces.pop()

    conversions = [weakref.ref(x) for x in _captured_arrays(jaxpr) if x.itemsize == 8]
    jaxpr = rewrite(jaxpr)
    for release in (gc.collect, _forget_traces):
        if any(alive() is not None for alive in conversions):
            release()

    # As arguments, large constants are not folded by the compiler.
    def run(constants: list[Any], *arguments: Any) -> Any:
        flat = jax.core.eval_jaxpr(jaxpr.jaxpr, constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), flat)

    work = passes * sum(x.size for x in jax.tree.leaves((jaxpr.consts, like)))
    lowered, hasty = jax.jit(run).lower(jaxpr.consts, *like), work < _LITTLE_WORK

    def compile(_: str = "") -> compiler.Program:
        return compiler.Program.of(finish(lowered, hasty))

    if (stored := _stored.get()) is None:
        program = compile()
    else:
        trees = str(lowered.in_tree), str(lowered.out_tree)
        program = stored((lowered.as_text(), trees, hasty), jax.devices()[:1], compile)
    return program._replace(executable=functools.partial(program.executable, jaxpr.consts))


def _forget_traces() -> None:
    jax.clear_caches()
    gc.collect()


def _captured_arrays(jaxpr: Any) -> list[np.ndarray]:
    arrays = [x for x in getattr(jaxpr, "consts", ()) if isinstance(x, np.ndarray)]
    inner = (value for equation in jaxpr.eqns for value in equation.params.values())
    return arrays + [
        x for value in inner if hasattr(value, "eqns") for x in _captured_arrays(value)
    ]


class _Identity:
    """Compares by identity, and keeps its object alive so that the address is not reused."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _fingerprint(value: Any, seen: set[int]) -> Hashable:
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.dtype, zlib.crc32(value.tobytes())
    if isinstance(value, int | float | str):
        return repr(value)
    if id(value) in seen:
        return None
    if isinstance(value, tuple):
        return tuple(_fingerprint(item, seen) for item in value)
    seen = seen | {id(value)}
    if isinstance(value, dict):
        return _Identity(value), _fingerprint(tuple(value.values()), seen)
    if isinstance(value, functools.partial):
        return _fingerprint((value.func, value.args, tuple(value.keywords.items())), seen)
    if inspect.ismethod(value):
        owner = value.__self__
        return _fingerprint((value.__func__, owner, getattr(owner, "__dict__", None)), seen)
    if inspect.isfunction(value):
        return _Identity(value), _fingerprint(_captured(value), seen)
    return _Identity(value)


def _captured(function: Any) -> tuple[Any, ...]:
    """What a function reads from outside, short of functions imported from other modules."""
    names, codes = [], [function.__code__]
    while codes:
        code = codes.pop()
        names += code.co_names
        codes += filter(inspect.iscode, code.co_consts)
    from_module = [
        value
        for value in map(function.__globals__.get, dict.fromkeys(names))
        if not inspect.isfunction(value) or value.__globals__ is function.__globals__
    ]
    return (*from_module, *map(_contents, function.__closure__ or ()))


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable of the enclosing function that is not assigned yet
        return None
