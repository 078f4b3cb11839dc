"""Where results may go without loss, and tables that have a row for each group."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from prml_jax.cli.messages import label_parts
from prml_jax.cli.model import Model
from prml_jax.cli.tables import ReadOptions, Table, write_table
from prml_jax.cli.tables.writing import FORMATS, require_writable


def require_safe(
    out: str | Path | None, *sources: str | Path | None, suffixes: tuple[str, ...] = FORMATS
) -> None:
    """Refuse, before any work, an `--out` that cannot be written or that would destroy data."""
    if out is None or (out == "-" and suffixes == FORMATS):
        return
    suffix = require_writable(path := Path(out), suffixes)
    if not path.exists():
        return
    for source in filter(None, sources):
        if os.path.samestat(path.stat(), os.stat(0 if source == "-" else source)):
            raise ValueError(f"--out {out} would replace the input; choose another name")
    if suffix == ".xlsx" and _count_sheets(path) > 1:
        raise ValueError(f"--out {out} would lose that workbook's sheets; choose another name")


def _count_sheets(path: Path) -> int:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            return len(workbook.sheet_names)
    except CalamineError:
        raise ValueError(f"--out {path} exists and cannot be read; choose another name") from None


def write_groups(model: Model, figures: pd.DataFrame, out: str | None, like: Table | None) -> None:
    """`figures`, indexed by label, after the label's columns and in the dialect of `like`."""
    width = model.label_width
    names = model.columns.by or [f"group_{number + 1}" for number in range(width)]
    parts = list(zip(*map(label_parts, figures.index), strict=True))[:width]
    columns = [pa.chunked_array([[str(value) for value in part]]) for part in parts]
    table = Table(names, columns, np.arange(len(figures)), ReadOptions())
    if like is not None:
        table = dataclasses.replace(table, separator=like.separator, decimal=like.decimal)
    append = {str(name): column.to_numpy() for name, column in figures.items()}
    write_table(table, out, append=append, keep_text=names)
