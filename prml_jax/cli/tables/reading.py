"""From a file or a pipe to a table."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from .numerals import file_decimal
from .options import ReadOptions, TableError
from .read_text import read_text, to_utf8
from .read_xlsx import read_xlsx
from .table import Table


def read_table(source: str | Path, options: ReadOptions | None = None) -> Table:
    """Read a path, or standard input for "-". A pipe has no name, so content decides the format."""
    options = options or ReadOptions()
    try:
        data = sys.stdin.buffer.read() if str(source) == "-" else Path(source).read_bytes()
    except OSError as error:
        raise TableError(f"cannot read {source}: {error.strerror}") from None
    if data.startswith(b"PAR1\x15") or data[:4] == data[-4:] == b"PAR1":  # or a column named PAR1
        table = read_parquet(data, options)
    elif data.startswith(b"PK\x03\x04"):
        table = read_xlsx(data, options)
    elif data.startswith((b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise TableError("xls, encrypted and gzip files are not read; supply plain xlsx or CSV")
    else:
        data = to_utf8(data, options.encoding)
        table = read_text(data, options)
    if not len(table):
        raise TableError("the table has no rows below its header")
    return replace(table, decimal=file_decimal(table))


def read_parquet(data: bytes, options: ReadOptions) -> Table:
    import pyarrow.parquet

    try:
        cells = pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise TableError(f"the file is not readable Parquet: {cause}") from None
    cells = cells[: -options.footer_rows if options.footer_rows else None]
    columns = [period_starts(*pair) for pair in zip(cells.schema, cells.columns, strict=True)]
    return Table(cells.column_names, columns, np.arange(1, len(cells) + 1), options)


def period_starts(field: pa.Field, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """pandas stores a period as a count of periods, which would pass for a number."""
    metadata = field.metadata or {}
    if getattr(field.type, "extension_name", None) == "pandas.period":
        frequency, counts = field.type.freq, column.cast(pa.int64())
    elif metadata.get(b"ARROW:extension:name") == b"pandas.period":
        frequency, counts = json.loads(metadata[b"ARROW:extension:metadata"])["freq"], column
    else:
        return column
    import pandas as pd

    periods = pd.PeriodIndex.from_ordinals(
        counts.fill_null(pd.NaT.value).to_numpy(), freq=frequency
    )
    return pa.chunked_array([pa.array(periods.to_timestamp())])
