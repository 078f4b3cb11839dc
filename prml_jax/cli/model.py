"""A model with the names of its columns. A single estimator is held as a batch of one."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from prml_jax import Fits, storage
from prml_jax.cli.flags import Matching, split

METADATA_KEY = "command_line"


@dataclasses.dataclass(frozen=True)
class Columns:
    x: list[str]
    y: list[str]
    by: list[str]
    x_kinds: list[str | None] | None = None  # a model saved from Python knows only its dates
    missing: Sequence[str] = ()  # the --missing and --not-missing words of the fit
    not_missing: Sequence[str] = ()
    weights: str | None = None
    log_x: Sequence[int] = ()  # the places in `x` and `y` of columns whose logarithms are fitted
    log_y: Sequence[int] = ()
    levels: list[list[str] | None] | None = None  # for each of `x` that holds categories


@dataclasses.dataclass(frozen=True)
class Model:
    fits: Fits
    columns: Columns
    grouped: bool

    @classmethod
    def load(cls, path: Path) -> Self:
        saved, metadata = storage.read(path)
        fits = saved
        if not isinstance(saved, Fits):
            fits = Fits(saved, saved._results, pd.Index([""]), np.zeros(1, int), {})
        if METADATA_KEY in metadata:
            columns = Columns(**metadata[METADATA_KEY])
        else:
            by = [name for name in fits.labels.names if isinstance(name, str)]
            names = list(getattr(fits.estimator, "feature_names_in_", ()))
            zoned = fits.estimator._schema.zoned or {}
            kinds = {True: "zoned datetime", False: "datetime", None: None}
            columns = Columns(names, [], by, [kinds[zoned.get(name)] for name in names] or None)
        return cls(fits, columns, fits is saved)

    def save(self, path: Path) -> None:
        saved = self.fits if self.grouped else self.fits[self.fits.labels[0]]
        storage.save(saved, path, metadata={METADATA_KEY: vars(self.columns)})

    @property
    def name(self) -> str:
        return type(self.fits.estimator).__name__

    @property
    def supervised(self) -> bool:
        return is_regressor(self.fits.estimator) or is_classifier(self.fits.estimator)

    @property
    def pooled(self) -> bool:
        return hasattr(self.fits, "population")

    @property
    def usable(self) -> np.ndarray:
        """Whether each group could be fitted."""
        return np.array([label not in self.fits.failed for label in self.fits.labels])

    @property
    def label_width(self) -> int:
        """The number of columns in a group's label."""
        first = self.fits.labels[0]
        return len(first) if isinstance(first, tuple) else int(self.grouped)

    def require(self, method: str, what: str) -> None:
        if not hasattr(self.fits.estimator, method):
            raise ValueError(f"{what} does not apply to a model of kind {self.name}")

    def matched(self, flags: Matching, with_targets: bool) -> Self:
        """With the columns that `flags` name in place of the saved ones."""
        estimator = self.fits.estimator
        if get_tags(estimator).input_tags.pairwise:
            raise ValueError("a model with a precomputed kernel can be used only from Python")
        wanted = {
            "x": len(self.columns.levels or ()) or estimator.n_features_in_,
            "by": self.label_width,
        }
        if with_targets:
            wanted["y"] = (
                estimator._schema.n_targets if is_regressor(estimator) else int(self.supervised)
            )
        names: dict[str, Any] = {"y": [], "weights": self.columns.weights if with_targets else None}
        for flag, count in wanted.items():
            names[flag] = split(getattr(flags, flag)) or getattr(self.columns, flag)
            if (given := len(names[flag])) != count:
                raise ValueError(f"this model needs {count} named in --{flag}, but has {given}")
        return dataclasses.replace(self, columns=dataclasses.replace(self.columns, **names))
