"""The results of many datasets, kept as a few stacks of arrays."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Int, PyTree

from prml_jax.batch.placement import select

# Stacks are joined only up to this size, so that joining never doubles the memory in use.
BLOCK_BYTES = 2**26

Part = tuple[Int[np.ndarray, " n"], PyTree]  # some datasets, and their stacked results


def _join(parts: list[Part]) -> Part:
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *x: np.concatenate(x), *parts)


def _blocks(parts: Iterable[Part]) -> Iterator[Part]:
    waiting: dict[tuple, list[Part]] = {}
    held: dict[tuple, int] = {}
    for part in parts:
        leaves = jax.tree.leaves(part)
        shapes = tuple(leaf.shape[1:] for leaf in leaves)
        waiting.setdefault(shapes, []).append(part)
        held[shapes] = held.get(shapes, 0) + sum(leaf.nbytes for leaf in leaves)
        if held[shapes] > BLOCK_BYTES:
            del held[shapes]
            yield _join(waiting.pop(shapes))
    yield from map(_join, waiting.values())


@dataclasses.dataclass(frozen=True)
class Results:
    """Result i is at `position[i]` of `blocks[block[i]]`. Shapes differ only between blocks."""

    blocks: list[PyTree]
    block: Int[np.ndarray, " B"]
    position: Int[np.ndarray, " B"]

    @classmethod
    def collect(cls, parts: Iterable[Part]) -> "Results":
        """From parts that cover datasets 0 to B − 1 once each, in any order."""
        owners, blocks = zip(*_blocks(parts), strict=True)
        block, position = np.empty((2, sum(map(len, owners))), int)
        for number, datasets in enumerate(owners):
            block[datasets], position[datasets] = number, np.arange(len(datasets))
        return cls(list(blocks), block, position)

    @classmethod
    def chain(cls, runs: list["Results"]) -> "Results":
        """The results of consecutive runs of datasets."""
        firsts = np.cumsum([0, *(len(run.blocks) for run in runs)])
        return cls(
            [block for run in runs for block in run.blocks],
            np.concatenate([run.block + first for run, first in zip(runs, firsts, strict=False)]),
            np.concatenate([run.position for run in runs]),
        )

    def __len__(self) -> int:
        return len(self.block)

    def __getitem__(self, dataset: int) -> PyTree:
        return select(self.blocks[self.block[dataset]], self.position[dataset])

    def take(self, datasets: Int[np.ndarray, " n"]) -> Iterator[Part]:
        """For each block, the places in `datasets` that it holds, and copies of their results."""
        blocks = self.block[datasets]
        for number in np.unique(blocks):
            places = np.flatnonzero(blocks == number)
            yield places, select(self.blocks[number], self.position[datasets[places]])

    def subset(self, datasets: Int[np.ndarray, " n"]) -> "Results":
        return Results.collect(self.take(datasets))

    def map(self, part: Callable[[Any], PyTree]) -> "Results":
        return Results([part(block) for block in self.blocks], self.block, self.position)

    def column(self, read: Callable[[Any], np.ndarray]) -> np.ndarray:
        """`read` of each block, whose shape is the same for all, in dataset order."""
        values = [read(block) for block in self.blocks]
        starts = np.cumsum([0, *map(len, values)])
        return np.concatenate(values)[starts[self.block] + self.position]
