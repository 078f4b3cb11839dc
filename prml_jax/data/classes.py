"""Class labels of any type as targets for two-class models.

Two classes make one target, which indicates the second. More make one target for each.
"""

import dataclasses
import warnings
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from sklearn.exceptions import DataConversionWarning

from prml_jax.data.datasets import Datasets


def _as_labels(values: Any, name: str) -> np.ndarray:
    labels = np.asarray(values)
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), None, labels)  # type: ignore[call-overload]
    if labels.dtype.kind in "US":
        # From the source, since NumPy has spelled any NaN or number among the text as text too.
        return np.asarray(values, object)
    return labels if labels.size else labels.astype(bool)  # no rows have no say in the type


def read_labels(data: Datasets, y: Any) -> np.ndarray:
    """One label for each row."""
    labels = data.align(y, "y", _as_labels)
    if labels.shape[1:] == (1,):
        text = "A column-vector y was passed when a 1d array was expected: pass y.ravel()"
        warnings.warn(text, DataConversionWarning, stacklevel=2)
    elif labels.ndim != 1:
        raise ValueError(f"y must hold one label a row, got shape {labels.shape[1:]} in each")
    return labels.ravel()


def with_classes(data: Datasets, labels: np.ndarray) -> Datasets:
    """`data` with the classes that its rows of some weight hold, and a y that indicates them."""
    counted = labels if data.weights is None else labels[data.weights > 0]
    classes = pd.Index(pd.unique(counted), tupleize_cols=False).dropna().tolist()
    for label in classes:
        if isinstance(label, float | complex) and not (label.imag == 0 and label.real % 1 == 0):
            raise ValueError(f"Unknown label type: y holds {label}, a continuous value")
    try:
        classes.sort()
    except TypeError:
        classes.sort(key=repr)
    return indicating(data, positions(labels, classes), classes)


def positions(labels: Any, classes: list) -> Int[np.ndarray, " n"]:
    """Where each label is among `classes`, or −1."""
    codes, distinct = pd.factorize(pd.Index(labels, tupleize_cols=False))
    places = {label: place for place, label in enumerate(classes)}
    return np.array([*(places.get(label, -1) for label in distinct), -1])[codes]


def as_array(classes: list) -> np.ndarray:
    return pd.Index(classes, tupleize_cols=False).infer_objects().to_numpy(copy=True)


def labels_at(codes: Int[np.ndarray, " n"], classes: np.ndarray) -> np.ndarray:
    """`classes[codes]`. A code of −1 gives NaN among numbers, NaT among times, and else None."""
    if (codes >= 0).all():
        return classes[codes]
    exact = classes.dtype.kind in "iuf" and np.abs(classes).max() <= 2**53
    dtype = float if exact else classes.dtype if classes.dtype.kind in "Mm" else object
    return np.append(classes.astype(dtype), np.array([None], dtype))[codes]


def indicating(data: Datasets, codes: Int[np.ndarray, " rows"], classes: list) -> Datasets:
    """`data` with 0 or 1 for each target, and NaN where the code is −1."""
    y = (codes == 1 if len(classes) <= 2 else codes[:, None] == np.arange(len(classes))) * 1.0
    y[codes < 0] = np.nan
    return dataclasses.replace(data, y=y, classes=classes)


def recoded(data: Datasets, classes: list) -> Datasets:
    """`data` with y indicating other `classes`. A label that is not among them becomes NaN."""
    places = np.append(positions(data.classes, classes), -1)
    return indicating(data, places[codes_of(data.y)], classes)


def codes_of(y: Any) -> Int[np.ndarray, " rows"]:
    """The inverse of `indicating`."""
    codes = y if y.ndim == 1 else y @ np.arange(y.shape[1])
    return np.nan_to_num(codes, nan=-1).astype(int)
