"""The default width beside a five-fold grid search: `python -m bench.widths`."""

import time
import warnings

import numpy as np

from bench import signals
from bench.signals import FRIEDMAN1, FRIEDMAN2, FRIEDMAN3, SINC
from bench.tables import print_header, print_row
from prml_jax import RVR, NoiseWarning, fit_many


def grid_search(X, y, test_X, exponents):
    """Predictions at each dataset's best multiple of gamma="scale". All its fits are batched."""
    scales = [x.std(0) * x.shape[1] ** 0.5 for x in X]
    X, test_X = ([x / s for x, s in zip(stack, scales, strict=True)] for stack in (X, test_X))
    folds = [
        (x, t, np.arange(len(t)) % 5 == k) for x, t in zip(X, y, strict=True) for k in range(5)
    ]
    errors = []
    for exponent in exponents:
        training = [x[~out] for x, _, out in folds], [t[~out] for _, t, out in folds]
        fits = fit_many(RVR(gamma=2.0**exponent), *training, progress=False)
        guesses = fits.predict([x[out] for x, _, out in folds])
        errors.append(
            [((t[out] - g) ** 2).sum() for (_, t, out), g in zip(folds, guesses, strict=True)]
        )
    best = np.reshape(errors, (len(exponents), -1, 5)).sum(2).argmin(0)

    predictions = {}
    for choice in set(best):
        chosen = np.flatnonzero(best == choice)
        x, t, new = ({at: stack[at] for at in chosen} for stack in (X, y, test_X))
        predictions |= fit_many(RVR(gamma=2.0 ** exponents[choice]), x, t, progress=False).predict(
            new
        )
    return [predictions[at] for at in range(len(X))]


def simulated(signal, n_sets, n_rows):
    def make(rng):
        test = signal.inputs(rng, n_sets, 1000)
        return *signal.draw(rng, n_sets, n_rows), test, signal.truth(test)

    return make


CASES = {
    "sinc, N = 100": (simulated(SINC, 200, 100), range(-2, 7)),
    "Friedman 1, N = 240": (simulated(FRIEDMAN1, 10, 240), range(-5, 1)),
    "Friedman 2, N = 240": (simulated(FRIEDMAN2, 60, 240), range(-5, 2)),
    "Friedman 3, N = 240": (simulated(FRIEDMAN3, 60, 240), range(-5, 2)),
    "weather, 1,092 days": (
        lambda rng: signals.split(rng, *signals.weather_curves(), 4),
        range(-3, 6),
    ),
}


def measure(make, exponents):
    X, y, test_X, truth = make(np.random.default_rng(7))
    methods = [
        lambda: grid_search(X, y, test_X, exponents),
        lambda: fit_many(RVR(), X, y, progress=False).predict(test_X),
    ]
    for method in methods:
        method()
        start = time.perf_counter()
        error = np.sqrt(np.mean((np.array(method()) - truth) ** 2))
        yield f"{error:.4g} in {time.perf_counter() - start:.2f} s"


if __name__ == "__main__":
    warnings.simplefilter("ignore", NoiseWarning)
    print_header("held-out RMSE", "five-fold grid search", "default")
    for name, case in CASES.items():
        print_row(name, *measure(*case))
