"""A batch as pages: runs of datasets small enough to hold, fit and save at once."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from prml_jax.batch.ragged import Ragged
from prml_jax.batch.rows import release_pages
from prml_jax.estimators.base import Estimator
from prml_jax.estimators.layouts import Datasets, from_pieces

Item = TypeVar("Item")

MOST_DATASETS = 2**14
MOST_CELLS = 2**23
# A fit's cost grows about as N², so this bounds what a page takes once it can fill the cores.
MOST_SQUARED_ROWS, FEWEST_DATASETS = 2**25, 16


def _runs(items: Iterable[Item], shape: Callable[[Item], tuple]) -> Iterator[list[Item]]:
    run: list[Item] = []
    cells = squares = 0
    for item in items:
        run.append(item)
        n_rows, *rest = shape(item) or (0,)
        cells, squares = cells + n_rows * int(np.prod(rest)), squares + n_rows**2
        slow = squares >= MOST_SQUARED_ROWS and len(run) >= FEWEST_DATASETS
        if slow or cells >= MOST_CELLS or len(run) >= MOST_DATASETS:
            yield run
            run, cells, squares = [], 0, 0
    if run:
        yield run


def pages_of_batch(data: Datasets) -> Iterator[Datasets]:
    sizes, D = data.ragged.sizes.tolist(), data.X.shape[1]
    for run in _runs(range(len(data)), lambda dataset: (sizes[dataset], D)):
        rows = np.concatenate([data.ragged.rows_of(dataset) for dataset in run])
        X, y, weights = (None if a is None else a[rows] for a in (data.X, data.y, data.weights))
        release_pages(data.X, data.y)
        yield dataclasses.replace(
            data,
            X=X,  # type: ignore[arg-type]
            y=y,
            weights=weights,
            ragged=Ragged.consecutive(data.ragged.sizes[run]),
            labels=data.labels[run],
            widths=data.widths[run],
            source_rows=rows,
        )


def pages_of_iterator(model: Estimator, X: Iterator, y: Any, weights: Any) -> Iterator[Datasets]:
    """X yields tables, or tuples (X, y) or (X, y, weights). y and weights may be iterators too."""
    beside = [y, weights] if weights is not None else [] if y is None else [y]
    columns = [itertools.repeat(None) if given is None else given for given in beside]
    items = (item if isinstance(item, tuple) else (item,) for item in X)
    if beside:
        items = zip(X, *columns, strict=y is not None)  # type: ignore[assignment]
    first = 0
    # A generator may fill one buffer again and again, so each item is copied as it comes.
    copies = ([np.array(a) if isinstance(a, np.ndarray) else a for a in item] for item in items)
    for run in _runs(copies, lambda item: np.shape(item[0])):
        tables, targets, counts = zip(*((*item, None, None)[:3] for item in run), strict=True)
        labels = pd.RangeIndex(first, first + len(run))
        data = from_pieces("list", list(tables), labels, model._takes_kernel_matrices)
        given = [None if column[0] is None else list(column) for column in (targets, counts)]
        yield model._labelled(data, *given)
        first += len(run)
    if first == 0:
        raise ValueError("X holds no datasets")
