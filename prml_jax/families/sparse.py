"""What the families with a sparse prior on their weights share (PRML 7.2)."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from prml_jax.batch.buckets import column_bucket, pad_axis, row_buckets
from prml_jax.batch.choice import Cost
from prml_jax.batch.placement import select
from prml_jax.batch.progress import Progress
from prml_jax.batch.results import Part, Results
from prml_jax.check import positive
from prml_jax.data.datasets import Schema
from prml_jax.families import process
from prml_jax.families.designs import Columns, KernelMatrix, NamedKernel
from prml_jax.families.jobs import Job, Outcome, Query, Shift
from prml_jax.families.protocol import Certificate, Family
from prml_jax.families.supervised import Supervised, load, map_targets
from prml_jax.gp import Dataset, Population
from prml_jax.iterate import Status
from prml_jax.numerics.floats import at_floor, noise_floor, positive_or
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Data, in_few_rows, prepare, restrict
from prml_jax.rvm.likelihoods.base import Likelihood
from prml_jax.rvm.machines import Choice, column_cost
from prml_jax.rvm.model import Settings, SparseModel, curves
from prml_jax.rvm.objectives import log_evidence_of_variances
from prml_jax.rvm.solver import Solver, tuning
from prml_jax.rvm.solver.capacity import Capacity
from prml_jax.rvm.twin import choose, shared_part

# The pruned bases that are nearest to entering are checked along with the kept ones.
CHALLENGERS = 4
UNFINISHED = Status.RUNNING, Status.SLOTS_FULL, Status.RANK_TOO_LOW
# The most that a row adds to a fit's time, on one input and on several.
CURVE_SECONDS_A_ROW, SURFACE_SECONDS_A_ROW = 1e-5, 1e-3
# A fit by the Laplace approximation takes as long as this many regressions.
LAPLACE_WORK = 8
# On such fits, an H100 is as quick as this many cores.
LAPLACE_ACCELERATOR_CORES = 6


@dataclasses.dataclass(frozen=True)
class Sparse(Supervised):
    """wᵀφ(x), with a precision α for each weight that the evidence sets."""

    has_labels: ClassVar[bool] = False

    likelihood: Likelihood
    design: Columns
    solver: Solver
    settings: Settings

    @property
    def takes_kernel_matrices(self) -> bool:
        return isinstance(self.design, KernelMatrix)

    def footprint(self, n_rows: int, n_columns: int, slots: int | None = None) -> int:
        M = self.design.n_bases(n_rows, n_columns)
        slots = slots or self.design.plan(self.likelihood).first_slots(n_rows, n_columns, M)
        twin = self.design.twin and process.footprint(n_rows, column_bucket(n_columns))
        return max(3 * n_rows * M + M * min(M, 2 * n_rows) + 8 * slots * M, twin or 0)

    def cost(self, sizes: np.ndarray, n_columns: int) -> Cost:
        plan, seconds = self.design.plan(self.likelihood), self.design.seconds(sizes, n_columns)
        if plan.kernel:
            # Of many rows only some are candidates, and a curve's kernel matrix has low rank.
            a_row = SURFACE_SECONDS_A_ROW if n_columns > 1 else CURVE_SECONDS_A_ROW
            seconds = np.minimum(seconds, sizes * a_row)
        work, cores = LAPLACE_WORK, LAPLACE_ACCELERATOR_CORES
        if plan.gaussian:
            work, cores = 1, process.ACCELERATOR_CORES
        n_programs = (
            len(np.unique(np.searchsorted(self.design.borders(n_columns), sizes)))
            if len(sizes) > 1
            else 1
        )
        own = Cost(total := work * seconds.sum(), total / cores, len(sizes), n_programs)
        if not self.design.twin:
            return own
        return own.plus(
            process.cost(sizes, n_columns)._replace(n_fits=0, n_programs=2 * n_programs)
        )

    def can_start_from(self, earlier: Family) -> bool:
        if not isinstance(earlier, Sparse) or earlier.likelihood != self.likelihood:
            return False
        return self.design.can_start_from(earlier.design)

    def fit(self, job: Job) -> Results:
        """A model for each dataset and each column of y."""
        on, design, D = job.placement, self.design, job.data.X.shape[1]
        design.require_suitable(job.data)

        sizes, T = job.data.ragged.sizes, job.data.schema.n_targets
        lengths = row_buckets(
            sizes.repeat(T), lambda N: design.seconds(N, D), design.borders(D), on.vectorised
        )
        several_chunks = len(lengths) > on.chunk_size(self.footprint(int(lengths.max()), D))
        if on.vectorised and several_chunks and self.solver == "sequential":
            return Results.collect(self._stragglers_last(job, lengths))
        return job.run(
            functools.partial(self._fit_members, job), lengths, lambda N: self.footprint(N, D)
        )

    def _stragglers_last(self, job: Job, lengths: np.ndarray) -> Iterator[Part]:
        """On an accelerator a chunk lasts as long as its slowest fit, so it gives up on those.

        The slow fits of all chunks then start again together, and end where they would have.
        """
        brief = dataclasses.replace(
            self, settings=self.settings._replace(unfinished=tuning.PUT_OFF)
        )
        footprint = functools.partial(self.footprint, n_columns=job.data.X.shape[1])
        left = np.full_like(lengths, -1)

        def briefly(members: np.ndarray, length: int) -> Iterator[Part]:
            for some, outcome in brief._fit_members(job, members, length):
                slow = np.isin(outcome.info.status, UNFINISHED)
                left[some[slow]] = length
                if not slow.all():
                    yield _some((some, outcome), np.flatnonzero(~slow), len(some))

        yield from job.parts(briefly, lengths, footprint)
        if (left > 0).any():
            quiet = dataclasses.replace(job, progress=Progress())  # they have been counted
            yield from quiet.parts(functools.partial(self._fit_members, job), left, footprint)

    def _fit_members(self, job: Job, members: np.ndarray, length: int) -> Iterator[Part]:
        for some, population in self.by_population(job, members):
            yield from self._fit_alike(job, members[some], length, population)

    def _fit_alike(
        self, job: Job, members: np.ndarray, length: int, population: Population | None
    ) -> Iterator[Part]:
        loaded, shift = self._load(job, members, length)
        padded, twins, choices = self._consult_twin(job, self.design.padded(loaded), population)
        for some, earlier in job.by_start(members):
            start = earlier and self.design.start(earlier, select(shift, some))
            dataset, choice = _some((padded, choices), some, len(members))
            for places, (model, info) in self._fit_chunk(job, (dataset, start, choice), length):
                own, own_shift, twin = _some((loaded, shift, twins), some[places], len(members))
                outcome = Outcome(
                    model._replace(twin=twin), info, own_shift, self._training(own, model)
                )
                yield members[some[places]], outcome

    def _load(self, job: Job, members: np.ndarray, length: int) -> tuple[Dataset, Shift]:
        intercept = bool(self.settings.fit_intercept)
        shifts = self.design.ignores_offsets(intercept), intercept and self.likelihood.is_gaussian
        return load(job, members, length, *(shift and not self.populations for shift in shifts))

    def _training(self, chunk: Dataset, model: SparseModel) -> Any:
        return self.design.training(chunk, model, self.likelihood)

    def _consult_twin(
        self, job: Job, chunk: Dataset, population: Population | None
    ) -> tuple[Dataset, Any, Choice | None]:
        """The chunk with its outliers discounted, the twins to keep, and each dataset's choice."""
        design, labels = self.design, self.has_labels
        if not (isinstance(design, NamedKernel) and design.twin):
            return chunk, None, None
        on, (n, N, padded_D), D = job.placement, chunk.inputs.shape, job.data.X.shape[1]

        def prepare_fit() -> None:
            noise = (
                np.zeros(n) if population or not (labels or self.likelihood.is_gaussian) else None
            )
            capacities = design.plan(self.likelihood, on.dtype).capacities
            gamma, no = np.zeros((n, padded_D)) if design.chooses_width else None, np.zeros(n, bool)
            blank = (
                chunk,
                None,
                Choice._make([gamma, no, np.zeros(n), no, noise]),
            )
            self._at_capacity(on.prepare, blank, D, next(capacities(N, D, design.n_bases(N, D), 0)))

        size, options = process.footprint(N, padded_D), {"kernel": design.kernel.name}
        meanwhile = prepare_fit if job.start is None else None
        twins, choice = on.map(
            choose, (chunk,), (design.twin, population), size, meanwhile, labels=labels, **options
        )
        if not design.chooses_width:
            choice = choice._replace(gamma=None, n_vectors=0 * choice.n_vectors)
        if labels:
            return chunk, None, choice
        if population:
            shared, spread = on.map(shared_part, (twins, chunk.inputs), (population,), size)
            chunk = chunk._replace(targets=(chunk.targets - shared) / spread)
        # A twin that failed discounts nothing, so that the fit meets the same fault and names it.
        precisions = np.where(twins.precisions > 0, twins.precisions, 1)
        return chunk._replace(weights=chunk.weights * precisions), twins, choice

    def _fit_chunk(self, job: Job, chunk: tuple, N: int) -> Iterator[Part]:
        """Fit at each capacity in turn, for as long as any dataset needs more."""
        on, D = job.placement, job.data.X.shape[1]
        (dataset, start, choice), n_bases = chunk, self.design.n_bases(N, D)
        plan = self.design.plan(self.likelihood, on.dtype)
        least = start.alpha.shape[1] if start else 0
        pending = np.ones(size := len(dataset.weights), bool)
        expected = np.nan_to_num(choice.n_vectors).clip(max=n_bases) if choice else 0
        for capacity in plan.capacities(N, D, n_bases, least):
            if not len(places := np.flatnonzero(pending & (expected <= capacity.slots))):
                continue
            on.require(
                self.footprint(N, D, capacity.slots), f"a model with {capacity.slots:,} bases"
            )
            job.progress.stage = f"with room for {capacity.slots:,} bases"
            model, info = self._at_capacity(on.map, _some(chunk, places, size), D, capacity)
            # Where the slowest fits are put off, so are those that need more room.
            again = (info.status >= Status.SLOTS_FULL) & (self.settings.unfinished == 0)
            pending[places] = again
            if not again.all():
                yield _some((places, (model, info)), np.flatnonzero(~again), len(places))

    def _at_capacity(self, run: Callable, chunk: tuple, D: int, capacity: Capacity) -> Any:
        """`run` is a placement's `map` or `prepare`."""
        N = chunk[0].weights.shape[1]
        function, shared, options = self.design.program(N, D, capacity)
        options |= {"likelihood": self.likelihood, "solver": self.solver}
        footprint = self.footprint(N, D, capacity.slots)
        # A group's offset is among its effects.
        settings = (
            self.settings._replace(fit_intercept=False) if self.populations else self.settings
        )
        return run(function, chunk, (settings, *shared), footprint, **options)

    def apply(
        self, query: Query, function: Callable, *shapes: tuple, shared: Callable = lambda _: ()
    ) -> list:
        """`map_targets` of `function(model, X, *shared(target))`."""

        def bare(outcome: Outcome) -> Outcome:
            return outcome._replace(model=outcome.model._replace(twin=None), training=None)

        def floats_a_row(block: Outcome) -> int:
            return block.model.alpha.shape[1] + int(np.prod(shapes[0]))

        if isinstance(self.design, NamedKernel):
            query = query._replace(results=query.results.map(bare))
        return map_targets(
            query, function, self.design.for_prediction, shapes, floats_a_row, shared
        )

    def with_training(self, outcome: Outcome, X: np.ndarray) -> tuple:
        model, inputs = self.design.for_prediction(outcome, X)
        return model, outcome.training, inputs

    def draw_curves(self, query: Query, n_samples: int, random: Any) -> np.ndarray:
        """wᵀφ for one dataset, with the weights drawn from (7.81)."""

        def normals(target: int) -> tuple:
            return (
                random.standard_normal((len(query.results[target].model.alpha) + 1, n_samples)),
            )

        return self.apply(query, curves, (n_samples,), shared=normals)[0]

    def summary(self, results: Results, schema: Schema) -> dict[str, np.ndarray]:
        columns = {"kept": results.column(lambda fit: np.isfinite(fit.model.alpha).sum(1))}
        if self.likelihood.is_gaussian:
            columns["noise_std"] = (
                results.column(lambda fit: fit.model.posterior.noise_variance) ** 0.5
            )
        if isinstance(self.design, NamedKernel) and schema.n_features == 1:
            columns["gamma"] = results.column(lambda fit: fit.model.centres.kernel.gamma[:, 0])
        return columns

    def certificate(self, schema: Schema) -> Certificate:
        if self.populations:
            raise ValueError("a pooled fit averages over its prior, so it has no maximum to check")

        def footprint(N: int, D: int) -> int:
            return 4 * N * (M := self.design.n_bases(N, D)) + 8 * min(N, M) ** 2

        def arguments(outcome: Outcome, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple:
            if (twin := outcome.model.twin) is not None:
                length = weights.shape[1]
                weights = weights * (1 + pad_axis(twin.precisions[:, :length] - 1, 1, length))
            return outcome.model._replace(twin=None), self.design.padded(
                Dataset._make([X, y, weights])
            )

        return Certificate(
            arguments,
            as_problem,
            _log_evidence,
            positive,
            footprint,
            (
                self.settings.fit_intercept,
                not np.isnan(self.settings.noise_variance),
                type(self.design) is Columns,
            ),
        )


def _some(stacks: Any, places: np.ndarray, size: int) -> Any:
    return stacks if len(places) == size else select(stacks, places)


class Variances(NamedTuple):
    """1/α and 1/β: for the kept bases, then for the pruned ones that are nearest to entering."""

    prior_variance: Float[Array, " K"]
    noise_variance: Float[Array, ""]


@on_any_device
def as_problem(
    model: SparseModel,
    rows: Dataset,
    fit_intercept: ArrayLike,
    fixed_noise: ArrayLike,
    has_cost: ArrayLike = False,
) -> tuple[Variances, tuple[Data, Float[Array, ""]]]:
    """Autodiff screens every pruned basis, and the most promising join the kept ones."""
    kept, noise = jnp.isfinite(model.alpha), model.posterior.noise_variance
    inputs = jnp.where(rows.weights[:, None] > 0, rows.inputs, 0)
    if model.centres is None:
        others = inputs.at[:, model.basis].multiply(~kept)
    else:
        everywhere = model._replace(centres=model.centres._replace(vectors=inputs, slopes=None))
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
    # A column that would gain less than its cost, (7.97), is rightly left out.
    excess = jnp.maximum(promise[chosen[len(kept) :] - len(kept)], 0)
    idle = (excess > 0) & (excess - jnp.log1p(excess) < 2 * has_cost * column_cost(rows))
    data = restrict(data, chosen)
    data = in_few_rows(data._replace(design=data.design * jnp.append(kept | True, ~idle)))
    held = fixed_noise | at_floor(noise, noise_floor(model.target_variance))
    return Variances(variances[chosen], noise), (data, jnp.where(held, noise, 0))


def _log_evidence(params: Variances, context: tuple[Data, Array]) -> Float[Array, ""]:
    """(7.85). A positive number in `context` fixes the noise variance."""
    data, fixed = context
    noise = positive_or(fixed, params.noise_variance)
    return log_evidence_of_variances(params.prior_variance, noise, data)
