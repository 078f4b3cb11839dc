"""Fit a year of New York airport weather: a curve for each day, and a PPCA for each month."""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from prml_jax import PPCA, RVR, NoiseWarning, check_fit, fit_many

DAY, MONTH = ["origin", "month", "day"], ["origin", "month"]
READINGS = ["temp", "dewp", "humid", "pressure"]


def timed_fit(estimator, *data):
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        fits = fit_many(estimator, *data, progress=False)
        seconds.append(time.perf_counter() - start)
    statuses = fits.summary()["status"].value_counts()
    print(f"  fitted     {len(fits):,}: " + ", ".join(f"{n:,} {s}" for s, n in statuses.items()))
    print(f"  time       {seconds[0]:.2f} s with compilation, then {seconds[1]:.2f} s")
    return fits


def report(truth, estimate, baseline, lower, upper, unit):
    error, plain = (np.sqrt(np.mean((truth - guess) ** 2)) for guess in (estimate, baseline))
    print(f"  held out   {len(truth):,} readings: RMSE {error:.2f}{unit} (the mean: {plain:.2f})")
    print(f"  coverage   {np.mean((lower <= truth) & (truth <= upper)):.1%} of the 95% intervals")


def daily_curves(weather, rng):
    print("RVR: temperature against hour, for each station and day")
    weather = weather.dropna(subset="temp")
    held_out = rng.random(len(weather)) < 0.15
    train, test = weather[~held_out], weather[held_out]
    data = train[["hour"]], train["temp"], train[DAY]
    fits = timed_fit(RVR(), *data)
    means = test.join(train.groupby(DAY)["temp"].mean().rename("mean"), on=DAY)["mean"]
    new = test[["hour"]], test[DAY]
    report(test["temp"], fits.predict(*new), means, *fits.predict_interval(*new), " °F")
    return check(fits, *data)


def monthly_tables(weather, rng):
    print("PPCA: four readings with their real gaps, for each station and month")
    readings, groups = weather[READINGS], weather[MONTH]
    print(f"  gaps       {readings.isna().sum().sum():,} real ones")
    held_out = (rng.random(readings.shape) < 0.05) & readings.notna().to_numpy()
    X = readings.mask(held_out)
    fits = timed_fit(PPCA(2, standardize=True), X, None, groups)
    by_month = X.groupby([groups[name] for name in MONTH])
    mean, deviation = (by_month.transform(name).to_numpy() for name in ("mean", "std"))
    cells = readings.to_numpy(), fits.impute(X, groups), mean, *fits.impute_interval(X, groups)
    report(*((values / deviation)[held_out] for values in cells), " deviations")
    return check(fits, X, None, groups)


def check(fits, *data):
    reports = check_fit(fits, *data)
    print("  jax.grad   " + str(reports).replace("\n", "\n" + " " * 11), end="\n\n")
    return reports.ok


if __name__ == "__main__":
    warnings.simplefilter("ignore", NoiseWarning)  # the statuses are printed
    weather = pd.read_csv(Path(__file__).with_name("nyc_weather_2013.csv"))
    rng = np.random.default_rng(0)
    raise SystemExit(not all([daily_curves(weather, rng), monthly_tables(weather, rng)]))
