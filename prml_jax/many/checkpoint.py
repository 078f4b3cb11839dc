"""A folder of results, one file for each page of a long run."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import joblib

from prml_jax.archive import file
from prml_jax.archive.values import decode, encode


def remembered(folder: str | os.PathLike, inputs: Any, fit: Callable[[], Any]) -> Any:
    """`fit()`, unless `folder` has its results for these very `inputs`.

    Files are named by a hash of the inputs, so other data or settings neither use nor replace them.
    """
    path = Path(folder) / f"page-{joblib.hash(inputs, 'sha1')}.npz"
    # A page that is absent or damaged is fitted again.
    with suppress(FileNotFoundError, ValueError), file.opened(path) as (header, arrays):
        return decode(header["results"], arrays)
    path.parent.mkdir(parents=True, exist_ok=True)
    results, arrays = fit(), {}
    file.write(path, {"results": encode(results, "results", arrays)}, arrays)
    return results
