"""The commands that apply a saved model to a table."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

import prml_jax
from prml_jax.batch.ragged import Ragged
from prml_jax.cli import grids
from prml_jax.cli import rows as table_rows
from prml_jax.cli.encoding import in_data_units
from prml_jax.cli.fitting import fitted
from prml_jax.cli.flags import Matching, split
from prml_jax.cli.messages import counted, say
from prml_jax.cli.model import Columns, Model
from prml_jax.cli.outputs import require_safe, write_groups
from prml_jax.cli.rows import Rows
from prml_jax.cli.tables import Table, check_output, listed, write_table
from prml_jax.families.supervised import r_squared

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
    def on_grid(cls, model: Path, grid: str, matching: Matching, out: str | None) -> Self:
        require_safe(out, model)
        loaded = Model.load(model)
        loaded.require("predict", "predict")
        return cls(
            loaded,
            grids.grid(grid, loaded.matched(matching, False), matching.reading),
            matching,
            out,
        )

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
    named, logged = task.model.columns.y, task.model.columns.log_y
    if not task.matching.by:
        task.table = grids.for_every_group(task.table, task.model.matched(task.matching, False))
    (X, _, groups, _), chosen = task.rows_to_extend()
    if is_regressor(estimator):
        lowers, uppers = fits.predict_interval(X, groups, coverage=[coverage, ONE_DEVIATION])
        answers = fits.predict(X, groups), *np.moveaxis(lowers, -1, 0), *np.moveaxis(uppers, -1, 0)
        mean, lower, below, upper, above = (in_data_units(x, logged) for x in answers)
        std = (above - below) / 2
        if getattr(estimator, "likelihood", None) == "poisson":  # whose bounds are whole numbers
            _, std = fits.predict(X, groups, return_std=True)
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
    (X, _, groups, _), chosen = task.rows_to_extend()
    fits, names = task.model.fits, task.table.resolve(task.model.columns.x)
    (filled, std), added = fits.impute(X, groups, return_std=True), {}
    left, logged = np.isnan(filled), task.model.columns.log_x
    if errors:
        lower, upper = (
            in_data_units(x, logged) for x in fits.impute_interval(X, groups, coverage=coverage)
        )
        std[:, logged] = np.exp(filled[:, logged]) * np.sinh(std[:, logged])
        added = _by_column(names, {"_std": std + 0 * filled, "_lower": lower, "_upper": upper})
    if draws:
        filled = np.concatenate(fits.sample_imputations(X, draws, groups, random_state=seed))
        added = {"draw": np.arange(1, draws + 1).repeat(len(X))}
        task.table, chosen = grids.repeated(task.table, draws), np.tile(chosen, draws)
    task.write(chosen, added, _by_column(names, {"": in_data_units(filled, logged)}))
    say(f"filled {counted(X.isna().to_numpy().sum() - left.sum(), 'gap')}")
    if left.any():
        empty = [name for name, stays in zip(names, left.any(0), strict=True) if stays]
        say(f"left {counted(left.sum(), 'gap')} in {listed(empty)}, with no value to learn from")


def transform(task: Task) -> None:
    # The imputer's `transform` fills gaps, and gives no components.
    task.model.require("inverse_transform", "transform")
    (X, _, groups, _), chosen = task.rows_to_extend()
    fits = task.model.fits
    latents = fits.transform(X, groups)[:, : int(fits.summary()["components"].max())]
    task.write(chosen, {f"component_{at + 1}": z for at, z in enumerate(latents.T)})


def score_rows(task: Task) -> None:
    task.model.require("diagnose", "score --rows")
    (X, _, groups, _), chosen = task.rows_to_extend()
    fits, names = task.model.fits, task.table.resolve(task.model.columns.x)
    diagnosis = fits.diagnose(X, groups)
    diagnosis["worst_column"] = diagnosis["worst_column"].map(dict(zip(X, names, strict=True)))
    added = {name: column.to_numpy() for name, column in diagnosis.items()}
    if hasattr(fits.estimator, "score_samples"):
        added = {"log_density": fits.score_samples(X, groups) - _log_stretch(task, X), **added}
    task.write(chosen, added)


def _log_stretch(task: Task, X: pd.DataFrame) -> np.ndarray:
    """By how much the log density of each row's logarithms exceeds that of the row."""
    return np.nansum(X.to_numpy()[:, task.model.columns.log_x], axis=1)


def score(task: Task, n_folds: int | None, coverage: float) -> None:
    (X, y, groups, weights), _ = task.rows(with_targets=True)
    fits, units = task.model.fits, functools.partial(in_data_units, logged=task.model.columns.log_y)
    codes, labels = pd.factorize(groups)
    counts = np.ones(len(X)) if weights is None else weights
    if n_folds:
        options: dict[str, Any] = {"n_folds": n_folds, "coverage": coverage, "units": units}
        figures = prml_jax.cross_validate(fits, X, y, groups, sample_weight=weights, **options)
    elif task.model.columns.log_y:
        truth, mean = units(np.asarray(y)), units(fits.predict(X, groups))
        r2 = r_squared(truth, mean, counts, Ragged.grouped(codes, len(labels)))
        figures = pd.DataFrame({"r2": r2}, pd.Index(list(labels), tupleize_cols=False))
    else:
        name = "r2" if is_regressor(fits.estimator) else "accuracy"
        scores = fits.score(X, y, groups, sample_weight=weights)
        figures = scores.to_frame(name if task.model.supervised else "log_density")
    if "log_density" in figures:
        stretch = np.bincount(codes, counts * _log_stretch(task, X)) / np.bincount(codes, counts)
        figures = (figures["log_density"] - stretch).to_frame("mean_log_density")
    figures.insert(0, "rows", np.bincount(codes))
    write_groups(task.model, figures, task.out, task.table)


def check(task: Task) -> Any:
    (X, y, groups, weights), _ = task.rows(with_targets=True)
    fits = task.model.fits
    if task.model.grouped:
        return prml_jax.check_fit(fits, X, y, groups, sample_weight=weights)
    return prml_jax.check_fit(fits.estimator, X, y, sample_weight=weights)
