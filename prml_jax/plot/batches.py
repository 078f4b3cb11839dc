"""The best and worst groups of a batch, and the population of a pooled one."""

import itertools
import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.base import is_classifier, is_regressor

from prml_jax.data.parameters import COUNT, require
from prml_jax.many.fits import Fits
from prml_jax.many.validation import cross_validate, figures
from prml_jax.plot import style
from prml_jax.plot.components import latent
from prml_jax.plot.curves import GRID, Points, as_input, draw_fit

GROUP_COLOURS = ("#d55e00", "#009e73", "#cc79a7", "#e69f00")
MEASURES = {"rmse": "RMSE", "error_rate": "error rate", "log_density": "log density"}


def groups(
    fits: Fits,
    X: Any,
    y: Any = None,
    groups: Any = None,
    *,
    n: int = 3,
    coverage: float = 0.95,
    target: int = 0,
) -> np.ndarray:
    """A new figure with the `n` groups of least held-out error above the `n` of most.

    The data are laid out as for `fit_many`. If they are as many as were fitted, the groups are
    cross-validated. A latent model shows each group's latent scatter. Returns the axes.
    """
    require("n", n, COUNT)
    estimator, query = fits.estimator, fits._query(X, groups)
    data, supervised = query.data, is_regressor(estimator) or is_classifier(estimator)
    seen = (query.chosen >= 0) & (query.chosen < len(fits.labels))
    if (data.ragged.sizes[seen] == fits._sizes[query.chosen[seen]]).all():
        table = cross_validate(fits, X, y, groups)
    else:
        table = figures([(fits, True)], X, y, groups)
    measure, scores = MEASURES[table.columns[0]], np.where(seen, table.iloc[:, 0], np.nan)
    order = np.argsort(scores if supervised else -scores, kind="stable")[
        : np.isfinite(scores).sum()
    ]
    if not len(order):
        raise ValueError("no group has rows enough to hold some out, so there is none to rank")
    n = min(n, -(-len(order) // 2))
    bands = {"best": order[:n], "worst": order[n:][::-1][:n]}
    targets = data.align(y, "y", lambda values, _: np.asarray(values)) if supervised else None

    figure, axes = plt.subplots(
        2, n, figsize=(3.1 * n + 0.6, 5.8), layout="constrained", squeeze=False
    )
    key: dict[str, Any] = {}
    for row, (band, members) in zip(axes, bands.items(), strict=True):
        for ax in row[len(members) :]:
            ax.set_visible(False)
        for rank, (ax, dataset) in enumerate(zip(row, members, strict=False)):
            label, rows = data.label(dataset), data.ragged.rows_of(dataset)
            model = fits[label]
            if targets is None:
                latent(model, as_input(model, data.X[rows]), ax=ax)
            else:
                points = Points.of(model, data.X[rows], targets[rows], (X, y), target)
                key |= draw_fit(style.prepared(ax), model, points, coverage, target)
            name = style.group_name(label, fits.labels.names)
            title = f"{textwrap.fill(name, 32)}\nheld-out {measure} {scores[dataset]:.3g}"
            title += f"\n{model.status_}"
            ax.set_title(title, loc="left", fontsize="medium")
            ax.set_ylabel(f"{band} of {len(order):,}\n{ax.get_ylabel()}" if rank == 0 else "")
    if key:
        labels = [style.literal(name) for name in key]
        place: Any = "outside lower center"
        figure.legend(key.values(), labels, loc=place, ncols=min(2 * n, 6), frameon=False)
    return axes


def population(
    fits: Fits,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    n: int = 4,
    coverage: float = 0.95,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """A pooled batch's curve with its interval for a new group, and `n` groups from low to high."""
    require("n", n, COUNT)
    shared, query = fits.population, fits._query(X, groups)
    data, ax = query.data, style.prepared(ax)
    points = Points.of(shared, data.X, data.align(y, "y"), (X, y), target)
    key = draw_fit(ax, shared, points, coverage, target)
    key["observed"].set(alpha=0.25, zorder=2)
    key = {"population": key.pop("prediction"), **key}
    if data.X.shape[1] == 1:
        residuals = (
            points.y - shared.predict(as_input(shared, data.X)).reshape(len(data.X), -1)[:, target]
        )
        known = np.flatnonzero([label in fits for label in data.labels] & (data.ragged.sizes > 0))
        known = known[np.argsort(data.ragged.sums(residuals)[known] / data.ragged.sizes[known])]
        grid = np.linspace(data.X.min(), data.X.max(), GRID)[:, None]
        places = np.unique(((np.arange(n) + 0.5) / n * len(known)).astype(int))[: len(known)]
        for dataset, colour in zip(known[places], itertools.cycle(GROUP_COLOURS)):
            label, rows = data.label(dataset), data.ragged.rows_of(dataset)
            curve = fits[label].predict(as_input(shared, grid)).reshape(GRID, -1)[:, target]
            across, x = (style.along(ax, x[:, 0], points.x_kind) for x in (grid, points.X[rows]))
            ax.scatter(x, points.y[rows], color=colour, zorder=5, **style.dots(len(rows)))
            (key[style.group_name(label, fits.labels.names)],) = ax.plot(
                across, curve, colour, lw=1.2
            )
    style.legend(ax, key.values(), key)
    return ax
