"""An entry of the catalogue, and the table of verdicts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from prml_jax.check.catalogue.claims import Equals, Maximises, evaluate
from prml_jax.check.report import Page, Printable
from prml_jax.check.surface import arithmetic

N_PROBLEMS = 4


class Row(NamedTuple):
    """The verdict on one entry."""

    name: str
    equations: str
    claim: str
    ok: bool
    error: float  # relative, in the worst leaf of the worst problem
    blamed: tuple[str, ...]


class Entry(NamedTuple):
    """A claim about `formula(*problem(random))`, where `formula` runs the production function."""

    name: str
    equations: str
    formula: Callable[..., PyTree]
    problem: Callable[[np.random.Generator], tuple[PyTree, ...]]
    claim: Maximises | Equals

    def problems(self, seed: int = 0) -> tuple[PyTree, ...]:
        """Random problems, stacked along axis 0."""
        random = np.random.default_rng(seed)
        with arithmetic(True):
            drawn = [self.problem(random) for _ in range(N_PROBLEMS)]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *drawn)

    def check(self, seed: int = 0) -> Row:
        problems = self.problems(seed)
        finding = self.claim.judge(evaluate(self.formula, problems), problems)
        return Row(self.name, self.equations, str(self.claim), *finding)


@dataclass(frozen=True, repr=False)
class CatalogueReport(Printable):
    """The verdicts on the catalogue, a row for each entry."""

    rows: tuple[Row, ...]

    @property
    def ok(self) -> bool:
        return all(row.ok for row in self.rows)

    def _page(self) -> Page:
        table = [("PRML", "function", "claim", "error", "")]
        table += [
            (row.equations, row.name, row.claim, f"{row.error:.0e}", "ok" if row.ok else "FAILED")
            for row in self.rows
        ]
        notes = [
            f"{row.name}: " + (f"look at {', '.join(row.blamed)}" if row.blamed else "no maximum")
            for row in self.rows
            if not row.ok
        ]
        total = len(self.rows)
        failed = f"FAILED: {len(notes)} of {total} formulas"
        return Page(f"ok: all {total} formulas hold" if self.ok else failed, table, notes)
