"""Latent models: where the rows lie, what the components are, and how much they explain."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from prml_jax.plot import style
from prml_jax.plot.style import ACCENT, MODEL, literal

MOST_CLASSES = 10
MOST_NAMES = 20


def latent(model: Any, X: Any, *, color: Any = None, ax: Axes | None = None) -> Axes:
    """Each row's first two latent coordinates, or its only one against its number.

    `color` has a number or a label for each row. A mixture's clusters each have their own latent
    space, so its rows are drawn on the principal plane of the data and coloured by cluster.
    """
    _attribute(model, "loadings_")
    if hasattr(model, "predict_proba"):
        filled = np.asarray(model.impute(X))
        centred = (filled - filled.mean(0)) / model.scale_
        coordinates = centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T
        color = (
            pd.Series(model.predict(X), dtype="category", name="cluster")
            if color is None
            else color
        )
        names = ["principal axis 1", "principal axis 2"]
    else:
        coordinates, names = np.asarray(model.transform(X))[:, :2], ["component 1", "component 2"]
    if coordinates.shape[1] == 1:
        coordinates = np.column_stack([np.arange(len(coordinates)), coordinates])
        names = ["row", names[0]]
    ax = style.prepared(ax)
    ax.set(xlabel=names[0], ylabel=names[1])
    _scatter(ax, _within_view(ax, coordinates), color)
    return ax


def _within_view(ax: Axes, points: np.ndarray) -> np.ndarray:
    """Brings the few points that would squash all others to the edge, where they are marked."""
    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    far = ((points < 2 * low - high) | (points > 2 * high - low)).any(1)
    if not far.any():
        return points
    near = points[~far]
    margin = 0.05 * np.ptp(near, axis=0)
    points = points.clip(near.min(0) - margin, near.max(0) + margin)
    ax.plot(*points[far].T, "x", color=ACCENT)
    note = f"× {far.sum():,} far outside, drawn at the edge"
    ax.set_title(note, loc="right", color=ACCENT, fontsize="small")
    return points


def _scatter(ax: Axes, points: np.ndarray, color: Any) -> None:
    dots = style.dots(len(points))
    if color is None:
        ax.scatter(*points.T, color=MODEL, **dots)
        return
    values = pd.Series(color)
    if len(values) != len(points):
        raise ValueError(f"X has {len(points)} rows, but color has {len(values)}")
    # In a sorted table, the last label would hide the others.
    order = np.random.default_rng(0).permutation(len(points))
    (x, y), values = points[order].T, values.iloc[order]
    if values.dtype.kind in "iuf":
        drawn = ax.scatter(x, y, c=values.to_numpy(float), **dots)
        bar = ax.figure.colorbar(drawn, ax=ax, label=literal(values.name or ""))
        bar.solids.set_alpha(1)  # type: ignore[union-attr]
        return
    codes, labels = pd.factorize(values, sort=True, use_na_sentinel=False)
    if len(labels) > MOST_CLASSES:
        raise ValueError(f"color has {len(labels):,} labels, but {MOST_CLASSES} is the most")
    drawn = ax.scatter(x, y, c=codes, cmap="tab10", vmin=-0.5, vmax=9.5, **dots)
    handles = drawn.legend_elements(num=list(range(len(labels))), alpha=1)[0]
    style.legend(ax, handles, labels, values.name)


def loadings(model: Any, *, ax: Axes | None = None) -> Axes:
    """W as a heat map, with a row for each column of the data. A mixture's are side by side."""
    W = _attribute(model, "loadings_")
    # Factor analysis is fitted to columns in any units, and the largest would fill the scale.
    if rescaled := hasattr(model, "uniquenesses_"):
        W = W / np.sqrt(np.diag(model.get_covariance()))[:, None]
    titles = [str(m + 1) for m in range(W.shape[-1])]
    ax = style.prepared(ax)
    ax.set_xlabel("component" if W.ndim == 2 else "cluster: component")
    if W.ndim == 3:
        titles = [f"{cluster}: {title}" for cluster in range(len(W)) for title in titles]
        W = np.hstack(list(W))
    limit = abs(W).max() or 1
    image = ax.imshow(
        W, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
    )
    ax.figure.colorbar(image, ax=ax, label="standardised loading" if rescaled else "loading")
    names = model._schema.names or range(len(W))
    for axis, labels in ((ax.xaxis, titles), (ax.yaxis, names)):
        step = -(-len(labels) // MOST_NAMES)
        axis.set_ticks(range(0, len(labels), step), map(literal, labels[::step]))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if len(W) <= MOST_NAMES and W.shape[1] <= 8:
        for (row, column), value in np.ndenumerate(W):
            ink = "white" if abs(value) > 0.6 * limit else "black"
            ax.text(column, row, f"{value:.3g}", ha="center", va="center", color=ink, size="small")
    return ax


def explained_variance(model: Any, *, ax: Axes | None = None) -> Axes:
    """Each component's share of the model's variance, and the running total."""
    shares = _attribute(model, "explained_variance_ratio_")
    if shares.ndim != 1:
        raise ValueError("a mixture has no single explained variance to draw")
    ax, numbers = style.prepared(ax), np.arange(1, len(shares) + 1)
    bars = ax.bar(numbers, shares, 0.6, color=MODEL)
    (total,) = ax.plot(numbers, shares.cumsum(), "o-", color=ACCENT, ms=4, clip_on=False)
    for number, share in zip(numbers, shares if len(shares) <= 10 else (), strict=False):
        inside = share > 0.08  # above a tall bar, the running total is in the way
        place = {"va": "center", "color": "white"} if inside else {"va": "bottom"}
        ax.text(int(number), share / 2 if inside else share, f"{share:.1%}", place, ha="center")
    ax.set(xlabel="component", ylabel="share of the variance", ylim=(0, 1.05))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    style.legend(ax, [bars, total], ["each", "running total"])
    return ax


def _attribute(model: Any, name: str) -> np.ndarray:
    if not hasattr(model, name):
        raise ValueError(f"this picture needs one fitted model with {name}; got {model!r}")
    return np.asarray(getattr(model, name))
