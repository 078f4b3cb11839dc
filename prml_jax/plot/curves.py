"""A regression or classification against its data."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.base import is_classifier, is_regressor

from prml_jax.data.arrays import numeric
from prml_jax.plot import style
from prml_jax.plot.style import ACCENT, DATA, FAINT, MODEL, literal

GRID = 256
MOST_BARS = 300


class Points(NamedTuple):
    """Rows, and what the user's own types say about how to label them."""

    X: np.ndarray
    y: np.ndarray
    x_kind: str
    y_name: str

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, like: tuple[Any, Any], target: int) -> "Points":
        """`like` is X and y as the user passed them."""
        if not is_classifier(model):
            y = np.asarray(numeric(y, "y"), float).reshape(len(y), -1)[:, target]
        if len(X) != len(y):
            raise ValueError(f"X has {len(X)} rows, but y has {len(y)}")
        name = like[1].columns[target] if hasattr(like[1], "columns") else None
        name = name or getattr(like[1], "name", None) or "y"
        return cls(np.asarray(X, float), np.asarray(y), style.column_kind(like[0]), str(name))


def fit(
    model: Any, X: Any, y: Any, *, coverage: float = 0.95, target: int = 0, ax: Axes | None = None
) -> Axes:
    """The predictions over the data, with their interval and the relevance vectors.

    With several input columns, predicted is drawn against observed. A classifier shows
    probabilities. `target` chooses a column of y.
    """
    if not (is_regressor(model) or is_classifier(model)):
        raise ValueError(f"plot.fit takes one regressor or classifier, not {type(model).__name__}")
    points = Points.of(model, model._query(X).data.X, y, (X, y), target)
    ax = style.prepared(ax)
    key = draw_fit(ax, model, points, coverage, target)
    style.legend(ax, key.values(), key)
    return ax


def draw_fit(ax: Axes, model: Any, points: Points, coverage: float, target: int) -> dict[str, Any]:
    """Returns what was drawn, by its name in a legend."""
    if is_classifier(model):
        return (_class_curves if points.X.shape[1] == 1 else _class_strips)(ax, model, points)
    return (_curve if points.X.shape[1] == 1 else _parity)(ax, model, points, coverage, target)


def as_input(model: Any, X: np.ndarray) -> Any:
    names = model._schema.names
    return X if names is None else pd.DataFrame(X, columns=names)


def _predictions(model: Any, X: np.ndarray, coverage: float, target: int) -> list[np.ndarray]:
    table = as_input(model, X)
    answers = (model.predict(table), *model.predict_interval(table, coverage))
    return [answer.reshape(len(X), -1)[:, target] for answer in answers]


def _grid(ax: Axes, model: Any, points: Points) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Inputs that span the data, their positions on the axis, and the data's positions."""
    ax.set_xlabel(literal((model._schema.names or ["x"])[0]))
    grid = np.linspace(points.X.min(), points.X.max(), GRID)
    return grid[:, None], *(style.along(ax, x, points.x_kind) for x in (grid, points.X[:, 0]))  # type: ignore[return-value]


def _relevant_rows(model: Any, X: np.ndarray, target: int) -> np.ndarray:
    """The rows of X that are relevance vectors: none, unless X is the training data."""
    if not hasattr(model, "relevance_vectors_"):
        return np.zeros(0, int)
    rows, vectors = model.relevance_, model.relevance_vectors_
    if isinstance(rows, list):
        rows, vectors = rows[target], vectors[target]
    slack = 1e-5 * np.ptp(X, axis=0)  # a float32 fit has rounded them
    same = (rows < len(X)).all() and (abs(X[rows] - vectors) <= slack).all()
    return rows if same else rows[:0]


def _observations(ax: Axes, x: np.ndarray, y: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
    key = {"observed": ax.scatter(x, y, color=DATA, zorder=3, **style.dots(len(x)))}
    if len(rows):
        key["relevance vector"] = ax.scatter(
            x[rows], y[rows], s=70, facecolors="none", edgecolors=ACCENT, lw=1.4, zorder=5
        )
    return key


def _curve(ax: Axes, model: Any, points: Points, coverage: float, target: int) -> dict[str, Any]:
    grid, across, x = _grid(ax, model, points)
    mean, lower, upper = _predictions(model, grid, coverage, target)
    ax.set_ylabel(literal(points.y_name))
    return {
        "prediction": ax.plot(across, mean, color=MODEL, lw=1.8, zorder=4)[0],
        f"{100 * coverage:g}% interval": ax.fill_between(
            across, lower, upper, color=MODEL, alpha=0.17, lw=0
        ),
        **_observations(ax, x, points.y, _relevant_rows(model, points.X, target)),
    }


def _parity(ax: Axes, model: Any, points: Points, coverage: float, target: int) -> dict[str, Any]:
    mean, lower, upper = _predictions(model, points.X, coverage, target)
    ax.set(xlabel=literal(f"predicted {points.y_name}"), ylabel=literal(points.y_name))
    some = np.argsort(mean)[np.unique(np.linspace(0, len(mean) - 1, MOST_BARS).astype(int))]
    ends = [mean.min(), mean.max()]
    return {
        "prediction": ax.plot(ends, ends, color=MODEL, lw=1.4, zorder=4)[0],
        f"{100 * coverage:g}% interval": ax.vlines(
            mean[some], lower[some], upper[some], color=MODEL, alpha=0.3, lw=1.5, zorder=4
        ),
        **_observations(ax, mean, points.y, _relevant_rows(model, points.X, target)),
    }


def _class_curves(ax: Axes, model: Any, points: Points) -> dict[str, Any]:
    grid, across, x = _grid(ax, model, points)
    key = {}
    for at, shares in enumerate(model.predict_proba(as_input(model, grid)).T):
        (line,) = ax.plot(across, shares, lw=1.8)
        own = x[points.y == model.classes_[at]]
        ax.plot(own, np.full(len(own), -0.05 * (at + 1)), "|", color=line.get_color(), ms=6)
        key[str(model.classes_[at])] = line
    ax.set(ylabel=literal(f"probability of {points.y_name}"), yticks=[0, 0.25, 0.5, 0.75, 1])
    return key


def _class_strips(ax: Axes, model: Any, points: Points) -> dict[str, Any]:
    own = pd.Index(model.classes_).get_indexer(pd.Index(points.y))
    shares = model.predict_proba(as_input(model, points.X))[own >= 0]
    own = own[own >= 0]
    given, right = shares[np.arange(len(own)), own], shares.argmax(1) == own
    height = own + np.random.default_rng(0).uniform(-0.25, 0.25, len(own))
    ax.set_yticks(range(len(model.classes_)), map(literal, model.classes_))
    ax.set(xlabel="probability given to the true class", ylabel=literal(points.y_name))
    ax.set_xlim(-0.02, 1.02)
    ax.grid(axis="y", color=FAINT, lw=0.5)
    return {
        name: ax.scatter(given[rows], height[rows], color=colour, **style.dots(len(own)))
        for name, rows, colour in (("right", right, MODEL), ("wrong", ~right, ACCENT))
    }
