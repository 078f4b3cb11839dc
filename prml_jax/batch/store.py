"""Keeping compiled programs between processes, so that a later one neither traces nor compiles.

Whoever can write to the folder can run code as the user, so it must be private. Any fault in
reading or writing it costs only a compilation.
"""

import contextlib
import functools
import hashlib
import itertools
import logging
import os
import pickle
import platform
import stat
import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jaxlib
import joblib
import numpy as np
from jax.experimental import serialize_executable

from prml_jax.atomic import replacing
from prml_jax.numerics.compiler import Program

VARIABLE, SUFFIX = "PRML_JAX_CACHE", ".program"
MOST_BYTES = 2**29  # about 2,000 programs for a CPU
PACKAGE = Path(__file__).parents[1]
CPU_INFO = Path("/proc/cpuinfo")
COMPILER_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")


def _source_times() -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in sorted(PACKAGE.rglob("*.py"))}


_AS_IMPORTED = _source_times()


def stored(description: Any, devices: Sequence[Any], compile: Callable[[str], Program]) -> Program:
    """The program that an earlier process kept for this `description`, or else a new one.

    `compile` takes a suffix for the program's name.
    """
    path = None
    with _at_most_a_compilation():
        if path := _path(description, devices):
            return _read(path, devices)
    # A program that JAX loaded from its own cache cannot be saved again. A new name is never there.
    program = compile(os.urandom(8).hex() if path else "")
    if path:
        with _at_most_a_compilation():
            _write(path, program)
            _trim(path.parent)
    return program


def _at_most_a_compilation() -> contextlib.suppress:
    """Pickle, the file system and each of XLA's back ends have their own kinds of error."""
    return contextlib.suppress(Exception)


def _path(description: Any, devices: Sequence[Any]) -> Path | None:
    # If the package was upgraded or edited under this process, its source is not what is running.
    if (where := folder()) is None or _source_times() != _AS_IMPORTED:
        return None
    key = (
        description,
        _software(),
        _processor(),
        [(d.id, d.platform, d.device_kind, d.client.platform_version) for d in devices],
        [os.environ.get(name) for name in COMPILER_VARIABLES],
        repr(sorted(jax.config.values.items())),
    )
    return where / (joblib.hash(key, "sha1") + SUFFIX)


@functools.cache
def _software() -> tuple[str, ...]:
    source = hashlib.sha256(b"\0".join(path.read_bytes() for path in _AS_IMPORTED))
    return source.hexdigest(), sys.version, jax.__version__, jaxlib.__version__, np.__version__


@functools.cache
def _processor() -> tuple:
    """What XLA compiles for: the model and its features, and the cores that it shares work over."""
    if not CPU_INFO.exists():
        return platform.node(), platform.machine(), joblib.cpu_count()
    with CPU_INFO.open() as lines:
        first = itertools.takewhile(str.strip, lines)
        kind = [line for line in first if "mhz" not in line.lower() and "mips" not in line.lower()]
    return *kind, joblib.cpu_count()


def _seal(path: Path, body: bytes) -> bytes:
    """It covers the name, so that a sound entry under another's name is refused too."""
    return hashlib.sha256(path.name.encode() + body).digest()


def _read(path: Path, devices: Sequence[Any]) -> Program:
    content = path.read_bytes()
    seal, body = content[:32], content[32:]
    if seal != _seal(path, body):
        raise ValueError(f"{path} is damaged")
    (code, inputs, outputs), kernels = pickle.loads(zlib.decompress(body))
    _load_lapack(devices[0].platform)
    executable = serialize_executable.deserialize_and_load(
        code, inputs, outputs, devices[0].client, devices
    )
    with contextlib.suppress(OSError):
        path.touch()  # marks it as used
    return Program(executable, kernels)


@functools.cache
def _load_lapack(platform: str) -> None:
    """JAX finds LAPACK only when it lowers a call to it. Until then, running one is a segfault."""
    factorise = jax.jit(functools.partial(jax.lax.linalg.cholesky, symmetrize_input=False))
    factorise.trace(np.ones((1, 1), np.float32)).lower(lowering_platforms=(platform,))


def _write(path: Path, program: Program) -> None:
    parts = serialize_executable.serialize(program.executable)
    body = zlib.compress(pickle.dumps((parts, program.kernels)), 1)
    with replacing(path) as stream:
        stream.write(_seal(path, body) + body)


def _trim(where: Path) -> None:
    """Delete the entries that have gone unused for longest."""
    entries = [(path.stat(), path) for path in where.glob("*" + SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        if (total := total + status.st_size) > MOST_BYTES:
            path.unlink(missing_ok=True)


def folder() -> Path | None:
    """Where programs are kept, or None if they are not."""
    chosen = os.environ.get(VARIABLE, "")
    if chosen.lower() == "off" or os.name != "posix":
        return None
    if not jax.config.values["jax_enable_compilation_cache"]:
        return None
    try:
        return _private(Path(chosen).expanduser() if chosen else _usual_base() / "prml-jax")
    except (OSError, RuntimeError) as error:  # the latter when there is no home folder
        _say_once(f"warning: compiled programs will not be kept: {error}. {VARIABLE} moves them")
        return None


@functools.cache
def _say_once(text: str) -> None:
    logging.getLogger("prml_jax").warning(text)


def _usual_base() -> Path:
    of_jax = jax.config.values["jax_compilation_cache_dir"]
    if of_jax and "://" not in of_jax:  # a folder, and not a bucket
        return Path(of_jax)
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return base if base.is_absolute() else Path.home() / ".cache"


def _private(where: Path) -> Path:
    where.parent.mkdir(0o700, parents=True, exist_ok=True)
    where = where.parent.resolve() / where.name
    where.mkdir(0o700, exist_ok=True)
    own = where.lstat()
    if not stat.S_ISDIR(own.st_mode) or own.st_uid != os.geteuid() or own.st_mode & 0o077:
        raise PermissionError(f"{where} is not a folder of yours with mode 700")
    for parent in filter(_others_can_replace_entries, where.parents):
        raise PermissionError(f"others can write to {parent}")
    return where


def _others_can_replace_entries(where: Path) -> bool:
    status = where.stat()
    # Many systems give each user a group of their own, and let it write by default.
    writers = stat.S_IWOTH if status.st_gid == os.getegid() else stat.S_IWOTH | stat.S_IWGRP
    shared = status.st_mode & writers and not status.st_mode & stat.S_ISVTX
    return bool(shared) or status.st_uid not in (0, os.geteuid())
