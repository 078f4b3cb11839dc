"""Reading one sheet of a workbook."""

import io
import re
from collections.abc import Sequence
from datetime import date, datetime, time
from itertools import product
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from .cells import UNCALCULATED
from .header import SAMPLE_ROWS, find_header
from .options import ReadOptions, TableError
from .table import Table, folded, listed


def read_xlsx(data: bytes, options: ReadOptions) -> Table:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheet = book.get_sheet_by_name(choose_sheet(book, options.sheet), load_merged_cells=True)
        rows = [
            [cell.value if isinstance(cell, CellError) else cell for cell in row]
            for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
        ]
        mark_uncalculated(rows, formula_cells(data, sheet.name))
    except (CalamineError, BadZipFile) as error:
        raise TableError(f"the file is not a readable xlsx workbook: {error}") from None
    head = rows[: SAMPLE_ROWS + (options.header_row or 0)]
    header_row, header = find_header([list(map(spelled, row)) for row in head], options.header_row)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        if header_row <= top < len(rows):  # only the first of the merged cells stores the value
            for row, at in product(rows[top : bottom + 1], range(len(header))[left : right + 1]):
                row[at] = rows[top][left]
    numbers = [
        number
        for number, row in enumerate(rows[header_row:], header_row + 1)
        if any(str(cell).strip() for cell in row)
    ][: -options.footer_rows if options.footer_rows else None]
    columns, mixed = [], {}
    for position, written in enumerate(zip(*(rows[n - 1] for n in numbers), strict=True)):
        cells: list[object] = [None if cell == "" else cell for cell in written]
        if (column := uniform(cells)) is None:
            mixed[position] = cells
            column = pa.array([spelled(cell, options.stated_decimal or ".") for cell in written])
        columns.append(pa.chunked_array([column]))
    return Table(header, columns, np.array(numbers), options, header_row, mixed=mixed)


def choose_sheet(book: CalamineWorkbook, wanted: str | None) -> str:
    if wanted is None:
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        found = [
            name
            for name in shown
            if len(shown) == 1 or book.get_sheet_by_name(name, load_merged_cells=False).height
        ]
    else:
        found = [name for name in book.sheet_names if folded(name) == folded(wanted)]
    if len(found) != 1:
        cause = f"no sheet {wanted!r}" if wanted else f"{len(found)} sheets hold data"
        raise TableError(f"{cause}; choose with --sheet from {listed(book.sheet_names)}")
    return found[0]


def formula_cells(data: bytes, sheet: str) -> dict[int, list[int]]:
    """The rows of each column that hold formulas, unless the workbook has been calculated."""
    with ZipFile(io.BytesIO(data)) as archive:
        parts = filter(re.compile(r"xl/(workbook|worksheets/.*)\.xml$").match, archive.namelist())
        xml = b"".join(map(archive.read, parts))
    # A writer that cannot calculate asks the next reader to, or stores no result after the formula.
    doubtful = rb'fullCalcOnLoad="(1|true)"', rb"</f></c>"
    if not (re.search(rb"</(\w+:)?f>", xml) and any(re.search(sign, xml) for sign in doubtful)):
        return {}
    import openpyxl  # slow to import and to read with, but calamine does not show formulas

    cells = openpyxl.load_workbook(io.BytesIO(data), read_only=True)[sheet]
    cells.reset_dimensions()  # some writers understate them
    found: dict[int, list[int]] = {}
    for cell in (cell for row in cells for cell in row if cell.data_type == "f"):
        area = getattr(cell.value, "ref", cell.coordinate)  # an array formula fills several cells
        left, top, right, bottom = openpyxl.utils.range_boundaries(area)
        for position in range(left - 1, right):
            found.setdefault(position, []).extend(range(top - 1, bottom))
    return found


def mark_uncalculated(rows: list[list], formulas: dict[int, list[int]]) -> None:
    """Replace the results in each column where all are placeholders: zero, or nothing."""
    for position, indices in formulas.items():
        if not rows or position >= len(rows[0]):  # the column has no name either
            continue
        rows += [[""] * len(rows[0]) for _ in range(len(rows), max(indices) + 1)]
        if all(not rows[at][position] or rows[at][position] == time() for at in indices):
            for at in indices:
                rows[at][position] = UNCALCULATED


def uniform(cells: Sequence[object]) -> pa.Array | None:
    """The column under its one type, or None if it has several."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {date, datetime}:  # the reader returns a midnight as a date
        return pa.array([datetime.combine(c, time()) if type(c) is date else c for c in cells])
    if kinds <= {str}:
        return pa.array(cells, pa.string())
    return pa.array(cells) if len(kinds) == 1 or kinds == {int, float} else None


def spelled(cell: object, decimal: str = ".") -> str:
    if not isinstance(cell, float):
        return str(cell)
    if cell.is_integer():
        return str(int(cell))
    return repr(cell).replace(".", decimal)
