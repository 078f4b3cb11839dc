"""The result of `fit_many`."""

import copy
import functools
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from prml_jax.batch.choice import Cost, choose
from prml_jax.batch.results import Results
from prml_jax.data import frames
from prml_jax.data.datasets import many_datasets
from prml_jax.estimators.base import Estimator
from prml_jax.families.jobs import Query
from prml_jax.iterate import status_names, worst


class Fits(Mapping[Hashable, Any]):
    """A fitted estimator for each usable dataset, by group label or position.

    Estimators are built on demand from stacked arrays. The batched methods take any layout that
    `fit_many` takes, and answer in the same one. Rows of a failed dataset come back as NaN, or
    as None where labels are not numbers.

    Attributes:
        estimator: the unfitted model whose settings all the fits share.
        labels: every dataset's label, in order, whether it was fitted or not.
        failed: the cause for each label that could not be fitted.
        device: where the fits ran, such as "cpu:0". None after `load`.
    """

    def __init__(
        self,
        estimator: Estimator,
        results: Results,
        labels: pd.Index,
        sizes: Int[np.ndarray, " B"],
        causes: Mapping[int, str],
    ) -> None:
        self.estimator, self.labels = estimator, labels
        self.device: str | None = estimator._device
        self._results, self._sizes = results, sizes
        self.failed = dict(zip(labels[list(causes)], causes.values(), strict=True))
        self._usable = np.ones(len(labels), bool)
        self._usable[list(causes)] = False

    @functools.cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {label: position for position, label in enumerate(self.labels)}

    def __len__(self) -> int:
        return len(self.labels) - len(self.failed)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.labels[self._usable])

    def __contains__(self, label: object) -> bool:
        return label in self._positions and label not in self.failed

    def __getitem__(self, label: Hashable) -> Any:
        if label in self.failed:
            raise KeyError(f"dataset {label!r} could not be fitted: {self.failed[label]}")
        position, schema = self._positions[label], self.estimator._schema
        if self.estimator._family.takes_kernel_matrices:
            schema = schema._replace(n_features=int(self._sizes[position]))
        results = self._results.subset(position * schema.n_targets + np.arange(schema.n_targets))
        return copy.copy(self.estimator)._adopt(results, schema)

    @functools.cached_property
    def population(self) -> Any:
        """For a pooled batch, the estimator of a new group. It predicts the shared curve."""
        if (pool := self.estimator._pool) is None:
            raise AttributeError("these fits have no population: pass pool=True to fit_many")
        return copy.copy(self.estimator)._adopt(pool.unseen, self.estimator._schema)

    def __repr__(self) -> str:
        return f"<{len(self)} fits of {self.estimator!r}, {len(self.failed)} failed>"

    def summary(self) -> pd.DataFrame:
        """One row for each dataset: size, status, iterations, objective and the model's figures.

        Over several targets, the objective is the sum and the other figures are the largest.
        """

        def by_target(values: np.ndarray) -> np.ndarray:
            return values.reshape(len(self.labels), -1)

        status = by_target(self._results.column(lambda outcome: outcome.info.status))
        n_iter = by_target(self._results.column(lambda outcome: outcome.info.n_iter))
        objective = by_target(self._results.column(lambda outcome: outcome.info.objective))
        own = self.estimator._family.summary(self._results, self.estimator._schema)
        figures = {"objective": objective.sum(1)} | {n: by_target(v).max(1) for n, v in own.items()}
        columns = {
            "size": self._sizes,
            "status": status_names(worst(status)),
            "iterations": n_iter.max(1),
        }
        table = pd.DataFrame(columns | figures, index=self.labels)
        if self.failed:
            table[list(figures)] = table[list(figures)].astype(float)
            table.loc[~self._usable, list(figures)] = np.nan
        return table

    def predict(self, X: Any, groups: Any = None, *, return_std: bool = False) -> Any:
        """Each dataset's predictions or labels for its rows; a regressor's deviations if asked."""
        return self._apply("predict", X, groups, return_std)

    def predict_interval(self, X: Any, groups: Any = None, *, coverage: Any = 0.95) -> Any:
        """Lower and upper bounds for new targets."""
        return self._apply("predict_interval", X, groups, coverage)

    def predict_proba(self, X: Any, groups: Any = None) -> Any:
        """Each row's probability of each of `estimator.classes_`, or of each cluster."""
        return self._apply("predict_proba", X, groups)

    def decision_function(self, X: Any, groups: Any = None) -> Any:
        """Each row's log odds."""
        return self._apply("decision_function", X, groups)

    def transform(self, X: Any, groups: Any = None) -> Any:
        """The posterior mean of each row's latent variables."""
        return self._apply("transform", X, groups)

    def impute(self, X: Any, groups: Any = None, *, return_std: bool = False) -> Any:
        """X with its gaps filled, and the deviations if asked."""
        return self._apply("impute", X, groups, return_std)

    def impute_interval(self, X: Any, groups: Any = None, *, coverage: float = 0.95) -> Any:
        """Lower and upper bounds for each cell."""
        return self._apply("impute_interval", X, groups, coverage)

    def sample_imputations(
        self, X: Any, n_samples: int, groups: Any = None, *, random_state: Any = None
    ) -> list:
        """Completed copies of X, each with its own draw of each dataset's parameters."""
        return self._apply("sample_imputations", X, groups, n_samples, random_state)

    def diagnose(self, X: Any, groups: Any = None) -> Any:
        """`t2`, `q`, `p_value` and `worst_column`: a frame for a long table, or one a dataset."""
        answer, names = self._apply("diagnose", X, groups), self.estimator._schema.names
        if groups is not None:
            return frames.diagnosis(X, answer, names)
        if isinstance(answer, dict):
            return {key: frames.diagnosis(X[key], one, names) for key, one in answer.items()}
        return [frames.diagnosis(*pair, names) for pair in zip(X, answer, strict=True)]

    def score_samples(self, X: Any, groups: Any = None) -> Any:
        """The log density of each row."""
        return self._apply("score_samples", X, groups)

    def score(
        self, X: Any, y: Any = None, groups: Any = None, *, sample_weight: Any = None
    ) -> pd.Series:
        """The estimator's `score` for each dataset in X."""
        query = self._query(X, groups)
        scores = self.estimator._scores(query, y, sample_weight)
        return pd.Series(
            np.where(query.chosen < 0, np.nan, scores), query.data.labels, name="score"
        )

    def _apply(self, method: str, X: Any, groups: Any, *options: Any) -> Any:
        batched = self.estimator._family.methods.get(method)
        if batched is None:
            raise AttributeError(f"{type(self.estimator).__name__} has no {method}")
        query = self._query(X, groups)
        answer, restore = batched(query, *options), query.data.restore
        return (
            type(answer)(map(restore, answer)) if type(answer) in (tuple, list) else restore(answer)
        )

    def _in_fitted_order(self, labels: pd.Index) -> pd.Index:
        """Labels whose parts come from the same named columns, in whatever order."""
        names = self.labels.names
        if isinstance(labels, pd.MultiIndex) and len(set(names)) == labels.nlevels:
            return labels.reorder_levels(names) if set(names) == set(labels.names) else labels
        return labels

    def _usable_positions(self, labels: pd.Index) -> Int[np.ndarray, " n"]:
        labels = self._in_fitted_order(labels)
        positions = np.array([self._positions.get(label, -1) for label in labels])
        return np.where(self._usable[positions], positions, -1)

    def _query(self, X: Any, groups: Any, *, finite: bool = True) -> Query:
        model = self.estimator
        data = many_datasets(X, groups, square=model._family.takes_kernel_matrices)
        results = self._results
        if data.layout in ("long", "mapping"):
            chosen = self._usable_positions(data.labels)
            labels = self._in_fitted_order(data.labels)[chosen < 0]
            unseen = [label for label in labels if label not in self.failed]
            if unseen and model._pool is not None:
                chosen[chosen < 0] = [
                    -1 if key in self.failed else len(self.labels) for key in labels
                ]
                results = Results.chain([results, model._pool.unseen])
            elif unseen:
                others = f" (nor were {len(unseen) - 1} others)" if len(unseen) > 1 else ""
                raise ValueError(f"group {unseen[0]!r} was not seen in fitting{others}")
        elif len(data) == len(self.labels):
            chosen = np.where(self._usable, np.arange(len(data)), -1)
        else:
            raise ValueError(f"X has {len(data)} datasets, but {len(self.labels)} were fitted")

        if not model._family.takes_kernel_matrices:
            model._check_columns(data)
        elif (wrong := (chosen >= 0) & (data.widths != self._sizes[chosen])).any():
            at = wrong.argmax()
            raise ValueError(
                f"the kernel matrix of dataset {data.label(at)!r} has {data.widths[at]} columns, "
                f"but its model was fitted to {self._sizes[chosen[at]]} rows"
            )
        if finite:
            data.require_finite(np.flatnonzero(chosen >= 0), model._family.allows_gaps)
        placement = choose(model.device, model.dtype, data.X, Cost(), every=True)
        return Query(data, chosen, results, model._schema, placement)
