"""Row weights, which are frequencies."""

import dataclasses
from typing import Any

import numpy as np

from prml_jax.data.datasets import Datasets

FREQUENCIES = "weights count rows (2 repeats a row), so scale them to a mean of about 1"


def with_weights(data: Datasets, sample_weight: Any) -> Datasets:
    """`data` with `sample_weight`, which must be finite and not negative."""
    if sample_weight is None:
        return data
    if np.isscalar(sample_weight):
        weights = np.full(len(data.X), sample_weight, float)
    else:
        weights = np.asarray(data.align(sample_weight, "sample_weight"), float)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must hold one number a row, got shape {weights.shape}")
    invalid = ~(np.isfinite(weights) & (weights >= 0))
    if invalid.any():
        row = int(invalid.argmax())
        raise ValueError(
            f"sample_weight must be finite and not negative, but is {weights[row]} at "
            + _place(data, row)
        )
    if not weights.any():
        raise ValueError("every sample_weight is zero")
    return dataclasses.replace(data, weights=weights)


def _place(data: Datasets, row: int) -> str:
    if data.layout in ("single", "long"):
        return f"row {row}"
    dataset = data.ragged.owners()[row]
    return f"row {row - data.ragged.starts[dataset]} of dataset {data.label(dataset)!r}"


def require_frequencies(data: Datasets) -> None:
    """Refuse weights that were normalised, which would claim that there are hardly any rows."""
    if data.weights is None:
        return
    totals, counts = data.ragged.sums(data.weights), data.ragged.sums(data.weights > 0)
    suspect = (counts > 1) & (np.isclose(totals, 1) | (totals.max() < 2))
    if suspect.any():
        dataset = suspect.argmax()
        where = "" if data.layout == "single" else f" in dataset {data.label(dataset)!r}"
        raise ValueError(f"sample_weight sums to {totals[dataset]:.3g}{where}, but {FREQUENCIES}")
