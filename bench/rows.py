"""The rows of the benchmark: the work, the peers, the target and the quality it must come with."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import make_moons

from bench import peers, scorers, signals
from bench.signals import FRIEDMAN1, low_rank, with_gaps


class Work(NamedTuple):
    """One entry for each dataset."""

    X: Any
    y: Any = None
    test_X: Any = None
    test_y: Any = None

    def part(self, which):
        return Work(*(None if stack is None else stack[which] for stack in self))


class Measure(NamedTuple):
    """`score(model, dataset)`, averaged. Ours passes if `holds(ours, the peer's)`."""

    name: str
    score: Callable
    holds: Callable


class Row(NamedTuple):
    """`make(rng, n_sets, shrink)` gives the work, with its rows divided by `shrink`."""

    make: Callable[..., Work]
    n_sets: int
    estimator: str
    settings: dict
    rivals: list[tuple[peers.Peer, float | None]]  # each with the speed-up that we aim at
    measures: list[Measure]


def evidence(gamma, slack=0.0):
    def score(model, one):
        design = scorers.rbf(one.X, one.X[model.relevance], gamma)
        return scorers.log_evidence(design, one.y, model.alpha, model.beta) / len(one.y)

    return Measure("evidence a row", score, lambda ours, peer: ours >= peer - slack)


def rmse(slack):
    def score(model, one):
        return np.sqrt(np.mean((model.predict(one.test_X) - one.test_y) ** 2))

    return Measure("test RMSE", score, lambda ours, peer: ours <= peer * (1 + slack))


ERROR_RATE = Measure(
    "test error",
    lambda model, one: np.mean(model.predict(one.test_X) != one.test_y),
    lambda ours, peer: ours <= peer + 0.005,
)
LIKELIHOOD = Measure(
    "likelihood a row",
    lambda model, one: scorers.log_likelihood(one.X, model) / len(one.X),
    lambda ours, peer: ours >= peer - 1e-9 * abs(peer),  # two closed forms differ by rounding
)


def _noise_error(model, one):
    values = np.linalg.eigvalsh(np.cov(one.X.T, bias=True))
    return abs(model.noise / values[: -model.loadings.shape[1]].mean() - 1)


NOISE = Measure("error in σ²", _noise_error, lambda ours, peer: ours < 1e-4)


def around(rng, size):
    """From half to twice `size`."""
    return max(round(size * 2 ** rng.uniform(-1, 1)), 2)


def waves(level):
    """Damped waves at unequal x, each with its own frequency, phase and, if asked, `level`."""

    def make(rng, n_sets, shrink):
        N, noise = around(rng, 100), 0.1 * 2 ** rng.uniform(-1, 1)
        x = rng.uniform(-10, 10, (n_sets, N + 200))
        frequency, phase, offset = rng.uniform([0.3, 0, -2], [0.9, 7, 2], (n_sets, 1, 3)).transpose(
            2, 0, 1
        )
        truth = np.sin(frequency * x + phase) * np.exp(-(x**2) / 50) + level * offset
        y = truth[:, :N] + noise * rng.normal(size=(n_sets, N))
        return Work(x[:, :N, None].copy(), y, x[:, N:, None], truth[:, N:])

    return make


def friedman(n_rows):
    def make(rng, n_sets, shrink):
        signal, N = FRIEDMAN1._replace(noise=2 ** rng.uniform(-0.5, 0.5)), around(rng, n_rows)
        test = signal.inputs(rng, n_sets, 1000)
        return Work(*signal.draw(rng, n_sets, N // shrink), test, signal.truth(test))

    return make


def weather(rng, n_sets, shrink):
    xs, ys = signals.weather_curves()
    return Work(*signals.split(rng, xs[:n_sets], ys[:n_sets], 3))


def components(rng, n_sets, n_rows, n_columns, rank, noise):
    """Each is weaker than the one before by up to a half, down to a fifth of the first."""
    strengths = np.geomspace(1, max(rng.uniform(0.5, 1) ** (rank - 1), 0.2), rank)
    return low_rank(rng, n_sets, n_rows, n_columns, rank, noise, strengths)


def tables(n_rows, n_columns, rank, missing=0.0, size=around):
    def make(rng, n_sets, shrink):
        N, D = size(rng, n_rows), size(rng, n_columns)
        N, D = N if n_sets > 1 else N // shrink, D // shrink if n_columns > n_rows else D
        X = components(rng, n_sets, N, D, rank, 0.5)
        return Work(with_gaps(rng, X, missing) if missing else X)

    return make


def factors(rng, n_sets, shrink):
    X = components(rng, n_sets, around(rng, 200), around(rng, 20), 3, 0)
    return Work(X + rng.uniform(0.3, 1.5, X[:, :1].shape) * rng.normal(size=X.shape))


def clusters(rng, n_sets, shrink):
    N, D = around(rng, 5000) // shrink, around(rng, 30)
    X = components(rng, 4, N, D, 3, 0.5) + rng.normal(size=(4, 1, D))
    return Work(with_gaps(rng, rng.permutation(X.reshape(-1, D))[None], 0.2))


def moons(rng, n_sets, shrink):
    N, noise = around(rng, 200), rng.uniform(0.15, 0.35)
    seeds = rng.integers(2**31, size=n_sets)
    X, y = map(
        np.array,
        zip(*(make_moons(N + 500, noise=noise, random_state=s) for s in seeds), strict=True),
    )
    return Work(X[:, :N].copy(), y[:, :N].copy(), X[:, N:], y[:, N:])


def sparse_lines(rng, n_sets, shrink):
    N, D = around(rng, 200), around(rng, 50)
    X, test = rng.normal(size=(2, n_sets, N, D))
    w = rng.normal(size=(n_sets, D, 1)) * (rng.random((n_sets, D, 1)) < rng.uniform(0.1, 0.2))
    y, test_y = (np.stack([X, test]) @ w)[..., 0] + 0.5 * rng.normal(size=(2, n_sets, N)) + 3
    return Work(X, y, test, test_y)


def spikes(rng, n_sets, shrink):
    """Compressed sensing: about 100 measurements of 512 values, of which a fifth as many are ±1."""
    N = round(100 * 2 ** rng.uniform(-0.25, 0.25))
    D, K = round(5.12 * N), N // 5
    X = rng.normal(size=(n_sets, N, D)) / N**0.5
    w = rng.permuted((np.arange(D) < K) * rng.choice([-1.0, 1.0], (n_sets, D)), axis=1)
    y = np.einsum("bnd,bd->bn", X, w) + 0.005 * rng.normal(size=(n_sets, N))
    return Work(X, y, np.broadcast_to(np.eye(D), (n_sets, D, D)), w)


RECOVERED = Measure(
    "share recovered",
    lambda model, one: np.abs(model.predict(one.test_X) - one.test_y).max() < 0.1,
    lambda ours, peer: ours >= peer,
)
WAVE_GAMMA = 1 / 9  # a good width for them
WAVE_FIT = {"gamma": WAVE_GAMMA, "fit_intercept": False}
FRIEDMAN_FIT = {"gamma": 0.3, "fit_intercept": False}
FRIEDMAN_QUALITY = [evidence(0.3, 0.002), rmse(0.05)]
DAY_GAMMA = 0.04  # the median of the default's widths
RANK_3, RANK_10 = {"n_components": 3}, {"n_components": 10}

# fmt: off
ROWS = {
    "rvm-default": Row(
        waves(1), 2000, "RVR", {},
        [(peers.fastrvm(WAVE_GAMMA, True, 600), 1), (peers.fastrvm_search(WAVE_GAMMA, 16), 30)],
        [rmse(0)],
    ),
    "rvm-batch": Row(
        waves(1), 2000, "RVR", {"gamma": WAVE_GAMMA},
        [(peers.fastrvm(WAVE_GAMMA, True, 600), 4)], [rmse(0.02)],
    ),
    "rvm-evidence": Row(
        waves(0), 2000, "RVR", WAVE_FIT,
        [(peers.fastrvm(WAVE_GAMMA, n_sets=600), 4)], [evidence(WAVE_GAMMA), rmse(0.02)],
    ),
    "ppca-gaps-batch": Row(
        tables(200, 20, 3, 0.2), 1000, "PPCA", RANK_3,
        [(peers.pyppca(3, 400), 10), (peers.ppca_py(3, 20), 200), (peers.ppca_rs(3, 20), 200)],
        [LIKELIHOOD],
    ),
    "ppca-batch": Row(
        tables(200, 20, 3), 5000, "PPCA", RANK_3,
        [(peers.sklearn_pca(3), 10), (peers.numpy_eigh(3), 1)], [NOISE],
    ),
    "ppca-gaps-large": Row(
        tables(10_000, 100, 10, 0.2), 1, "PPCA", RANK_10, [(peers.pyppca(10), 3)], [LIKELIHOOD]
    ),
    "ppca-wide": Row(
        tables(2000, 20_000, 10), 1, "PPCA", RANK_10,
        [(peers.sklearn_pca(10, "randomized"), 2)], [LIKELIHOOD],
    ),
    "rvm-large": Row(
        friedman(2000), 1, "RVR", FRIEDMAN_FIT, [(peers.fastrvm(0.3), 4)], FRIEDMAN_QUALITY
    ),
    "rvm-larger": Row(
        friedman(5000), 1, "RVR", FRIEDMAN_FIT, [(peers.fastrvm(0.3), 4)], FRIEDMAN_QUALITY
    ),
    "rvc-batch": Row(
        moons, 500, "RVC", {"gamma": 2}, [(peers.fastrvm_classifier(2, 160), 12)], [ERROR_RATE]
    ),
    "ard-batch": Row(
        sparse_lines, 1000, "ARDRegressor", {}, [(peers.sklearn_ard(400), 10)], [rmse(0.02)]
    ),
    "sensing": Row(
        spikes, 48, "ARDRegressor", {}, [(peers.sklearn_ard(48), 3)], [RECOVERED]
    ),
    "fa-batch": Row(
        factors, 1000, "FactorAnalysis", RANK_3, [(peers.sklearn_factors(3, 200), 10)], [LIKELIHOOD]
    ),
    "mixture": Row(
        clusters, 1, "MixturePPCA", {"n_clusters": 4, **RANK_3},
        [(peers.ppca_rs_mixture(4, 3), 20)], [LIKELIHOOD],
    ),
    "weather": Row(
        weather, 1092, "RVR", {"gamma": DAY_GAMMA},
        [(peers.fastrvm(DAY_GAMMA, intercept=True), 3)], [rmse(0)],
    ),
    "weather-default": Row(
        weather, 1092, "RVR", {}, [(peers.fastrvm(DAY_GAMMA, intercept=True), 1)], [rmse(0)]
    ),
    "rvm-mackay": Row(
        waves(0), 200, "RVR", {**WAVE_FIT, "solver": "mackay"},
        [(peers.sklearn_rvm(WAVE_GAMMA, 20), 20)], [evidence(WAVE_GAMMA)],
    ),
    "rvm-em": Row(
        waves(0), 40, "RVR", {**WAVE_FIT, "solver": "em"},
        [(peers.sklearn_rvm(WAVE_GAMMA, 20), None)], [evidence(WAVE_GAMMA)],
    ),
    "ppca-em": Row(
        tables(200, 20, 3), 5000, "PPCA", {**RANK_3, "solver": "em"},
        [(peers.pyppca(3, 400), 50)], [LIKELIHOOD],
    ),
    # One fit says little of quality, which rvm-batch measures.
    "one-small": Row(waves(0), 1, "RVR", WAVE_FIT, [(peers.fastrvm(WAVE_GAMMA), 1)], []),
}
# fmt: on
