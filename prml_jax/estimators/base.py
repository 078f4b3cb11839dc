"""What every estimator shares. One dataset is fitted as a batch of one."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Int
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from prml_jax.batch.placement import device_name, place
from prml_jax.batch.results import Results
from prml_jax.batch.rows import Query
from prml_jax.estimators.jobs import Job, Start
from prml_jax.estimators.layouts import Datasets, one_dataset
from prml_jax.estimators.outcomes import Outcome, first_bad_cell, is_usable, warn_of, worst
from prml_jax.estimators.parameters import COUNT, FLAG, NOT_NEGATIVE, Rule, require_all
from prml_jax.estimators.weights import require_frequencies, with_weights
from prml_jax.iterate import Status


class Schema(NamedTuple):
    """What a fit knows of its data: the columns of X, one row of y's shape, and the classes."""

    n_features: int
    names: list[str] | None
    target_shape: tuple[int, ...]
    classes: list | None = None
    zoned: dict[str, bool] | None = None  # for each column of times, whether it has a time zone

    @classmethod
    def of(cls, data: Datasets) -> "Schema":
        target_shape = () if data.y is None else data.y.shape[1:]
        return cls(data.X.shape[1], data.names, target_shape, data.classes, data.zoned)

    @property
    def n_targets(self) -> int:
        return self.target_shape[0] if self.target_shape else 1


