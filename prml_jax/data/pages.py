"""A batch as pages: runs of datasets small enough to hold, fit and save at once."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from prml_jax.batch.ragged import Ragged
from prml_jax.batch.rows import release_pages
from prml_jax.data import classes
from prml_jax.data.datasets import Datasets, Schema, from_pieces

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


def like_the_first(page: Datasets, first: Schema, square: bool) -> Datasets:
    """A later page, with the classes of the first. It must have the same columns."""
    if first.classes is not None:
        for at in np.flatnonzero(classes.positions(page.classes, first.classes) < 0)[:1]:
            raise ValueError(
                f"class {(page.classes or [])[at]!r} first appears at dataset {page.label(0)} or "
                "later, after the classes were settled: put a dataset that has it first"
            )
        page = classes.recoded(page, first.classes)
    if page.schema != first and not square:
        raise ValueError(f"dataset {page.label(0)!r} has {page.schema}, but the first had {first}")
    return page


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


def _items(X: Iterator, y: Any, weights: Any) -> Iterator[list]:
    """[X, y, weights] for each dataset, copied, since a generator may fill one buffer each time."""
    beside = {at: given for at, given in ((1, y), (2, weights)) if given is not None}
    for item, *values in zip(X, *beside.values(), strict=True):
        parts = [*item, None, None][:3] if isinstance(item, tuple) else [item, None, None]
        for at, value in zip(beside, values, strict=True):
            if parts[at] is not None:
                name = ("y", "sample_weight")[at - 1]
                raise ValueError(f"{name} is given twice: in the tuples of X, and beside them")
            parts[at] = value
        yield [np.array(a) if isinstance(a, np.memmap) else copy.deepcopy(a) for a in parts]


def pages_of_iterator(
    X: Iterator, y: Any, weights: Any, square: bool
) -> Iterator[tuple[Datasets, Any, Any]]:
    """Each page with its y and weights. X yields tables, or tuples (X, y) or (X, y, weights)."""
    first = 0
    for run in _runs(_items(X, y, weights), lambda item: np.shape(item[0])):
        tables, targets, counts = map(list, zip(*run, strict=True))
        labels = pd.RangeIndex(first, first + len(run))
        data = from_pieces("list", tables, labels, square)
        sizes = data.ragged.sizes
        filled = [np.ones(n) if w is None else w for w, n in zip(counts, sizes, strict=True)]
        yield (
            data,
            None if all(t is None for t in targets) else targets,
            None if all(w is None for w in counts) else filled,
        )
        first += len(run)
    if first == 0:
        raise ValueError("X holds no datasets")
