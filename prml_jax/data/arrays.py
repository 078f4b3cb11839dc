"""Whatever users pass as numbers, as a numeric array or an error that names the cell."""

import datetime
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy import sparse

DATES = (datetime.date, np.datetime64, pd.Period)
DURATIONS = (datetime.timedelta, np.timedelta64)


def as_frame(values: Any) -> Any:
    """An Arrow table, whose `columns` are values and not labels, as a pandas frame."""
    return values.to_pandas() if hasattr(values, "column_names") else values


def column_names(values: Any) -> list[str] | None:
    """A frame's column labels as text, unless they are only its positions."""
    names = list(getattr(values, "column_names", None) or getattr(values, "columns", ()))
    return None if names == list(range(len(names))) else [str(name) for name in names]


def time_zones(values: Any) -> dict[str, bool] | None:
    """Whether each column of dates has a zone. One without is read as if it were UTC."""
    if not hasattr(values, "columns"):
        return None
    values, zoned = as_frame(values), {}
    for at, (name, dtype) in enumerate(zip(values.columns, values.dtypes, strict=True)):
        if getattr(dtype, "kind", "O") in "MO" and len(values):
            column = (
                values.iloc[:, at].dropna()
                if hasattr(values, "iloc")
                else values[name].drop_nulls()
            )
            if isinstance(first := next(iter(column.head(1)), None), DATES):
                zoned[str(name)] = getattr(first, "tzinfo", None) is not None
    return zoned or None


def column_label(names: list[str] | None, column: int) -> str:
    return f"column {column}" if names is None else f"column {names[column]!r}"


def on_accelerator(values: Any) -> bool:
    return isinstance(values, jax.Array) and any(d.platform != "cpu" for d in values.devices())


def numeric(values: Any, name: str) -> np.ndarray:
    """`values` as an array of numbers, with NaN for missing ones and seconds for times.

    A numeric array is not copied, and one on an accelerator stays there.
    """
    if sparse.issparse(values):
        raise TypeError(f"{name} is sparse, which is not supported: pass {name}.toarray()")
    if on_accelerator(values):
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, numeric(values.data, name))
    if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        values = [numeric(row, name) for row in values]
    if hasattr(values, "columns"):
        return _from_frame(as_frame(values), name)
    if isinstance(getattr(values, "dtype", None), pd.PeriodDtype):
        values = pd.PeriodIndex(values).to_timestamp()
    if isinstance(values, pd.Series | pd.Index) and values.dtype.kind == "M":
        values = pd.DatetimeIndex(values).to_numpy("datetime64[us]")
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"the rows of {name} have unequal lengths") from None
    match array.dtype.kind:
        case "b" | "i" | "u" | "f":
            return array
        case "c":
            raise ValueError(f"Complex data not supported, but {name} is complex")
        case "M" | "m":
            # Months and years vary in length, so they become a fixed unit before subtracting.
            unit = "ns" if np.datetime_data(array.dtype)[0] == "ns" else "us"
            array = array.astype(f"{array.dtype.kind}8[{unit}]")
            return (array - np.zeros((), array.dtype)) / np.timedelta64(1, "s")
    return _from_objects(array.astype(object, order="C"), name)


def _from_frame(frame: Any, name: str) -> np.ndarray:
    if isinstance(frame, pd.DataFrame):
        if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(frame.dtypes)):
            return frame.to_numpy()
        columns = list(frame.items())
    else:
        columns = [(column, frame[column]) for column in frame.columns]
    table = np.empty((len(frame), len(columns)))
    for position, (label, column) in enumerate(columns):
        table[:, position] = numeric(column, f"column {label!r} of {name}")
    return table


def _seconds(times: np.ndarray, name: str) -> np.ndarray | None:
    """A column of date or duration objects in seconds, or None if it holds anything else."""
    kinds = set(map(type, times[~pd.isna(times)]))
    if kinds and all(issubclass(kind, DURATIONS) for kind in kinds):
        return numeric(pd.to_timedelta(times), name)
    if kinds and all(issubclass(kind, DATES) for kind in kinds):
        starts = [time.start_time if isinstance(time, pd.Period) else time for time in times]
        return numeric(pd.to_datetime(starts, utc=True), name)
    return None


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    if pd.api.types.infer_dtype(array.ravel()) not in ("floating", "integer", "empty"):
        for column in array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1).T:
            if (seconds := _seconds(column, name)) is not None:
                column[:] = seconds
            for at, value in enumerate(column):
                if isinstance(value, np.datetime64 | np.timedelta64) and not pd.isna(value):
                    column[at] = repr(value)  # among numbers, NumPy would take its ticks for one
    array = np.where(pd.isna(array), np.nan, array)
    try:
        return array.astype(float)
    except (ValueError, TypeError):
        for place, value in np.ndenumerate(array):
            try:
                float(value)
            except (ValueError, TypeError):
                if isinstance(value, dict):  # scikit-learn's contract wants Python's own error
                    raise
                axes = ("dataset", "row", "column")[3 - max(array.ndim, 2) :]
                where = ", ".join(f"{axis} {at}" for axis, at in zip(axes, place, strict=False))
                raise ValueError(f"{name} holds {value!r} at {where}: not a number") from None
        raise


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
