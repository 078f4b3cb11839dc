"""Whole-column operations on the text of cells."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = (
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none"),
    *("missing", r"\n", "-", "--", "–", "—", ".", "?"),
)
UNCALCULATED = "#UNCALCULATED"  # stands for a formula with no result, as #DIV/0! does for a failure
RECALCULATE = "the formula has no result; open the file in a spreadsheet, recalculate and save it"


class CellError(Exception):
    """A fault at an index of a column. The caller knows the row's number and the column's name."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index, self.problem = index, problem


def refuse(text: pa.ChunkedArray, faulty: np.ndarray, problem: str) -> None:
    """Raise for the first faulty cell that is not missing."""
    if faulty.any() and (faulty := faulty & present(text)).any():
        index = int(faulty.argmax())
        raise CellError(index, f"{text[index].as_py()[:60]!r} {problem}")


def present(column: pa.ChunkedArray) -> np.ndarray:
    return column.is_valid().to_numpy(zero_copy_only=False)


def matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(text, pattern)
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def spread(column: pa.ChunkedArray, size: int = 200) -> pa.ChunkedArray:
    """A sample from the start, middle and end. Slices, because `take` copies the whole column."""
    if len(column) <= 5 * size:
        return column
    starts = np.linspace(0, len(column) - size, 5).astype(int)
    return pa.chunked_array([part for at in starts for part in column.slice(at, size).chunks])


def as_text(column: pa.ChunkedArray, decimal: str = ".") -> pa.ChunkedArray:
    """Typed cells in their shortest exact spelling, with 7.0 as 7 and NaN as null."""
    kind = column.type
    if pa.types.is_float16(kind):  # Arrow has no arithmetic for it
        return as_text(column.cast(pa.float32()), decimal)
    if pa.types.is_duration(kind):  # Arrow would give a count of ticks, without the unit
        return python_text(column)
    try:
        text = column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, structs and raw bytes
        return python_text(column)
    if pa.types.is_temporal(kind):
        return pc.replace_substring_regex(text, r"\.0+($|[Z+-])|(\.\d*[1-9])0+($|[Z+-])", r"\1\2\3")
    if pa.types.is_floating(kind):
        text = pc.if_else(pc.is_nan(column), None, text)
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 1e18))
        if pc.any(whole).as_py():  # Arrow would spell a long identifier as 1.2e+11
            integers = pc.if_else(whole, column, None).cast(pa.int64())
            text = pc.coalesce(integers.cast(pa.string()), text)
    if decimal != "." and is_number(kind):
        return pc.replace_substring(text, ".", decimal)
    return text


def python_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    spelled = [None if cell is None else str(cell) for cell in column.to_pylist()]
    return pa.chunked_array([spelled], pa.string())


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def observed(text: pa.ChunkedArray, extra_missing: Sequence[str] = ()) -> pa.ChunkedArray:
    """Trimmed text, null where it spells a missing value."""
    text = pc.utf8_trim_whitespace(text)
    words = pc.ascii_lower(pa.array([*MISSING, *(word.strip() for word in extra_missing)]))
    return pc.if_else(pc.is_in(pc.ascii_lower(text), words), None, text)
