"""Columns as float64, and which columns to use when the user names none."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import CellError, as_text, is_number, matches, observed, present, spread
from .numerals import NUMBER_LIKE, TOO_LARGE, parse_numbers
from .options import TableError
from .suspects import ends_in_totals, first_code
from .table import Table, listed
from .times import TimeKind, looks_temporal, parse_times, typed_seconds

Kind = Literal["number", "boolean"] | TimeKind
BOOLEANS = pa.array(["false", "true", "no", "yes"])


class Numbers(NamedTuple):
    values: np.ndarray  # (rows, columns) float64, NaN where missing
    names: list[str]
    kinds: list[Kind]


class Parsed(NamedTuple):
    values: np.ndarray
    kind: Kind
    decimal: str | None = None


def numbers(
    table: Table, names: Sequence[str], expect: Sequence[str | None] | None = None
) -> Numbers:
    """The named columns. `expect` holds the kinds a model was fitted on; others are refused."""
    names = table.resolve(names)
    values = np.empty((len(table), len(names)))
    kinds = []
    for index, name in enumerate(names):
        column, kind, _ = parse_column(table, table.position(name))
        if expect and expect[index] not in (None, kind) and not np.isnan(column).all():
            raise TableError(
                f"column {name!r} holds {kind} values, but the model was fitted on "
                f"{expect[index]} values"
            )
        if kind == "number" and first_code(column) is not None:
            refuse_codes(table, table.position(name))
        values[:, index] = column
        kinds.append(kind)
    if table.options.footer_rows is None and ends_in_totals(values):
        raise TableError(
            f"row {table.row_numbers[-1]} holds the sums of the rows above; pass --footer-rows 1 "
            "to drop it, or --footer-rows 0 to keep it as data"
        )
    return Numbers(values, names, kinds)


def refuse_codes(table: Table, position: int) -> None:
    """Raise for a likely code for a gap, unless the user has said which it is."""
    settled = replace(table.options, missing=[*table.options.missing, *table.options.not_missing])
    index = first_code(parse_column(replace(table, options=settled), position).values)
    if index is not None:
        code = table.text(position)[index].as_py()
        advice = f"pass --missing {code!r} if it marks a gap, or else --not-missing {code!r}"
        raise table.error(index, position, f"{code} is far outside the other values; {advice}")


def numeric_columns(table: Table, exclude: Sequence[str] = ()) -> list[str]:
    """Columns that are mostly numbers. `numbers` then refuses whatever else they contain."""
    excluded = {table.position(name) for name in [*exclude, *table.index]}
    chosen = []
    for position, name in enumerate(table.names):
        if position in excluded or not mostly_numbers(table, position):
            continue
        if name != table.header[position].strip():
            where = f"row {table.header_row}, " if table.header_row else ""
            raise TableError(
                f"{where}column {name!r}: it holds numbers but has no name of its own; "
                f"choose with --columns from {listed(table.names)}"
            )
        chosen.append(name)
    if not chosen:
        raise TableError(f"no numeric column to use among {listed(table.names)}; see --separator")
    return chosen


def mostly_numbers(table: Table, position: int) -> bool:
    column = table.columns[position]
    if pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
        return False
    if is_number(column.type) and not table.options.date_format:
        return bool(pc.any(pc.invert(pc.is_null(column, nan_is_null=True))).as_py())
    text = table.text(position)
    if text.null_count == len(text) or looks_temporal(text, table.options):
        return False
    if 2 * matches(text[:1000], NUMBER_LIKE).sum() > min(len(text), 1000):
        return True
    # Distinct values count too: a sensor that mostly says "offline" is still numeric.
    distinct, counts = pc.value_counts(text.drop_null()).flatten()
    numeric = matches(distinct, NUMBER_LIKE)
    return max(numeric.mean(), np.average(numeric, weights=counts.to_numpy())) >= 0.5


def parse_column(table: Table, position: int) -> Parsed:
    column, options = table.columns[position], table.options
    try:
        if pa.types.is_temporal(column.type):
            return Parsed(*typed_seconds(column))
        typed = is_number(column.type)
        if options.date_format or not typed:
            text = table.text(position)
            if looks_temporal(text, options):
                return Parsed(*parse_times(text, options))
            if is_boolean(spread(text)) and is_boolean(text) and text.null_count < len(text):
                return Parsed(pc.index_in(pc.ascii_lower(text), BOOLEANS).to_numpy() % 2, "boolean")
        if typed:
            values, decimal = typed_numbers(column, options.missing), None
        elif cells := table.mixed.get(position):  # a cell stored as a number is never ambiguous
            stored = np.array([cell if type(cell) is float else np.nan for cell in cells])
            is_text = np.isnan(stored) | ~present(text)
            values, decimal = parse_numbers(pc.if_else(is_text, text, None), table)
            values = np.where(is_text, values, stored)
        else:
            values, decimal = parse_numbers(text, table)
    except CellError as fault:
        raise table.error(fault.index, position, fault.problem) from None
    for word in options.missing:
        with suppress(ValueError):  # --missing -999 also covers -999.0
            code = float(word.replace(",", ".") if decimal == "," else word)
            values = np.where(values == code, np.nan, values)
    return Parsed(values, "number", decimal)


def is_boolean(text: pa.ChunkedArray) -> bool:
    return pc.all(pc.is_in(pc.ascii_lower(text.drop_null()), BOOLEANS), min_count=0).as_py()


def typed_numbers(column: pa.ChunkedArray, missing: Sequence[str]) -> np.ndarray:
    if pa.types.is_decimal(column.type):
        column = as_text(column)  # the direct cast is not exactly rounded
    values = column.cast(pa.float64(), safe=False).to_numpy()
    if missing:
        values = np.where(present(observed(as_text(column), missing)), values, np.nan)
    if (infinite := np.flatnonzero(np.isinf(values))).size:
        raise CellError(infinite[0], f"'{values[infinite[0]]}' {TOO_LARGE}")
    return values
