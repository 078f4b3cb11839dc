"""Shapes and signals beyond the main rows, each beside its fastest peer."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from bench import peers, signals
from bench.rows import LIKELIHOOD, ROWS, Row, Work, evidence, rmse, tables
from bench.signals import FRIEDMAN1, SINC, Signal

RIPPLES = Signal([0], [1], lambda x: np.sin(60 * x) * np.cos(23 * x), 0.2)


def curves(signal, n_rows):
    """`n_rows` is a number, or a range to draw each dataset's from."""

    def make(rng, n_sets, shrink):
        sizes = np.exp(rng.uniform(*np.log(np.broadcast_to(n_rows, 2)), n_sets)).round()
        X, y = zip(*(signal.draw(rng, int(size)) for size in sizes), strict=True)
        test = signal.inputs(rng, n_sets, 50)
        stack = np.array if np.ndim(n_rows) == 0 else list
        return Work(stack(X), stack(y), test, signal.truth(test))

    return make


def regression(signal, gamma, n_sets, n_rows, peer_sets=None):
    settings = {"gamma": gamma, "fit_intercept": False}
    rival = peers.fastrvm(gamma, n_sets=peer_sets)
    quality = [evidence(gamma, 0.002), rmse(0.02)] if n_sets > 1 else [evidence(gamma, 0.002)]
    return Row(curves(signal, n_rows), n_sets, "RVR", settings, [(rival, None)], quality)


def components(make, n_sets, rank, gaps, peer_sets=None):
    rival = (
        peers.pyppca(rank, peer_sets)
        if gaps
        else peers.sklearn_pca(rank)._replace(n_sets=peer_sets)
    )
    return Row(make, n_sets, "PPCA", {"n_components": rank}, [(rival, None)], [LIKELIHOOD])


def simulated(n_sets, n_rows, n_columns, rank, missing, peer_sets=None):
    make = tables(n_rows, n_columns, rank, missing, lambda _, size: size)
    return components(make, n_sets, rank, missing, peer_sets)


def digits(missing):
    def make(rng, n_sets, shrink):
        X = load_digits().data[None]
        return Work(signals.with_gaps(rng, X, missing) if missing else X)

    return make


def weather_months(rng, n_sets, shrink):
    weather = pd.read_csv(signals.WEATHER)
    readings = weather[["temp", "dewp", "humid", "pressure", "wind_speed", "visib"]]
    months = ((readings - readings.mean()) / readings.std()).groupby(
        [weather.origin, weather.month]
    )
    return Work([month.to_numpy(copy=True) for _, month in months])


def hourly_temperatures(rng, n_sets, shrink):
    runs = signals.runs_of_hours(rng, 1000, n_sets, ["time", "temp"])
    return Work(runs[..., :1], runs[..., 1] - runs[..., 1].mean(1, keepdims=True))


SHAPES = {
    "sinc-10x100": regression(SINC, 1 / 9, 10, 100),
    "sinc-100000x10": regression(SINC, 1 / 9, 100_000, 10, 4000),
    "sinc-200x500": regression(SINC, 1 / 9, 200, 500, 40),
    "sinc-ragged-12-to-600": regression(SINC, 1 / 9, 1000, (12, 600), 400),
    "sinc-1x5000": regression(SINC, 1 / 9, 1, 5000),
    "sinc-100x1440": regression(SINC, 1 / 9, 100, 1440, 20),
    # The peers would need the whole kernel matrix, 20 GB.
    "sinc-1x50000": regression(SINC, 1 / 9, 1, 50_000)._replace(rivals=[], measures=[rmse(0)]),
    "ripples-100x300": regression(RIPPLES, 2000, 100, 300),
    "temperature-8x1000": regression(None, 0.03, 8, 1000)._replace(
        make=hourly_temperatures, measures=[evidence(0.03, 0.002)]
    ),
    "friedman-50x240": regression(FRIEDMAN1, 0.3, 50, 240),
    "friedman-narrow-1x1500": regression(FRIEDMAN1, 1.5, 1, 1500),
    "full-100000x10x2-rank1": simulated(100_000, 10, 2, 1, 0, 4000),
    "full-200x1000x100-rank5": simulated(200, 1000, 100, 5, 0),
    "full-200x50x2000-rank3": simulated(200, 50, 2000, 3, 0),
    "full-1x50000x200-rank50": simulated(1, 50_000, 200, 50, 0),
    "full-1x3000x3000-rank20": simulated(1, 3000, 3000, 20, 0),
    "full-digits-rank10": components(digits(0), 1, 10, False),
    "gaps-10000x30x5-rank2": simulated(10_000, 30, 5, 2, 0.1, 1000),
    "gaps-100x500x40-rank3-80%": simulated(100, 500, 40, 3, 0.8, 10),
    "gaps-1x50000x20-rank3": simulated(1, 50_000, 20, 3, 0.3),
    "gaps-1x200x20000-rank5": simulated(1, 200, 20_000, 5, 0.2),
    "gaps-1x2000x200-rank50": simulated(1, 2000, 200, 50, 0.2),
    "gaps-digits-rank10": components(digits(0.3), 1, 10, True),
    "gaps-weather-rank2": components(weather_months, 36, 2, True),
}
EVERY_ROW = ROWS | SHAPES
