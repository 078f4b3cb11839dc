"""Sparse regression of counts: a Poisson rate, and a negative binomial for each new count."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import stats

from prml_jax import gp
from prml_jax.batch.results import Results
from prml_jax.data.arrays import column_label
from prml_jax.data.datasets import Datasets, Schema
from prml_jax.data.parameters import COUNT, generator, require
from prml_jax.families import process
from prml_jax.families.fixed_point import at_fixed_point
from prml_jax.families.intervals import central_interval
from prml_jax.families.jobs import Job, Outcome, Query, Shift
from prml_jax.families.protocol import Certificate
from prml_jax.families.sparse import Sparse
from prml_jax.families.supervised import load, map_targets
from prml_jax.gp import Dataset
from prml_jax.rvm.likelihoods.poisson import POISSON, predict_log_rate, stabilised
from prml_jax.rvm.model import SparseModel
from prml_jax.rvm.objectives import log_posterior_of_rates
from prml_jax.rvm.twin import Training

NEWTON_STEPS = 8  # for the dispersion, in which the equation is nearly linear
LEAST_DISPERSION = 1e-10  # at which a negative binomial is as good as a Poisson


def _twins_dispersion(twin: gp.Process) -> Any:
    """How many times more than a Poisson's the twin found the variance to be."""
    return np.maximum(twin.noise_variance * twin.copies, 1)


def _doubtful_rate(
    model: SparseModel, training: Training | None, inputs: Float[Array, "Q D"]
) -> tuple:
    """The logarithm of the rate's mean, and its variance over that mean squared.

    2√rate is taken as Gaussian. Its logarithm is far from that where counts are
    zero. The variance is the twin's, if the RVM's has collapsed below it.
    """
    mean, variance = predict_log_rate(model, inputs)
    rate = jnp.exp(mean) + jnp.finfo(mean.dtype).tiny
    variance *= rate
    if training is not None and model.twin is not None:
        rows = training.dataset._replace(targets=stabilised(training.targets))
        _, scale, _ = gp.predict(model.twin, rows, inputs, about=stabilised(rate))
        variance = jnp.maximum(variance, scale**2 - model.twin.noise_variance)
    share = variance / (4 * rate + variance)
    return jnp.log(rate + variance / 4), 4 * share - 2 * share**2


