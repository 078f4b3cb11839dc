"""Writing a workbook of one sheet, in which no cell is a formula."""

import math
from collections.abc import Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from openpyxl import Workbook
from openpyxl.cell import Cell, WriteOnlyCell

from .cells import as_text, is_number, matches
from .options import TableError
from .table import Table

LONGEST_TEXT = 32_767
CONTROL_CHARACTER = r"[\x00-\x08\x0b\x0c\x0e-\x1f]"


def write_xlsx(
    stream: BinaryIO,
    table: Table,
    header: Sequence[str],
    columns: Sequence[pa.ChunkedArray],
    mixed: Mapping[int, list[object]],
) -> None:
    if matches(pa.array(header), CONTROL_CHARACTER).any():
        raise TableError("xlsx cannot hold the control character in the header; use .csv")
    contents = [
        mixed.get(position) or python_cells(table, position, column)
        for position, column in enumerate(columns)
    ]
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
        return value if fits(value) else literal(str(value), "s")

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


def python_cells(table: Table, position: int, column: pa.ChunkedArray) -> list[object]:
    if not is_number(column.type):
        text = as_text(column)
        too_long = pc.utf8_length(text).fill_null(0).to_numpy() > LONGEST_TEXT
        if (faulty := too_long | matches(text, CONTROL_CHARACTER)).any():
            problem = f"xlsx holds no control characters and at most {LONGEST_TEXT:,} others"
            raise table.error(faulty.argmax(), position, f"{problem}; use .csv or .parquet")
    return column.to_pylist()
