"""A table as it was written, and finding its columns by name."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import RECALCULATE, UNCALCULATED, as_text, observed
from .options import ReadOptions, TableError


@dataclass(frozen=True, eq=False)
class Table:
    """Cells are kept uninterpreted, so that they can be written back unchanged."""

    header: list[str]
    columns: list[pa.ChunkedArray]
    row_numbers: np.ndarray  # of each row in the file, counted from 1
    options: ReadOptions
    header_row: int = 0
    separator: str | None = None  # None unless the file was delimited text
    decimal: str | None = None  # None when the file as a whole does not show it
    # A sheet's column can mix types. It is then text in `columns`, with its own cells here.
    mixed: dict[int, list[object]] = field(default_factory=dict)
    index: Sequence[str] = ()  # the columns that are a pandas index

    def __len__(self) -> int:
        return len(self.row_numbers)

    @cached_property
    def names(self) -> list[str]:
        """The header made unique: a blank or repeated name gains its position, as in temp#5."""
        names = [name.strip() for name in self.header]
        counts = Counter(names)
        return [
            name if name and counts[name] == 1 else f"{name}#{position}"
            for position, name in enumerate(names, 1)
        ]

    def position(self, name: str) -> int:
        """Case and spacing are ignored, unless only the exact spelling tells two columns apart."""
        if name.strip() in self.names:
            return self.names.index(name.strip())
        key = folded(name)
        found = [
            position
            for position, spellings in enumerate(zip(self.header, self.names, strict=True))
            if key in map(folded, spellings)
        ]
        if not found:
            raise TableError(f"no column {name!r}; the columns are {listed(self.names)}")
        if len(found) > 1:
            where = f"row {self.header_row}: " if self.header_row else ""
            choices = listed([self.names[position] for position in found])
            raise TableError(f"{where}{name!r} matches several columns; name one of {choices}")
        return found[0]

    def resolve(self, names: Sequence[str]) -> list[str]:
        """The table's own spelling of each name."""
        resolved = [self.names[self.position(name)] for name in names]
        for name, count in Counter(resolved).items():
            if count > 1:
                raise TableError(f"column {name!r} is named more than once")
        return resolved

    def text(self, position: int) -> pa.ChunkedArray:
        """A column as trimmed text, null where it is missing."""
        text = observed(as_text(self.columns[position], self.decimal or "."), self.options.missing)
        if (index := pc.index(text, UNCALCULATED).as_py()) >= 0:
            raise self.error(index, position, RECALCULATE)
        return text

    def error(self, index: int, position: int, problem: str) -> TableError:
        where = f"row {self.row_numbers[index]}, column {self.names[position]!r}"
        footer = "; if the row is not data, see --footer-rows" if index == len(self) - 1 else ""
        return TableError(f"{where}: {problem}{footer}")


def folded(name: str) -> str:
    """Without case, extra spaces, or the "# " with which NumPy starts a header."""
    return unicodedata.normalize("NFC", " ".join(name.split()).removeprefix("# ")).casefold()


def listed(names: Sequence[str], most: int = 40) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
