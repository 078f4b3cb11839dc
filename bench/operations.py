"""Every public operation through each interface, cold and warm: `python -m bench.operations`."""

import functools
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd

import prml_jax
from bench.rows import ROWS
from bench.signals import WEATHER
from bench.tables import print_header, print_row
from bench.timing import empty_store, median_time, timed
from prml_jax import check_fit, fit_many, load, ppca, rvm, save
from prml_jax.batch import placement, programs

BY_DAY = ["--x", "hour", "--y", "temp", "--by", "origin,month,day"]
BY_MONTH = ["--columns", "temp,dewp,humid,pressure", "--standardize", "--by", "origin,month"]


def batch(name):
    row = ROWS[name]
    work = row.make(np.random.default_rng(0), row.n_sets, 1)
    return getattr(prml_jax, row.estimator)(**row.settings), work.X, work.y


def report(name, call):
    cold, _ = timed(call)
    print_row(name, f"{cold:.2f} s", f"{1e3 * median_time(call)[0]:,.1f} ms")


def as_function(name, X, y):
    def one(X, y):
        if y is None:
            return ppca.fit(ppca.prepare(X), 3)
        return rvm.fit(rvm.prepare(rvm.Kernel("rbf", 1 / 9)(X, X), y), max_active=16)

    program = jax.jit(lambda *stacks: jax.lax.map(lambda member: one(*member), stacks))
    with jax.enable_x64(True):
        report(f"{name}: the functions under `lax.map`", lambda: jax.device_get(program(X, y)))


def in_python(name, methods, folder):
    estimator, X, y = batch(name)
    as_function(name, X, y)
    report(f"{name}: `fit_many`", lambda: fit_many(estimator, X, y, progress=False))
    fits, path = fit_many(estimator, X, y, progress=False), folder / "fits.npz"
    for method in methods:
        report(f"`fits.{method}`", lambda method=method: getattr(fits, method)(X))
    report("`fits.score`", lambda: fits.score(X, y))
    report("`check_fit`", lambda: check_fit(fits, X, y).assert_ok())
    report("`save`", lambda: save(fits, path))
    report("`load`", lambda: load(path))
    report("one dataset: `fit`", lambda: estimator.fit(X[0], None if y is None else y[0]))
    report(f"one dataset: `{methods[0]}`", lambda: getattr(estimator, methods[0])(X[0]))


def wrapping(name):
    """The share of a `fit_many` call on one thread that is spent outside its compiled programs."""
    (estimator, X, y), inside, find = batch(name), [], programs.compiled

    def clocked(run, *arguments):
        start = time.perf_counter()
        results = jax.block_until_ready(run(*arguments))
        inside.append(time.perf_counter() - start)
        return results

    fit_many(estimator, X, y, progress=False)
    with (
        mock.patch.object(
            programs, "compiled", lambda *how: functools.partial(clocked, find(*how))
        ),
        mock.patch.object(placement, "cores", return_value=1),
    ):
        total = sum(timed(lambda: fit_many(estimator, X, y, progress=False))[0] for _ in range(3))
    return 1 - sum(inside) / total


def command(name, folder, *arguments):
    line = [sys.executable, "-m", "prml_jax", *map(str, arguments)]

    def run():
        subprocess.run(line, cwd=folder, check=True, capture_output=True)

    with empty_store():
        print_row(name, *(f"{timed(run)[0]:.2f} s" for _ in range(2)))


def long_table(path, n_groups):
    rng = np.random.default_rng(0)
    x = rng.uniform(-10, 10, 100 * n_groups)
    y = np.sinc(x / np.pi) + 0.1 * rng.normal(size=len(x))
    table = pd.DataFrame({"site": np.arange(len(x)) % n_groups, "x": x, "y": y})
    table.round(4).to_csv(path, index=False)


def command_line(folder):
    command("`--help`", folder, "--help")
    command("`check`", folder, "check")
    command("`fit rvr`, weather", folder, "fit", "rvr", WEATHER, *BY_DAY, "--out", "days.npz")
    for verb in ("predict", "score", "check"):
        command(f"`{verb}` with that model", folder, verb, "days.npz", WEATHER)
    command("`fit ppca`, weather", folder, "fit", "ppca", WEATHER, *BY_MONTH, "--out", "months.npz")
    for verb in ("impute", "transform"):
        command(f"`{verb}` with that model", folder, verb, "months.npz", WEATHER)


def long_tables(folder):
    for n_groups in (10_000, 100_000):
        long_table(folder / "long.csv", n_groups)
        size = f"{100 * n_groups:,} rows in {n_groups:,} groups"
        flags = ["--x", "x", "--y", "y", "--by", "site", "--gamma", "0.11", "--out", "long.npz"]
        command(f"`fit rvr --gamma`, {size}", folder, "fit", "rvr", "long.csv", *flags)
        command("`predict` on those", folder, "predict", "long.npz", "long.csv", "--out", "out.csv")


if __name__ == "__main__":
    warnings.simplefilter("ignore", prml_jax.NoiseWarning)
    with empty_store(), tempfile.TemporaryDirectory() as name:
        print_header("in Python", "first call", "warm")
        in_python("rvm-batch", ["predict", "predict_interval"], Path(name))
        in_python("ppca-gaps-batch", ["transform", "impute", "impute_interval"], Path(name))
        print_header("`fit_many`", "time outside the compiled programs")
        for row in ("rvm-batch", "ppca-gaps-batch", "ppca-batch", "weather", "ard-batch"):
            print_row(row, f"{wrapping(row):.0%}")
        print_header("`prml-jax`", "first run", "second run")
        command_line(Path(name))
        if "--long" in sys.argv:
            long_tables(Path(name))
