"""Merging results into a table's own columns without disturbing them."""

from collections.abc import Iterable
from itertools import chain, count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import as_text, matches
from .columns import parse_column
from .numerals import EITHER_WAY
from .table import Table, folded


def free_names(table: Table, wanted: Iterable[str]) -> list[str]:
    """Each name, or name_2, name_3 and so on where it is taken."""
    taken, names = set(map(folded, table.header + table.names)), []
    for name in wanted:
        candidates = chain([name], (f"{name}_{number}" for number in count(2)))
        names.append(next(each for each in candidates if folded(each) not in taken))
        taken.add(folded(names[-1]))
    return names


def new_column(table: Table, values: np.ndarray) -> pa.ChunkedArray:
    if np.shape(values) != (len(table),):
        raise ValueError(f"expected one value for each of {len(table)} rows: {np.shape(values)}")
    return pa.chunked_array([pa.array(np.asarray(values), from_pandas=True)])  # NaN becomes null


def filled_column(
    table: Table, position: int, estimates: np.ndarray, decimal: str | None
) -> pa.ChunkedArray:
    """The column with estimates in its gaps: as floats, or as text if given a decimal mark."""
    column = table.columns[position]
    values, kind, own_decimal = parse_column(table, position)
    gaps = np.isnan(values) & new_column(table, estimates).is_valid().to_numpy()
    if not gaps.any():
        return column
    if kind != "number":
        problem = f"a missing {kind} value cannot be filled; leave the column out of --columns"
        raise table.error(gaps.argmax(), position, problem)
    if decimal is None:
        floats = new_column(table, np.where(gaps, estimates, values))
        return floats.cast(column.type) if pa.types.is_floating(column.type) else floats
    fills = as_text(new_column(table, np.where(gaps, estimates, np.nan)), own_decimal or decimal)
    return pc.coalesce(fills, as_text(column, decimal))


def typed_if_lossless(text: pa.ChunkedArray, decimal: str | None) -> pa.ChunkedArray:
    """Numbers, if every cell is blank or a number in its plainest spelling; else the text."""
    cells = pc.if_else(pc.equal(text, ""), None, text)
    if decimal == "," and not matches(cells, r"\.").any():
        cells = pc.replace_substring(cells, ",", ".")
    elif decimal != "." and matches(cells, EITHER_WAY).any():
        return text
    for kind in (pa.int64(), pa.float64()):
        try:
            cells[:1000].cast(kind)  # failing in bulk is slow
            typed = cells.cast(kind)
        except pa.ArrowInvalid:
            continue
        plainest = as_text(typed)
        with_zero = pc.binary_join_element_wise(plainest, ".0", "")
        same = pc.or_(pc.equal(cells, plainest), pc.equal(cells, with_zero))
        if plainest.null_count == cells.null_count and pc.all(same).as_py():
            return typed
    return text
