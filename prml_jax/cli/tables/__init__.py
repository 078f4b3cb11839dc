"""Tables in and out: CSV, TSV, Parquet and xlsx. Imports no JAX and no model."""

from .columns import Kind, Numbers, numbers, numeric_columns
from .groups import Labels, labels
from .options import ReadOptions, TableError
from .reading import read_table
from .table import Table, listed
from .writing import check_output, write_table

__all__ = [
    "Kind",
    "Labels",
    "Numbers",
    "ReadOptions",
    "Table",
    "TableError",
    "check_output",
    "labels",
    "listed",
    "numbers",
    "numeric_columns",
    "read_table",
    "write_table",
]
