"""A table's rows as a model takes them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from prml_jax.cli import tables
from prml_jax.cli.encoding import encoded, levels_of
from prml_jax.cli.flags import Reading
from prml_jax.cli.matching import positions
from prml_jax.cli.messages import counted, label_text, say, some_labels
from prml_jax.cli.model import Columns, Model
from prml_jax.cli.tables import Table, listed
from prml_jax.cli.tables.table import folded


class Rows(NamedTuple):
    """`groups` is categorical, so that no row costs a Python object."""

    X: pd.DataFrame
    y: Any
    groups: pd.Series
    weights: np.ndarray | None = None

    def take(self, chosen: np.ndarray) -> "Rows":
        if chosen.all():
            return self
        return Rows._make(None if part is None else part[chosen] for part in self)

    def complete(self, estimator: Any) -> np.ndarray:
        """Whether each row has all the values that the estimator needs."""
        gaps = np.zeros(len(self.X), bool) if self.weights is None else np.isnan(self.weights)
        for part in () if get_tags(estimator).input_tags.allow_nan else (self.X, self.y):
            if part is not None:
                gaps |= np.asarray(pd.isna(part)).reshape(len(gaps), -1).any(1)
        return ~gaps


def read(file: str, reading: Reading, model: Model | None = None) -> Table:
    return tables.read_table(file, read_options(reading, model))


def read_options(reading: Reading, model: Model | None) -> tables.ReadOptions:
    given = {name: value for name, value in vars(reading).items() if value is not None}
    if model is not None:
        missing, not_missing = reading.missing or [], reading.not_missing or []
        remembered = [word for word in model.columns.missing if word not in not_missing]
        given["missing"] = [*remembered, *missing]
        given["not_missing"] = [*model.columns.not_missing, *not_missing]
    return tables.ReadOptions(**given)


def for_fitting(
    table: Table, estimator: Any, wanted: Columns, log: Sequence[str] = ()
) -> tuple[Rows, Columns]:
    """Every row, and the columns under the table's own spelling."""
    columns = _roles(table, estimator, wanted, table.resolve(log))
    (X, kinds), labels = encoded(table, columns.x, columns), tables.labels(table, columns.by)
    keys = [key if len(key) > 1 else "".join(key) for key in labels.keys]
    groups = _groups(labels.codes, pd.Index(keys, tupleize_cols=False))
    rows = Rows(X, _targets(table, columns, estimator, None), groups, _weights(table, columns))
    return rows, dataclasses.replace(columns, x_kinds=list(kinds))


def _roles(table: Table, estimator: Any, wanted: Columns, log: list[str]) -> Columns:
    y, by, weights = map(
        table.resolve, (wanted.y, wanted.by, [wanted.weights] if wanted.weights else [])
    )
    x = table.resolve(wanted.x or tables.numeric_columns(table, exclude=y + by + weights))
    if getattr(estimator, "exposure", None) is not None:
        (estimator.exposure,) = table.resolve([estimator.exposure])
        x = [name for name in x if name != estimator.exposure] + [estimator.exposure]
    used = set(table.resolve(x + y + by + weights))  # refuses a column in two roles
    named = [name for name, cell in zip(table.names, table.header, strict=True) if cell.strip()]
    if not wanted.x and (rest := [name for name in named if name not in used]):
        say(f"left out {listed(rest)}: without --columns, only columns of numbers are used")
    levels = [levels_of(table, name) for name in x] if wanted.x and y else []
    measured = {*x, *(y if is_regressor(estimator) else ())}
    measured -= {name for name, own in zip(x, levels, strict=False) if own is not None}
    if getattr(estimator, "likelihood", None) == "poisson":
        measured -= {*y, estimator.exposure}
    for name in set(log) - measured:
        raise ValueError(f"--log takes the measurements among --x and --y, and {name!r} is not one")
    log_x, log_y = ([at for at, name in enumerate(names) if name in log] for names in (x, y))
    words = table.options.missing, table.options.not_missing
    return Columns(
        x,
        y,
        by,
        None,
        *words,
        "".join(weights) or None,
        log_x,
        log_y,
        levels if any(levels) else None,
    )


