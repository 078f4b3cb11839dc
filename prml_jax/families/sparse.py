"""What the families with a sparse prior on their weights share (PRML 7.2)."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from prml_jax.batch.buckets import row_buckets
from prml_jax.batch.placement import Placement, select
from prml_jax.batch.results import Part, Results
from prml_jax.batch.rows import take_rows
from prml_jax.check import positive
from prml_jax.data.arrays import first_bad_cell
from prml_jax.data.datasets import Datasets, Schema
from prml_jax.families.designs import Columns, KernelMatrix, NamedKernel
from prml_jax.families.jobs import Job, Outcome, Query, Shift
from prml_jax.families.protocol import Certificate, Family
from prml_jax.iterate import Status
from prml_jax.numerics.floats import at_floor, noise_floor, positive_or
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Data, in_few_rows, prepare, restrict
from prml_jax.rvm.likelihoods.base import Likelihood
from prml_jax.rvm.model import Dataset, Settings, SparseModel
from prml_jax.rvm.objectives import log_evidence_of_variances
from prml_jax.rvm.solver import Solver

# The pruned bases that are nearest to entering are checked along with the kept ones.
CHALLENGERS = 4


@dataclasses.dataclass(frozen=True)
class Sparse(Family):
    """wᵀφ(x), with a precision α for each weight that the evidence sets."""

    objective: ClassVar[str] = "log_evidence"

    likelihood: Likelihood
    design: Columns
    solver: Solver
    settings: Settings

    @property
    def takes_kernel_matrices(self) -> bool:
        return isinstance(self.design, KernelMatrix)

    def why_unfittable(self, data: Datasets, dataset: int, tried: bool) -> str | None:
        rows, numbers = data.ragged.rows_of(dataset), data.row_numbers(dataset)
        weights = data.row_weights[rows]
        for name, table, columns in (("X", data.X, data.names), ("y", data.y, None)):
            values = np.asarray(table if data.layout == "single" else table[rows])  # type: ignore[index]
            bad = (~np.isfinite(values).T & (weights > 0)).T
            if text := first_bad_cell(values, bad, name, numbers, columns):
                return text
        if weights.sum() < 2:
            return f"a fit needs two rows, but n_samples = {weights.sum():g}"
        return None

    def footprint(self, n_rows: int, n_columns: int, slots: int | None = None) -> int:
        M = self.design.n_bases(n_rows, n_columns)
        slots = slots or self.design.plan(self.likelihood).first_slots(n_rows, n_columns, M)
        return 3 * n_rows * M + M * min(M, 2 * n_rows) + 8 * slots * M

    def can_start_from(self, earlier: Family) -> bool:
        if not isinstance(earlier, Sparse) or earlier.likelihood != self.likelihood:
            return False
        return self.design.can_start_from(earlier.design)

    def fit(self, job: Job) -> Results:
        """A model for each dataset and each column of y."""
        data, on, design, intercept = (
            job.data,
            job.placement,
            self.design,
            bool(self.settings.fit_intercept),
        )
        design.require_suitable(data)
        T, D, targets = data.schema.n_targets, data.X.shape[1], data.y.reshape(-1)  # type: ignore[union-attr]

        def work(members: np.ndarray, length: int) -> Iterator[Part]:
            rows, X, weights = job.load(members // T, length)
            y = take_rows(targets, rows * T + members[:, None] % T, on)
            X, x_shift = job.shifted(X, weights, design.ignores_offsets(intercept))
            y, y_shift = job.shifted(y, weights, intercept and self.likelihood.is_gaussian)
            loaded, shift = Dataset._make([X, y, weights]), Shift(x_shift, y_shift)
            padded = design.padded(loaded)
            for some, earlier in job.by_start(members):
                start = earlier and design.start(earlier, select(shift, some))
                chunk = (_some(padded, some, len(members)), start)
                for places, (model, info) in self._fit_chunk(on, chunk, length, D):
                    own, own_shift = _some((loaded, shift), some[places], len(members))
                    training = design.training(own, model, self.likelihood)
                    yield members[some[places]], Outcome(model, info, own_shift, training)

        sizes, borders = np.repeat(data.ragged.sizes, T), design.plan(self.likelihood).borders
        lengths = row_buckets(sizes, lambda N: design.seconds(N, D), borders)
        return job.run(work, lengths, lambda N: self.footprint(N, D))

    def _fit_chunk(self, on: Placement, chunk: tuple, N: int, D: int) -> Iterator[Part]:
        """Fit at each capacity in turn, for as long as any dataset needs more."""
        places, start = np.arange(len(chunk[0].weights)), chunk[1]
        plan, least = (
            self.design.plan(self.likelihood, on.dtype),
            start.alpha.shape[1] if start else 0,
        )
        for capacity in plan.capacities(N, D, self.design.n_bases(N, D), least):
            footprint = self.footprint(N, D, capacity.slots)
            on.require(footprint, f"a model with {capacity.slots:,} bases")
            function, shared, options = self.design.program(N, D, capacity)
            options |= {"likelihood": self.likelihood, "solver": self.solver}
            model, info = on.map(function, chunk, (self.settings, *shared), footprint, **options)
            again = info.status >= Status.SLOTS_FULL
            if not again.all():
                yield _some((places, (model, info)), np.flatnonzero(~again), len(places))
            if not again.any():
                return
            places, chunk = select((places, chunk), np.flatnonzero(again))

    def apply(
        self,
        query: Query,
        function: Callable,
        *shapes: tuple,
        shared: Callable = lambda _: (),
        training: bool = False,
    ) -> list:
        """`function(model, X, *shared(target))`, whose results have these `shapes` a row.

        The first result is in the units of y. With `training`, the function also gets what was kept
        of the fitted rows, after the model. Several targets lie along the second axis.
        """
        if not training and isinstance(self.design, NamedKernel):
            query = query._replace(results=query.results.map(lambda o: o._replace(training=None)))

        def of_target(target: int) -> tuple:
            arguments = shared(target)

            def work(outcome: Outcome, X: np.ndarray, footprint: int) -> tuple:
                model, inputs = self.design.for_prediction(outcome, X)
                chunk = (model, fitted_rows(outcome), inputs) if training else (model, inputs)
                first, *rest = query.placement.map(function, chunk, arguments, footprint)
                return ((first.T + outcome.shift.targets).T, *rest)

            return query.map(work, shapes, floats_a_row, target)

        def fitted_rows(outcome: Outcome) -> Any:
            return outcome.training if isinstance(self.design, NamedKernel) else None

        def floats_a_row(block: Outcome) -> int:
            n_rows = rows.weights.shape[1] if (rows := fitted_rows(block)) else 0
            return block.model.alpha.shape[1] + n_rows + int(np.prod(shapes[0]))

        each = zip(*map(of_target, range(query.schema.n_targets)), strict=True)
        return [np.stack(one, axis=1) if query.schema.target_shape else one[0] for one in each]

    def summary(self, results: Results, schema: Schema) -> dict[str, np.ndarray]:
        columns = {"kept": results.column(lambda fit: np.isfinite(fit.model.alpha).sum(1))}
        if self.likelihood.is_gaussian:
            columns["noise_std"] = (
                results.column(lambda fit: fit.model.posterior.noise_variance) ** 0.5
            )
        if isinstance(self.design, NamedKernel) and schema.n_features == 1:
            columns["gamma"] = results.column(lambda fit: fit.model.centres.kernel.gamma[:, 0])
        return columns

    def certificate(self) -> Certificate:
        def footprint(N: int, D: int) -> int:
            return 4 * N * (M := self.design.n_bases(N, D)) + 8 * min(N, M) ** 2

        return Certificate(
            lambda outcome, *rows: (outcome.model, self.design.padded(Dataset._make(rows))),
            as_problem,
            _log_evidence,
            positive,
            footprint,
            (self.settings.fit_intercept, not np.isnan(self.settings.noise_variance)),
        )


def _some(stacks: Any, places: np.ndarray, size: int) -> Any:
    return stacks if len(places) == size else select(stacks, places)


class Variances(NamedTuple):
    """1/α and 1/β: for the kept bases, then for the pruned ones that are nearest to entering."""

    prior_variance: Float[Array, " K"]
    noise_variance: Float[Array, ""]


@on_any_device
def as_problem(
    model: SparseModel, rows: Dataset, fit_intercept: ArrayLike, fixed_noise: ArrayLike
) -> tuple[Variances, tuple[Data, Float[Array, ""]]]:
    """Autodiff screens every pruned basis, and the most promising join the kept ones."""
    kept, noise = jnp.isfinite(model.alpha), model.posterior.noise_variance
    inputs = jnp.where(rows.weights[:, None] > 0, rows.inputs, 0)
    if model.centres is None:
        others = inputs.at[:, model.basis].multiply(~kept)
    else:
        everywhere = model._replace(centres=model.centres._replace(vectors=inputs))
        taken = (inputs[:, None] == model.centres.vectors).all(2) @ kept
        others = everywhere.design(inputs) * ((rows.weights > 0) & ~taken)
    design = jnp.column_stack([model.design(inputs) * kept, others])
    data = in_few_rows(prepare(design, *rows[1:], fit_intercept=fit_intercept))
    variances = jnp.zeros(design.shape[1], noise.dtype).at[: len(kept)].set(1 / model.alpha)

    def slopes(targets: Array) -> Array:
        """(q² − s)/2 for each pruned basis, (7.100)."""
        evidence = jax.grad(log_evidence_of_variances)
        return evidence(variances, noise, data._replace(targets=targets))[len(kept) :]

    with_targets, without = lax.map(slopes, jnp.stack([data.targets, 0 * data.targets]))
    promise = jnp.where(without < 0, with_targets / positive_or(-without, 1), -jnp.inf)
    chosen = jnp.append(jnp.arange(len(kept)), len(kept) + lax.top_k(promise, CHALLENGERS)[1])
    data = in_few_rows(restrict(data, chosen))
    held = fixed_noise | at_floor(noise, noise_floor(model.target_variance))
    return Variances(variances[chosen], noise), (data, jnp.where(held, noise, 0))


def _log_evidence(params: Variances, context: tuple[Data, Array]) -> Float[Array, ""]:
    """(7.85). A positive number in `context` fixes the noise variance."""
    data, fixed = context
    noise = positive_or(fixed, params.noise_variance)
    return log_evidence_of_variances(params.prior_variance, noise, data)
