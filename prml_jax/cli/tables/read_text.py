"""Reading delimited text, every cell as a string."""

import csv
import io
import re
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .header import SAMPLE_ROWS, find_header, usual_width
from .options import ReadOptions, TableError
from .table import Table

SEPARATORS = "\t;|,"  # ties go to the earlier, because commas also occur inside numbers
# A cell between runs of spaces. NumPy's "# " stays with the first name, so that the widths agree.
ALIGNED_CELL = re.compile(rb'^#\s+\S+|"[^"]*"\S*|\S+')
TIMESTAMP = re.compile(
    r"\s*(\S+ )?\d\d?:\d\d[\d:.]*\S*( ([AP]M|UTC|[-+][\d:]+))?\s*", re.IGNORECASE
)


def to_utf8(data: bytes, encoding: str) -> bytes:
    advice = f"the text is not {encoding}; name its encoding, as in --encoding cp1252 or utf-16"
    try:
        text = data.decode(encoding)
    except LookupError:
        raise TableError(f"--encoding {encoding!r} is not a known encoding") from None
    except UnicodeDecodeError as error:
        row = data.count(b"\n", 0, error.start) + 1
        raise TableError(f"row {row}: {advice}") from None
    if "\0" in text[:100]:  # UTF-16 can be valid UTF-8
        raise TableError(f"row 1: {advice}")
    return text.removeprefix("\ufeff").encode()


def without_footer(data: bytes, rows: int) -> bytes:
    """Cut as lines, because a note below a table need not have its cells."""
    for _ in range(rows):
        data = data.rstrip(f"\r\n {SEPARATORS}".encode())
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    return data


def read_text(data: bytes, options: ReadOptions) -> Table:
    """`data` is UTF-8."""
    stream = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    lines = list(islice(stream, SAMPLE_ROWS + (options.header_row or 0)))
    separator = options.separator or find_separator(lines[max((options.header_row or 0) - 1, 0) :])
    if separator == "spaces":
        return read_text(with_tabs(data), replace(options, separator="\t"))
    header_row, header = find_header(split(lines, separator), options.header_row)
    reader = csv.reader(lines, delimiter=separator)
    list(islice(reader, header_row))
    body = pa.py_buffer(data).slice(len("".join(lines[: reader.line_num]).encode()))
    if not body.size:
        raise TableError("the table has no rows below its header")

    blank: list[int] = []
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(separator, "").replace('"', "").strip():
            ragged.append(row)
            return "error"
        blank.append(row.number - 1)
        return "skip"

    keys = [str(position) for position in range(len(header))]
    try:
        cells = pyarrow.csv.read_csv(
            body,
            # Arrow numbers rows only on one thread.
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=2**22),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise TableError("a row never ends; look for a quote that is not closed") from None
        row = ragged[0]
        cause = f"has {row.actual_columns} cells where the header has {len(header)}"
        if row.text.startswith("#"):
            cause = "looks like a comment, which only the rows above the header may be"
        advice = "correct it, or set --separator, --header-row or --footer-rows"
        raise TableError(f"row {header_row + row.number} {cause}; {advice}") from None
    numbers = header_row + 1 + np.delete(np.arange(len(cells) + len(blank)), blank)
    table = Table(header, cells.columns, numbers, options, header_row, separator)
    # An open quote in the last column swallows the rest of the file without making a row ragged.
    last = cells.columns[-1][-1].as_py() if len(cells) else ""
    if ("\n" in last or "\r" in last) and data.endswith(last.replace('"', '""').encode()):
        raise table.error(-1, -1, "a quote is not closed; correct it")
    if b'"' in data:
        refuse_swallowed_rows(table, separator)
    return without_empty_rows(table)


def refuse_swallowed_rows(table: Table, separator: str) -> None:
    """Two stray quotes, such as ditto marks, make one cell of all the rows between them."""
    last = len(table.columns) - 1
    for at, column in enumerate(table.columns if last else ()):
        for row in np.flatnonzero(pc.match_substring(column, "\n").to_numpy()).tolist():
            first, *_, final = (line.count(separator) for line in column[row].as_py().split("\n"))
            if (first, final) == (last - at, at):
                raise table.error(row, at, "a stray quote swallows the rows below; correct it")


def split(lines: list[str], separator: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=separator))
    except csv.Error as error:
        raise TableError(f"the first rows are not a table: {error}") from None


def find_separator(lines: list[str]) -> str:
    """The one that splits the most rows into the same number of cells."""

    def agreement(separator: str) -> int:
        width, count = usual_width(split(lines, separator))
        return count if width > 1 else 0

    best = max(SEPARATORS, key=agreement)
    if agreement(best):
        return best
    # Spaces separate columns unless they lie inside the one value of each row, as in 1 234,5.
    rows = [line for line in lines if line.strip() and not line.startswith("#")]
    single = rows and (len(rows[0].split()) == 1 or TIMESTAMP.fullmatch(rows[-1]))
    return "spaces" if not single and usual_width([row.split() for row in rows])[0] > 1 else ","


def with_tabs(aligned: bytes) -> bytes:
    return b"".join(b"\t".join(ALIGNED_CELL.findall(line)) + b"\n" for line in aligned.splitlines())


def without_empty_rows(table: Table) -> Table:
    empty = np.ones(len(table), bool)
    for column in table.columns:
        empty &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        if not empty.any():
            return table
    keep = pa.array(~empty)
    columns = [column.filter(keep) for column in table.columns]
    return replace(table, columns=columns, row_numbers=table.row_numbers[~empty])
