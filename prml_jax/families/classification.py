"""Sparse classification. With more than two classes, each is one target against the rest."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, log_expit, logsumexp

from prml_jax.batch.results import Results
from prml_jax.data import classes
from prml_jax.data.datasets import Datasets, Schema
from prml_jax.families import sparse
from prml_jax.families.fixed_point import at_fixed_point
from prml_jax.families.jobs import Job, Outcome, Query
from prml_jax.families.protocol import Certificate
from prml_jax.iterate import Status
from prml_jax.rvm.likelihoods.bernoulli import BERNOULLI, predict_log_odds
from prml_jax.rvm.objectives import log_posterior


@dataclasses.dataclass(frozen=True)
class Classification(sparse.Sparse):
    has_labels: ClassVar[bool] = True

    def with_targets(self, data: Datasets, y: Any) -> Datasets:
        return classes.with_classes(data, classes.read_labels(data, y))

    def why_unfittable(self, data: Datasets, dataset: int, tried: bool) -> str | None:
        rows = data.ragged.rows_of(dataset)
        codes = classes.codes_of(data.y[rows])  # type: ignore[index]
        counted = data.row_weights[rows] > 0
        for row in data.row_numbers(dataset)[counted & (codes < 0)][:1]:
            return f"y holds NaN or no label at row {row}"
        if len(found := np.unique(codes[counted])) == 1:
            label = data.classes[found[0]]  # type: ignore[index]
            return f"y holds only one class, {label!r}, and a classifier needs two"
        return super().why_unfittable(data, dataset, tried)

    def fit(self, job: Job) -> Results:
        data, y = job.data, np.asarray(job.data.y)
        if y.ndim == 1:
            return super().fit(job)
        present = data.ragged.sums((y == 1) * data.row_weights[:, None]) > 0
        # A target of zeros fails at once, so a model that is not needed costs next to nothing.
        spare = ~modelled(present) & (present.sum(1, keepdims=True) >= 2)
        if job.start is not None:
            earlier, chosen = job.start
            chosen = np.where(
                modelled(classes_present(earlier, y.shape[1])).flat[chosen], chosen, -1
            )
            job = dataclasses.replace(job, start=job.start._replace(chosen=chosen))
        data = dataclasses.replace(data, y=np.where(spare[data.ragged.owners()], 0, y))
        results = super().fit(dataclasses.replace(job, data=data))
        return Results.collect(
            (places, _marked(outcome, present.flat[places], spare.flat[places]))
            for places, outcome in results.take(np.arange(len(results)))
        )

    @property
    def methods(self) -> Mapping[str, Callable[..., Any]]:
        return {
            "predict": self._predict,
            "predict_proba": lambda query: expit(self._each_class(query)),
            "decision_function": self._log_odds,
        }

    def _log_odds(self, query: Query) -> np.ndarray:
        (log_odds,) = self.apply(query, predict_log_odds, ())
        if not query.schema.target_shape:
            return log_odds
        chosen = query.chosen_by_row
        present = classes_present(query.results, query.schema.n_targets)[chosen]
        return np.where(chosen[:, None] < 0, np.nan, against_the_rest(log_odds, present))

    def _each_class(self, query: Query) -> Float[np.ndarray, "rows C"]:
        odds, n_classes = self._log_odds(query), len(query.schema.classes or [])
        return odds if odds.ndim == 2 else np.column_stack([-odds, odds])[:, :n_classes]

    def _predict(self, query: Query, return_std: bool) -> np.ndarray:
        if return_std:
            raise ValueError("a class has no deviation: predict_proba says how sure it is")
        failed, labels = query.chosen_by_row < 0, classes.as_array(query.schema.classes or [])
        best = 0 if failed.all() else self._each_class(query).argmax(1)
        return classes.labels_at(np.where(failed, -1, best), labels)

    def score(self, query: Query) -> np.ndarray:
        data, weights = query.data, query.data.row_weights
        counted = (weights > 0) & (query.chosen_by_row >= 0)
        for row in np.flatnonzero(counted & (classes.codes_of(data.y) < 0))[:1]:
            raise ValueError(f"y holds NaN or no label at row {row}")
        truth = classes.codes_of(classes.recoded(data, query.schema.classes or []).y)
        right = counted.any() and self._each_class(query).argmax(1) == truth
        with np.errstate(invalid="ignore"):
            return data.ragged.sums(weights * right) / data.ragged.sums(weights)

    def certificate(self, schema: Schema) -> Certificate:
        own = at_fixed_point(super().certificate(schema), BERNOULLI, log_posterior)
        return own._replace(applies=_hold_models)


def modelled(present: Bool[np.ndarray, "*B C"]) -> Bool[np.ndarray, "*B C"]:
    """The classes that get a model: those that a dataset has, or of just two, the second."""
    return present & ((present.sum(-1, keepdims=True) != 2) | (present.cumsum(-1) == 2))


def against_the_rest(
    log_odds: Float[np.ndarray, "rows C"], present: Bool[np.ndarray, "rows C"]
) -> Float[np.ndarray, "rows C"]:
    """Each class's log odds, once its model's probabilities are scaled to sum to one."""
    fitted = modelled(present)
    mirrored = -np.where(fitted, log_odds, 0).sum(1, keepdims=True)
    with np.errstate(all="ignore"):
        scores = np.where(present, log_expit(np.where(fitted, log_odds, mirrored)), -np.inf)
        log_shares = scores - logsumexp(scores, 1, keepdims=True)
        # 1 − p would cancel for the likeliest class, so there the others are summed.
        top = scores.argmax(1)[:, None] == np.arange(scores.shape[1])
        others = logsumexp(np.where(top, -np.inf, log_shares), 1, keepdims=True)
        return log_shares - np.where(top, others, np.log1p(-np.exp(log_shares)))


def classes_present(results: Results, n_classes: int) -> Bool[np.ndarray, "B C"]:
    return results.column(lambda outcome: outcome.has_class).reshape(-1, n_classes)


def _marked(outcome: Outcome, present: np.ndarray, spare: np.ndarray) -> Outcome:
    """Stacked fits with `has_class`. A spare one neither fails its dataset nor adds evidence."""
    info = outcome.info
    info = info._replace(
        status=np.where(spare, np.int32(Status.CONVERGED), info.status),  # type: ignore[arg-type]
        objective=np.where(spare, 0, info.objective),  # type: ignore[arg-type]
    )
    return outcome._replace(info=info, has_class=present)


def _hold_models(results: Results, schema: Schema) -> Bool[np.ndarray, " results"]:
    if not schema.target_shape:
        return np.ones(len(results), bool)
    return modelled(classes_present(results, schema.n_targets)).ravel()
