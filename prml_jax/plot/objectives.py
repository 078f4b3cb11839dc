"""An objective along a fit's iterations, and along a line through its parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from prml_jax.check.report import Report
from prml_jax.check.surface import arithmetic
from prml_jax.plot import style
from prml_jax.plot.style import ACCENT, DATA, MODEL

STEPS = np.linspace(-1, 2, 61)  # the candidate is at 0, and the optimum at 1
REACH = 0.1


def convergence(history: Any, *, ax: Axes | None = None) -> Axes:
    """How far each iteration's objective lies below the best, on a logarithmic scale.

    `history` is an array, the result of `ppca.fit` or `rvm.fit` with `history=`, or its `info`.
    A mapping from names to those compares them, against the best of all.
    """
    named = history if isinstance(history, Mapping) else {"": history}
    runs = {name: _recorded(run) for name, run in named.items()}
    best = max(np.nanmax(values) for values in runs.values())
    gaps = [best - values for values in runs.values()]
    smallest = min((value for gap in gaps for value in gap if value > 0), default=1)
    ax = style.prepared(ax)
    lines = [
        ax.plot(np.arange(1, len(gap) + 1), gap, "o-" if len(gap) <= 50 else "-", ms=4)[0]
        for gap in gaps
    ]
    # Linear near zero, so that the best iteration, whose gap has no logarithm, is drawn too.
    ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(smallest)))
    ax.set_ylim(bottom=-smallest / 20)
    ax.set(xlabel="iteration", ylabel="objective below its best")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if named is history:
        style.legend(ax, lines, runs)
    return ax


def _recorded(run: Any) -> np.ndarray:
    values = np.asarray(getattr(getattr(run, "info", run), "history", run), float)
    if values.ndim != 1 or not np.isfinite(values).any():
        raise ValueError("history must hold one fit's objective at each step: fit with history=100")
    return values[: np.flatnonzero(np.isfinite(values))[-1] + 1]


def objective_slice(
    objective: Callable[[PyTree], Any],
    params: PyTree,
    report: Report | None = None,
    *,
    direction: PyTree = None,
    ax: Axes | None = None,
) -> Axes:
    """The objective along a line through `params`, with its tangent there from autodiff.

    The line takes `direction`, a pytree like `params`. Otherwise it runs to the optimum in a
    failed `report` of `check_maximum`, or else uphill, by a tenth of each entry's size a step.
    """
    params = jax.tree.map(np.asarray, params)
    to_optimum = direction is None and report is not None and not report.ok
    to_optimum = to_optimum and report.optimum is not None  # type: ignore[union-attr]
    with arithmetic(all(leaf.dtype != np.float32 for leaf in jax.tree.leaves(params))):
        value, gradient = jax.jit(jax.value_and_grad(objective))(params)
        if to_optimum:
            direction = jax.tree.map(np.subtract, report.optimum, params)  # type: ignore[union-attr]
        elif direction is None:
            direction = jax.tree.map(_uphill, params, gradient)
        steps = STEPS if to_optimum else np.linspace(-1, 1, len(STEPS))
        line = jax.tree.map(
            lambda at, way: (at + np.multiply.outer(steps, way)).astype(at.dtype), params, direction
        )
        gains = np.asarray(jax.lax.map(objective, line) - value)
        slope = sum(map(float, jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction))))

    ax, near = style.prepared(ax), np.array([-0.4, 0.4])
    key: dict[str, Any] = {
        "objective": ax.plot(steps, gains, color=MODEL, lw=1.8)[0],
        "tangent from autodiff": ax.plot(near, slope * near, "--", color=ACCENT)[0],
        "candidate": ax.plot(0, 0, "o", color=ACCENT)[0],
    }
    if to_optimum:
        key["optimum"] = ax.plot(1, np.interp(1, steps, gains), "*", color=DATA, ms=11)[0]
    blamed = f"; look at {', '.join(report.blamed)}" if report is not None and report.blamed else ""
    ax.set_xlabel(style.literal(f"step{' towards the optimum' if to_optimum else ''}{blamed}"))
    ax.set_ylabel("gain in the objective")
    style.legend(ax, key.values(), key)
    return ax


def _uphill(leaf: np.ndarray, gradient: Any) -> np.ndarray:
    return REACH * np.copysign(np.where(leaf == 0, abs(leaf).max(initial=0) or 1, leaf), gradient)
