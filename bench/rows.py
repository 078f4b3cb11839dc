"""The rows of the benchmark: the work, the peers, the target and the quality it must come with."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import make_moons

from bench import peers, scorers, signals
from bench.signals import FRIEDMAN1, SINC, low_rank, with_gaps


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


def sinc(rng, n_sets, shrink):
    X, grid = SINC.on_grid(n_sets, 100), SINC.on_grid(1, 200)
    y = SINC.truth(X) + SINC.noise * rng.normal(size=(n_sets, 100))
    grid, truth = (np.broadcast_to(a, (n_sets, *a.shape[1:])) for a in (grid, SINC.truth(grid)))
    return Work(X, y, grid, truth)


def friedman(n_rows):
    def make(rng, n_sets, shrink):
        test = FRIEDMAN1.inputs(rng, n_sets, 1000)
        return Work(*FRIEDMAN1.draw(rng, n_sets, n_rows // shrink), test, FRIEDMAN1.truth(test))

    return make


def weather(rng, n_sets, shrink):
    xs, ys = signals.weather_curves()
    return Work(*signals.split(rng, xs[:n_sets], ys[:n_sets], 3))


def tables(n_rows, n_columns, rank, missing=0.0):
    def make(rng, n_sets, shrink):
        N = n_rows if n_sets > 1 else n_rows // shrink
        X = low_rank(rng, n_sets, N, n_columns // shrink if n_columns > N else n_columns, rank)
        return Work(with_gaps(rng, X, missing) if missing else X)

    return make


def factors(rng, n_sets, shrink):
    X = low_rank(rng, n_sets, 200, 20, 3, noise=0)
    return Work(X + rng.uniform(0.3, 1.5, (n_sets, 1, 20)) * rng.normal(size=X.shape))


def clusters(rng, n_sets, shrink):
    X = low_rank(rng, 4, 5000 // shrink, 30, 3) + rng.normal(size=(4, 1, 30))
    return Work(with_gaps(rng, rng.permutation(X.reshape(-1, 30))[None], 0.2))


def moons(rng, n_sets, shrink):
    draws = [make_moons(700, noise=0.25, random_state=s) for s in rng.integers(2**31, size=n_sets)]
    X, y = map(np.array, zip(*draws, strict=True))
    return Work(X[:, :200].copy(), y[:, :200].copy(), X[:, 200:], y[:, 200:])


def sparse_lines(rng, n_sets, shrink):
    X, test = rng.normal(size=(2, n_sets, 200, 50))
    w = rng.normal(size=(n_sets, 50, 1)) * (rng.random((n_sets, 50, 1)) < 0.15)
    y, test_y = (np.stack([X, test]) @ w)[..., 0] + 0.5 * rng.normal(size=(2, n_sets, 200))
    return Work(X, y, test, test_y)


SINC_FIT = {"gamma": 1 / 9, "fit_intercept": False}
SINC_QUALITY = [evidence(1 / 9), rmse(0.02)]
FRIEDMAN_FIT = {"gamma": 0.3, "fit_intercept": False}
DAY_GAMMA = 0.04  # the median of the default's widths
RANK_3, RANK_10 = {"n_components": 3}, {"n_components": 10}

# fmt: off
ROWS = {
    "rvm-batch": Row(sinc, 2000, "RVR", SINC_FIT, [(peers.fastrvm(1 / 9), 3)], SINC_QUALITY),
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
        friedman(2000), 1, "RVR", FRIEDMAN_FIT, [(peers.fastrvm(0.3), 4)], [evidence(0.3, 0.002)]
    ),
    "rvm-larger": Row(
        friedman(5000), 1, "RVR", FRIEDMAN_FIT, [(peers.fastrvm(0.3), 4)], [evidence(0.3, 0.002)]
    ),
    "rvc-batch": Row(
        moons, 500, "RVC", {"gamma": 2}, [(peers.fastrvm_classifier(2, 160), 5)], [ERROR_RATE]
    ),
    "ard-batch": Row(
        sparse_lines, 1000, "ARDRegressor", {}, [(peers.sklearn_ard(400), 10)], [rmse(0.02)]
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
        sinc, 200, "RVR", {**SINC_FIT, "solver": "mackay"},
        [(peers.sklearn_rvm(1 / 9, 20), 20)], [evidence(1 / 9)],
    ),
    "rvm-em": Row(
        sinc, 40, "RVR", {**SINC_FIT, "solver": "em"},
        [(peers.sklearn_rvm(1 / 9, 20), None)], [evidence(1 / 9)],
    ),
    "ppca-em": Row(
        tables(200, 20, 3), 5000, "PPCA", {**RANK_3, "solver": "em"},
        [(peers.pyppca(3, 400), 50)], [LIKELIHOOD],
    ),
    # One fit says little of quality, which rvm-batch measures.
    "one-small": Row(sinc, 1, "RVR", SINC_FIT, [(peers.fastrvm(1 / 9), 1)], []),
}
# fmt: on
