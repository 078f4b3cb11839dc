"""`prml-jax fit`."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import FitFailedWarning

from prml_jax import Fits, fit_many
from prml_jax.cli import rows as table_rows
from prml_jax.cli.flags import Training, split
from prml_jax.cli.messages import label_text, say
from prml_jax.cli.model import Columns, Model
from prml_jax.cli.outputs import require_safe
from prml_jax.cli.rows import Rows
from prml_jax.cli.summary import describe
from prml_jax.cli.tables import Table


def fit(estimator: Any, flags: Training, y: list[str] | None, pool: bool) -> None:
    require_safe(flags.out, flags.file, suffixes=(".npz",))
    wanted = Columns(split(flags.x), split(y), split(flags.by), weights=flags.weights)
    if pool and not wanted.by:
        raise ValueError("--pool needs the groups, in --by")
    model = fitted(
        estimator, table_rows.read(flags.file, flags.reading), wanted, split(flags.log), pool
    )
    describe(model, sys.stderr)
    if flags.out is None:
        say("not saved: pass --out MODEL.npz to keep the model")
    else:
        model.save(flags.out)
        say(f"saved {flags.out}")


def fitted(
    estimator: Any, table: Table, wanted: Columns, log: Sequence[str] = (), pool: bool = False
) -> Model:
    rows, columns = table_rows.for_fitting(table, estimator, wanted, log)
    if columns.log_x and getattr(estimator, "bounds", None) is not None:
        estimator.bounds = [_bound(bound, columns) for bound in estimator.bounds]
    complete = rows.complete(estimator)
    if not complete.any():
        raise ValueError(f"no row has all of {', '.join(columns.x + columns.y)}")
    table_rows.report_gaps(len(complete) - complete.sum(), columns)

    fits = _fit_groups(estimator, rows, complete, pool)
    if not fits:
        label, cause = next(iter(fits.failed.items()))
        where = f"no group could be fitted; the first is {label_text(label)}: "
        raise ValueError(where + cause if columns.by else cause)
    fits.labels = pd.Index(fits.labels.tolist()).set_names(columns.by or [""])  # not categorical
    return Model(fits, columns, bool(columns.by))


def _bound(bound: Any, columns: Columns) -> Any:
    """An imputer's bound on the columns as they are fitted."""
    if np.shape(bound) not in ((), (len(columns.x),)) or isinstance(bound, str | None):
        return bound
    bounds = np.full(len(columns.x), bound, float)
    with np.errstate(divide="ignore"):
        bounds[columns.log_x] = np.log(bounds[columns.log_x].clip(0))
    return bounds.tolist()


def _fit_groups(estimator: Any, rows: Rows, complete: np.ndarray, pool: bool) -> Fits:
    # A group with no complete row keeps one of NaN, and so is known as failed rather than unseen.
    codes, labels = rows.groups.cat.codes.to_numpy(), rows.groups.cat.categories
    empty = np.bincount(codes[complete], minlength=len(labels)) == 0
    stand_in = empty[codes] & ~rows.groups.duplicated().to_numpy()
    if stand_in.any():
        rows.X.loc[stand_in] = np.nan
        if rows.y is not None:
            rows.y.loc[stand_in] = np.asarray(rows.y.iloc[complete.argmax()])[()]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitFailedWarning)  # the summary names them
        X, y, groups, weights = rows.take(complete | stand_in)
        weights = None if weights is None else np.nan_to_num(weights, nan=1)
        fits = fit_many(estimator, X, y, groups, sample_weight=weights, pool=pool)
    for label in labels[empty]:
        fits.failed[label] = "too few rows: every row has a missing value"
        fits._sizes[fits._positions[label]] = 0
    return fits
