"""Which rows of a flat table belong to which dataset."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int


class Ragged(NamedTuple):
    """Dataset i is the rows `order[starts[i] : starts[i] + sizes[i]]`. No order means 0, 1, 2…"""

    starts: Int[np.ndarray, " B"]
    sizes: Int[np.ndarray, " B"]
    order: Int[np.ndarray, " rows"] | None = None

    @classmethod
    def consecutive(cls, sizes: Int[np.ndarray, " B"]) -> "Ragged":
        return cls(np.cumsum(sizes) - sizes, sizes)

    @classmethod
    def grouped(cls, codes: Int[np.ndarray, " rows"], n_groups: int) -> "Ragged":
        """One dataset for each code, with its rows in their original order."""
        ragged = cls.consecutive(np.bincount(codes, minlength=n_groups))
        if (codes[1:] >= codes[:-1]).all():
            return ragged
        return ragged._replace(order=np.argsort(codes, kind="stable"))

    def rows_of(self, dataset: int) -> Int[np.ndarray, " N"]:
        positions = self.starts[dataset] + np.arange(self.sizes[dataset])
        return positions if self.order is None else self.order[positions]

    def padded(
        self, datasets: Int[np.ndarray, " n"], length: int
    ) -> tuple[Int[np.ndarray, "n length"], Bool[np.ndarray, "n length"]]:
        """Row numbers of `datasets`, each filled out with its last row, and which ones are real."""
        sizes, steps = self.sizes[datasets, None], np.arange(length)
        positions = np.maximum(self.starts[datasets, None] + np.minimum(steps, sizes - 1), 0)
        return (positions if self.order is None else self.order[positions]), steps < sizes

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The sum of `values` over the rows of each dataset."""
        values = values if self.order is None else values[self.order]
        sums = np.zeros((len(self.sizes), *values.shape[1:]))
        filled = self.sizes > 0
        sums[filled] = np.add.reduceat(values, self.starts[filled], dtype=float)
        return sums

    def owners(self) -> Int[np.ndarray, " rows"]:
        """The dataset of each row."""
        owners = np.repeat(np.arange(len(self.sizes)), self.sizes)
        if self.order is not None:
            owners[self.order] = owners.copy()
        return owners

    def tiles(self, length: int) -> tuple["Ragged", Int[np.ndarray, " tiles"]]:
        """Each dataset cut into pieces of at most `length` rows, and the dataset of each piece."""
        counts = -(-self.sizes // length)
        owner = np.repeat(np.arange(len(counts)), counts)
        offsets = length * (np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner])
        sizes = np.minimum(self.sizes[owner] - offsets, length)
        return Ragged(self.starts[owner] + offsets, sizes, self.order), owner
