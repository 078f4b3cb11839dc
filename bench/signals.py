"""Simulated regression problems, and the weather curves, as stacks for a batch."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

WEATHER = Path(__file__).parent.parent / "examples" / "nyc_weather_2013.csv"


class Signal(NamedTuple):
    """A function on a box, and the deviation of the noise that is added to it."""

    low: list[float]
    high: list[float]
    function: Callable[..., np.ndarray]
    noise: float

    def truth(self, X):
        return self.function(*np.moveaxis(X, -1, 0))

    def inputs(self, rng, *shape):
        return rng.uniform(self.low, self.high, (*shape, len(self.low)))

    def draw(self, rng, *shape):
        X = self.inputs(rng, *shape)
        return X, self.truth(X) + self.noise * rng.normal(size=shape)

    def on_grid(self, n_sets, n_rows):
        return np.tile(np.linspace(self.low, self.high, n_rows), (n_sets, 1, 1))


def _friedman1(a, b, c, d, e, *_):
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def _reactance(omega, inductance, capacitance):
    return omega * inductance - 1 / (omega * capacitance)


_CIRCUIT = [0, 40 * np.pi, 0, 1], [100, 560 * np.pi, 1, 11]

SINC = Signal([-10], [10], lambda x: np.sinc(x / np.pi), 0.1)
FRIEDMAN1 = Signal([0] * 10, [1] * 10, _friedman1, 1.0)
# The noise of these two is a third of the signal's deviation.
FRIEDMAN2 = Signal(*_CIRCUIT, lambda r, *rest: np.hypot(r, _reactance(*rest)), 126.0)
FRIEDMAN3 = Signal(*_CIRCUIT, lambda r, *rest: np.arctan(_reactance(*rest) / r), 0.105)


def weather_curves():
    """(hour, temperature) for each station and day."""
    table = pd.read_csv(WEATHER).dropna(subset="temp")
    days = [day for _, day in table.groupby(["origin", "month", "day"])]
    return [day[["hour"]].to_numpy(float) for day in days], [day["temp"].to_numpy() for day in days]


def runs_of_hours(rng, length, n_sets, columns):
    """Runs of consecutive readings at one station."""
    table = pd.read_csv(WEATHER).dropna(subset="temp")
    table["time"] = (
        24 * pd.to_datetime(table.assign(year=2013)[["year", "month", "day"]]).dt.day_of_year
    )
    table["time"] += table["hour"]
    stations = [station[columns].to_numpy() for _, station in table.groupby("origin")]
    picks = [stations[at] for at in rng.integers(len(stations), size=n_sets)]
    return np.array([rows[rng.integers(len(rows) - length) :][:length] for rows in picks])


def split(rng, xs, ys, n_held_out):
    """Training inputs and targets, then held-out ones, for each dataset."""
    orders = [rng.permutation(len(x)) for x in xs]
    return [
        [values[order[part]] for values, order in zip(stack, orders, strict=True)]
        for part in (slice(n_held_out, None), slice(n_held_out))
        for stack in (xs, ys)
    ]


def low_rank(rng, n_sets, n_rows, n_columns, rank, noise=0.5, strengths=1):
    latents = strengths * rng.normal(size=(n_sets, n_rows, rank))
    X = latents @ rng.normal(size=(n_sets, rank, n_columns))
    return X + noise * rng.normal(size=X.shape) + rng.normal(size=(n_sets, 1, n_columns))


def with_gaps(rng, X, share):
    return np.where(rng.random(X.shape) < share, np.nan, X)