@dataclasses.dataclass(frozen=True)
class Counts(Sparse):
    exposure: int | str | None  # a column of X, which is then no input

    def _column(self, schema: Schema) -> int | None:
        if isinstance(self.exposure, str):
            if self.exposure not in (schema.names or ()):
                raise ValueError(
                    f"exposure={self.exposure!r} is not among X's columns, {schema.names}"
                )
            return (schema.names or []).index(self.exposure)
        if (
            self.exposure is not None
            and not -schema.n_features <= self.exposure < schema.n_features
        ):
            raise ValueError(f"exposure={self.exposure}, but X has {schema.n_features} columns")
        return self.exposure

    def _split(self, X: np.ndarray, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
        """X with zeros for the exposures, which no kernel then sees; and the exposures."""
        if (column := self._column(schema)) is None:
            return X, np.ones(X.shape[:-1])
        inputs = np.array(X, float)
        inputs[..., column] = 0
        return inputs, np.asarray(X[..., column], float)

    def _as_rates(self, chunk: Dataset, schema: Schema) -> tuple[Dataset, np.ndarray]:
        """With exposures in units of their mean, and what those units add to a log rate."""
        X, counts, weights = map(np.asarray, chunk)
        X, exposures = self._split(X, schema)
        valid = ((counts >= 0) & (exposures > 0)) | (weights == 0)
        counts, exposures = (
            np.where(valid, counts, np.nan),
            np.where(valid & (weights > 0), exposures, 1),
        )
        unit = np.average(exposures, 1, weights + ~weights.any(1, keepdims=True))
        unit = unit if self.settings.fit_intercept else np.ones_like(unit)
        exposures /= unit[:, None]
        return Dataset._make([X, counts / exposures, weights * exposures]), -np.log(unit)

    def _load(self, job: Job, members: np.ndarray, length: int) -> tuple[Dataset, Shift]:
        chunk, log_unit = self._as_rates(
            load(job, members, length, False, False)[0], job.data.schema
        )
        allowed = self.design.ignores_offsets(bool(self.settings.fit_intercept))
        X, shift = job.shifted(chunk.inputs, chunk.weights, allowed)  # type: ignore[arg-type]
        return chunk._replace(inputs=X), Shift(shift, log_unit)  # type: ignore[arg-type]

    def _consult_twin(self, job: Job, chunk: Dataset, population: Any) -> tuple[Dataset, Any, Any]:
        roots = chunk._replace(targets=stabilised(chunk.targets))
        _, twins, choice = super()._consult_twin(job, roots, population)
        return chunk, twins, choice and choice._replace(noise_variance=_twins_dispersion(twins))

    def _training(self, chunk: Dataset, model: SparseModel) -> Any:
        return process.to_keep(chunk) if self.design.twin else super()._training(chunk, model)

    def why_unfittable(self, data: Datasets, dataset: int, tried: bool) -> str | None:
        if reason := super().why_unfittable(data, dataset, tried):
            return reason
        rows, numbers = data.ragged.rows_of(dataset), data.row_numbers(dataset)
        counts = np.reshape(data.y[rows], (len(rows), -1))  # type: ignore[index]
        used, (_, exposures) = data.row_weights[rows] > 0, self._split(data.X[rows], data.schema)
        for at in np.flatnonzero(used & (counts < 0).any(1))[:1]:
            return (
                f"y holds {counts[at].min():g} at row {numbers[at]}, and a count cannot be negative"
            )
        for at in np.flatnonzero(used & (exposures <= 0))[:1]:
            column = column_label(data.names, self._column(data.schema) or 0)
            value = f"{exposures[at]:g} at row {numbers[at]}"
            return f"an exposure must be positive, but {column} holds {value}"
        return (
            None
            if counts[used].any(0).all()
            else "every count is zero, so the rate has no estimate"
        )

    def fit(self, job: Job) -> Results:
        data, results = job.data, super().fit(job)
        dispersions = self._dispersions(
            Query(data, np.arange(len(data)), results, data.schema, job.placement)
        )
        return Results.collect(
            (places, outcome._replace(dispersion=dispersions[places]))
            for places, outcome in results.take(np.arange(len(results)))
        )

    def _dispersions(self, query: Query) -> Float[np.ndarray, " results"]:
        """The κ at which Pearson's χ² of the fitted rows matches their number (Breslow, 1984)."""
        data, (means, variances) = query.data, self._log_means(query, fitted=True)
        weights, owners = data.row_weights[:, None], data.ragged.owners()
        with np.errstate(all="ignore"):
            means, variances = (
                np.exp(means).reshape(len(owners), -1),
                variances.reshape(len(owners), -1),
            )
            # The fit takes up each row's leverage, and choosing its α as much again.
            divisor = query.results.column(self._divisor).reshape(len(data), -1)[owners]
            left = np.maximum(1 - 2 * means * variances / divisor, 0.1)
            squares = weights * (np.reshape(data.y, means.shape) - means) ** 2 / left  # type: ignore[arg-type]
            squares, means = np.where(weights > 0, squares, 0), np.where(weights > 0, means, 1)
            n_rows, kappa = data.ragged.sums(weights), np.zeros((len(data), means.shape[1]))
            for _ in range(NEWTON_STEPS):
                variance = means + kappa[owners] * means**2
                total = data.ragged.sums(squares / variance)
                slope = data.ragged.sums(squares * (means / variance) ** 2)
                kappa = np.fmax(kappa + total * (total / n_rows - 1) / slope, 0)
        return kappa.ravel()

    def _divisor(self, outcome: Outcome) -> np.ndarray:
        """What each fit's log-likelihood was divided by."""
        twin = outcome.model.twin
        return np.ones(len(outcome.info.status)) if twin is None else _twins_dispersion(twin)

    def _without_exposures(self, query: Query, fitted: bool = False) -> tuple[Query, np.ndarray]:
        X, exposures = self._split(query.data.X, query.schema)
        for row in (
            [] if fitted else np.flatnonzero((exposures <= 0) & (query.chosen_by_row >= 0))[:1]
        ):
            raise ValueError(
                f"an exposure must be positive, but is {exposures[row]:g} at row {row}"
            )
        logs = np.log(np.where(exposures > 0, exposures, np.nan))
        query = query._replace(data=dataclasses.replace(query.data, X=X))
        return query, logs[:, None] if query.schema.target_shape else logs

    def _log_means(self, query: Query, fitted: bool = False) -> tuple:
        """The logarithm of each row's expected count, and that count's variance over its square."""
        query, logs = self._without_exposures(query, fitted)
        mean, variance = self.apply(query, predict_log_rate, (), ())
        return mean + logs, variance

    def _excess(self, query: Query) -> np.ndarray:
        kappa = query.results.column(lambda fit: fit.dispersion).reshape(
            -1, *query.schema.target_shape
        )
        return np.maximum(kappa[query.chosen_by_row], LEAST_DISPERSION)

    @property
    def methods(self) -> Mapping[str, Callable[..., Any]]:
        return {
            "predict": self._predict,
            "predict_interval": self._interval,
            "sample_y": self._sample,
        }

    def _new_counts(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        """μ and κ, with the doubt about the rate."""
        query, logs = self._without_exposures(query)

        def arguments(outcome: Outcome, X: np.ndarray) -> tuple:
            model, inputs = self.design.for_prediction(outcome, X)
            return model, None, inputs

        if self.design.twin:
            rate = process.map_with_rows(
                query, _doubtful_rate, self.with_training, ((), ()), lambda _: ()
            )
        else:
            rate = map_targets(
                query, _doubtful_rate, arguments, ((), ()), lambda fit: fit.model.alpha.shape[1]
            )
        return np.exp(rate[0] + logs), (1 + rate[1]) * (1 + self._excess(query)) - 1

    def _predict(self, query: Query, return_std: bool) -> Any:
        prediction = np.exp(self._log_means(query)[0])
        if not return_std:
            return prediction
        mean, kappa = self._new_counts(query)
        return prediction, np.sqrt(mean + kappa * mean**2)

    def _interval(self, query: Query, coverage: Any) -> tuple[np.ndarray, np.ndarray]:
        mean, kappa = self._new_counts(query)
        return central_interval(coverage, stats.nbinom(1 / kappa, 1 / (1 + kappa * mean)).interval)

    def _sample(self, query: Query, n_samples: int, random_state: Any, noise: bool) -> np.ndarray:
        """For one dataset, with weights drawn from the Laplace approximation."""
        require("n_samples", n_samples, COUNT)
        random, middle = generator(random_state), self._log_means(query)[0][..., None]
        query, logs = self._without_exposures(query)
        departures = self.draw_curves(query, n_samples, random) + logs[..., None] - middle
        means = np.exp(middle) * (1 + departures / 2) ** 2  # as in `_doubtful_rate`
        kappa = self._excess(query)[..., None]
        return random.poisson(random.gamma(1 / kappa, kappa * means)) if noise else means

    def summary(self, results: Results, schema: Schema) -> dict[str, np.ndarray]:
        return super().summary(results, schema) | {
            "dispersion": results.column(lambda fit: fit.dispersion)
        }

    def certificate(self, schema: Schema) -> Certificate:
        base = super().certificate(schema)

        def arguments(outcome: Outcome, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple:
            counts = Dataset._make([X, np.maximum(y + outcome.shift.targets[:, None], 0), weights])  # type: ignore[index]
            (X, rates, weights), _ = self._as_rates(counts, schema)  # type: ignore[assignment]
            return base.arguments(outcome, X, rates, weights / self._divisor(outcome)[:, None])

        return at_fixed_point(base, POISSON, log_posterior_of_rates)._replace(arguments=arguments)
