"""The numerical tests and the batch benchmarks on JAX's device: `python -m bench.device`.

It stops starting work in time to end within eight minutes, and writes device-figures.json.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from bench import timing
from bench.__main__ import run, show
from bench.machine import describe
from bench.rows import ROWS

TESTS = [
    "tests/estimators/test_rvr.py",
    "tests/estimators/test_ppca.py",
    "tests/numerics/test_regroup.py",
]
BATCH_ROWS = ("rvm-batch", "rvc-batch", "ppca-gaps-batch", "ppca-batch")
# Drawing 100,000 tables would take longer than all the fits.
DISTINCT_SETS, COPIES = 10_000, 10
SECONDS_FOR_TESTS, LATEST_START = 200, 380


def probe():
    """The platform, the device's name, and the GB/s at which JAX sends it a NumPy array."""
    import jax

    device, array = jax.devices()[0], np.ones(2**26, np.float32)
    seconds, _ = timing.median_time(lambda: jax.device_put(array).block_until_ready())
    return device.platform, device.device_kind, array.nbytes / seconds / 1e9


def run_tests():
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not slow", *TESTS]
    try:
        code = subprocess.run(command, timeout=SECONDS_FOR_TESTS, check=False).returncode
    except subprocess.TimeoutExpired:
        return "timed out"
    return "failed" if code else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--dtype", choices=["float32", "float64"], help="only this one")
    parser.add_argument("--json", type=Path, default=Path("device-figures.json"))
    options = parser.parse_args()
    start = time.monotonic()
    # The device is left free for the processes that use it.
    platform, name, bandwidth = timing.in_fresh_process(probe)
    print(f"{name}: jax.device_put sends {bandwidth:.3g} GB/s")
    figures = {"device": name, "machine": describe(), "gb_a_second": bandwidth, "rows": {}}
    figures["tests"] = "not run" if options.no_tests else run_tests()
    dtypes = ["float32"] if platform == "tpu" else ["float64", "float32"]
    for dtype in [options.dtype] if options.dtype else dtypes:
        for row in BATCH_ROWS:
            label = f"{row}, {dtype}, on {name}"
            if time.monotonic() - start > LATEST_START:
                print(f"{label}: not run, for lack of time")
                continue
            case = timing.Case(row, ROWS[row].n_sets, (0,), dtype=dtype)
            if platform != "cpu":
                case = case._replace(
                    n_sets=DISTINCT_SETS, copies=COPIES, lone_peer=True, device=platform
                )
            figures["rows"][label] = run(case, with_peers=dtype == "float64")
            show(label, figures["rows"][label])
            options.json.write_text(json.dumps(figures, indent=1))
    return int(figures["tests"] not in ("passed", "not run"))


if __name__ == "__main__":
    sys.exit(main())
