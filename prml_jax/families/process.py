"""The Gaussian process, as a model of its own and as the RVM's twin."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from prml_jax import gp
from prml_jax.batch.buckets import column_bucket, pad_axis, row_buckets
from prml_jax.batch.choice import Cost
from prml_jax.batch.placement import select
from prml_jax.batch.results import Part, Results
from prml_jax.data.datasets import Schema
from prml_jax.data.parameters import COUNT, generator, require
from prml_jax.families.intervals import student_interval
from prml_jax.families.jobs import Job, Outcome, Query
from prml_jax.families.protocol import Certificate, Family
from prml_jax.families.supervised import Supervised, load, map_targets
from prml_jax.gp import dense, fitting, kalman
from prml_jax.gp.student import DISCOUNTED
from prml_jax.rvm.twin import Training

# Joint draws are exact at up to this many points. Others follow those, with their own variance.
ANCHORS = 256
# Padded lengths beyond which a fit has other components, or inducing points.
BORDERS = (dense.FEW_ROWS, dense.MOST_ROWS, fitting.MANY_ROWS)
# The cores that an H100 matches on a batch of RVM regressions, which is assumed for this model too.
ACCELERATOR_CORES = 20
# The Kalman filter takes its rows in turn, with a few dozen kernels of 4 µs for each.
FILTER_SECONDS_A_ROW = 1e-4


def footprint(N: int, D: int) -> int:
    if D == 1:
        return 16 * N * kalman.GRID_SIZE
    return N * (4 * min(N, dense.MOST_ROWS) + 8 * D * fitting.n_components(N, D)) + 64 * D**2


def seconds(N: np.ndarray, D: int) -> np.ndarray:
    return 5e-6 * N if D == 1 else 2e-9 * np.minimum(N, dense.MOST_ROWS) ** 2 * (N + 200)


def cost(sizes: np.ndarray, D: int) -> Cost:
    total = seconds(sizes, D).sum()
    in_turn = FILTER_SECONDS_A_ROW * sizes.max() * (D == 1)
    return Cost(total, total / ACCELERATOR_CORES + in_turn, len(sizes))


def padded(chunk: gp.Dataset) -> gp.Dataset:
    return chunk._replace(inputs=pad_axis(chunk.inputs, 2, column_bucket(chunk.inputs.shape[2])))


def to_keep(chunk: gp.Dataset) -> Training:
    """The rows of a chunk, with zeros in those of no weight."""
    inputs, targets, weights = map(np.asarray, padded(chunk))
    used = weights > 0
    return Training._make(
        [np.where(used[..., None], inputs, 0), weights, np.where(used, targets, 0)]
    )


def discounted(process: gp.Process, training: Training) -> np.ndarray:
    return (np.asarray(process.precisions) < DISCOUNTED) & (np.asarray(training.weights) > 0)


def map_with_rows(
    query: Query, function: Callable, arguments: Callable, shapes: tuple, shared: Callable
) -> list:
    """`map_targets` for a function that reads each fit's training rows."""

    def floats_a_row(block: Outcome) -> int:
        _, N, D = block.training.inputs.shape
        return footprint(N, D) // (4 * N) + 16 * int(np.prod(shapes[-1]))

    most = max(block.training.weights.shape[1] for block in query.results.blocks)
    return map_targets(query, function, arguments, shapes, floats_a_row, shared, most)


def draw(
    query: Query,
    student: Callable,
    covariance: Callable,
    arguments: Callable,
    shared: Callable,
    n_samples: int,
    random_state: Any,
    noise: bool,
) -> np.ndarray:
    """Joint draws for one dataset, from a Student's t with the intervals' location and scale.

    `student` and `covariance` take `arguments(outcome, X)`, which end in the inputs, and then
    `shared(target)`.
    """
    require("n_samples", n_samples, COUNT)
    random, X = generator(random_state), np.asarray(query.data.X, float)
    chosen = np.linspace(0, len(X) - 1, ANCHORS).round().astype(int)
    chosen = np.argsort(X[:, 0], kind="stable")[chosen]

    def with_anchors(outcome: Outcome, X_part: np.ndarray) -> tuple:
        anchors = np.broadcast_to(X[chosen], (len(X_part), *X[chosen].shape))
        return *arguments(outcome, X_part), arguments(outcome, anchors)[-1]

    T = query.schema.n_targets
    answers = map_with_rows(query, student, arguments, ((), (), ()), shared)
    location, scale, degrees = (x.reshape(len(X), T, 1) for x in answers)
    _, across = map_with_rows(query, covariance, with_anchors, ((), (ANCHORS,)), shared)
    draws = np.empty((len(X), T, n_samples))
    for target, own in enumerate(across.reshape(len(X), T, ANCHORS).swapaxes(0, 1)):
        # In each anchor's own units, so that a distant one does not drown the others.
        units = scale[chosen, target]
        values, vectors = np.linalg.eigh(own[chosen] / units / units.T)
        kept = values > np.finfo(query.placement.dtype).eps ** 0.5 * values[-1]
        factor = own @ (vectors[:, kept] / units / np.sqrt(values[kept]))
        draws[:, target] = factor @ random.standard_normal((kept.sum(), n_samples))
        if noise:
            rest = np.maximum(scale[:, target] ** 2 - (factor**2).sum(1, keepdims=True), 0)
            draws[:, target] += np.sqrt(rest) * random.standard_normal((len(X), n_samples))
    finite = np.minimum(degrees[:1], 1e12)
    draws = location + draws * np.sqrt(finite / random.chisquare(finite, (1, T, n_samples)))
    return draws if query.schema.target_shape else draws[:, 0]


