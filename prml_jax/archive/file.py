"""The file: a zip of .npy arrays, one of which holds a JSON header."""

import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from prml_jax.atomic import replacing

FORMAT, FORMAT_VERSION = "prml-jax", 2
HEADER = "prml_jax_header"
BEST_COMPRESSION = 1032  # deflate cannot shrink anything more
FOREIGN = "is not a model saved by prml-jax"


class Unreadable(ValueError):
    """What is wrong with a file, as the rest of a sentence that starts with its name."""


def lacking(what: str) -> Unreadable:
    return Unreadable(f"needs a newer prml-jax: this one has no {what}")


def write(path: str | os.PathLike, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    text = json.dumps({"format": FORMAT, "version": FORMAT_VERSION, **header}, allow_nan=False)
    members = {HEADER: np.frombuffer(text.encode(), np.uint8), **arrays}
    # Much of a model is padding, which the fastest level removes; `savez_compressed` has no level.
    with (
        replacing(path) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@contextmanager
def opened(path: str | os.PathLike) -> Iterator[tuple[dict[str, Any], Mapping[str, np.ndarray]]]:
    """The header and arrays. Whatever goes wrong while they are in use is blamed on the file."""
    with open(path, "rb") as stream:
        try:
            if stream.peek(2)[:2] != b"PK":
                raise Unreadable(FOREIGN)
            with np.load(stream, allow_pickle=False) as arrays:
                if HEADER not in arrays:
                    raise Unreadable(FOREIGN)
                _require_declared_sizes(arrays.zip)
                yield _header(arrays), arrays
        except Unreadable as error:
            raise ValueError(f"{path} {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # zipfile, zlib and NumPy each have several ways to fail
            raise ValueError(f"{path} is truncated or damaged: {error}") from error


def _require_declared_sizes(archive: zipfile.ZipFile) -> None:
    """NumPy allocates whatever an array declares, before it reads any of it."""
    for member in archive.infolist():
        with archive.open(member) as stream:
            np.lib.format.read_magic(stream)
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        if math.prod(shape) * dtype.itemsize > BEST_COMPRESSION * member.compress_size:
            raise ValueError(f"{member.filename} declares a shape of {shape}, and is too short")


def _header(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    header = json.loads(arrays[HEADER].tobytes())
    if header.get("format") != FORMAT:
        raise Unreadable(FOREIGN)
    if header["version"] > FORMAT_VERSION:
        raise lacking(f"reader for format {header['version']}")
    return header
