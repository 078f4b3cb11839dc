"""What the families that model the density of a table with gaps share."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from prml_jax.batch.buckets import row_buckets
from prml_jax.batch.choice import Cost
from prml_jax.batch.placement import Placement, select
from prml_jax.batch.results import Part, Results
from prml_jax.batch.rows import release_pages
from prml_jax.data.arrays import column_label, first_bad_cell
from prml_jax.data.datasets import Datasets
from prml_jax.families.jobs import Job, Outcome, Query, Shift
from prml_jax.families.protocol import Family
from prml_jax.iterate import Info
from prml_jax.ppca.data import Data, Params, prepare, standardize

# The CPU cores that an H100 matches on one large table with gaps, and on a batch of small ones.
ACCELERATOR_CORES_ONE_TABLE = 8
ACCELERATOR_CORES_BATCH = 60


def scaled_data(
    X: Float[Array, "N D"], weights: Float[Array, " N"], complete: bool, standardized: bool
) -> tuple[Data, Float[Array, " D"]]:
    data = prepare(X, weights, complete=complete)
    return standardize(data) if standardized else (data, jnp.ones_like(data.sample_mean))


def unscaled(info: Info, data: Data, scale: Float[Array, " D"]) -> Info:
    """`info` with the log-likelihood of x in place of that of x/scale."""
    return info._replace(objective=info.objective - (data.column_counts * jnp.log(scale)).sum())


def log_stretch(X: Float[Array, "N D"], scale: Float[Array, " D"]) -> Float[Array, " N"]:
    """By how much the log density of each row of X/scale exceeds that of X."""
    return jnp.where(jnp.isnan(X), 0, jnp.log(scale)).sum(1)


def rescaled(params: Params, ratio: Float[Array, " D"]) -> Params:
    """μ and W for columns multiplied by `ratio`."""
    return params._replace(mean=params.mean * ratio, loadings=params.loadings * ratio[:, None])


class Tables(NamedTuple):
    """Datasets that can share a call, with the rank of each and the models to start from."""

    X: Float[np.ndarray, "n length D"]
    weights: Float[np.ndarray, "n length"]
    ranks: Int[np.ndarray, " n"]
    start: Any


def has_gaps(stack: Float[np.ndarray, "n rows D"]) -> np.ndarray:
    xp = stack.__array_namespace__()
    return np.asarray(xp.isnan(stack.reshape(len(stack), -1).max(1)))


def table_seconds(N: np.ndarray, D: int) -> np.ndarray:
    """A rough cost of one fit on one core."""
    return 1e-7 * N * D


def table_lengths(job: Job, width: int) -> Int[np.ndarray, " B"]:
    sizes, D = np.maximum(job.data.ragged.sizes, width), job.data.X.shape[1]
    return row_buckets(sizes, lambda N: table_seconds(N, D), (), job.placement.vectorised)


def table_footprint(length: Any, D: int, width: int) -> Any:
    return length * (6 * D + 4 * width**2) + 4 * D * width**2


def _recentred(start: Outcome, shift: Float[np.ndarray, "n D"]) -> Any:
    """The earlier models, for data that have had another shift taken off."""
    model, params = start.model, start.model.params
    move = (start.shift.inputs - shift) / model.scale
    mean = params.mean + np.expand_dims(move, tuple(range(1, params.mean.ndim - 1)))
    return model._replace(params=params._replace(mean=mean))


def rank_error(wanted: int, largest: int, data: str) -> str:
    limit = f"the largest usable n_components is {largest}" if largest > 0 else "none can be fitted"
    return f"n_components = {wanted} is too many for {data}: {limit}"


@dataclasses.dataclass(frozen=True)
class Density(Family):
    """A density with a low-rank part. Its model has `params`, a `scale` and a `rank`."""

    objective: ClassVar[str] = "log_likelihood"
    allows_gaps: ClassVar[bool] = True

    n_components: Any
    # Settings that leave the model's shape as it is are not compared.
    tol: float = dataclasses.field(compare=False)
    max_iter: int = dataclasses.field(compare=False)

    def solve(self, on: Placement, tables: Tables, complete: bool) -> Iterator[tuple[Any, tuple]]:
        """Indices into `tables` that cover them all, each with its stacked (model, info)."""
        raise NotImplementedError

    @property
    def chooses_rank(self) -> bool:
        return self.n_components == "auto" or 0 < (self.n_components or 0) < 1

    def width(self, n_columns: int) -> int:
        """How many columns the loadings have."""
        return int(self.n_components or min(2, n_columns - 1))

    def footprint(self, n_rows: int, n_columns: int) -> int:
        return table_footprint(n_rows, n_columns, self.width(n_columns))

    def cost(self, sizes: np.ndarray, n_columns: int) -> Cost:
        total = table_seconds(sizes, n_columns).sum()
        cores = ACCELERATOR_CORES_BATCH if len(sizes) > 1 else ACCELERATOR_CORES_ONE_TABLE
        return Cost(total, total / cores, len(sizes))

    def can_start_from(self, earlier: Family) -> bool:
        return earlier == self

    def fit(self, job: Job) -> Results:
        D = job.data.X.shape[1]
        lengths = table_lengths(job, self.checked_width(D))
        work = functools.partial(self.fit_chunk, job)
        return job.run(work, lengths, lambda length: self.footprint(length, D))

    def checked_width(self, n_columns: int) -> int:
        if not 1 <= (width := self.width(n_columns)) < n_columns:
            raise ValueError(rank_error(max(width, 1), n_columns - 1, f"n_features = {n_columns}"))
        return width

    def fit_chunk(self, job: Job, datasets: np.ndarray, length: int) -> Iterator[Part]:
        _, X, weights = job.load(datasets, length)
        gappy = has_gaps(X)
        X, shift = job.shifted(X, weights)
        ranks = np.full(len(datasets), self.width(X.shape[2]))
        if self.n_components is None:
            filled = ~np.isnan(X).all(2) if gappy.any() else True
            ranks[(weights * filled).sum(1) <= 2] = 1
        for places, start in job.by_start(datasets, gappy.astype(int)):
            tables, complete = Tables(X, weights, ranks, None), not gappy[places[0]]
            tables = tables if len(places) == len(X) else select(tables, places)
            tables = tables._replace(start=start and _recentred(start, shift[places]))
            for some, (model, info) in self.solve(job.placement, tables, complete):
                yield datasets[places[some]], Outcome(model, info, Shift(shift[places[some]]))

    def survey(self, data: Datasets, dataset: int) -> tuple[str | None, np.ndarray, float]:
        """Any cell that is infinite, which columns were seen, and how many rows hold a value."""
        rows, numbers, D = data.ragged.rows_of(dataset), data.row_numbers(dataset), data.X.shape[1]
        n_rows, seen, step = 0.0, np.zeros(D, bool), max(2**20 // D, 1)
        for at in range(0, len(rows), step):
            part = slice(at, at + step)
            X = np.asarray(data.X[part if data.layout == "single" else rows[part]])
            weights = data.row_weights[rows[part]]
            observed = np.isfinite(X) & (weights > 0)[:, None]
            if not observed.all():
                infinite = np.isinf(X) & (weights > 0)[:, None]
                if text := first_bad_cell(X, infinite, "X", numbers[part], data.names):
                    return text, seen, n_rows
            n_rows, seen = n_rows + weights @ observed.any(1), seen | observed.any(0)
            release_pages(data.X)
        return None, seen, n_rows

    def why_unfittable(self, data: Datasets, dataset: int, tried: bool) -> str | None:
        (reason, seen, n_rows), D = self.survey(data, dataset), data.X.shape[1]
        if reason:
            return reason
        wanted = 1 if self.n_components is None or self.chooses_rank else self.n_components
        if wanted > (largest := min(D, math.ceil(n_rows)) - 1):
            return rank_error(wanted, largest, f"n_samples = {n_rows:g} and n_features = {D}")
        if not seen.all():
            return f"{column_label(data.names, int(seen.argmin()))} has no observed value"
        return None

    def score(self, query: Query) -> np.ndarray:
        ragged, weights = query.data.ragged, query.data.row_weights
        totals = ragged.sums(weights)
        sums = ragged.sums(weights * self.methods["score_samples"](query))
        return sums / np.where(totals > 0, totals, np.nan)


def _floats_a_row(block: Outcome) -> int:
    _, *clusters, D, M = block.model.params.loadings.shape
    return sum(clusters) * (D + M**2) or M**2


def over_rows(query: Query, work: Callable, shapes: tuple) -> tuple:
    """`work(outcome, tile, run)` over tiles, whose results have these `shapes` a row.

    `run(function, *more)` maps `function(model, X, *more)`, where X is the tile's fitted columns.
    """

    def on_tile(outcome: Outcome, tile: np.ndarray, footprint: int) -> tuple:
        X, shift = tile[..., : query.schema.n_features], outcome.shift.inputs[:, None]

        def run(function: Callable, *more: Any, **options: Any) -> tuple:
            chunk = outcome.model, X - shift if shift.any() else X, *more
            return query.placement.map(function, chunk, (), footprint, **options)

        return work(outcome, tile, run)

    return query.map(on_tile, shapes, _floats_a_row)


def of_rows(query: Query, function: Callable, *shapes: tuple, finish: Callable = tuple) -> tuple:
    """`finish` of `function(model, X, complete=...)`, whose results have these `shapes` a row."""

    def work(_: Outcome, X: np.ndarray, run: Callable) -> tuple:
        return finish(run(function, complete=not has_gaps(X).any()))

    return over_rows(query, work, shapes)
