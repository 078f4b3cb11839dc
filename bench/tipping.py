"""The regression rows of Tipping (2001), JMLR 1, beside ours: `python -m bench.tipping`.

Each figure is a mean over 100 repetitions, tested on 1,000 noise-free points.
"""

import sys

import numpy as np

from bench.signals import FRIEDMAN2, FRIEDMAN3, SINC
from bench.tables import print_header, print_row
from prml_jax import RVR, fit_many

REPETITIONS = 100


def sinc(noise):
    X = SINC.on_grid(REPETITIONS, 100)
    return X, SINC.truth(X) + noise, SINC.on_grid(REPETITIONS, 1000)


def friedman(signal):
    return lambda rng: (*signal.draw(rng, REPETITIONS, 240), signal.inputs(rng, REPETITIONS, 1000))


# The signal, its data, whether the error is a root, and the paper's error and vectors.
ROWS = {
    "sinc, Gaussian noise (RMSE)": (
        SINC, lambda rng: sinc(rng.normal(0, 0.1, (REPETITIONS, 100))), True, 0.0326, 6.7,
    ),
    "sinc, uniform noise (RMSE)": (
        SINC, lambda rng: sinc(rng.uniform(-0.1, 0.1, (REPETITIONS, 100))), True, 0.0187, 7.0,
    ),
    "Friedman 2 (MSE)": (FRIEDMAN2, friedman(FRIEDMAN2), False, 3505, 6.9),
    "Friedman 3 (MSE)": (FRIEDMAN3, friedman(FRIEDMAN3), False, 0.0164, 11.5),
}  # fmt: skip


def measure(signal, make, root):
    X, y, test = make(np.random.default_rng(7))
    fits = fit_many(RVR(), X, y, progress=False)
    squares = ((fits.predict(test) - signal.truth(test)) ** 2).mean(1)
    return (np.sqrt(squares) if root else squares).mean(), fits.summary()["kept"].mean()


if __name__ == "__main__":
    print_header("data", "paper's error", "`RVR()`", "paper's vectors", "`RVR()`")
    results = []
    for name, (*case, their_error, their_vectors) in ROWS.items():
        results.append(measure(*case))
        print_row(
            name, their_error, f"{results[-1][0]:.4g}", their_vectors, f"{results[-1][1]:.1f}"
        )
    error, vectors = results[0]
    sys.exit(0 if error <= 0.035 and vectors <= 8 else "Gaussian sinc misses 0.035 with 8 vectors")
