"""What `fit` and `info` say of a model."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from rich.console import Console
from rich.table import Table

from prml_jax.cli.messages import NAMED, counted, label_text, printable
from prml_jax.cli.model import Model
from prml_jax.cli.outputs import require_safe, write_groups

MOST_COLUMNS, MOST_COMPONENTS = 40, 5


def info(path: Path, groups: bool, out: str | None) -> None:
    require_safe(out, path)
    model = Model.load(path)
    if groups:
        causes = np.array([model.fits.failed.get(label) for label in model.fits.labels], object)
        write_groups(model, _figures(model).assign(cause=causes), out, None)
    else:
        describe(model, sys.stdout)


def describe(model: Model, stream: TextIO | None) -> None:
    if stream is None:  # as under pythonw
        return
    console = Console(file=stream, markup=False, highlight=False, emoji=False)
    figures = _figures(model)[model.usable]
    for line in _headlines(model, figures):
        console.print(printable(line), soft_wrap=True)
    numbers = figures.select_dtypes("number")
    if model.grouped:
        console.print(_table(numbers.agg(["min", "median", "max"]).T))
    else:
        console.print(_table(numbers.T.set_axis(["value"], axis=1)))
        if (parameters := _parameters(model)) is not None:
            console.print(_table(parameters))
    for line in _failures(model):
        console.print(printable(line), soft_wrap=True)


def _figures(model: Model) -> pd.DataFrame:
    figures = model.fits.summary()
    objective = model.fits.estimator._family.objective
    figures = figures.rename(columns={"size": "rows", "objective": objective})
    return figures if figures["rows"].any() else figures.drop(columns="rows")


def _headlines(model: Model, figures: pd.DataFrame) -> Iterator[str]:
    fits, columns = model.fits, model.columns
    yield " ".join(repr(fits.estimator).split()) + ", pooled" * model.pooled
    roles = {"x" if model.supervised else "columns": columns.x, "y": columns.y, "by": columns.by}
    roles["logarithms"] = [columns.x[at] for at in columns.log_x] + [
        columns.y[at] for at in columns.log_y
    ]
    roles["weights"] = [columns.weights] if columns.weights else []
    roles["classes"] = list(map(str, getattr(fits.estimator, "classes_", ())))
    for role, names in roles.items():
        if names:
            rest = f" and {len(names) - MOST_COLUMNS:,} more" if len(names) > MOST_COLUMNS else ""
            yield f"{role}: {', '.join(names[:MOST_COLUMNS])}{rest}"
    if model.grouped:
        counts = ", ".join(f"{n:,} {status}" for status, n in figures.status.value_counts().items())
        yield f"fitted {len(fits):,} of {counted(len(fits.labels), 'group')}: {counts}"
    else:
        yield f"status: {figures.status.iloc[0]}"


def _failures(model: Model) -> Iterator[str]:
    failed = list(model.fits.failed.items())
    for label, cause in failed[:NAMED]:
        yield f"could not fit {label_text(label)}: {cause}"
    if len(failed) > NAMED:
        rest = counted(len(failed) - NAMED, "more group")
        yield f"could not fit {rest}; `prml-jax info MODEL --groups` lists them all"


def _parameters(model: Model) -> pd.DataFrame | None:
    """A row for each column, where the model has something to say of each."""
    fit: Any = model.fits[model.fits.labels[0]]
    if np.ndim(getattr(fit, "coef_", 0)) == 1:
        values = {"coefficient": fit.coef_} | (
            {"std": fit.coef_std_} if hasattr(fit, "coef_std_") else {}
        )
    elif np.ndim(getattr(fit, "loadings_", 0)) == 2:
        loadings = fit.loadings_.T[:MOST_COMPONENTS]
        values = {"mean": fit.mean_} | {f"loading_{at + 1}": w for at, w in enumerate(loadings)}
    else:
        return None
    return pd.DataFrame(values, fit._schema.names).head(MOST_COLUMNS)


def _table(frame: pd.DataFrame) -> Table:
    table = Table("", box=None)
    for name in frame.columns:
        table.add_column(name, justify="right")
    for name, *values in frame.itertuples():
        cells = [f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}" for value in values]
        table.add_row(printable(str(name)), *cells)
    return table
