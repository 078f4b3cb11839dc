"""What the pictures share: colours, bare axes, and text that is never read as mathematics."""

import datetime
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

MODEL, ACCENT, DATA, FAINT = "#0072b2", "#d55e00", "#333333", "#bbbbbb"


def literal(text: object) -> str:
    return str(text).replace("$", r"\$")


def group_name(label: Hashable, names: Sequence[Hashable]) -> str:
    """Such as "site north, day 3", or the label alone where its columns have no names."""
    parts = label if isinstance(label, tuple) else (label,)
    if len(names) == len(parts) and all(names):
        parts = tuple(f"{name} {part}" for name, part in zip(names, parts, strict=True))
    return literal(", ".join(map(str, parts)))


def prepared(ax: Axes | None) -> Axes:
    ax = ax or plt.subplots(figsize=(7, 4.4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def dots(count: int) -> dict[str, Any]:
    """Scatter options under which a crowd stays legible, and small as a vector file."""
    size = float(np.clip(400 / max(count, 1) ** 0.5, 2, 14))
    return {"s": size, "alpha": 0.85 if count < 2000 else 0.5, "lw": 0, "rasterized": count > 5000}


def legend(ax: Axes, handles: Iterable, labels: Iterable, title: object = None) -> None:
    """Above the axes, where it hides nothing."""
    made = ax.legend(
        list(handles),
        [literal(label) for label in labels],
        title=None if title is None else literal(title),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=5,
        frameon=False,
        fontsize="small",
        columnspacing=1.2,
        handletextpad=0.4,
        alignment="left",
    )
    for handle in made.legend_handles:
        if hasattr(handle, "set_sizes"):
            handle.set(sizes=[30], alpha=1)  # type: ignore[union-attr]


def column_kind(values: Any) -> str:
    """NumPy's code for the first column's type: "M" for dates, and "m" for durations."""
    column = values[next(iter(values.columns))] if hasattr(values, "columns") else values
    if not hasattr(getattr(column, "dtype", None), "kind"):
        column = np.asarray(column) if hasattr(column, "__array__") else np.zeros(0)
    return column.dtype.kind


def along(ax: Axes, values: np.ndarray, kind: str) -> np.ndarray:
    """Positions on the x axis for a column that models see as seconds if it holds times."""
    if kind == "M":
        locator = matplotlib.dates.AutoDateLocator(minticks=3, maxticks=7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator))
        ax.set_xmargin(0.02)  # a tick past the data would put the next day in the corner
        return matplotlib.dates.date2num(np.datetime64(0, "s")) + values / 86400
    if kind == "m":
        ax.xaxis.set_major_formatter(FuncFormatter(_clock))
        return values / 3600
    return values


def _clock(hours: float, _: int) -> str:
    text = str(datetime.timedelta(seconds=round(abs(hours) * 3600))).removesuffix(":00")
    return f"−{text}" if hours < 0 else text
