"""Every closed form that the library ships, run on random problems and judged by autodiff."""

from collections.abc import Iterable

from prml_jax.check.catalogue import (
    gaussian,
    gp,
    latent,
    pooling,
    ppca,
    rvc,
    rvm,
    solver,
    variational,
)
from prml_jax.check.catalogue.claims import Equals, Maximises
from prml_jax.check.catalogue.entry import CatalogueReport, Entry, Row

ENTRIES = tuple(
    entry
    for part in (gaussian, ppca, variational, latent, rvm, solver, rvc, gp, pooling)
    for entry in part.ENTRIES
)


def run_catalogue(entries: Iterable[Entry] = ENTRIES, *, seed: int = 0) -> CatalogueReport:
    """Judge each entry in float64, on problems drawn from `seed`."""
    rows = tuple(entry.check(seed) for entry in entries)
    if not rows:
        raise ValueError("there is nothing to check: entries is empty")
    return CatalogueReport(rows)


__all__ = ["ENTRIES", "CatalogueReport", "Entry", "Equals", "Maximises", "Row", "run_catalogue"]
