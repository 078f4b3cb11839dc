"""Finding the labels that a table spells as text among a model's, which may have other types."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from prml_jax.cli.messages import label_parts
from prml_jax.cli.tables.groups import column_labels


def positions(known: Sequence[Hashable] | pd.Index, keys: Sequence[tuple[str, ...]]) -> np.ndarray:
    """The place in `known` of each key, or −1."""
    levels = zip(zip(*map(label_parts, known), strict=True), zip(*keys, strict=True), strict=True)
    ours, theirs = zip(*(_comparable(list(a), list(b)) for a, b in levels), strict=True)
    places = {label: place for place, label in enumerate(zip(*ours, strict=True))}
    if len(places) < len(known):
        raise ValueError("two of the model's labels are the same when written as text")
    return np.array([places.get(key, -1) for key in zip(*theirs, strict=True)])


def _comparable(values: list, words: list[str]) -> tuple[list, list]:
    kind = pd.api.types.infer_dtype(values)
    if kind in ("integer", "floating", "mixed-integer-float"):
        return values, [_number(word) for word in words]
    if kind in ("date", "datetime"):
        parsed = pd.to_datetime(words, format="ISO8601", utc=True, errors="coerce")
        return list(pd.to_datetime(values, utc=True)), list(parsed)
    return _spelled([str(value) for value in values]), _spelled(words)


def _number(word: str) -> float | None:
    try:
        return int(word) if word.lstrip("-").isdigit() else float(word)  # long ids stay exact
    except ValueError:
        return None


def _spelled(texts: list[str]) -> list[str]:
    codes, words = column_labels(pa.chunked_array([texts]))
    return [words[code] for code in codes]
