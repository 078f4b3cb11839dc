import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest

from prml_jax.batch import threads


def test_results_keep_their_order_and_an_error_reaches_the_caller():
    def work(at):
        time.sleep(0.001 * (at % 3))
        return 1 / (50 - at)

    results = threads.in_threads(work, [(at,) for at in range(60)], 2, lambda: None)
    assert [next(results) for _ in range(50)] == [1 / (50 - at) for at in range(50)]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.usefixtures("interruptible")
def test_an_interrupt_returns_while_a_worker_is_busy_and_that_goes_no_further():
    release, ended, steps = threading.Event(), threading.Event(), []

    def work():
        try:
            steps.append(release.wait(30))
            threads.stop_if_abandoned()
            steps.append("went on")
        finally:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        list(threads.in_threads(work, [()] * 3, 1, lambda: signal.raise_signal(signal.SIGINT)))
    release.set()
    assert (ended.wait(30), steps) == (True, [True])


@pytest.fixture
def interruptible():
    """A shell ignores Ctrl-C in background jobs, and their children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


# Without a tolerance, EM on this much noise would run for hours.
ENDLESS = """
import sys, pandas as pd
from prml_jax import RVR
table = pd.read_csv(sys.argv[1])
try:
    RVR(gamma=30, solver="em", tol=0, max_iter=10**9).fit(table[["x"]], table["y"])
except KeyboardInterrupt:
    {}
"""
FLAGS = "--y y --gamma 30 --solver em --tol 0 --max-iter 1000000000"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["-c", ENDLESS.format("raise")], -signal.SIGINT),
        (["-c", ENDLESS.format("pass")], 0),
        (["-m", "prml_jax", "fit", "rvr", *FLAGS.split()], 130),
    ],
    ids=["script", "caught", "command"],
)
@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_ends_a_process_that_is_inside_one_long_program(tmp_path, rng, words, status):
    x = rng.uniform(0, 200, 2000)
    y = np.sin(8 * x) + rng.normal(size=2000)
    pd.DataFrame({"x": x, "y": y}).to_csv(tmp_path / "table.csv", index=False)
    with subprocess.Popen(
        [sys.executable, *words, tmp_path / "table.csv"],
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            reports = (line for line in process.stderr if "fitting for" in line)
            assert next(reports) != next(reports)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == status
        finally:
            process.kill()
