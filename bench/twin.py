"""`RVR()` and `GPR()` beside two other Gaussian processes: `python -m bench.twin [WORD ...]`.

The cases are those of `bench.curves` whose names hold one of the words, or all. With `--speed` it
times the defaults instead.
"""

import sys
import warnings

import joblib
import numpy as np
import pandas as pd

from bench import curves, references
from bench.rows import weather
from bench.signals import FRIEDMAN2, SINC, WEATHER
from bench.tables import print_header, print_row
from bench.timing import median_time, timed
from prml_jax import GPR, RVR, NoiseWarning, fit_many

COLUMNS = [
    *("`GPR` error / scikit-learn's", "`GPR` error / reference's", "`RVR` error / reference's"),
    *("`GPR` score / reference's", "`RVR` score / reference's"),
    *("`GPR` covers", "`RVR` covers", "reference covers"),
]
# The references cost the cube of the rows.
MOST_ROWS = 900


def with_intervals(estimator, X, y, new):
    fits = fit_many(estimator, X, y, progress=False)
    return fits.predict(new), *fits.predict_interval(new)


def on_every_core(reference, X, y, new):
    calls = (joblib.delayed(reference)(*one) for one in zip(X, y, new, strict=True))
    return zip(*joblib.Parallel(-1)(calls), strict=True)


def compare(case):
    gpr, rvr = (curves.figures(case, *with_intervals(e, *case[:3])) for e in (GPR(), RVR()))
    dense, peer = (
        curves.figures(case, *on_every_core(reference, *case[:3]))
        for reference in (references.dense, references.scikit_learn)
    )
    errors = gpr[0] / peer[0], gpr[0] / dense[0], rvr[0] / dense[0]
    return *errors, gpr[2] / dense[2], rvr[2] / dense[2], gpr[1], rvr[1], dense[1]


def quality(words):
    print_header("case", *COLUMNS)
    kinds = {}
    for name in curves.CASES:
        if words and not any(word in name for word in words):
            continue
        if len((case := curves.draw(name))[1][0]) <= MOST_ROWS:
            kinds.setdefault(name.rpartition(", ")[2], []).append(figures := compare(case))
            print_row(name, *(f"{x:.2f}" for x in figures))
    print_header("cases", *COLUMNS)
    for kind, rows in kinds.items():
        ratios, coverages = np.split(np.transpose(rows), [5])
        cells = (f"{np.exp(np.log(x).mean()):.2f} ({x.max():.2f})" for x in ratios)
        print_row(f"{kind}, {len(rows)}", *cells, *(f"{x.mean():.1%}" for x in coverages))


def warm(call, *arguments):
    call(*arguments)
    return median_time(lambda: call(*arguments))[0]


def speed():
    rng = np.random.default_rng(7)
    days = weather(rng, 1092, 1)
    batches = {
        "weather, 1,092 days": days[:2],
        "sinc, 1,000 × 100": SINC.draw(rng, 1000, 100),
        "Friedman 2, 40 × 240": FRIEDMAN2.draw(rng, 40, 240),
    }
    print_header("warm", "`RVR` at a given width", "`RVR()`", "`GPR()`")
    for name, (X, y) in batches.items():
        fits = fit_many(RVR(), X, y, progress=False)
        given = RVR(gamma=np.median([fits[at].gamma_ for at in range(40)], axis=0))
        times = (warm(fit_many, estimator, X, y) for estimator in (given, RVR(), GPR()))
        print_row(name, *(f"{seconds:.2f} s" for seconds in times))

    print_header("weather, with intervals", "`GPR()`", "scikit-learn", "speed-up")
    ours = warm(lambda: fit_many(GPR(), days.X, days.y).predict_interval(days.test_X))
    theirs = warm(on_every_core, references.scikit_learn, *days[:3])
    print_row("warm", f"{ours:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.0f}×")

    print_header("one curve", "model", "first fit", "warm fit", "warm intervals", "held-out RMSE")
    hours = pd.read_csv(WEATHER).query("origin == 'JFK'")["temp"].dropna().to_numpy()[:3600]
    order = rng.permutation(3600)
    cases = {"3,000 hourly temperatures": (order[:, None], hours[order], 3000)}
    cases |= {f"sinc, N = {N:,}": (*SINC.draw(rng, 2 * N), N) for N in (10_000, 100_000)}
    for name, (x, y, N) in cases.items():
        for model in (GPR(), RVR()):
            first, again = (timed(lambda: model.fit(x[:N], y[:N]))[0] for _ in "12")  # noqa: B023
            times = first, again, warm(model.predict_interval, x[:N])
            error = np.sqrt(np.mean((model.predict(x[N:]) - y[N:]) ** 2))
            print_row(name, f"`{model}`", *(f"{t:.2g} s" for t in times), f"{error:.3g}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", NoiseWarning)
    speed() if "--speed" in sys.argv else quality(sys.argv[1:])
