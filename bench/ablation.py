"""What each of the solver's tuning numbers is worth: `python -m bench.ablation [NAME ...]`.

Each number is switched off, or merged with its neighbour, on the workloads that reach it.
"""

import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from sklearn.datasets import make_classification, make_moons

from bench import rows, signals
from bench.signals import FRIEDMAN1, FRIEDMAN3
from bench.tables import print_header, print_row
from prml_jax import RVC, RVR, ARDRegressor, fit_many
from prml_jax.numerics import compiler
from prml_jax.rvm.solver import tuning


class Workload(NamedTuple):
    """`draw(rng)` gives X, y and perhaps weights, for a batch of datasets."""

    estimator: Any
    draw: Callable


def waves(n_sets, n_rows, periods, noise=0.2):
    """Sums of sines with an offset, at random x in [0, 1]."""

    def draw(rng):
        X = rng.random((n_sets, n_rows, 1))
        frequency, phase, size = rng.random((3, n_sets, 1, 4))
        y = (size * np.sin(2 * np.pi * (periods * frequency * X + phase))).sum(2)
        return X, 3 + y + noise * rng.normal(size=y.shape)

    return draw


def surfaces(signal, n_sets, n_rows):
    def draw(rng):
        X, y = signal.draw(rng, n_sets, n_rows)
        return (X - signal.low) / np.subtract(signal.high, signal.low), y

    return draw


def lines(n_sets, n_rows, n_columns, relevant, correlation=0.0):
    def draw(rng):
        X = rng.normal(size=(n_sets, n_rows, n_columns))
        for column in range(1, n_columns):
            X[..., column] += correlation * X[..., column - 1]
        w = rng.normal(size=(n_sets, n_columns, 1))
        w *= rng.random(w.shape) < relevant
        return X, (X @ w)[..., 0] + 0.5 * rng.normal(size=(n_sets, n_rows))

    return draw


def moons(n_sets, n_rows, noise, weight=1.0, n_rare=None):
    def draw(rng):
        seeds = rng.integers(2**31, size=n_sets)
        draws = [make_moons(n_rows, noise=noise, random_state=seed) for seed in seeds]
        X, y = map(np.array, zip(*draws, strict=True))
        if n_rare:
            y = y * (y.cumsum(1) <= n_rare)
        return X, y, np.full(y.shape, weight)

    return draw


def high_or_low(n_sets, n_rows):
    def draw(rng):
        X, y = FRIEDMAN1.draw(rng, n_sets, n_rows)
        return X, y > 14

    return draw


def one_against_nine(rng):
    X, y = make_classification(760, n_informative=10, n_classes=10, random_state=0)
    return np.stack(10 * [X]), y == np.arange(10)[:, None]


def hours(n_sets, n_rows):
    def draw(rng):
        runs = signals.runs_of_hours(rng, n_rows, n_sets, ["time", "temp"])
        return runs[..., :1], runs[..., 1]

    return draw


def benchmark(name, n_sets):
    row = rows.ROWS[name]
    estimator = {"RVR": RVR, "RVC": RVC, "ARDRegressor": ARDRegressor}[row.estimator]
    return Workload(estimator(**row.settings), lambda rng: row.make(rng, n_sets, 1)[:2])


WORKLOADS = {
    "sinc": benchmark("rvm-batch", 1000),
    "weather": benchmark("weather", 1092),
    "short curves": Workload(RVR(gamma=60), waves(384, 50, 3)),
    "curves": Workload(RVR(gamma=150), waves(384, 150, 5)),
    "long curves": Workload(RVR(gamma=150), waves(32, 1000, 5)),
    "clean curves": Workload(RVR(gamma=60), waves(64, 100, 3, noise=1e-4)),
    "float32 curves": Workload(RVR(gamma=60, dtype="float32"), waves(256, 100, 3)),
    "weeks": Workload(RVR(gamma=0.018), hours(10, 1000)),
    "rough weeks": Workload(RVR(gamma=0.15), hours(2, 1000)),
    "small surfaces": Workload(RVR(gamma=2), surfaces(FRIEDMAN3, 256, 100)),
    "surfaces": Workload(RVR(gamma=0.3), surfaces(FRIEDMAN1, 48, 300)),
    "smooth surfaces": Workload(RVR(gamma=2), surfaces(FRIEDMAN3, 48, 1000)),
    "large surfaces": benchmark("rvm-large", 6),
    "float32 surfaces": Workload(RVR(gamma=2, dtype="float32"), surfaces(FRIEDMAN3, 32, 300)),
    "few columns": Workload(ARDRegressor(), lines(512, 60, 12, 0.4)),
    "columns": benchmark("ard-batch", 256),
    "like columns": Workload(ARDRegressor(), lines(256, 200, 50, 0.15, correlation=0.95)),
    "square tables": Workload(ARDRegressor(), lines(128, 60, 45, 0.2)),
    "tall tables": Workload(ARDRegressor(), lines(64, 5000, 30, 0.3)),
    "wide tables": Workload(ARDRegressor(), lines(4, 60, 2000, 0.002)),
    "moons": benchmark("rvc-batch", 256),
    "separable": Workload(RVC(gamma=2), moons(256, 40, 0.1)),
    "weighted": Workload(RVC(gamma=2), moons(256, 40, 0.1, weight=30.0)),
    "rare": Workload(RVC(gamma=2), moons(256, 40, 0.2, weight=5.0, n_rare=2)),
    "large classes": Workload(RVC(gamma=0.3), high_or_low(24, 700)),
    "rough classes": Workload(RVC(gamma="scale"), one_against_nine),
}


