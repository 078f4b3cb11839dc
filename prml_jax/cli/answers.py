"""The commands that apply a saved model to a table."""

import dataclasses
import math
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

import prml_jax
from prml_jax.cli import rows as table_rows
from prml_jax.cli.flags import Matching
from prml_jax.cli.messages import counted, say
from prml_jax.cli.model import Model
from prml_jax.cli.outputs import require_safe, write_groups
from prml_jax.cli.rows import Rows
from prml_jax.cli.tables import Table, check_output, write_table

ONE_DEVIATION = math.erf(0.5**0.5)  # the share of a Gaussian within one deviation of its mean


@dataclasses.dataclass
class Task:
    """A model, a table, and where the result goes."""

    model: Model
    table: Table
    matching: Matching
    out: str | None

    @classmethod
    def open(cls, model: Path, file: str, matching: Matching, out: str | None) -> Self:
        require_safe(out, model, file)
        loaded = Model.load(model)
        return cls(loaded, table_rows.read(file, matching.reading, loaded), matching, out)

    def rows(self, *, with_targets: bool = False) -> tuple[Rows, np.ndarray]:
        self.model = self.model.matched(self.matching, with_targets)
        return table_rows.for_model(self.table, self.model, self.matching.allow_unseen)

    def rows_to_extend(self) -> tuple[Rows, np.ndarray]:
        check_output(self.table, self.out)
        return self.rows()

    def write(self, chosen: np.ndarray, append: dict, fill: dict | None = None) -> None:
        """The table with new columns and filled gaps, given for the `chosen` rows."""

        def spread(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {name: _spread(values, chosen) for name, values in columns.items()}

        names = write_table(
            self.table,
            self.out,
            append=spread(append),
            fill=spread(fill or {}),
            keep_text=self.model.columns.by,
        )
        if renamed := [name for name in names if name not in append]:
            say(f"the table's own names were kept, so the new columns include {', '.join(renamed)}")
        if self.out not in (None, "-"):
            say(f"wrote {counted(len(self.table), 'row')} to {self.out}")


def _spread(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    if chosen.all():
        return values
    spread = np.full(len(chosen), np.nan, float if values.dtype.kind == "f" else object)
    spread[chosen] = values
    return spread


def _by_column(names: list[str], answers: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A column for each name and suffix, from answers that have a column for each name."""
    return {
        name + suffix: values.reshape(len(values), -1)[:, at]
        for at, name in enumerate(names)
        for suffix, values in answers.items()
    }


def predict(task: Task, coverage: float) -> None:
    fits, estimator = task.model.fits, task.model.fits.estimator
    task.model.require("predict", "predict")
    named = task.model.columns.y
    (X, _, groups), chosen = task.rows_to_extend()
    if is_regressor(estimator):
        lowers, uppers = fits.predict_interval(X, groups, coverage=[coverage, ONE_DEVIATION])
        lower, upper, std = lowers[..., 0], uppers[..., 0], (uppers - lowers)[..., 1] / 2
        mean = fits.predict(X, groups)
        targets = named or range(1, mean.size // len(X) + 1)
        names = [f"prediction_{name}" for name in targets] if len(targets) > 1 else ["prediction"]
        columns = _by_column(names, {"": mean, "_std": std, "_lower": lower, "_upper": upper})
    else:
        shares = fits.predict_proba(X, groups)
        classifies = is_classifier(estimator)
        labels = estimator.classes_ if classifies else np.arange(shares.shape[1])
        columns = {"prediction" if classifies else "cluster": labels[shares.argmax(1)]}
        columns |= _by_column([f"probability_{label}" for label in labels], {"": shares})
    task.write(chosen, columns)


def impute(task: Task, errors: bool, coverage: float) -> None:
    task.model.require("impute", "impute")
    (X, _, groups), chosen = task.rows_to_extend()
    fits, names = task.model.fits, task.table.resolve(task.model.columns.x)
    filled, std = fits.impute(X, groups, return_std=True)
    answers = {}
    if errors:
        answers["_std"] = std
        if hasattr(fits.estimator, "impute_interval"):
            answers["_lower"], answers["_upper"] = fits.impute_interval(
                X, groups, coverage=coverage
            )
    task.write(chosen, _by_column(names, answers), _by_column(names, {"": filled}))
    say(f"filled {counted(X.isna().to_numpy().sum(), 'gap')}")


def transform(task: Task) -> None:
    task.model.require("transform", "transform")
    (X, _, groups), chosen = task.rows_to_extend()
    fits = task.model.fits
    latents = fits.transform(X, groups)[:, : int(fits.summary()["components"].max())]
    task.write(chosen, {f"component_{at + 1}": z for at, z in enumerate(latents.T)})


def score_rows(task: Task) -> None:
    task.model.require("score_samples", "score --rows")
    (X, _, groups), chosen = task.rows_to_extend()
    task.write(chosen, {"log_density": task.model.fits.score_samples(X, groups)})


def score(task: Task) -> None:
    (X, y, groups), _ = task.rows(with_targets=True)
    fits = task.model.fits
    name = "mean_log_density"
    if task.model.supervised:
        name = "r2" if is_regressor(fits.estimator) else "accuracy"
    scores = fits.score(X, y, groups)
    sizes = np.bincount(pd.factorize(groups)[0])
    figures = pd.DataFrame({"rows": sizes, name: scores.to_numpy()}, scores.index)
    write_groups(task.model, figures, task.out, task.table)


def check(task: Task) -> Any:
    (X, y, groups), _ = task.rows(with_targets=True)
    fits = task.model.fits
    if task.model.grouped:
        return prml_jax.check_fit(fits, X, y, groups)
    return prml_jax.check_fit(fits.estimator, X, y)
