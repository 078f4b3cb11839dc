"""Pooled fits beside unpooled ones and a spline mixed model: `python -m bench.pooling`.

The sets are those of `bench.curves`. A sixth of each group's rows are held out at random.
"""

import argparse
import warnings

import numpy as np
from scipy.interpolate import BSpline

from bench import curves
from bench.tables import print_header, print_row
from bench.timing import timed
from prml_jax import GPR, RVR, fit_many

MOST_SPLINES = 8


def splits(name, how):
    """Each has every group once. Small sets are split several times."""
    groups = curves.groups_of(name)
    for seed in range(1 if how == "ahead" else min(-(-curves.FEWEST_CURVES // len(groups)), 6)):
        rng, parts = np.random.default_rng(seed), []
        for x, y in map(np.transpose, groups):
            if how == "dropout":
                out = (x >= np.quantile(x, 0.75)) & (rng.random() < 0.3)
            else:
                out = curves.held_out(rng, x, how)
            parts.append((x[~out, None], y[~out], x[out, None], y[out]))
        yield [list(part) for part in zip(*parts, strict=True)]


def ours(model, pool):
    def answers(X, y, new):
        fits = fit_many(model, X, y, pool=pool, progress=False)
        return [np.concatenate(part) for part in (fits.predict(new), *fits.predict_interval(new))]

    return answers


def mixed_model(X, y, new):
    """Cubic splines with knots at quantiles, and a random intercept and slope, by REML."""
    from statsmodels.regression.mixed_linear_model import MixedLM

    (x, groups), (points, owners) = (
        (np.concatenate(part)[:, 0], np.repeat(np.arange(len(part)), list(map(len, part))))
        for part in (X, new)
    )
    inner = np.quantile(np.unique(x), np.linspace(0, 1, min(MOST_SPLINES, len(set(x)) - 1) - 2))
    knots, t = np.pad(inner, 3, "edge"), np.concatenate(y)

    def designs(at):
        splines = BSpline.design_matrix(at, knots, 3, extrapolate=True).toarray()
        return splines, np.column_stack([np.ones_like(at), (at - x.mean()) / x.std()])

    (fixed, random), (new_fixed, new_random) = designs(x), designs(points)
    warnings.simplefilter("ignore")  # its import turns its own on again
    fit = MixedLM(t / t.std(), fixed, groups, random).fit(method=["lbfgs", "powell"])
    effects = np.array([np.asarray(fit.random_effects[group]) for group in range(len(X))])
    mean = t.std() * (new_fixed @ fit.fe_params + (new_random * effects[owners]).sum(1))
    return mean, np.nan * mean, np.nan * mean


def measure(method, name, how):
    """RMSE, coverage and interval score."""
    each = [(*method(X, y, new), np.concatenate(t)) for X, y, new, t in splits(name, how)]
    mean, lower, upper, t = map(np.concatenate, zip(*each, strict=True))
    misses = np.maximum(lower - t, 0) + np.maximum(t - upper, 0)
    return (
        np.sqrt(np.mean((mean - t) ** 2)),
        np.mean(misses == 0),
        np.mean(upper - lower + 40 * misses),
    )


def ratios(name, how):
    gpr, rvr = (
        [measure(ours(model, pool), name, how) for pool in (False, True)]
        for model in (GPR(), RVR())
    )
    mixed = measure(mixed_model, name, how)[0]
    return (
        gpr[1][0] / gpr[0][0],
        rvr[1][0] / rvr[0][0],
        mixed / gpr[0][0],
        gpr[1][1],
        gpr[1][2] / gpr[0][2],
    )


def show(name, row):
    print_row(name, *(f"{x:.2f}" for x in row[:3]), f"{row[3]:.1%}", f"{row[4]:.2f}")


def speed():
    print_header("groups of 12 rows", "`GPR()`", "pooled")
    for n_groups in (100, 1000, 10_000, 100_000):
        rng = np.random.default_rng(0)
        X = rng.uniform(0, 6, (n_groups, 12, 1))
        y = np.sin(X[..., 0]) + rng.normal(size=(n_groups, 1)) + 0.2 * rng.normal(size=X.shape[:2])
        calls = [
            lambda X=X, y=y, p=p: fit_many(GPR(), X, y, pool=p, progress=False)
            for p in (False, True)
        ]
        if n_groups == 100:
            [call() for call in calls]
        print_row(f"{n_groups:,}", *(f"{timed(call)[0]:.2f} s" for call in calls))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", choices=["random", "dropout", "ahead"], default="random")
    parser.add_argument("--speed", action="store_true", help="warm times, as the groups grow")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.speed:
        speed()
    else:
        print_header(
            "set", "pooled `GPR`", "pooled `RVR`", "mixed model", "covered", "interval score"
        )
        rows = []
        for name in curves.REAL:
            rows.append(ratios(name, options.held_out))
            show(name, rows[-1])
        show("mean", np.mean(rows, 0))
