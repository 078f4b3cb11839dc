"""Class labels of any type as targets for two-class models, and those models' answers combined.

Two classes make one target, which indicates the second. More make one target for each.
"""

import dataclasses
import warnings
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.special import log_expit, logsumexp
from sklearn.exceptions import DataConversionWarning

from prml_jax.estimators.layouts import Datasets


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


def codes_of(y: Any) -> Int[np.ndarray, " rows"]:
    """The inverse of `indicating`."""
    codes = y if y.ndim == 1 else y @ np.arange(y.shape[1])
    return np.nan_to_num(codes, nan=-1).astype(int)


def modelled(present: Bool[np.ndarray, "*B C"]) -> Bool[np.ndarray, "*B C"]:
    """The classes that get a model: those that a dataset has, or of just two, the second."""
    return present & ((present.sum(-1, keepdims=True) != 2) | (present.cumsum(-1) == 2))


def against_the_rest(
    log_odds: Float[np.ndarray, "rows C"], present: Bool[np.ndarray, "rows C"]
) -> Float[np.ndarray, "rows C"]:
    """Each class's log odds, once its model's probabilities are scaled to sum to one."""
    fitted = modelled(present)
    mirrored = -np.where(fitted, log_odds, 0).sum(1, keepdims=True)
    with np.errstate(all="ignore"):
        scores = np.where(present, log_expit(np.where(fitted, log_odds, mirrored)), -np.inf)
        log_shares = scores - logsumexp(scores, 1, keepdims=True)
        # 1 − p would cancel for the likeliest class, so there the others are summed.
        top = scores.argmax(1)[:, None] == np.arange(scores.shape[1])
        others = logsumexp(np.where(top, -np.inf, log_shares), 1, keepdims=True)
        return log_shares - np.where(top, others, np.log1p(-np.exp(log_shares)))
