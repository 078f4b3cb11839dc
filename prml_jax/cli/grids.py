"""Tables that the user need not build: evenly spaced inputs, and the same rows for every group."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from prml_jax.cli import tables
from prml_jax.cli.flags import Reading, split
from prml_jax.cli.messages import counted, label_parts, say
from prml_jax.cli.model import Model
from prml_jax.cli.rows import read_options
from prml_jax.cli.tables import Table
from prml_jax.cli.tables.table import folded

MOST_ROWS, USUAL_POINTS = 20_000_000, 101


def _require_few(n_rows: int) -> None:
    if n_rows > MOST_ROWS:
        raise ValueError(f"that would make {n_rows:,} rows, and the most is {MOST_ROWS:,}")


def grid(text: str, model: Model, reading: Reading) -> Table:
    """From FIRST,LAST or FIRST,LAST,COUNT. A logarithm's points are even in the logarithm."""
    parts = split([text])
    ends, count = parts[:2], parts[2:] or [str(USUAL_POINTS)]
    if len(ends) < 2 or len(count) > 1 or not count[0].isdecimal() or int(count[0]) < 2:
        raise ValueError(
            f"--grid takes FIRST,LAST or FIRST,LAST,COUNT, such as 0,23,24; got {text!r}"
        )
    if len(model.columns.x) != 1 or model.columns.levels or model.columns.x_kinds == ["boolean"]:
        raise ValueError("--grid needs a model of one number or time; give its inputs in a FILE")
    _require_few(n_points := int(count[0]))
    options = read_options(reading, model)
    table = Table(
        model.columns.x, [pa.chunked_array([ends])], np.arange(1, 3), options, decimal="."
    )
    values, _, (kind,) = tables.numbers(table, model.columns.x, model.columns.x_kinds)
    if not np.isfinite(values).all() or (model.columns.log_x and values.min() <= 0):
        raise ValueError(f"--grid {text} has an end that this model cannot take")
    points = (np.geomspace if model.columns.log_x else np.linspace)(
        values[0, 0], values[1, 0], n_points
    )
    cells: Any = [float(f"{x:.14g}") for x in points]
    if kind != "number":
        times = pd.to_datetime(points, unit="s", utc=kind == "zoned datetime").round("ms")
        cells = times.time if kind == "time" else times
    columns = [pa.chunked_array([pa.array(cells)])]
    return Table(model.columns.x, columns, np.arange(1, n_points + 1), tables.ReadOptions())


def repeated(table: Table, times: int) -> Table:
    _require_few(len(table) * times)
    rows = np.tile(np.arange(len(table)), times)
    return dataclasses.replace(
        table,
        columns=[column.take(rows) for column in table.columns],
        row_numbers=table.row_numbers[rows],
        mixed={at: cells * times for at, cells in table.mixed.items()},
    )


def for_every_group(table: Table, model: Model) -> Table:
    """If the table has none of the group columns, a copy of its rows for each fitted group."""
    by = model.columns.by
    if not by or set(map(folded, by)) & set(map(folded, table.header + table.names)):
        return table
    labels = list(model.fits)
    say(f"the rows have no {' or '.join(by)}, so they are used for {counted(len(labels), 'group')}")
    copies, owners = repeated(table, len(labels)), np.arange(len(labels)).repeat(len(table))
    parts = zip(*map(label_parts, labels), strict=True)
    keys = [pa.chunked_array([list(map(str, part))]).take(owners) for part in parts]
    mixed = {at + len(by): cells for at, cells in copies.mixed.items()}
    return dataclasses.replace(
        copies, header=by + table.header, columns=keys + copies.columns, mixed=mixed
    )
