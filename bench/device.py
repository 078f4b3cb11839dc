"""The numerical tests and the batch benchmarks on JAX's device: `python -m bench.device`.

It stops starting work in time to end within eight minutes, and writes device-figures.json.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from bench import timing
from bench.__main__ import run, show
from bench.machine import describe
from bench.rows import ROWS

TESTS = ["tests/estimators/test_rvr.py", "tests/estimators/test_ppca.py", "tests/test_regroup.py"]
BATCH_ROWS = ("rvm-batch", "ppca-gaps-batch", "ppca-batch")
ACCELERATOR_SETS = 100_000
SECONDS_FOR_TESTS, LATEST_START = 200, 380


def probe():
    import jax

    return jax.devices()[0].platform, jax.devices()[0].device_kind


def run_tests():
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not slow", *TESTS]
    try:
        code = subprocess.run(command, timeout=SECONDS_FOR_TESTS, check=False).returncode
    except subprocess.TimeoutExpired:
        return "timed out"
    return "failed" if code else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true", help="time the peers too")
    parser.add_argument("--json", type=Path, default=Path("device-figures.json"))
    options = parser.parse_args()
    start = time.monotonic()
    # The device is left free for the processes that use it.
    platform, name = timing.in_fresh_process(probe)
    figures = {"device": name, "machine": describe(), "tests": run_tests(), "rows": {}}
    for dtype in ["float32"] if platform == "tpu" else ["float64", "float32"]:
        for row in BATCH_ROWS:
            label = f"{row}, {dtype}, on {name}"
            if time.monotonic() - start > LATEST_START:
                print(f"{label}: not run, for lack of time")
                continue
            n_sets = ROWS[row].n_sets if platform == "cpu" else ACCELERATOR_SETS
            case = timing.Case(row, n_sets, (0,), dtype=dtype)
            figures["rows"][label] = run(case, options.peers and dtype == "float64")
            show(label, figures["rows"][label])
            options.json.write_text(json.dumps(figures, indent=1))
    return int(figures["tests"] != "passed")


if __name__ == "__main__":
    sys.exit(main())
