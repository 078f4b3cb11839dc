"""How often `PPCA("auto")` finds the rank of simulated data: the table in docs/rank.md."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from prml_jax import PPCA, NoiseWarning, fit_many

SHAPES = [(30, 6, 60), (100, 10, 40), (200, 20, 20), (1000, 8, 10), (60, 60, 15), (30, 100, 15)]


def table(
    random: np.random.Generator, N: int, D: int, rank: int, missing: float, margin: float
) -> np.ndarray:
    """Unit noise, and a weakest eigenvalue `margin` times the largest that noise alone gives."""
    edge = (1 + np.sqrt(D / N / (1 - missing))) ** 2
    axes = np.linalg.qr(random.normal(size=(D, D)))[0][:, :rank]
    spread = np.geomspace(1, random.choice([1, 10, 100]), rank)
    W = axes * np.sqrt((margin * edge - 1) / (1 - missing) * spread)
    X = random.normal(size=(N, rank)) @ W.T + random.normal(size=(N, D))
    return np.where(random.random(X.shape) < missing, np.nan, X)


def trials(seed: int = 11) -> Iterator[tuple[str, float, bool]]:
    random = np.random.default_rng(seed)
    for N, D, count in SHAPES:
        for missing in (0, 0.2, 0.5):
            for margin in (3, 2):
                ranks = random.integers(1, min(6, D // 3) + 1, count)
                X = [table(random, N, D, rank, missing, margin) for rank in ranks]
                found = fit_many(PPCA("auto"), X, progress=False).summary().components
                yield from ((f"{N} × {D}", margin, right) for right in found == ranks)


if __name__ == "__main__":
    warnings.simplefilter("ignore", NoiseWarning)
    results = pd.DataFrame(trials(), columns=["shape", "margin", "right"])
    print(results.pivot_table("right", "shape", "margin", margins=True, sort=False).round(2))
