"""One dataset, a stack, a list, a mapping or a long table, all as one flat table."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from prml_jax.batch.buckets import pad_axis
from prml_jax.batch.ragged import Ragged
from prml_jax.data.arrays import column_names, first_bad_cell, numeric, time_zones
from prml_jax.data.groups import split_groups

Layout = Literal["single", "long", "stacked", "list", "mapping"]


class Schema(NamedTuple):
    """What a fit knows of its data: the columns of X, one row of y's shape, and the classes."""

    n_features: int
    names: list[str] | None
    target_shape: tuple[int, ...]
    classes: list | None = None
    zoned: dict[str, bool] | None = None  # for each column of times, whether it has a time zone

    @property
    def n_targets(self) -> int:
        return self.target_shape[0] if self.target_shape else 1


@dataclasses.dataclass(frozen=True)
class Datasets:
    """The rows of every dataset, and how the user laid them out."""

    layout: Layout
    X: Float[np.ndarray, "rows D"]
    ragged: Ragged
    labels: pd.Index
    names: list[str] | None
    widths: Int[np.ndarray, " B"]  # columns in each dataset; only kernel matrices differ
    y: np.ndarray | None = None
    weights: Float[np.ndarray, " rows"] | None = None
    source_rows: Int[np.ndarray, " rows"] | None = None  # for a part of a larger table
    classes: list | None = None  # the labels that a classifier's y indicates
    zoned: dict[str, bool] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def schema(self) -> Schema:
        target_shape = () if self.y is None else self.y.shape[1:]
        return Schema(self.X.shape[1], self.names, target_shape, self.classes, self.zoned)

    @property
    def row_weights(self) -> Float[np.ndarray, " rows"]:
        return np.broadcast_to(1.0, len(self.X)) if self.weights is None else self.weights

    def label(self, dataset: int) -> Hashable:
        """As plain Python values, which indexing would not give."""
        return next(iter(self.labels[[dataset]]))

    def row_numbers(self, dataset: int) -> Int[np.ndarray, " N"]:
        """The numbers by which the user knows a dataset's rows."""
        rows = self.ragged.rows_of(dataset)
        if self.layout != "long":
            return np.arange(len(rows))
        return rows if self.source_rows is None else self.source_rows[rows]

    def require_finite(self, datasets: Int[np.ndarray, " n"], gaps: bool) -> None:
        """Refuse an infinity in any of `datasets`, and NaN unless it marks `gaps`."""
        xp = self.X.__array_namespace__()
        bad = xp.isinf(self.X) if gaps else ~xp.isfinite(self.X)
        if not bad.any():
            return
        bad = np.asarray(bad)
        for at in datasets[self.ragged.sums(bad.sum(1))[datasets] > 0][:1]:
            rows, numbers = self.ragged.rows_of(at), self.row_numbers(at)
            name = "X" if self.layout == "single" else f"X of dataset {self.label(at)!r}"
            raise ValueError(first_bad_cell(self.X[rows], bad[rows], name, numbers, self.names))

    def restore(self, values: np.ndarray) -> Any:
        """One value for each row, in the user's layout."""
        if self.layout in ("single", "long"):
            return values
        if self.layout == "stacked":
            return values.reshape(len(self), -1, *values.shape[1:])
        pieces = np.split(values, self.ragged.starts[1:])
        return pieces if self.layout == "list" else dict(zip(self.labels, pieces, strict=True))

    def align(self, values: Any, name: str, convert: Callable = numeric) -> np.ndarray:
        """The inverse of `restore`: `values`, laid out like X, with one entry for each row."""
        if isinstance(values, str):
            raise ValueError(
                f"{name} must hold values, not a column's name: pass table[{values!r}]"
            )
        if self.layout == "mapping":
            if not isinstance(values, Mapping) or set(values) != set(self.labels):
                raise ValueError(f"X is a mapping, so {name} must be one with the same keys")
            values = [values[label] for label in self.labels]
        if self.layout in ("list", "mapping") or (
            self.layout == "stacked" and type(values) is list
        ):
            return self._concatenate(values, name, convert)
        array = convert(values, name)
        stacked = self.layout == "stacked"
        leading = (len(self), int(self.ragged.sizes[0])) if stacked else (len(self.X),)
        if array.shape[: len(leading)] != leading:
            raise ValueError(
                f"X and {name} have unequal lengths: the shape of {name} must start with "
                f"{leading}, got {array.shape}"
            )
        return array.reshape(len(self.X), *array.shape[len(leading) :])

    def _concatenate(self, values: Any, name: str, convert: Callable) -> np.ndarray:
        if len(values) != len(self):
            raise ValueError(f"X has {len(self)} datasets, but {name} has {len(values)}")
        pieces: list[np.ndarray] = []
        for label, piece, size in zip(self.labels, values, self.ragged.sizes, strict=True):
            array = convert(piece, f"{name} of dataset {label!r}")
            if array.shape[:1] != (size,) or (pieces and array.shape[1:] != pieces[0].shape[1:]):
                expected = (int(size), *(pieces[0] if pieces else array).shape[1:])
                raise ValueError(
                    f"dataset {label!r} has {size} rows, so its {name} must have shape "
                    f"{expected}, got {array.shape}"
                )
            pieces.append(array)
        return _join(pieces)