class Estimator(BaseEstimator):
    """Subclasses say how a batch is fitted, and how rows are answered from its results."""

    _rules: ClassVar[Mapping[str, Rule]] = {
        "tol": NOT_NEGATIVE,
        "max_iter": COUNT,
        "warm_start": FLAG,
    }
    _objective_name: ClassVar[str]
    _allows_gaps: ClassVar[bool] = False
    _warning_texts: ClassVar[Mapping[Status, str]] = {}

    tol: float
    max_iter: int
    warm_start: bool
    device: Any
    dtype: Any

    def _fit_batch(self, job: Job) -> Results:
        raise NotImplementedError

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        """The public attributes of one fit."""
        raise NotImplementedError

    def _obstacle(self, data: Datasets, dataset: int) -> str | None:
        """Why a dataset cannot be fitted, if that shows without trying."""
        raise NotImplementedError

    def _summary(self, results: Results) -> dict[str, np.ndarray]:
        """Columns of `Fits.summary` that are particular to the model."""
        raise NotImplementedError

    def _scores(self, query: Query, data: Datasets) -> np.ndarray:
        """`score` for each dataset."""
        raise NotImplementedError

    def _certificate(self) -> Any:
        """The `Certificate` by which `check_fit` judges this model."""
        raise NotImplementedError

    def _for_checking(self, data: Datasets, results: Results) -> tuple[Datasets, np.ndarray]:
        """`data` with y as the fit saw it, and which of `results` hold a model."""
        return data, np.ones(len(results), bool)

    def _with_targets(self, data: Datasets, y: Any) -> Datasets:
        return data

    def _like(self, data: Datasets, first: Schema) -> Datasets:
        """A later page of an iterator, which must be laid out as the `first` was."""
        if (schema := Schema.of(data)) != first and not self._takes_kernel_matrices:
            raise ValueError(f"dataset {data.label(0)!r} has {schema}, but the first had {first}")
        return data

    def _can_start_from(self, other: "Estimator", schema: Schema) -> bool:
        """Whether the fit that `other` holds is a start for this model on such data."""
        return type(other) is type(self) and other._schema == schema

    @property
    def _takes_kernel_matrices(self) -> bool:
        return False

    def _labelled(self, data: Datasets, y: Any, sample_weight: Any) -> Datasets:
        return with_weights(self._with_targets(data, y), sample_weight)

    def _fit_one(self, X: Any, y: Any, sample_weight: Any) -> Self:
        require_all(self, self._rules)
        placement = place(self.device, self.dtype)
        data = self._labelled(one_dataset(X), y, sample_weight)
        require_frequencies(data)
        # A look at a small table spares a hopeless one its compilation.
        if data.X.size < 2**20 and (obstacle := self._obstacle(data, 0)):
            raise ValueError(obstacle)
        schema, start = Schema.of(data), None
        if self.warm_start and self.__sklearn_is_fitted__() and self._can_start_from(self, schema):
            start = Start(self._results, np.arange(len(self._results)))
        results = self._fit_batch(Job(data, placement, start))
        statuses = results.column(lambda outcome: outcome.info.status)
        if not is_usable(statuses).all():
            raise ValueError(self._cause(data, 0, statuses.max()))
        self._adopt(results, schema)
        warn_of(statuses, stacklevel=3, texts=self._warning_texts)
        return self

    def _cause(self, data: Datasets, dataset: int, status: int) -> str:
        hint = "the values overflow when squared, or their products do"
        return f"{Status(status)}: {self._obstacle(data, dataset) or hint}"

    def _remember(self, schema: Schema) -> None:
        self._schema = schema
        self._fitted_settings = {name: getattr(self, name) for name in self._rules}
        self.n_features_in_ = schema.n_features
        if schema.names is not None:
            self.feature_names_in_ = np.array(schema.names, object)

    def _adopt(self, results: Results, schema: Schema) -> Self:
        """Become the estimator that `results`, one for each target, describe."""
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        self._results = results
        self._remember(schema)
        outcomes = [results[target] for target in range(len(results))]
        each = [
            {
                **self._attributes(outcome),
                self._objective_name: float(outcome.info.objective),
                "n_iter_": int(outcome.info.n_iter),
            }
            for outcome in outcomes
        ]
        for name, first in each[0].items():
            values = [attributes[name] for attributes in each]
            setattr(
                self, name, self._across_targets(name, values) if schema.target_shape else first
            )
        status = Status(worst(np.array([[outcome.info.status for outcome in outcomes]]))[0])
        self.status_, self.converged_ = str(status), status != Status.ITERATION_LIMIT
        return self

    def _across_targets(self, name: str, values: list) -> Any:
        return np.array(values)

    def _check_columns(self, data: Datasets) -> None:
        """Refuse, in scikit-learn's words, columns other than the fitted ones."""
        if data.names != self._schema.names or data.X.shape[1] != self._schema.n_features:
            zeros = np.zeros((1, data.X.shape[1]))
            header = zeros if data.names is None else pd.DataFrame(zeros, columns=data.names)
            validate_data(self, header, reset=False, skip_check_array=True)
        for name, zoned in (data.zoned or {}).items():
            if (self._schema.zoned or {}).get(name, zoned) != zoned:
                now, then = ("a", "none") if zoned else ("no", "one")
                raise ValueError(f"column {name!r} has {now} time zone, but had {then} in fitting")

    def _check_cells(self, data: Datasets, chosen: Int[np.ndarray, " B"]) -> None:
        """Refuse a value that the model cannot take, in any dataset that has a model."""
        xp = data.X.__array_namespace__()
        bad = xp.isinf(data.X) if self._allows_gaps else ~xp.isfinite(data.X)
        if not bad.any():
            return
        bad = np.asarray(bad)
        spoiled = data.ragged.sums(bad.sum(1)) > 0
        for dataset in np.flatnonzero(spoiled & (chosen >= 0))[:1]:
            rows, numbers = data.ragged.rows_of(dataset), data.row_numbers(dataset)
            name = "X" if data.layout == "single" else f"X of dataset {data.label(dataset)!r}"
            raise ValueError(first_bad_cell(data.X[rows], bad[rows], name, numbers, data.names))

    def _query(self, X: Any, *, cells: bool = True) -> tuple[Query, Datasets]:
        self._require_fitted()
        data, chosen = one_dataset(X), np.zeros(1, int)
        self._check_columns(data)
        if cells:
            self._check_cells(data, chosen)
        placement = place(self.device, self.dtype)
        return Query(data.X, data.ragged, self._results, chosen, placement), data

    def _score_one(self, X: Any, y: Any, sample_weight: Any) -> float:
        query, data = self._query(X)
        return float(self._scores(query, self._labelled(data, y, sample_weight))[0])

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_results")

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "device": device_name(self.device)}

    def __sklearn_clone__(self) -> Self:
        return BaseEstimator.__sklearn_clone__(copy.copy(self))