def measure(workload, repeats=2):
    """Each fit's summary, and the least CPU time that the batch took."""
    X, y, *weights = workload.draw(np.random.default_rng(0))
    options = {"sample_weight": weights[0] if weights else None, "progress": False}
    times = []
    for _ in range(1 + repeats):
        start = time.process_time()
        fits = fit_many(workload.estimator, X, y, **options)
        times.append(time.process_time() - start)
    return fits.summary(), min(times)


CURVES = ["sinc", "weather", "curves", "clean curves", "float32 curves", "surfaces"]
LISTED = ["weeks", "smooth surfaces", "large surfaces", "float32 surfaces"]
CLASSES = ["moons", "separable", "weighted", "rare"]
NEVER = 10**9

# Each number, the value that takes it out of play, and the workloads that reach it.
ABLATIONS = [
    ("MOST_VARIANCE_INFLATION", 0, ["few columns", "columns"]),  # no least-squares start
    ("MOST_VARIANCE_INFLATION", np.inf, ["like columns"]),
    ("ROWS_A_COEFFICIENT", 0, ["square tables"]),
    ("MOST_TEMPERING", 1.5, [*CURVES, "short curves"]),
    ("LARGE_MODEL", NEVER, ["small surfaces", "surfaces"]),
    ("LARGE_MODEL_TEMPERING", 1, ["small surfaces", "surfaces"]),
    ("GROWTH_GAIN", 0.03, CURVES),
    ("GROWTH_SHRINKAGE", 1, CURVES),
    ("MOVES_A_ROUND", NEVER, ["weeks", "smooth surfaces"]),
    ("RE_ESTIMATE_GAIN", 0, [*CURVES, "rare"]),
    ("PLATEAU", 1, CURVES),
    ("DAMPING_RISE", 8, ["surfaces", "smooth surfaces"]),
    ("FEW_BASES", tuning.SMALL_GRAM, ["moons", "large classes", "float32 surfaces"]),
    ("SMALL_GRAM", tuning.FEW_BASES, ["surfaces"]),
    ("GRAM_ROWS_A_SLOT", 0, ["separable", "rough weeks"]),
    ("THIN_ROWS_A_SLOT", 0, ["long curves", "wide tables"]),
    ("SHORTEST_LIST", 0, ["smooth surfaces"]),
    ("LISTED_A_SLOT", NEVER, ["moons", "large classes"]),
    ("ROUNDS_A_LIST", 1, LISTED),
    ("ROUNDS_A_LIST", NEVER, LISTED),
    ("STALE_LIST_GAIN", np.inf, LISTED),
    ("GRAM_ROWS_A_PASS", 1, ["smooth surfaces", "large surfaces"]),
    ("GRAM_ROWS_A_PASS", NEVER, ["smooth surfaces"]),
    ("ROWS_A_GATHER", 0, ["tall tables"]),
    ("ROUGH_GAIN", 0, CLASSES),
    ("ROUGHNESS", 0, CLASSES),
    ("MODE_TOLERANCE", 0, CLASSES),
    ("MODE_TOLERANCE", np.inf, CLASSES),
    ("CYCLING", NEVER, CLASSES),
    ("STILL_CYCLING", NEVER, ["weighted", "rare"]),
    ("CYCLING_SHRINKAGE", 1, ["weighted", "rare"]),
    ("DIVISOR_RECOVERY", 1, [*CLASSES, "rough classes"]),
    ("DIVISOR_DECAY", 1, ["weighted", "rare"]),
    ("FEW_SLOTS", tuning.USUAL_SLOTS, ["sinc", "weather", "moons"]),
    ("MANY_SLOTS", tuning.USUAL_SLOTS, ["smooth surfaces", "large classes"]),
    ("FEW_COLUMNS", NEVER, ["surfaces", "large surfaces"]),
    ("TRIPLING_LIMIT", NEVER, ["rough weeks"]),
    ("ROOT_RANKS", (), ["long curves"]),
    ("ROOT_RANKS", tuning.ROOT_RANKS[1:], ["long curves"]),
]


def main(names):
    os.environ["PRML_JAX_CACHE"] = "off"  # a stored program would not see a patched constant
    chosen = [ablation for ablation in ABLATIONS if not names or ablation[0] in names]
    needed = {workload for *_, workloads in chosen for workload in workloads}
    baselines = {workload: measure(WORKLOADS[workload]) for workload in needed}
    changes = "mean evidence", "worst evidence", "not converged", "rounds", "CPU time"
    print_header("setting", "workload", *changes)
    for name, value, workloads in chosen:
        compiler.clear()
        jax.clear_caches()
        for workload in workloads:
            with mock.patch.object(tuning, name, value):
                new, seconds = measure(WORKLOADS[workload])
            old, old_seconds = baselines[workload]
            change = new["objective"] - old["objective"]
            print_row(
                f"{name} = {value}",
                workload,
                f"{change.mean():+.2f} ± {change.sem():.2f}",
                f"{change.min():+.1f}",
                " → ".join(str((fits["status"] == "iteration limit").sum()) for fits in (old, new)),
                f"{new['iterations'].sum() / old['iterations'].sum():.2f}×",
                f"{seconds / old_seconds:.2f}×",
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1:])