def _weights(table: Table, columns: Columns) -> np.ndarray | None:
    if columns.weights is None:
        return None
    weights = tables.numbers(table, [columns.weights]).values[:, 0]
    for row in np.flatnonzero(weights < 0)[:1]:
        raise table.error(row, table.position(columns.weights), "a weight cannot be negative")
    return weights


def for_model(table: Table, model: Model, allow_unseen: bool) -> tuple[Rows, np.ndarray]:
    """The rows that the model can answer, and which of the table's they are. Counts the rest."""
    fits, columns, estimator = model.fits, model.columns, model.fits.estimator
    values = encoded(table, columns.x, columns)[0].to_numpy()
    places, labels = _places(table, model, allow_unseen)
    rows = Rows(
        pd.DataFrame(values, columns=getattr(estimator, "feature_names_in_", None), copy=False),
        _targets(table, columns, estimator, getattr(estimator, "classes_", None)),
        _groups(places, labels),
        # New rows need not have the weights that the fitted ones had.
        _weights(table, columns)
        if folded(columns.weights or "") in map(folded, table.names)
        else None,
    )
    failed = (places >= 0) & ~np.append(model.usable, True)[places.clip(max=len(fits.labels))]
    if failed.any():
        lost = fits.labels[np.unique(places[failed])].tolist()
        say(
            f"skipped {counted(failed.sum(), 'row')} in {counted(len(lost), 'group')} that "
            f"could not be fitted: {some_labels(lost)}"
        )
    modelled = (places >= 0) & ~failed
    chosen = modelled & rows.complete(estimator)
    report_gaps(modelled.sum() - chosen.sum(), columns)
    if not chosen.any():
        raise ValueError("no row is left for the model")
    return rows.take(chosen), chosen


def report_gaps(count: int, columns: Columns) -> None:
    if count:
        names = filter(None, [*columns.x, *columns.y, columns.weights])
        say(f"skipped {counted(count, 'row')} with a gap in {' or '.join(names)}")


def _groups(codes: np.ndarray, labels: pd.Index) -> pd.Series:
    return pd.Series(pd.Categorical.from_codes(codes, labels.astype(object)))


def _places(table: Table, model: Model, allow_unseen: bool) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among some labels, or −1. Those start with the model's groups."""
    (codes, keys, _), labels = (
        tables.labels(table, model.columns.by),
        model.fits.labels.to_flat_index(),
    )
    if not model.grouped:
        return codes, labels
    places = positions(model.fits.labels, keys)
    if unseen := [keys[at] for at in np.flatnonzero(places < 0)]:
        rows = places[codes] < 0
        groups = counted(len(unseen), "unseen group")
        if model.pooled:
            say(f"used the population for {groups}: {some_labels(unseen)}")
            places[places < 0] = len(labels) + np.arange(len(unseen))
            new = pd.Index([key if len(key) > 1 else key[0] for key in unseen], tupleize_cols=False)
            return places[codes], labels.astype(object).append(new)
        if not allow_unseen:
            others = f", nor were {len(unseen) - 1:,} others" if len(unseen) > 1 else ""
            raise ValueError(
                f"row {table.row_numbers[rows.argmax()]}: group {label_text(unseen[0])!r} was not "
                f"seen in fitting{others}; --allow-unseen passes over such rows"
            )
        say(f"skipped {counted(rows.sum(), 'row')} in {groups}: {some_labels(unseen)}")
    return places[codes], labels


def _targets(table: Table, columns: Columns, estimator: Any, classes: Any) -> Any:
    if not (names := columns.y):
        return None
    if is_classifier(estimator):
        return _classes(table, names, classes)
    frame, kinds = encoded(table, names, columns, of_y=True)
    for name, kind in zip(table.resolve(names), kinds, strict=True):
        if kind != "number":
            raise ValueError(f"--y must hold numbers, but column {name!r} holds {kind} values")
    return frame if len(names) > 1 else frame.iloc[:, 0]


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
