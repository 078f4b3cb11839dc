"""`prml-jax fit`."""

import sys
import warnings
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


def fit(estimator: Any, flags: Training, y: list[str] | None) -> None:
    require_safe(flags.out, flags.file, suffixes=(".npz",))
    wanted = Columns(split(flags.x), split(y), split(flags.by))
    model = fitted(estimator, table_rows.read(flags.file, flags.reading), wanted)
    describe(model, sys.stderr)
    if flags.out is None:
        say("not saved: pass --out MODEL.npz to keep the model")
    else:
        model.save(flags.out)
        say(f"saved {flags.out}")


def fitted(estimator: Any, table: Table, wanted: Columns) -> Model:
    rows, columns = table_rows.for_fitting(table, estimator, wanted)
    complete = rows.complete(estimator)
    if not complete.any():
        raise ValueError(f"no row has all of {', '.join(columns.x + columns.y)}")
    table_rows.report_gaps(len(complete) - complete.sum(), columns)

    fits = _fit_groups(estimator, rows, complete)
    if not fits:
        label, cause = next(iter(fits.failed.items()))
        where = f"no group could be fitted; the first is {label_text(label)}: "
        raise ValueError(where + cause if columns.by else cause)
    fits.labels = pd.Index(fits.labels.tolist()).set_names(columns.by or [""])  # not categorical
    return Model(fits, columns, bool(columns.by))


def _fit_groups(estimator: Any, rows: Rows, complete: np.ndarray) -> Fits:
    # A group with no complete row keeps one of NaN, and so is known as failed rather than unseen.
    codes, labels = rows.groups.cat.codes.to_numpy(), rows.groups.cat.categories
    empty = np.bincount(codes[complete], minlength=len(labels)) == 0
    stand_in = empty[codes] & ~rows.groups.duplicated().to_numpy()
    if stand_in.any():
        rows.X.loc[stand_in] = np.nan
        rows.y.loc[stand_in] = np.asarray(rows.y.iloc[complete.argmax()])[()]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitFailedWarning)  # the summary names them
        fits = fit_many(estimator, *rows.take(complete | stand_in))
    for label in labels[empty]:
        fits.failed[label] = "too few rows: every row has a missing value"
        fits._sizes[fits._positions[label]] = 0
    return fits
