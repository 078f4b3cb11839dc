"""A sparse classifier: two-class models, one class against the rest, as targets of one batch."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit
from sklearn.base import ClassifierMixin

from prml_jax.batch.results import Results
from prml_jax.batch.rows import Query
from prml_jax.estimators import classes
from prml_jax.estimators.base import Schema
from prml_jax.estimators.jobs import Job
from prml_jax.estimators.layouts import Datasets
from prml_jax.estimators.outcomes import Outcome
from prml_jax.estimators.sparse import SparseEstimator
from prml_jax.iterate import Status
from prml_jax.rvm.classification import CLASSIFICATION, predict_log_odds


class SparseClassifier(ClassifierMixin, SparseEstimator):
    """p(class | x) = σ(wᵀφ(x)), with w integrated out by the Laplace approximation (PRML 7.2.3)."""

    _task = CLASSIFICATION

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn a model for each class against the rest, or one for two. Weights count rows."""
        return self._fit_one(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class."""
        return self._predict(self._query(X)[0], False)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, moderated by the weights' variance, (4.155)."""
        return self._predict_proba(self._query(X)[0])

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds that go with `predict_proba`: of each class or, of two, the second."""
        return self._decision_function(self._query(X)[0])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted."""
        return self._score_one(X, y, sample_weight)

    def _labelled(self, data: Datasets, y: Any, sample_weight: Any) -> Datasets:
        data = super()._labelled(data, y, sample_weight)
        return classes.with_classes(data, classes.read_labels(data, y))

    def _like(self, data: Datasets, first: Schema) -> Datasets:
        known = first.classes or []
        for at in np.flatnonzero(classes.positions(data.classes, known) < 0)[:1]:
            raise ValueError(
                f"class {(data.classes or [])[at]!r} first appears at dataset {data.label(0)} or "
                "later, after the classes were settled: put a dataset that has it first"
            )
        return super()._like(classes.indicating(data, _codes(data, first), known), first)

    def _obstacle(self, data: Datasets, dataset: int) -> str | None:
        rows = data.ragged.rows_of(dataset)
        codes = classes.codes_of(data.y[rows])  # type: ignore[index]
        counted = _weights(data)[rows] > 0
        for row in data.row_numbers(dataset)[counted & (codes < 0)][:1]:
            return f"y holds NaN or no label at row {row}"
        if len(found := np.unique(codes[counted])) == 1:
            label = data.classes[found[0]]  # type: ignore[index]
            return f"y holds only one class, {label!r}, and a classifier needs two"
        return super()._obstacle(data, dataset)

    def _fit_batch(self, job: Job) -> Results:
        data, y = job.data, np.asarray(job.data.y)
        if y.ndim == 1:
            return self._fit_targets(job, y, 1.0)
        present = data.ragged.sums((y == 1) * _weights(data)[:, None]) > 0
        # A target of zeros fails at once, so a model that is not needed costs next to nothing.
        spare = ~classes.modelled(present) & (present.sum(1, keepdims=True) >= 2)
        if job.start is not None:
            earlier, chosen = job.start
            chosen = np.where(
                classes.modelled(_present(earlier, y.shape[1])).flat[chosen], chosen, -1
            )
            job = dataclasses.replace(job, start=job.start._replace(chosen=chosen))
        results = self._fit_targets(job, np.where(spare[data.ragged.owners()], 0, y), 1.0)
        return Results.collect(
            (places, _marked(outcome, present.flat[places], spare.flat[places]))
            for places, outcome in results.take(np.arange(len(results)))
        )

    def _remember(self, schema: Schema) -> None:
        super()._remember(schema)
        self.classes_ = classes.as_array(schema.classes or [])

    def _adopt(self, results: Results, schema: Schema) -> Self:
        """One dataset of a batch keeps only its own classes."""
        if schema.target_shape and not (present := _present(results, schema.n_targets)[0]).all():
            results = results.subset(np.flatnonzero(classes.modelled(present)))
            own = [label for label, has in zip(schema.classes or [], present, strict=True) if has]
            schema = schema._replace(target_shape=(len(own),) if len(own) > 2 else (), classes=own)
        return super()._adopt(results, schema)

    def _certificate(self) -> Any:
        from prml_jax.estimators.certificates import classification_certificate

        return classification_certificate(self._bases, self._fitted_settings["fit_intercept"])

    def _for_checking(self, data: Datasets, results: Results) -> tuple[Datasets, np.ndarray]:
        data = classes.indicating(data, _codes(data, self._schema), self._schema.classes or [])
        if not self._schema.target_shape:
            return super()._for_checking(data, results)
        return data, classes.modelled(_present(results, self._schema.n_targets)).ravel()

    def _decision_function(self, query: Query) -> np.ndarray:
        (log_odds,) = self._map(query, predict_log_odds, 1)
        if not self._schema.target_shape:
            return log_odds
        chosen = query.chosen[query.ragged.owners()]
        present = _present(query.results, self._schema.n_targets)[chosen]
        return np.where(chosen[:, None] < 0, np.nan, classes.against_the_rest(log_odds, present))

    def _each_class(self, query: Query) -> Float[np.ndarray, "rows C"]:
        odds = self._decision_function(query)
        return odds if odds.ndim == 2 else np.column_stack([-odds, odds])[:, : len(self.classes_)]

    def _predict_proba(self, query: Query) -> np.ndarray:
        return expit(self._each_class(query))

    def _predict(self, query: Query, return_std: bool) -> np.ndarray:
        if return_std:
            raise ValueError("a class has no deviation: predict_proba says how sure it is")
        failed = query.chosen[query.ragged.owners()] < 0
        best = 0 if failed.all() else self._each_class(query).argmax(1)
        return classes.labels_at(np.where(failed, -1, best), self.classes_)

    def _scores(self, query: Query, data: Datasets) -> np.ndarray:
        weights = _weights(data)
        counted = (weights > 0) & (query.chosen[data.ragged.owners()] >= 0)
        for row in np.flatnonzero(counted & (classes.codes_of(data.y) < 0))[:1]:
            raise ValueError(f"y holds NaN or no label at row {row}")
        right = counted.any() and self._each_class(query).argmax(1) == _codes(data, self._schema)
        with np.errstate(invalid="ignore"):
            return data.ragged.sums(weights * right) / data.ragged.sums(weights)


def _codes(data: Datasets, schema: Schema) -> Int[np.ndarray, " rows"]:
    """Each row's place among the schema's classes, or −1."""
    places = classes.positions(data.classes, schema.classes or [])
    return np.append(places, -1)[classes.codes_of(data.y)]


def _weights(data: Datasets) -> Float[np.ndarray, " rows"]:
    return np.broadcast_to(1.0, len(data.X)) if data.weights is None else data.weights


def _present(results: Results, n_classes: int) -> Bool[np.ndarray, "B C"]:
    return results.column(lambda outcome: outcome.has_class).reshape(-1, n_classes)


def _marked(outcome: Outcome, present: np.ndarray, spare: np.ndarray) -> Outcome:
    """Stacked fits with `has_class`. A spare one neither fails its dataset nor adds evidence."""
    info = outcome.info
    info = info._replace(
        status=np.where(spare, np.int32(Status.CONVERGED), info.status),  # type: ignore[arg-type]
        objective=np.where(spare, 0, info.objective),  # type: ignore[arg-type]
    )
    return outcome._replace(info=info, has_class=present)
