"""A batch to fit, a batch of rows to answer, and what is kept of each fit."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from prml_jax.batch.chunks import map_chunks
from prml_jax.batch.placement import Placement
from prml_jax.batch.progress import Progress
from prml_jax.batch.results import Part, Results
from prml_jax.batch.rows import map_rows, take_rows
from prml_jax.data.datasets import Datasets, Schema
from prml_jax.iterate import Info


class Shift(NamedTuple):
    """What was subtracted in float64 before rounding to float32. Zero for a float64 fit."""

    inputs: Float[np.ndarray, " D"]
    targets: Float[np.ndarray, ""] | None = None


class Outcome(NamedTuple):
    """One fit. `training` holds the rows that a model's intervals need, if any.

    `has_class` says whether the dataset has a row of the class that this fit is for.
    A count with mean μ has the variance μ + `dispersion` · μ².
    """

    model: Any
    info: Info
    shift: Shift
    training: Any = None
    has_class: Any = None
    dispersion: Any = None


class Chunk(NamedTuple):
    """Datasets padded to one length, with weight zero."""

    rows: Int[np.ndarray, "n length"]
    inputs: Float[np.ndarray, "n length D"]
    weights: Float[np.ndarray, "n length"]


class Start(NamedTuple):
    """Earlier results to start from, and the one for each new result, or −1 for none."""

    results: Results
    chosen: Int[np.ndarray, " results"]


@dataclasses.dataclass(frozen=True)
class Job:
    """A batch to fit. With T targets, target t of dataset d becomes result dT + t."""

    data: Datasets
    placement: Placement
    start: Start | None = None
    progress: Progress = dataclasses.field(default_factory=Progress)

    def run(
        self,
        work: Callable[[Int[np.ndarray, " n"], int], Iterable[Part]],
        lengths: Int[np.ndarray, " results"],
        footprint: Callable[[int], int],
    ) -> Results:
        return Results.collect(self.parts(work, lengths, footprint))

    def parts(self, work: Callable, lengths: np.ndarray, footprint: Callable) -> Iterator[Part]:
        """`work(members, length)` over chunks of one padded length. A negative one is left out."""
        sizes, D = self.data.ragged.sizes, self.data.X.shape[1]
        self.placement.require(footprint(int(lengths.max())), f"a fit to {sizes.max():,} × {D:,}")
        chunks = map_chunks(
            lambda *task: list(work(*task)),
            lengths,
            footprint,
            self.placement,
            self.progress,
            inputs=lambda length: length * D,
        )
        return itertools.chain.from_iterable(chunks)

    def by_start(
        self, members: Int[np.ndarray, " n"], kinds: Int[np.ndarray, " n"] | int = 0
    ) -> Iterator[tuple[Int[np.ndarray, " some"], Outcome | None]]:
        """Places in `members` that can share a call, and the outcomes that they start from."""
        if self.start is None:
            blocks = chosen = np.full(len(members), -1)
        else:
            chosen = self.start.chosen[members]
            blocks = np.where(chosen < 0, -1, self.start.results.block[chosen])
        keys = kinds * (blocks.max() + 2) + blocks
        for key in set(keys.tolist()):
            places = np.flatnonzero(keys == key)
            if self.start is None or blocks[places[0]] < 0:
                yield places, None
            else:
                yield places, next(self.start.results.take(chosen[places]))[1]

    def load(self, datasets: Int[np.ndarray, " n"], length: int) -> Chunk:
        rows, real = self.data.ragged.padded(datasets, length)
        weights = real * (1.0 if self.data.weights is None else self.data.weights[rows])
        return Chunk(rows, take_rows(self.data.X, rows, self.placement), weights)

    def shifted(
        self,
        values: Float[np.ndarray, "n length *D"],
        weights: Float[np.ndarray, "n length"],
        allowed: bool = True,
    ) -> tuple[np.ndarray, Float[np.ndarray, "n *D"]]:
        """`values` less a shift for each dataset that spares float32 an offset, and that shift."""
        if self.placement.dtype == np.float64 or not allowed or not isinstance(values, np.ndarray):
            return values, np.zeros((len(values), *values.shape[2:]))
        counted = np.isfinite(values) & np.expand_dims(weights > 0, tuple(range(2, values.ndim)))
        shift = values.sum(1, where=counted) / np.maximum(counted.sum(1), 1)
        return values - shift[:, None], shift


class Query(NamedTuple):
    """New rows, and for each dataset among them the fitted dataset to use, or −1 for none."""

    data: Datasets
    chosen: Int[np.ndarray, " B"]
    results: Results
    schema: Schema  # of the data that were fitted
    placement: Placement

    @property
    def chosen_by_row(self) -> Int[np.ndarray, " rows"]:
        return self.chosen[self.data.ragged.owners()]

    def map(
        self, work: Callable, shapes: tuple, width: Callable, target: int = 0, fitted_rows: int = 0
    ) -> tuple:
        """`map_rows` with the fits to one target."""
        chosen = np.where(self.chosen < 0, -1, self.chosen * self.schema.n_targets + target)
        rows = self.data.X, self.data.ragged
        return map_rows(
            work, *rows, self.results, chosen, self.placement, shapes, width, fitted_rows
        )
