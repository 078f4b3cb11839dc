"""A control chart: which rows a latent model finds surprising, and in which column."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from prml_jax.data.parameters import SHARE, require
from prml_jax.plot import style
from prml_jax.plot.style import ACCENT, FAINT, MODEL, literal

MOST_LABELS = 5
LEAST_SHOWN = 1e-12  # or one gross row would squash the rest


def control_chart(model: Any, X: Any, *, level: float = 0.01, ax: Axes | None = None) -> Axes:
    """Each row's p-value from `diagnose`, in order. The worst alarms name their columns."""
    require("level", level, SHARE)
    if not hasattr(model, "diagnose"):
        raise ValueError(f"a control chart needs a latent model, not a {type(model).__name__}")
    found = model.diagnose(X).reset_index(drop=True)
    shown, alarms = found["p_value"].clip(LEAST_SHOWN), found["p_value"] < level
    ax = style.prepared(ax)
    ax.scatter(found.index, shown, c=np.where(alarms, ACCENT, MODEL), **style.dots(len(found)))
    ax.axhline(level, color=FAINT, zorder=0)
    for row, column in found[alarms].nsmallest(MOST_LABELS, "p_value")["worst_column"].items():
        ax.annotate(literal(column), (row, shown[row]), (4, 0), textcoords="offset points")
    ax.set(xlabel="row", ylabel="p-value", yscale="log")
    ax.yaxis.set_inverted(True)
    ax.set_title(f"{alarms.sum():,} of {len(found):,} rows under {level:g}", loc="right")
    return ax
