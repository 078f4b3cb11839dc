"""Several devices and processes, each under a time limit, since a fault here is a deadlock."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
TIME_LIMIT = 300


def run_together(*commands):
    module = [sys.executable, "-m", "tests.batch.on_several_devices"]
    root = Path(__file__).parents[2]
    processes = [subprocess.Popen([*module, *map(str, words)], cwd=root) for words in commands]
    try:
        assert [process.wait(TIME_LIMIT) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("n_devices", [2, 4])
def test_several_devices_match_one(n_devices):
    run_together(("devices_match_one", n_devices))


def test_the_functions_run_under_shard_map_and_on_sharded_arrays():
    run_together(("functions_run_on_a_mesh",))


def test_two_processes_match_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    run_together(*[("processes_match_one", port, process) for process in range(2)])
