"""Group labels: telling the datasets of a long table apart."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from prml_jax.data.arrays import as_frame


def _columns(groups: Any) -> list[tuple[Hashable, pd.Series]]:
    groups = as_frame(groups)
    if isinstance(groups, pd.DataFrame):
        return list(groups.items())
    if hasattr(groups, "columns"):
        return [(name, pd.Series(np.asarray(groups[name]))) for name in groups.columns]
    if isinstance(groups, str) or not hasattr(groups, "__len__"):
        raise ValueError(f"groups must hold a label for each row, got {groups!r}")
    name = getattr(groups, "name", None) or None
    if isinstance(groups, list | tuple | range | pd.Series | pd.Index):
        return [(name, pd.Series(groups))]
    array = np.asanyarray(groups)  # a masked label is a missing one
    return [(name, pd.Series(column)) for column in array.reshape(len(array), -1).T]


def split_groups(groups: Any, n_rows: int) -> tuple[Int[np.ndarray, " rows"], pd.Index]:
    """Each row's group as a number, and the labels in order of first appearance.

    Several columns give tuples as labels.
    """
    columns = _columns(groups)
    codes = np.zeros(n_rows, np.int64)
    for name, column in columns:
        if len(column) != n_rows:
            raise ValueError(f"X has {n_rows} rows, but groups has {len(column)} labels")
        own, distinct = pd.factorize(column)
        if (own < 0).any():
            where = "" if name is None else f" in column {name!r}"
            raise ValueError(f"the group label{where} is missing at row {own.argmin()}")
        codes = own if len(columns) == 1 else pd.factorize(codes * len(distinct) + own)[0]

    # Codes count up as labels appear, so each new maximum is a first appearance.
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    parts = [pd.Index(column.iloc[firsts], tupleize_cols=False).rename(n) for n, column in columns]
    return codes, parts[0] if len(parts) == 1 else pd.MultiIndex.from_arrays(parts)
