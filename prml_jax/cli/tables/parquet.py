"""Parquet, with the index and the periods that pandas describes in its metadata."""

import json
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from .options import ReadOptions, TableError
from .table import Table


def read_parquet(data: bytes, options: ReadOptions) -> Table:
    try:
        cells = pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise TableError(f"the file is not readable Parquet: {cause}") from None
    index = []
    for level in (cells.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(level, dict) and level["name"] is not None:  # a range is stored as its ends
            steps = np.arange(level["start"], level["stop"], level["step"])
            level = str(level["name"])
            if len(steps) != len(cells) or level in cells.column_names:
                continue
            cells = cells.append_column(level, pa.array(steps))
        if level in cells.column_names:
            index.append(level)
    cells = cells[: -options.footer_rows if options.footer_rows else None]
    columns = [period_starts(*pair) for pair in zip(cells.schema, cells.columns, strict=True)]
    return Table(cells.column_names, columns, np.arange(1, len(cells) + 1), options, index=index)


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


def write_parquet(
    stream: BinaryIO, names: list[str], columns: list[pa.ChunkedArray], index: Sequence[str]
) -> None:
    # The input's metadata is not copied: it states types, which filling a gap can change.
    types = {"pandas_type": "object", "numpy_type": "object", "metadata": None}
    levels = [{"name": name, "field_name": name, **types} for name in index]
    pandas = {"index_columns": index, "column_indexes": [], "columns": levels}
    metadata = {"pandas": json.dumps(pandas)} if index else None
    pyarrow.parquet.write_table(pa.table(columns, names=names, metadata=metadata), stream)
