"""From a table and its results to a file or standard output."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from prml_jax.atomic import replacing

from .options import TableError
from .parquet import write_parquet
from .results import filled_column, free_names, new_column, typed_if_lossless
from .table import Table
from .write_text import write_text

FORMATS = (".csv", ".tsv", ".parquet", ".xlsx")
XLSX_ROWS, XLSX_COLUMNS = 1_048_575, 16_384  # rows below the header


def require_writable(path: Path, suffixes: Sequence[str]) -> str:
    """The path's extension, which must be one of `suffixes`."""
    if (suffix := path.suffix.lower()) not in suffixes:
        raise TableError(f"--out {path} must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise TableError(f"cannot write {path}: there is no folder {path.parent}")
    return suffix


def check_output(table: Table, out: str | Path | None, new_columns: int = 0) -> str:
    """The extension, or "" for standard output. Call it before any slow work, to fail early."""
    if out is None or str(out) == "-":
        return ""
    suffix = require_writable(Path(out), FORMATS)
    width = len(table.columns) + new_columns
    if suffix == ".xlsx" and (len(table) > XLSX_ROWS or width > XLSX_COLUMNS):
        raise TableError(
            f"xlsx holds {XLSX_ROWS:,} rows and {XLSX_COLUMNS:,} columns, not {len(table):,} and "
            f"{width:,}; give --out a .csv or .parquet file"
        )
    return suffix


def write_table(
    table: Table,
    out: str | Path | None = None,
    *,
    append: Mapping[str, np.ndarray] | None = None,
    fill: Mapping[str, np.ndarray] | None = None,
    keep_text: Sequence[str] = (),
) -> list[str]:
    """Write the table with new columns after its own, and return the names that they got.

    Arrays have one value for each row, with NaN for none. Of `fill`, only values at the column's
    gaps are used. `keep_text` names columns, such as labels, that must stay text in Parquet and
    xlsx even if they are all plain numbers.
    """
    append = append or {}
    suffix = check_output(table, out, len(append))
    typed = suffix in (".parquet", ".xlsx")
    decimal = table.decimal or ("," if table.separator == ";" else ".")
    columns = list(table.columns)
    for name, estimates in (fill or {}).items():
        position = table.position(name)
        columns[position] = filled_column(table, position, estimates, None if typed else decimal)
    untouched = {at for at, column in enumerate(columns) if column is table.columns[at]}
    if typed and table.separator:
        for position in untouched - set(map(table.position, keep_text)):
            columns[position] = typed_if_lossless(columns[position], table.decimal)
    columns += [new_column(table, values) for values in append.values()]
    added = free_names(table, append)
    header = table.header + added

    with destination(Path(out) if out and suffix else None) as stream:
        if suffix == ".parquet":
            names = header if len(set(header)) == len(header) else table.names + added
            write_parquet(stream, names, columns, table.index)
        elif suffix == ".xlsx":
            from .write_xlsx import write_xlsx  # openpyxl is slow to import

            mixed = {at: cells for at, cells in table.mixed.items() if at in untouched}
            write_xlsx(stream, header, columns, mixed)
        else:
            write_text(stream, header, columns, output_separator(table, suffix), decimal)
    return added


def output_separator(table: Table, suffix: str) -> str:
    if suffix == ".tsv":
        return "\t"
    if table.separator is None or (suffix == ".csv" and table.separator == "\t"):
        return ";" if table.decimal == "," else ","
    return table.separator


@contextmanager
def destination(path: Path | None) -> Iterator[BinaryIO]:
    """Standard output, or a stream that replaces the file only once it is complete."""
    if path is None:
        if sys.stdout is None:
            raise TableError("there is no standard output; pass --out")
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    try:
        with replacing(path) as stream:
            yield stream
    except OSError as error:
        raise TableError(f"cannot write {path}: {error.strerror}") from None
