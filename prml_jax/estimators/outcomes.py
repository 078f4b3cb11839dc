"""What came of each fit, and the warnings and explanations that follow from it."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from sklearn.exceptions import ConvergenceWarning

from prml_jax.estimators.inputs import column_label
from prml_jax.iterate import Info, Status


class NoiseWarning(UserWarning):
    """A fit is usable, but its noise estimate, and so its error bars, should not be trusted."""


class Shift(NamedTuple):
    """What was subtracted in float64 before rounding to float32. Zero for a float64 fit."""

    inputs: Float[np.ndarray, " D"]
    targets: Float[np.ndarray, ""] | None = None


class Outcome(NamedTuple):
    """One fit. `training` holds the rows that a model's intervals need, if any.

    `has_class` says whether the dataset has a row of the class that this fit is for.
    """

    model: Any
    info: Info
    shift: Shift
    training: Any = None
    has_class: Any = None


_WARNINGS = {
    Status.ITERATION_LIMIT: (
        ConvergenceWarning,
        "reached max_iter before converging; raise max_iter or tol",
    ),
    Status.NOISE_AT_FLOOR: (
        NoiseWarning,
        "left no residual beyond rounding, so the noise is at its floor",
    ),
    Status.NOISE_UNDETERMINED: (
        NoiseWarning,
        "left too few degrees of freedom, so the noise is undetermined",
    ),
}


def is_usable(statuses: Int[np.ndarray, " B"]) -> np.ndarray:
    return statuses <= Status.NOISE_UNDETERMINED


def worst(statuses: Int[np.ndarray, "B T"]) -> Int[np.ndarray, " B"]:
    """One status for all the targets of each dataset."""
    highest = statuses.max(1)
    unconverged = (statuses == Status.ITERATION_LIMIT).any(1)
    return np.where(unconverged & is_usable(highest), Status.ITERATION_LIMIT, highest)


def warn_of(
    statuses: Int[np.ndarray, " fits"], stacklevel: int, texts: Mapping[Status, str] | None = None
) -> None:
    """One warning for each status that calls for one, with a count, in a model's own `texts`."""
    counts = np.bincount(statuses, minlength=len(Status))
    for status, (category, text) in _WARNINGS.items():
        if counts[status]:
            subject = (
                "the fit" if len(statuses) == 1 else f"{counts[status]} of {len(statuses)} fits"
            )
            warnings.warn(
                f"{subject} {(texts or {}).get(status, text)}", category, stacklevel=stacklevel + 1
            )


def first_bad_cell(
    values: np.ndarray,
    bad: np.ndarray,
    name: str,
    rows: Int[np.ndarray, " N"] | None = None,
    columns: list[str] | None = None,
) -> str | None:
    """A sentence on the first of `values` that is `bad`, if there is one."""
    if not bad.any():
        return None
    row, *column = np.unravel_index(int(bad.argmax()), bad.shape)
    what = "NaN" if np.isnan(values[row, *column]) else "infinity"
    where = f", {column_label(columns, int(column[0]))}" if column else ""
    return f"{name} holds {what} at row {row if rows is None else rows[row]}{where}"
