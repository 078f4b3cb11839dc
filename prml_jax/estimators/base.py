"""What every estimator shares. One dataset is fitted as a batch of one."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from prml_jax.batch.choice import Cost, choose
from prml_jax.batch.placement import device_name
from prml_jax.batch.progress import Progress
from prml_jax.batch.results import Results
from prml_jax.data.datasets import Datasets, Schema, one_dataset
from prml_jax.data.parameters import COUNT, FLAG, NOT_NEGATIVE, Rule, require_all
from prml_jax.data.weights import require_frequencies, with_weights
from prml_jax.estimators.warnings import warn_of
from prml_jax.families.jobs import Job, Outcome, Query, Start
from prml_jax.families.protocol import Family
from prml_jax.iterate import Status, is_usable, worst

ITERATION_RULES = {"tol": NOT_NEGATIVE, "max_iter": COUNT, "warm_start": FLAG}
# Over several targets these differ in length, and so are lists.
OF_ANY_LENGTH = (
    "relevance_",
    "relevance_vectors_",
    "alpha_",
    "dual_coef_",
    "covariance_",
    "outliers_",
    "outlier_weights_",
)
# Up to this many cells, looking at a table first spares a hopeless one its compilation.
SMALL_TABLE = 2**20


def cost_of(family: Family, data: Datasets) -> Cost:
    return family.cost(np.repeat(data.ragged.sizes, data.schema.n_targets), data.X.shape[1])


def cause_of_failure(family: Family, data: Datasets, dataset: int, status: int) -> str:
    hint = "the values overflow when squared, or their products do"
    return f"{Status(status)}: {family.why_unfittable(data, dataset, True) or hint}"


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(BaseEstimator):
    """A subclass gives `_rules` for its parameters, `_make_family` and `_attributes`.

    Once fitted it has the `_family` that it was fitted as, the data's `_schema`, and `_results`.
    """

    _rules: ClassVar[Mapping[str, Rule]]
    # Where the fit ran, and any `Pool` that it is in. Without an annotation, neither is a field.
    _device = _pool = None  # type: Any

    device: Any = None
    dtype: Any = None

    def _make_family(self) -> Family:
        raise NotImplementedError

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        """The public attributes of one fit."""
        raise NotImplementedError

    def _checked_family(self) -> Family:
        require_all(self, self._rules)
        return self._make_family()

    def _labelled(self, family: Family, data: Datasets, y: Any, sample_weight: Any) -> Datasets:
        if y is None and isinstance(self, RegressorMixin | ClassifierMixin):
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        return family.with_targets(with_weights(data, sample_weight), y)

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        family = self._checked_family()
        data = self._labelled(family, one_dataset(X), y, sample_weight)
        require_frequencies(data)
        if data.X.size < SMALL_TABLE and (reason := family.why_unfittable(data, 0, False)):
            raise ValueError(reason)
        start = None
        if (
            getattr(self, "warm_start", False)
            and self.__sklearn_is_fitted__()
            and self._is_start_for(family, data)
        ):
            start = Start(self._results, np.arange(len(self._results)))
        placement = choose(self.device, self.dtype, data.X, cost_of(family, data))
        with Progress(data.schema.n_targets, shown=True) as progress:
            results = family.fit(Job(data, placement, start, progress))
        statuses = results.column(lambda outcome: outcome.info.status)
        if not is_usable(statuses).all():
            raise ValueError(cause_of_failure(family, data, 0, statuses.max()))
        self._device, self._pool = placement.name, None
        self._adopt(results, data.schema)
        warn_of(statuses, stacklevel=3, texts=family.warnings)
        return self

    def _is_start_for(self, family: Family, data: Datasets) -> bool:
        schema = data.schema
        if family.takes_kernel_matrices:
            schema = schema._replace(n_features=self._schema.n_features)
        return schema == self._schema and family.can_start_from(self._family)

    def _remember(self, schema: Schema) -> None:
        """Take on what a fit to such data shares with any other of its batch."""
        self._schema, self._family = schema, self._make_family()
        if self._pool is not None:
            self._family = replace(self._family, populations=self._pool.populations)  # type: ignore[type-var]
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
                f"{self._family.objective}_": float(outcome.info.objective),
                "n_iter_": int(outcome.info.n_iter),
            }
            for outcome in outcomes
        ]
        for name, first in each[0].items():
            values = [attributes[name] for attributes in each]
            stacked = values if name in OF_ANY_LENGTH else np.array(values)
            setattr(self, name, stacked if schema.target_shape else first)
        status = Status(worst(np.array([[outcome.info.status for outcome in outcomes]]))[0])
        self.status_, self.converged_ = str(status), status != Status.ITERATION_LIMIT
        return self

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

    def _query(self, X: Any, *, finite: bool = True) -> Query:
        self._require_fitted()
        data, chosen = one_dataset(X), np.zeros(1, int)
        self._check_columns(data)
        if finite:
            data.require_finite(chosen, self._family.allows_gaps)
        placement = choose(self.device, self.dtype, data.X, Cost())
        return Query(data, chosen, self._results, self._schema, placement)

    def _apply(self, method: str, X: Any, *options: Any) -> Any:
        query = self._query(X)
        return self._family.methods[method](query, *options)

    def _scores(self, query: Query, y: Any, sample_weight: Any) -> np.ndarray:
        data = self._labelled(self._family, query.data, y, sample_weight)
        return self._family.score(query._replace(data=data))

    @property
    def device_(self) -> str | None:
        """Where the fit ran, such as "cpu:0". None for a model that was loaded from a file."""
        self._require_fitted()
        return self._device

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_results")

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "device": device_name(self.device)}

    def __sklearn_clone__(self) -> Self:
        return BaseEstimator.__sklearn_clone__(copy.copy(self))


@dataclass(eq=False, repr=False, kw_only=True)
class IterativeEstimator(Estimator):
    """One that climbs to a maximum. Its `_rules` include `ITERATION_RULES`."""

    tol: float = 1e-6
    max_iter: int = 10_000
    warm_start: bool = False
