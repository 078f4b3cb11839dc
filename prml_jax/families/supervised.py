"""What the families that have targets share. Each column of y gets its own model."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from prml_jax.batch.placement import select
from prml_jax.batch.ragged import Ragged
from prml_jax.batch.rows import take_rows
from prml_jax.data.arrays import first_bad_cell
from prml_jax.data.datasets import Datasets
from prml_jax.families.jobs import Job, Outcome, Query, Shift
from prml_jax.families.protocol import Family
from prml_jax.gp import Dataset, Population


@dataclasses.dataclass(frozen=True)
class Supervised(Family):
    """Its targets and score are those of regression, unless a subclass has others."""

    objective: ClassVar[str] = "log_evidence"

    # For a pooled batch, one for each target, stacked.
    populations: Population | None = dataclasses.field(default=None, kw_only=True, compare=False)

    def population(self, targets: Any) -> Population | None:
        return self.populations and select(self.populations, targets)

    def by_population(
        self, job: Job, members: np.ndarray
    ) -> Iterator[tuple[Any, Population | None]]:
        """The places in `members` that share one."""
        if not self.populations:
            yield slice(None), None
            return
        targets = members % job.data.schema.n_targets
        for target in np.unique(targets):
            yield np.flatnonzero(targets == target), self.population(target)

    def with_targets(self, data: Datasets, y: Any) -> Datasets:
        targets = data.align(y, "y")
        if targets.ndim > 2 or targets.size == 0:
            raise ValueError(f"y must hold one or more numbers a row, got {targets.shape[1:]}")
        return dataclasses.replace(data, y=targets)

    def why_unfittable(self, data: Datasets, dataset: int, tried: bool) -> str | None:
        rows, numbers = data.ragged.rows_of(dataset), data.row_numbers(dataset)
        weights = data.row_weights[rows]
        for name, table, columns in (("X", data.X, data.names), ("y", data.y, None)):
            values = np.asarray(table if data.layout == "single" else table[rows])  # type: ignore[index]
            bad = (~np.isfinite(values).T & (weights > 0)).T
            if text := first_bad_cell(values, bad, name, numbers, columns):
                return text
        if weights.sum() < 2 and not self.populations:
            return f"a fit needs two rows, but n_samples = {weights.sum():g}"
        return None

    def score(self, query: Query) -> np.ndarray:
        data, weights = query.data, query.data.row_weights
        predictions = self.methods["predict"](query, False).reshape(len(data.X), -1)
        y = np.asarray(data.y, float).reshape(len(data.X), -1)
        if y.shape != predictions.shape:
            raise ValueError(f"y has {y.shape[1]} targets, but {predictions.shape[1]} were fitted")
        y = np.where(weights[:, None] > 0, y, 0)
        if text := first_bad_cell(y, ~np.isfinite(y) & (query.chosen_by_row[:, None] >= 0), "y"):
            raise ValueError(text)
        return r_squared(y, predictions, weights, data.ragged)


def r_squared(
    y: np.ndarray, predictions: np.ndarray, weights: np.ndarray, ragged: Ragged
) -> np.ndarray:
    """For each dataset, averaged over the targets."""
    y, predictions, weights = (x.reshape(len(y), -1) for x in (y, predictions, weights))
    with np.errstate(all="ignore"):
        mean = ragged.sums(weights * y) / ragged.sums(weights)
        residual = ragged.sums(weights * (y - predictions) ** 2)
        total = ragged.sums(weights * (y - mean[ragged.owners()]) ** 2)
        # scikit-learn's values for constant targets.
        scores = np.where(total > 0, 1 - residual / total, residual == 0)
    return np.where(ragged.sizes > 1, scores.mean(1), np.nan)


def load(
    job: Job, members: np.ndarray, length: int, shift_x: bool, shift_y: bool
) -> tuple[Dataset, Shift]:
    """A chunk of datasets, each with one of its targets."""
    T, targets = job.data.schema.n_targets, job.data.y.reshape(-1)  # type: ignore[union-attr]
    rows, X, weights = job.load(members // T, length)
    y = take_rows(targets, rows * T + members[:, None] % T, job.placement)
    (X, x_shift), (y, y_shift) = job.shifted(X, weights, shift_x), job.shifted(y, weights, shift_y)
    return Dataset._make([X, y, weights]), Shift(x_shift, y_shift)


def map_targets(
    query: Query,
    function: Callable,
    arguments: Callable[[Outcome, np.ndarray], tuple],
    shapes: tuple[tuple, ...],
    floats_a_row: Callable[[Outcome], int],
    shared: Callable[[int], tuple] = lambda _: (),
    fitted_rows: int = 0,
) -> list[np.ndarray]:
    """`function(*arguments(outcome, X), *shared(target))`, whose results have these `shapes` a row.

    The first result is in the units of y. Several targets lie along the second axis.
    """

    def of_target(target: int) -> tuple:
        common = shared(target)

        def work(outcome: Outcome, X: np.ndarray, footprint: int) -> tuple:
            first, *rest = query.placement.map(function, arguments(outcome, X), common, footprint)
            return ((first.T + outcome.shift.targets).T, *rest)

        return query.map(work, shapes, floats_a_row, target, fitted_rows)

    each = zip(*map(of_target, range(query.schema.n_targets)), strict=True)
    return [np.stack(one, axis=1) if query.schema.target_shape else one[0] for one in each]