def _join(pieces: list[np.ndarray]) -> np.ndarray:
    on_device = [piece for piece in pieces if not isinstance(piece, np.ndarray)]
    return (on_device[0].__array_namespace__() if on_device else np).concat(pieces)


def _require_cells(shape: tuple[int, ...]) -> None:
    for size, noun, term in zip(shape, ("rows", "columns"), ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"X has no {noun}: found 0 {term}(s) (shape={shape}) while a minimum of 1 is "
                "required."
            )


def _of_equal_width(
    layout: Layout, table: np.ndarray, ragged: Ragged, labels: pd.Index, source: Any
) -> Datasets:
    _require_cells(table.shape)
    widths = np.broadcast_to(table.shape[1], len(labels))
    return Datasets(
        layout, table, ragged, labels, column_names(source), widths, zoned=time_zones(source)
    )


_ONLY = pd.RangeIndex(1)


def one_dataset(X: Any) -> Datasets:
    table = numeric(X, "X")
    if table.ndim != 2:
        hint = "use fit_many for a stack" if table.ndim > 2 else "one column is X.reshape(-1, 1)"
        raise ValueError(
            f"X must have shape (rows, columns), got {table.shape}. Reshape your data: {hint}"
        )
    return _of_equal_width("single", table, Ragged.consecutive(np.array([len(table)])), _ONLY, X)


def _as_columns(values: Any, name: str) -> np.ndarray:
    table = numeric(values, name)
    if table.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (rows, columns) or (rows,), got {table.shape}")
    return table[:, None] if table.ndim == 1 else table


def from_pieces(layout: Layout, pieces: list, labels: pd.Index, square: bool) -> Datasets:
    if not pieces:
        raise ValueError("X holds no datasets")
    tables = [_as_columns(x, f"dataset {key!r}") for key, x in zip(labels, pieces, strict=True)]
    sizes, widths = np.array([table.shape for table in tables]).T
    first = int((sizes > 0).argmax())
    names = column_names(pieces[first])
    for label, piece, size, width in zip(labels, pieces, sizes, widths, strict=True):
        own = column_names(piece)
        if size and not square and (width != widths[first] or (own and names and own != names)):
            raise ValueError(
                f"dataset {label!r} has columns {own or int(width)}, but dataset "
                f"{labels[first]!r} has {names or int(widths[first])}"
            )
    widest = widths[sizes > 0].max(initial=1)
    table = _join([pad_axis(table[:, :widest], 1, widest) for table in tables])
    _require_cells(table.shape)
    return Datasets(
        layout,
        table,
        Ragged.consecutive(sizes),
        labels,
        names,
        widths,
        zoned=time_zones(pieces[first]),
    )


def many_datasets(X: Any, groups: Any, *, square: bool = False) -> Datasets:
    """Read any layout of a batch. `square` admits kernel matrices of different sizes."""
    if groups is not None:
        table = _as_columns(X, "X, since groups is given,")
        _require_cells(table.shape)
        codes, labels = split_groups(groups, len(table))
        return _of_equal_width("long", table, Ragged.grouped(codes, len(labels)), labels, X)
    if isinstance(X, Mapping):
        labels = pd.Index(list(X), dtype=object, tupleize_cols=False)
        return from_pieces("mapping", list(X.values()), labels, square)
    if isinstance(X, list | tuple):
        return from_pieces("list", list(X), pd.RangeIndex(len(X)), square)
    stack = numeric(X, "X")
    if stack.ndim != 3:
        raise ValueError(
            "X must be a (datasets, rows, columns) array, a list of tables, or one table with "
            f"groups; got shape {stack.shape}. A stack of curves is X[..., None]"
        )
    B, N, D = stack.shape
    ragged = Ragged.consecutive(np.full(B, N))
    return _of_equal_width("stacked", stack.reshape(B * N, D), ragged, pd.RangeIndex(B), None)
