"""Writing a workbook of one sheet, in which no cell is a formula."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from typing import BinaryIO

import pyarrow as pa
from openpyxl import Workbook
from openpyxl.cell import Cell, WriteOnlyCell

from .options import TableError

LONGEST_TEXT = 32_767
# xlsx spells a character that XML cannot hold as _xHHHH_, and so too a _ that looks like its start.
# Readers drop a cell of nothing but spaces, unless one of them is spelled so.
NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})|^\s(?=\s*\Z)")


def write_xlsx(
    stream: BinaryIO,
    header: Sequence[str],
    columns: Sequence[pa.ChunkedArray],
    mixed: Mapping[int, list[object]],
) -> None:
    contents = [mixed.get(at) or column.to_pylist() for at, column in enumerate(columns)]
    for name, cells in zip(header, contents, strict=True):
        for index, cell in enumerate([name, *cells]):
            if not isinstance(cell, float | int) and len(escaped(str(cell))) > LONGEST_TEXT:
                problem = f"xlsx holds {LONGEST_TEXT:,} characters a cell; use .csv or .parquet"
                raise TableError(f"row {index + 1} of the output, column {name[:60]!r}: {problem}")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def literal(text: str, data_type: str) -> Cell:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = data_type
        return cell

    def stored(value: object) -> object:
        if value is None or value == "" or value != value:
            return None
        if isinstance(value, float) and math.isfinite(value):
            # openpyxl keeps 16 digits, and a float can need 17.
            return value if float(f"{value:.16g}") == value else literal(repr(value), "n")
        return value if fits(value) else literal(escaped(str(value)), "s")

    sheet.append(list(map(stored, header)))
    for row in zip(*contents, strict=True):
        sheet.append(list(map(stored, row)))
    book.save(stream)


def fits(value: object) -> bool:
    """Whether a spreadsheet has a type that holds the value without loss."""
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= 15
    if isinstance(value, date):
        return value.year >= 1900 and getattr(value, "tzinfo", None) is None
    return isinstance(value, time | timedelta)


def escaped(text: str) -> str:
    return NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
