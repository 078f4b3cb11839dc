"""The commands that apply a saved model to a table."""

import dataclasses
import math
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import is_classifier, is_regressor

import prml_jax
from prml_jax.cli import rows as table_rows
from prml_jax.cli.fitting import fitted
from prml_jax.cli.flags import Matching, split
from prml_jax.cli.messages import counted, say
from prml_jax.cli.model import Columns, Model
from prml_jax.cli.outputs import require_safe, write_groups
from prml_jax.cli.rows import Rows
from prml_jax.cli.tables import Table, check_output, listed, write_table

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

    @classmethod
    def with_new_imputer(cls, file: str, matching: Matching, out: str | None) -> Self:
        require_safe(out, file)
        table = table_rows.read(file, matching.reading)
        check_output(table, out)
        wanted = Columns(split(matching.x), [], split(matching.by))
        return cls(fitted(prml_jax.PPCAImputer(), table, wanted), table, matching, out)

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


def impute(task: Task, errors: bool, coverage: float, draws: int | None, seed: int) -> None:
    task.model.require("impute", "impute")
    (X, _, groups), chosen = task.rows_to_extend()
    fits, names = task.model.fits, task.table.resolve(task.model.columns.x)
    (filled, std), added = fits.impute(X, groups, return_std=True), {}
    left = np.isnan(filled)
    if errors:
        lower, upper = fits.impute_interval(X, groups, coverage=coverage)
        added = _by_column(names, {"_std": std + 0 * filled, "_lower": lower, "_upper": upper})
    if draws:
        filled = np.concatenate(fits.sample_imputations(X, draws, groups, random_state=seed))
        added = {"draw": np.arange(1, draws + 1).repeat(len(X))}
        task.table, chosen = _repeated(task.table, draws), np.tile(chosen, draws)
    task.write(chosen, added, _by_column(names, {"": filled}))
    say(f"filled {counted(X.isna().to_numpy().sum() - left.sum(), 'gap')}")
    if left.any():
        empty = [name for name, stays in zip(names, left.any(0), strict=True) if stays]
        say(f"left {counted(left.sum(), 'gap')} in {listed(empty)}, with no value to learn from")


def _repeated(table: Table, times: int) -> Table:
    return dataclasses.replace(
        table,
        columns=[pa.chunked_array(column.chunks * times, column.type) for column in table.columns],
        row_numbers=np.tile(table.row_numbers, times),
        mixed={at: cells * times for at, cells in table.mixed.items()},
    )


def transform(task: Task) -> None:
    task.model.require("transform", "transform")
    (X, _, groups), chosen = task.rows_to_extend()
    fits = task.model.fits
    latents = fits.transform(X, groups)[:, : int(fits.summary()["components"].max())]
    task.write(chosen, {f"component_{at + 1}": z for at, z in enumerate(latents.T)})


def score_rows(task: Task) -> None:
    task.model.require("diagnose", "score --rows")
    (X, _, groups), chosen = task.rows_to_extend()
    fits, names = task.model.fits, task.table.resolve(task.model.columns.x)
    diagnosis = fits.diagnose(X, groups)
    diagnosis["worst_column"] = diagnosis["worst_column"].map(dict(zip(X, names, strict=True)))
    added = {name: column.to_numpy() for name, column in diagnosis.items()}
    if hasattr(fits.estimator, "score_samples"):
        added = {"log_density": fits.score_samples(X, groups), **added}
    task.write(chosen, added)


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
