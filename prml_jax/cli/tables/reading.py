"""From a file or a pipe to a table."""

import sys
from dataclasses import replace
from pathlib import Path

from .numerals import file_decimal
from .options import ReadOptions, TableError
from .parquet import read_parquet
from .read_text import read_text, to_utf8, without_footer
from .read_xlsx import read_xlsx
from .table import Table


def read_table(source: str | Path, options: ReadOptions | None = None) -> Table:
    """Read a path, or standard input for "-". A pipe has no name, so content decides the format."""
    options = options or ReadOptions()
    if str(source) == "-" and sys.stdin is None:
        raise TableError("there is no standard input; name a file")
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
        data = without_footer(to_utf8(data, options.encoding), options.footer_rows or 0)
        table = read_text(data, options)
    if not len(table):
        raise TableError("the table has no rows below its header")
    return replace(table, decimal=file_decimal(table))
