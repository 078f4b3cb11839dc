"""What `RVR` and `ARDRegressor` share: targets, predictions, intervals and draws."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from prml_jax.batch.buckets import row_buckets
from prml_jax.batch.placement import select
from prml_jax.batch.results import Part, Results
from prml_jax.batch.rows import Query, map_rows, take_rows
from prml_jax.estimators.base import Estimator, Schema
from prml_jax.estimators.bases import Bases
from prml_jax.estimators.intervals import student_interval
from prml_jax.estimators.jobs import Job
from prml_jax.estimators.layouts import Datasets
from prml_jax.estimators.outcomes import Outcome, Shift, first_bad_cell
from prml_jax.estimators.parameters import (
    COUNT,
    FLAG,
    POSITIVE,
    SHARE,
    generator,
    one_of,
    require,
)
from prml_jax.estimators.sparse import SOLVER, fit_with_room, weight_attributes
from prml_jax.rvm import intervals, prediction
from prml_jax.rvm.model import Rows, Settings


class SparseRegressor(MultiOutputMixin, RegressorMixin, Estimator):
    """t = wᵀφ(x) + noise, with a precision α for each weight, set by the evidence (PRML 7.2.1)."""

    _rules = {  # noqa: RUF012
        **Estimator._rules,
        "fit_intercept": FLAG,
        "solver": SOLVER,
        "noise_variance": POSITIVE | one_of(None),
    }
    _objective_name = "log_evidence_"

    fit_intercept: bool
    solver: Any
    noise_variance: float | None

    def _make_bases(self) -> Bases:
        raise NotImplementedError

    def _remember(self, schema: Schema) -> None:
        super()._remember(schema)
        self._bases = self._make_bases()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Maximise the evidence. Each column of a 2-D y gets its own model. Weights count rows."""
        return self._fit_one(X, y, sample_weight)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean, (7.90), and if asked the root of its variance, (7.91)."""
        return self._predict(self._query(X)[0], return_std)

    def predict_interval(self, X: Any, coverage: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds for new targets.

        Unlike (7.91), these allow for the noise being an estimate and widen away from the data.
        """
        return self._predict_interval(self._query(X)[0], coverage)

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = None, *, noise: bool = True
    ) -> np.ndarray:
        """Joint draws from the posterior predictive, along the last axis.

        Each draw has one set of weights, so without `noise` it is a smooth curve through X.
        """
        query, _ = self._query(X)
        require("n_samples", n_samples, COUNT)
        normal = generator(random_state).standard_normal
        draws = []
        for target in range(self._schema.n_targets):
            model = self._results[target].model
            shared = (normal((len(model.alpha) + 1, n_samples)),)
            (curves,) = self._map_target(query, target, prediction.curves, [(n_samples,)], shared)
            draws.append(
                curves + noise * model.posterior.noise_variance**0.5 * normal(curves.shape)
            )
        return self._stack_targets(draws)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions, averaged over the targets."""
        return self._score_one(X, y, sample_weight)

    def _with_targets(self, data: Datasets, y: Any) -> Datasets:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        targets = data.align(y, "y")
        if targets.ndim > 2 or targets.size == 0:
            raise ValueError(f"y must hold one or more numbers a row, got {targets.shape[1:]}")
        return dataclasses.replace(data, y=targets)

    def _obstacle(self, data: Datasets, dataset: int) -> str | None:
        rows, numbers = data.ragged.rows_of(dataset), data.row_numbers(dataset)
        weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
        for name, table, columns in (("X", data.X, data.names), ("y", data.y, None)):
            values = np.asarray(table if data.layout == "single" else table[rows])  # type: ignore[index]
            bad = (~np.isfinite(values).T & (weights > 0)).T
            if text := first_bad_cell(values, bad, name, numbers, columns):
                return text
        if weights.sum() < 2:
            return f"a fit needs two rows, but n_samples = {weights.sum():g}"
        return None

    def _fit_batch(self, job: Job) -> Results:
        data, on, bases = job.data, job.placement, self._make_bases()
        bases.check_fit(data)
        targets = data.y.reshape(len(data.X), -1)  # type: ignore[union-attr]
        T, D = targets.shape[1], data.X.shape[1]
        noise = np.nan if self.noise_variance is None else float(self.noise_variance)
        settings = Settings(self.fit_intercept, noise, float(self.tol), self.max_iter)

        def work(members: np.ndarray, length: int) -> Iterator[Part]:
            rows, X, weights = job.load(members // T, length)
            y = take_rows(targets.reshape(-1), rows * T + members[:, None] % T, on)
            X, x_shift = job.recentre(X, weights, bases.ignores_offsets)
            y, y_shift = job.recentre(y, weights, self.fit_intercept)
            loaded, shift = Rows(X, y, weights), Shift(x_shift, y_shift)  # type: ignore[arg-type]
            prepared = bases.prepare(loaded)
            n_bases = bases.count(length, D)

            def fit(chunk: tuple, slots: int) -> tuple:
                on.require(bases.footprint(length, D, slots), f"a model with {slots:,} bases")
                return bases.fit(on, chunk, settings, self.solver, slots)

            for some, earlier in job.alike(members):
                start = earlier and bases.start(earlier, select(shift, some))
                slots = max(bases.first_slots(length, D), start.alpha.shape[1] if start else 0)
                chunk = (_some(prepared, some, len(members)), start)
                for places, (model, info) in fit_with_room(fit, chunk, slots, n_bases):
                    own, own_shift = _some((loaded, shift), some[places], len(members))
                    training = bases.training(own, model)
                    yield members[some[places]], Outcome(model, info, own_shift, training)

        lengths = row_buckets(np.repeat(data.ragged.sizes, T), lambda N: bases.seconds(N, D))
        return job.run(work, lengths, lambda N: bases.footprint(N, D, bases.first_slots(N, D)))

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        model = self._bases.unshifted(outcome.model, outcome.shift)
        attributes = weight_attributes(model, self.fit_intercept)
        attributes["intercept_"] += float(outcome.shift.targets)  # type: ignore[arg-type]
        return attributes | {"beta_": float(1 / model.posterior.noise_variance)}

    def _across_targets(self, name: str, values: list) -> Any:
        ragged = ("relevance_", "relevance_vectors_", "alpha_", "dual_coef_", "covariance_")
        return values if name in ragged else np.array(values)

    def _certificate(self) -> Any:
        from prml_jax.estimators.certificates import regression_certificate

        settings = self._fitted_settings
        fixed_noise = settings["noise_variance"] is not None
        return regression_certificate(self._bases, settings["fit_intercept"], fixed_noise)

    def _summary(self, results: Results) -> dict[str, np.ndarray]:
        return {
            "kept": results.column(lambda fit: np.isfinite(fit.model.alpha).sum(1)),
            "noise_std": results.column(lambda fit: fit.model.posterior.noise_variance) ** 0.5,
        }

    def _map_target(
        self, query: Query, target: int, function: Callable, shapes: list, shared: tuple = ()
    ) -> tuple:
        """`function` of one target's models and rows. Its first output is in the units of y."""
        bases, widens = self._bases, function is intervals.student

        def work(outcome: Outcome, X: np.ndarray, footprint: int) -> tuple:
            model, inputs = bases.for_prediction(outcome, X)
            chunk = (model, bases.widening(outcome), inputs) if widens else (model, inputs)
            first, *rest = query.placement.each(function, chunk, shared, footprint)
            return ((first.T + outcome.shift.targets).T, *rest)

        def width(block: Outcome) -> int:
            training = bases.widening(block) if widens else None
            n_rows = 0 if training is None else training.weights.shape[1]
            return block.model.alpha.shape[1] + n_rows + int(np.prod(shapes[0]))

        T = self._schema.n_targets
        chosen = np.where(query.chosen < 0, -1, query.chosen * T + target)
        results = query.results if widens else query.results.map(bases.without_widening)
        return map_rows(work, query._replace(results=results, chosen=chosen), tuple(shapes), width)

    def _map(self, query: Query, function: Callable, n_outputs: int, *shared: Any) -> list:
        each = [
            self._map_target(query, target, function, [()] * n_outputs, shared)
            for target in range(self._schema.n_targets)
        ]
        return [self._stack_targets(list(output)) for output in zip(*each, strict=True)]

    def _stack_targets(self, outputs: list[np.ndarray]) -> np.ndarray:
        return np.stack(outputs, axis=1) if self._schema.target_shape else outputs[0]

    def _predict(self, query: Query, return_std: bool) -> Any:
        mean, deviation = self._map(query, prediction.predict, 2)
        return (mean, deviation) if return_std else mean

    def _predict_interval(self, query: Query, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        require("coverage", coverage, SHARE)
        learned = self._fitted_settings["noise_variance"] is None
        return student_interval(coverage, *self._map(query, intervals.student, 3, learned))

    def _scores(self, query: Query, data: Datasets) -> np.ndarray:
        ragged, predictions = data.ragged, self._predict(query, False).reshape(len(data.X), -1)
        y = np.asarray(data.y, float).reshape(len(data.X), -1)
        if y.shape != predictions.shape:
            raise ValueError(f"y has {y.shape[1]} targets, but {predictions.shape[1]} were fitted")
        weights = (np.ones(len(y)) if data.weights is None else data.weights)[:, None]
        owners = ragged.owners()
        if text := first_bad_cell(y, ~np.isfinite(y) & (query.chosen[owners, None] >= 0), "y"):
            raise ValueError(text)
        with np.errstate(all="ignore"):
            mean = ragged.sums(weights * y) / ragged.sums(weights)
            residual = ragged.sums(weights * (y - predictions) ** 2)
            total = ragged.sums(weights * (y - mean[owners]) ** 2)
            # scikit-learn's values for constant targets.
            scores = np.where(total > 0, 1 - residual / total, residual == 0)
        return np.where(ragged.sizes > 1, scores.mean(1), np.nan)


def _some(stacks: Any, places: np.ndarray, size: int) -> Any:
    return stacks if len(places) == size else select(stacks, places)
