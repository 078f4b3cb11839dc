"""A table's rows as a model takes them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from prml_jax.cli import tables
from prml_jax.cli.flags import Reading
from prml_jax.cli.matching import positions
from prml_jax.cli.messages import counted, label_text, say, some_labels
from prml_jax.cli.model import Columns, Model
from prml_jax.cli.tables import Table, listed


class Rows(NamedTuple):
    """`groups` is categorical, so that no row costs a Python object."""

    X: pd.DataFrame
    y: Any
    groups: pd.Series

    def take(self, chosen: np.ndarray) -> "Rows":
        if chosen.all():
            return self
        return Rows(self.X[chosen], None if self.y is None else self.y[chosen], self.groups[chosen])

    def complete(self, estimator: Any) -> np.ndarray:
        """Whether each row has all the values that the estimator needs."""
        gaps = np.zeros(len(self.X), bool)
        for part in () if get_tags(estimator).input_tags.allow_nan else (self.X, self.y):
            if part is not None:
                gaps |= np.asarray(pd.isna(part)).reshape(len(gaps), -1).any(1)
        return ~gaps


def read(file: str, reading: Reading, model: Model | None = None) -> Table:
    given = {name: value for name, value in vars(reading).items() if value is not None}
    if model is not None:
        missing, not_missing = reading.missing or [], reading.not_missing or []
        remembered = [word for word in model.columns.missing if word not in not_missing]
        given["missing"] = [*remembered, *missing]
        given["not_missing"] = [*model.columns.not_missing, *not_missing]
    return tables.read_table(file, tables.ReadOptions(**given))


def for_fitting(table: Table, estimator: Any, wanted: Columns) -> tuple[Rows, Columns]:
    """Every row, and the columns under the table's own spelling."""
    y, by = table.resolve(wanted.y), table.resolve(wanted.by)
    x = wanted.x or tables.numeric_columns(table, exclude=y + by)
    used = set(table.resolve(x + y + by))  # refuses a column in two roles
    named = [name for name, cell in zip(table.names, table.header, strict=True) if cell.strip()]
    if not wanted.x and (rest := [name for name in named if name not in used]):
        say(f"left out {listed(rest)}: without --columns, only columns of numbers are used")
    inputs, labels = tables.numbers(table, x), tables.labels(table, by)
    keys = [key if len(key) > 1 else "".join(key) for key in labels.keys]
    rows = Rows(
        pd.DataFrame(inputs.values, columns=inputs.names, copy=False),
        _targets(table, y, estimator, None),
        _groups(labels.codes, pd.Index(keys, tupleize_cols=False)),
    )
    words = table.options.missing, table.options.not_missing
    return rows, Columns(inputs.names, y, by, list(inputs.kinds), *words)


def for_model(table: Table, model: Model, allow_unseen: bool) -> tuple[Rows, np.ndarray]:
    """The rows that the model can answer, and which of the table's they are. Counts the rest."""
    fits, columns, estimator = model.fits, model.columns, model.fits.estimator
    values = tables.numbers(table, columns.x, columns.x_kinds).values
    places = _places(table, model, allow_unseen)
    rows = Rows(
        pd.DataFrame(values, columns=getattr(estimator, "feature_names_in_", None), copy=False),
        _targets(table, columns.y, estimator, getattr(estimator, "classes_", None)),
        _groups(places, fits.labels.to_flat_index()),
    )
    failed = (places >= 0) & ~model.usable[places]
    if failed.any():
        labels = fits.labels[np.unique(places[failed])].tolist()
        say(
            f"skipped {counted(failed.sum(), 'row')} in {counted(len(labels), 'group')} that "
            f"could not be fitted: {some_labels(labels)}"
        )
    modelled = (places >= 0) & ~failed
    chosen = modelled & rows.complete(estimator)
    report_gaps(modelled.sum() - chosen.sum(), columns)
    if not chosen.any():
        raise ValueError("no row is left for the model")
    return rows.take(chosen), chosen


def report_gaps(count: int, columns: Columns) -> None:
    if count:
        say(f"skipped {counted(count, 'row')} with a gap in {' or '.join(columns.x + columns.y)}")


def _groups(codes: np.ndarray, labels: pd.Index) -> pd.Series:
    return pd.Series(pd.Categorical.from_codes(codes, labels.astype(object)))


def _places(table: Table, model: Model, allow_unseen: bool) -> np.ndarray:
    """Each row's position among the model's groups, or −1."""
    codes, keys, _ = tables.labels(table, model.columns.by)
    if not model.grouped:
        return codes
    places = positions(model.fits.labels, keys)
    if unseen := [keys[at] for at in np.flatnonzero(places < 0)]:
        rows = places[codes] < 0
        if not allow_unseen:
            others = f", nor were {len(unseen) - 1:,} others" if len(unseen) > 1 else ""
            raise ValueError(
                f"row {table.row_numbers[rows.argmax()]}: group {label_text(unseen[0])!r} was not "
                f"seen in fitting{others}; --allow-unseen passes over such rows"
            )
        groups = counted(len(unseen), "unseen group")
        say(f"skipped {counted(rows.sum(), 'row')} in {groups}: {some_labels(unseen)}")
    return places[codes]


def _targets(table: Table, names: list[str], estimator: Any, classes: Any) -> Any:
    if not names:
        return None
    if is_classifier(estimator):
        return _classes(table, names, classes)
    values, names, kinds = tables.numbers(table, names)
    for name, kind in zip(names, kinds, strict=True):
        if kind != "number":
            raise ValueError(f"--y must hold numbers, but column {name!r} holds {kind} values")
    frame = pd.DataFrame(values, columns=names, copy=False)
    return frame if len(names) > 1 else frame[names[0]]


def _classes(table: Table, names: list[str], known: Any) -> pd.Series:
    if len(names) > 1:
        raise ValueError("--y must be one column of class labels")
    codes, keys, (name,) = tables.labels(table, names, allow_blank=True)
    gaps = {"", *(word.casefold() for word in table.options.missing)}
    classes = [None if word.casefold() in gaps else word for (word,) in keys]
    if known is not None:
        places = positions(known, keys)
        classes = [word if at < 0 else known[at] for word, at in zip(classes, places, strict=True)]
    merged, distinct = pd.factorize(pd.Series(classes, dtype=object))
    return pd.Series(pd.Categorical.from_codes(merged[codes], distinct.infer_objects()), name=name)
