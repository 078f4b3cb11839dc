"""The time to a first answer, each in a new process: `python -m bench.cold`."""

import statistics
import subprocess
import sys
import warnings

import numpy as np

from bench import signals, timing
from bench.tables import print_header, print_row

REPEATS = 3
# Seconds: a first fit with nothing stored, a ragged batch's, and a later process's extra.
FIRST_FIT, FIRST_RAGGED, LATER_OVER_WARM = 1.5, 4.0, 0.25
ANSWERS = {
    "RVR": "predict_interval",
    "GPR": "predict_interval",
    "ARDRegressor": "predict_interval",
    "RVC": "predict_proba",
    "PPCA": "impute",
    "FactorAnalysis": "impute",
    "MixturePPCA": "impute",
    "PPCAImputer": "transform",
}
RAGGED = "1,000 curves of 12 to 400 rows, at a given width"

READ = f"""
import pandas as pd
table = pd.read_csv({str(signals.WEATHER)!r}).dropna(subset="temp")
X, y, days = table[["hour"]].to_numpy(float), table["temp"].to_numpy(), ["origin", "month", "day"]
"""
SCRIPTS = {
    "prml-jax": """
from prml_jax import RVR, fit_many
fit_many(RVR(gamma=0.04), X, y, table[days]).predict(X, table[days])
""",
    "fastrvm": """
from fastrvm import RVR
for rows in table.groupby(days).indices.values():
    RVR(gamma=0.04, fit_intercept=True).fit(X[rows], y[rows]).predict(X[rows])
""",
}


def calls(name):
    """The first fit, the same with its answers, and both again."""
    import prml_jax

    warnings.simplefilter("ignore")
    rng, fit_many = np.random.default_rng(0), prml_jax.fit_many
    if name == RAGGED:
        curves = [signals.SINC.draw(rng, n) for n in rng.integers(12, 400, 1000)]
        (X, y), model = map(list, zip(*curves, strict=True)), prml_jax.RVR(gamma=0.1)
        fit, method = lambda: fit_many(model, X, y, progress=False), "predict"
    else:
        model, method = getattr(prml_jax, name)(), ANSWERS[name]
        X, y = signals.SINC.draw(rng, 100)
        if method in ("impute", "transform"):
            X, y = signals.with_gaps(rng, signals.low_rank(rng, 1, 200, 20, 3)[0], 0.2), None
        fit = lambda: model.fit(X, y > 0.2 if name == "RVC" else y)  # noqa: E731
    first, fitted = timing.timed(fit)
    answered = first + timing.timed(lambda: getattr(fitted, method)(X))[0]
    return first, answered, timing.median_time(lambda: getattr(fit(), method)(X))[0]


def marked(seconds, target):
    return f"{seconds:.2f} s" if seconds <= target else f"**{seconds:.2f} s**"


def script_seconds(source):
    def run():
        subprocess.run([sys.executable, "-W", "ignore", "-c", READ + source], check=True)

    run()
    return statistics.median(timing.timed(run)[0] for _ in range(2 * REPEATS + 1))


def main():
    answers = "with its answers, in a later process"
    print_header("default call", "first fit, nothing stored", answers, "the same, warm")
    for name in (*ANSWERS, RAGGED):
        with timing.empty_store():
            first, *_ = timing.in_fresh_process(calls, name)
            runs = [timing.in_fresh_process(calls, name) for _ in range(REPEATS)]
        _, later, warm = np.median(runs, axis=0)
        label, target = (name, FIRST_RAGGED) if name == RAGGED else (f"`{name}()`", FIRST_FIT)
        later = marked(later, warm + LATER_OVER_WARM)
        print_row(label, marked(first, target), later, f"{1e3 * warm:.0f} ms")
    print_header("a script that imports, fits the weather and predicts", "in a later process")
    with timing.empty_store():
        for name, source in SCRIPTS.items():
            print_row(name, f"{script_seconds(source):.2f} s")


if __name__ == "__main__":
    main()
