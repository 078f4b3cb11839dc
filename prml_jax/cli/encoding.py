"""Between a table's columns and a model's numbers: logarithms, and indicators of categories."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from prml_jax.cli import tables
from prml_jax.cli.model import Columns
from prml_jax.cli.tables import Table, listed
from prml_jax.cli.tables.columns import is_boolean, mostly_numbers
from prml_jax.cli.tables.groups import column_labels
from prml_jax.cli.tables.table import folded
from prml_jax.cli.tables.times import looks_temporal

MOST_LEVELS = 50


def _words(table: Table, name: str) -> tuple[np.ndarray, list[str]]:
    """Each row's place among the column's words, of which "" is a gap."""
    return column_labels(table.text(table.position(name)))


def levels_of(table: Table, name: str) -> list[str] | None:
    """The categories of a column of text, or None for one of numbers, times or yes and no."""
    text = table.text(position := table.position(name))
    if pa.types.is_temporal(table.columns[position].type) or mostly_numbers(table, position):
        return None
    if looks_temporal(text, table.options) or is_boolean(text):
        return None
    spellings = {folded(word): word for word in reversed(_words(table, name)[1]) if word}
    if len(spellings) > MOST_LEVELS:
        raise ValueError(
            f"column {name!r} holds {len(spellings):,} different texts, and an input can have "
            f"{MOST_LEVELS} categories; --by fits a model to each"
        )
    return sorted(spellings.values()) or None


def _indicators(table: Table, name: str, levels: list[str]) -> dict[str, np.ndarray]:
    """One for each level, or for the second of two."""
    codes, words = _words(table, name)
    places = pd.Index(map(folded, levels)).get_indexer(pd.Index(map(folded, words)))[codes]
    gaps = np.array([not word for word in words])[codes]
    for row in np.flatnonzero((places < 0) & ~gaps)[:1]:
        problem = f"{words[codes[row]]!r} is not among the fitted categories, {listed(levels)}"
        raise table.error(row, table.position(name), problem)
    each = {
        f"{name}={word}": np.where(gaps, np.nan, places == at) for at, word in enumerate(levels)
    }
    return dict(list(each.items())[len(levels) == 2 :])


def encoded(
    table: Table, names: list[str], columns: Columns, of_y: bool = False
) -> tuple[pd.DataFrame, list]:
    """The inputs or the targets under these `names`, and the kind of each."""
    names = table.resolve(names)
    levels = (not of_y and columns.levels) or [None] * len(names)
    plain = [at for at, own in enumerate(levels) if own is None]
    expected = None if of_y else columns.x_kinds and [columns.x_kinds[at] for at in plain]
    values, _, kinds = tables.numbers(table, [names[at] for at in plain], expected)
    logged = columns.log_y if of_y else columns.log_x
    if len(plain) == len(names) and not logged:
        return pd.DataFrame(values, columns=names, copy=False), kinds
    parts: dict[str, np.ndarray] = {}
    every_kind = []
    for at, (name, own) in enumerate(zip(names, levels, strict=True)):
        every_kind.append("category" if own is not None else kinds[plain.index(at)])
        if own is not None:
            parts |= _indicators(table, name, own)
        elif at in logged:
            parts[f"log({name})"] = _logarithm(table, name, values[:, plain.index(at)])
        else:
            parts[name] = values[:, plain.index(at)]
    return pd.DataFrame(parts), every_kind


def _logarithm(table: Table, name: str, values: np.ndarray) -> np.ndarray:
    for row in np.flatnonzero(values <= 0)[:1]:
        raise table.error(
            row, table.position(name), f"{values[row]:g} has no logarithm, which --log needs"
        )
    return np.log(values)


def in_data_units(values: np.ndarray, logged: Sequence[int]) -> np.ndarray:
    """(rows,) or (rows, columns), with the `logged` columns as they were in the table."""
    if not logged:
        return values
    restored = values.reshape(len(values), -1).copy()
    restored[:, logged] = np.exp(restored[:, logged])
    return restored.reshape(values.shape)
