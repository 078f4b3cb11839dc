"""What the checks return, and how it reads in a terminal and in a notebook."""

import html
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, overload

import numpy as np
from jaxtyping import Bool, PyTree

LISTED = 10  # failures shown in the summary of a batch


class Page(NamedTuple):
    headline: str
    table: Sequence[Sequence[str]] = ()  # the first row is the header
    notes: Sequence[str] = ()


class Printable(ABC):
    """A verdict that prints itself, and that serves as an assertion."""

    @property
    @abstractmethod
    def ok(self) -> bool: ...

    @abstractmethod
    def _page(self) -> Page: ...

    def assert_ok(self) -> None:
        """Raise an AssertionError that carries the whole report, unless the check passed."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(str(self))

    def __bool__(self) -> bool:
        # Otherwise `assert check_maximum(...)` would always pass.
        return self.ok

    def __repr__(self) -> str:
        headline, table, notes = self._page()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rows = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        return "\n  ".join([headline, *rows, *notes])

    def _repr_html_(self) -> str:
        headline, table, notes = self._page()
        rows = "".join(
            "<tr>" + "".join(_tag("td" if index else "th", cell) for cell in row) + "</tr>"
            for index, row in enumerate(table)
        )
        paragraphs = "".join(_tag("p", note) for note in notes)
        return f"<div>{_tag('strong', headline)}<table>{rows}</table>{paragraphs}</div>"


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text)}</{name}>"


class LeafReport(NamedTuple):
    """One leaf. Each figure is that of its worst entry; all but `gradient` are relative."""

    name: str
    gradient: float  # in the user's units, without the entries that a bound holds back
    residual: float  # the gradient as a distance: how far the entry would move on its own
    distance: float  # from the optimum, when all entries move together
    resolution: float  # the smallest error that would have been rejected
    blamed: bool


class BetterOptimum(NamedTuple):
    value: float
    params: PyTree


@dataclass(frozen=True, repr=False, eq=False)
class Report(Printable):
    """The verdict on one candidate maximum."""

    # None, "not finite", "infeasible", "not stationary", "saddle" or "witness"
    failure: str | None
    reason: str
    leaves: tuple[LeafReport, ...]
    blamed: tuple[str, ...]
    value: float
    gain: float  # what the objective can still gain nearby, to second order
    optimum: PyTree  # the nearby maximiser, or None where there is no estimate
    witness_value: float | None
    better_optimum: BetterOptimum | None
    precision: str
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return self.failure is None

    @property
    def distance(self) -> float:
        return float(np.max([leaf.distance for leaf in self.leaves]))

    @property
    def resolution(self) -> float:
        return float(np.max([leaf.resolution for leaf in self.leaves]))

    def __getitem__(self, name: str) -> LeafReport:
        for leaf in self.leaves:
            if leaf.name == name:
                return leaf
        raise KeyError(f"no leaf {name!r} among {[leaf.name for leaf in self.leaves]}")

    def _page(self) -> Page:
        headline = f"{'ok' if self.ok else 'FAILED'}: {self.reason}"
        if self.blamed:
            headline += f"; look at {', '.join(self.blamed)}"
        table = [["parameter", "residual", "distance", "resolution", ""]]
        for leaf in self.leaves:
            figures = [f"{x:.1e}" for x in (leaf.residual, leaf.distance, leaf.resolution)]
            table.append([leaf.name, *figures, "<- wrong" if leaf.blamed else ""])
        return Page(headline, table, self.notes)


class Reports(Printable, Sequence[Report]):
    """The verdicts on a batch. Indexing builds a member's `Report`, and finds its blame."""

    def __init__(self, failures: Sequence[str | None], build: Callable[[int], Report]) -> None:
        self.failures = tuple(failures)
        self.passed: Bool[np.ndarray, " members"] = np.array([x is None for x in failures])
        self._build = build
        self._built: dict[int, Report] = {}

    @property
    def ok(self) -> bool:
        return bool(self.passed.all())

    def __len__(self) -> int:
        return len(self.passed)

    def __iter__(self) -> Iterator[Report]:
        return (self[member] for member in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Report: ...
    @overload
    def __getitem__(self, index: slice) -> list[Report]: ...
    def __getitem__(self, index: int | slice) -> Report | list[Report]:
        if isinstance(index, slice):
            return [self[member] for member in range(len(self))[index]]
        member = range(len(self))[index]
        if member not in self._built:
            self._built[member] = self._build(member)
        return self._built[member]

    def _page(self) -> Page:
        if self.ok:
            single = self[0].precision == "float32"
            caveat = ["in float32, so see each member's resolution"] if single else []
            return Page(f"ok: all {len(self)} members are at a maximum", notes=caveat)
        failed = np.flatnonzero(~self.passed).tolist()
        table = [("member", "look at", "reason")]
        table += [(str(i), ", ".join(self[i].blamed), self[i].reason) for i in failed[:LISTED]]
        notes = [f"and {len(failed) - LISTED} more"] if len(failed) > LISTED else []
        return Page(f"FAILED: {len(failed)} of {len(self)} members", table, notes)
