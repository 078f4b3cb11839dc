"""The operations that an accelerator's batch launches, counted on a CPU: `python -m bench.kernels`.

An H100 takes 100,000 curves in 13 chunks. These are as many chunks, each a 32nd as wide. It needs
JAX 0.11 or later, since 0.10 turns a batched factorisation into a loop on a CPU.
"""

import collections
import dataclasses
import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from bench.rows import ROWS
from bench.tables import print_header, print_row
from prml_jax import RVR, fit_many
from prml_jax.batch import placement
from prml_jax.many import fitting
from prml_jax.numerics import regroup

N_CHUNKS, WIDTH = 13, 256


def operations(call):
    """XLA's profile has an event for each operation that it runs."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            call()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    counts = collections.Counter(
        e.name for p in profile.planes for line in p.lines for e in line.events
    )
    return sum(n for name, n in counts.items() if name.startswith("end: ") and "while" not in name)


if __name__ == "__main__":
    row = ROWS["rvm-batch"]
    work = row.make(np.random.default_rng(1), N_CHUNKS * WIDTH, 1)
    vectorised = dataclasses.replace(placement.place("cpu"), vectorised=True)
    with (
        mock.patch.dict("os.environ", PRML_JAX_CACHE="off"),
        mock.patch.object(fitting, "choose", return_value=vectorised),
        mock.patch.object(placement, "FREE_LANES", placement.FREE_LANES // 32),
        mock.patch.object(placement, "WIDEST_VECTOR", WIDTH),
        mock.patch.object(regroup, "SMALLEST_BATCH", regroup.SMALLEST_BATCH // 32),
    ):
        count = operations(lambda: fit_many(RVR(**row.settings), work.X, work.y, progress=False))
    print_header("rvm-batch, vmapped", "operations", "for each chunk")
    print_row(f"{N_CHUNKS} chunks of {WIDTH:,}", f"{count:,}", f"{count // N_CHUNKS:,}")