def _student(
    process: gp.Process,
    training: Training,
    inputs: Float[Array, "Q D"],
    noise: ArrayLike,
    population: gp.Population | None,
) -> tuple:
    return gp.predict(process, training.dataset, inputs, noise, None, population)


def _covariance(
    process: gp.Process,
    training: Training,
    inputs: Array,
    others: Array,
    noise: ArrayLike,
    population: gp.Population | None,
) -> tuple:
    return inputs[:, 0], gp.covariance(process, training.dataset, inputs, others, noise, population)


def _arguments(outcome: Outcome, X: np.ndarray) -> tuple:
    inputs = pad_axis(X - outcome.shift.inputs[:, None], 2, outcome.training.inputs.shape[2])
    return outcome.model, outcome.training, inputs


@dataclasses.dataclass(frozen=True)
class ProcessFamily(Supervised):
    options: gp.Options

    def footprint(self, n_rows: int, n_columns: int) -> int:
        return footprint(n_rows, column_bucket(n_columns))

    def cost(self, sizes: np.ndarray, n_columns: int) -> Cost:
        return cost(sizes, n_columns)

    def can_start_from(self, earlier: Family) -> bool:
        return False

    def options_for_pooling(self) -> gp.Options:
        return self.options

    def fit(self, job: Job) -> Results:
        D = job.data.X.shape[1]

        def work(members: np.ndarray, length: int) -> Iterator[Part]:
            chunk, shift = load(job, members, length, *[not self.populations] * 2)
            size = self.footprint(length, D)
            for some, population in self.by_population(job, members):
                own, shared = select(chunk, some), (self.options, population)
                process, info = job.placement.map(gp.fit, (padded(own),), shared, size)
                yield members[some], Outcome(process, info, select(shift, some), to_keep(own))

        sizes = np.repeat(job.data.ragged.sizes, job.data.schema.n_targets)
        lengths = row_buckets(sizes, lambda N: seconds(N, D), BORDERS, job.placement.vectorised)
        return job.run(work, lengths, lambda N: self.footprint(N, D))

    @property
    def methods(self) -> Mapping[str, Callable[..., Any]]:
        def shared(target: int) -> tuple:
            return self.options.noise_variance, self.population(target)

        def student(query: Query) -> list:
            return map_with_rows(query, _student, _arguments, ((), (), ()), shared)

        def predict(query: Query, return_std: bool) -> Any:
            mean, scale, degrees = student(query)
            # With two degrees or fewer the variance is infinite, so three are assumed.
            return (mean, scale / np.sqrt(1 - 2 / np.maximum(degrees, 3))) if return_std else mean

        return {
            "predict": predict,
            "predict_interval": lambda query, coverage: student_interval(coverage, *student(query)),
            "sample_y": lambda query, *how: draw(
                query, _student, _covariance, _arguments, shared, *how
            ),
        }

    def summary(self, results: Results, schema: Schema) -> dict[str, np.ndarray]:
        columns = {"noise_std": results.column(lambda fit: fit.model.noise_variance) ** 0.5}
        if schema.n_features == 1:
            columns["gamma"] = results.column(lambda fit: fit.model.gamma[:, 0])
        return columns | {
            "outliers": results.column(lambda fit: discounted(fit.model, fit.training).sum(1))
        }

    def certificate(self, schema: Schema) -> Certificate:
        raise ValueError(
            "a Gaussian process averages over its hyperparameters, so it has no maximum to check"
        )
