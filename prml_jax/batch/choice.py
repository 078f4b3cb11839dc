"""Choosing between the CPU and an accelerator, from the job and the machine alone."""

from typing import Any, NamedTuple

import jax
import numpy as np

from prml_jax.batch.placement import Placement, cores, has_float64, place

# An H100 takes about 4 s longer than its host to compile a program, once. It must win back half of
# that in a call, so that it never costs more than the other half.
SECONDS_A_PROGRAM = 2.0
# Sixteen cores fit a batch about eight times as fast as one does, and one dataset twice as fast.
SCALING, CORES_A_DATASET = 0.75, 2


class Cost(NamedTuple):
    """A rough forecast of a job's warm time."""

    core_seconds: float = 0
    accelerator_seconds: float = 0
    n_fits: int = 1
    n_programs: int = 1

    def plus(self, other: "Cost") -> "Cost":
        totals = (a + b for a, b in zip(self[:3], other[:3], strict=True))
        return Cost._make([*totals, max(self.n_programs, other.n_programs)])


def choose(device: Any, dtype: Any, table: Any, cost: Cost, *, every: bool = False) -> Placement:
    """`place`, where `device=None` means wherever `table` is, or else the quicker at `cost`."""
    if device is not None or jax.config.jax_default_device:  # type: ignore[attr-defined]
        return place(device, dtype, every=every)
    if isinstance(table, jax.Array):
        return place(sorted(table.devices(), key=lambda d: d.id)[: None if every else 1], dtype)
    if jax.default_backend() == "cpu":
        return place(dtype=dtype)
    usual = place(every=every)
    try:
        host = place("cpu", dtype)
    except ValueError:  # JAX was told to use no CPU, or the dtype is wrong
        return place(dtype=dtype, every=every)
    if dtype is not None and host.dtype == np.float64 and not has_float64(usual.devices[0]):
        return host
    on_host = cost.core_seconds / min(cores() ** SCALING, CORES_A_DATASET * cost.n_fits)
    saved = on_host - cost.accelerator_seconds / min(len(usual.devices), cost.n_fits)
    return place(dtype=dtype, every=every) if saved > SECONDS_A_PROGRAM * cost.n_programs else host
