"""Probabilistic PCA at a given rank, or at the rank that Bayesian PCA keeps."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.batch.choice import Cost
from prml_jax.batch.placement import Placement, select
from prml_jax.batch.results import Part, Results
from prml_jax.data.datasets import Datasets, Schema
from prml_jax.families import density
from prml_jax.families.density import Tables, rescaled, scaled_data, table_footprint, unscaled
from prml_jax.families.jobs import Job
from prml_jax.families.latent import CERTIFICATE, Latent, ScaledModel
from prml_jax.families.protocol import Certificate
from prml_jax.families.streaming import fit_in_tiles, tile_length
from prml_jax.iterate import Info, is_usable
from prml_jax.numerics import loops
from prml_jax.numerics.linalg import ELEMENTWISE_LIMIT
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca import bayesian, inference
from prml_jax.ppca.data import Data, Params
from prml_jax.ppca.fitting import EIGH_LIMIT_FOR_FIT, Solver, admit, fit
from prml_jax.ppca.spectrum import eigenvalues, first_guess

# Components left out count as noise and hide others, so a search widens well before it is full.
CROWDED = 2 / 3
IN_TILES = 0  # in place of a padded length


def _warm_start(earlier: ScaledModel, data: Data, scale: Array, rank: Int[Array, ""]) -> Params:
    """The earlier parameters, unless the data have changed so much that a cold start is better."""
    warm = rescaled(earlier.params, earlier.scale / scale)
    cold = first_guess(data, warm.loadings.shape[1], rank)
    gain = inference.condition(warm, data)[1] - inference.condition(cold, data)[1]
    # EM never revives a component that has no length.
    better = (data.weights @ gain > 0) & ((warm.loadings != 0).any(0).sum() == rank)
    return loops.where(better, warm, cold)


@on_any_device
def fit_table(
    X: Float[Array, "N D"],
    weights: Float[Array, " N"],
    rank: Int[Array, ""],
    start: ScaledModel | None,
    tol: ArrayLike,
    max_iter: ArrayLike,
    *,
    width: int,
    solver: Solver,
    complete: bool,
    standardized: bool,
) -> tuple[ScaledModel, Info]:
    """Fit `rank` components, and return `width` columns of loadings."""
    data, scale = scaled_data(X, weights, complete, standardized)
    first = start and _warm_start(start, data, scale, rank)
    params, info = fit(data, width, first, rank=rank, solver=solver, tol=tol, max_iter=max_iter)
    return ScaledModel.of(params, scale, rank, data), unscaled(info, data, scale)


@on_any_device
def fit_table_and_rank(
    X: Float[Array, "N D"],
    weights: Float[Array, " N"],
    bound: ArrayLike,
    tol: ArrayLike,
    max_iter: ArrayLike,
    *,
    width: int,
    solver: Solver,
    complete: bool,
    standardized: bool,
) -> tuple[ScaledModel, Info]:
    """Fit as many components, from one to `bound`, as Bayesian PCA keeps of `width`."""
    data, scale = scaled_data(X, weights, complete, standardized)
    params, rank, info = bayesian.fit_rank(
        data, width, bound=bound, solver=solver, tol=tol, max_iter=max_iter
    )
    return ScaledModel.of(params, scale, rank, data), unscaled(info, data, scale)


@on_any_device
def apparent_rank(
    X: Float[Array, "N D"], weights: Float[Array, " N"], *, standardized: bool
) -> Int[Array, ""]:
    return bayesian.last_eigengap(scaled_data(X, weights, False, standardized)[0])


@on_any_device
def spectrum_of(
    X: Float[Array, "N D"], weights: Float[Array, " N"], *, standardized: bool
) -> Float[Array, " shorter"]:
    return eigenvalues(admit(scaled_data(X, weights, False, standardized)[0], 1)[0])


def _enough(variances: np.ndarray, totals: np.ndarray, share: float) -> Int[np.ndarray, " n"]:
    return 1 + (variances.cumsum(1) < share * totals[:, None]).sum(1)


@dataclasses.dataclass(frozen=True)
class PPCAFamily(Latent):
    standardize: bool
    solver: Solver = dataclasses.field(compare=False)
    max_components: int | None = dataclasses.field(compare=False)
    across_processes: bool = dataclasses.field(compare=False)

    def width(self, n_columns: int) -> int:
        if not self.chooses_rank:
            return super().width(n_columns)
        return int(min(ELEMENTWISE_LIMIT, n_columns - 1))

    def cost(self, sizes: np.ndarray, n_columns: int) -> Cost:
        cost = super().cost(sizes, n_columns)
        # Processes that share a table must choose alike, whatever rows each holds.
        return cost._replace(core_seconds=np.inf) if self.across_processes else cost

    def fit_rows(self, job: Job) -> Results:
        D = job.data.X.shape[1]
        lengths = density.table_lengths(job, self.checked_width(D))

        def work(datasets: np.ndarray, length: int) -> Iterator[Part]:
            if length != IN_TILES:
                return self.fit_chunk(job, datasets, length)
            return ((np.array([at]), fit_in_tiles(self, job, at)) for at in datasets)

        lengths = np.where(self._needs_tiles(job), IN_TILES, lengths)
        results = job.run(work, lengths, lambda length: self.footprint(max(length, 1), D))
        if self.n_components == "auto" and (bound := self.max_components or D) < D - 1:
            capped = results.column(lambda o: is_usable(o.info.status) & (o.model.rank == bound))
            if capped.any():
                subject = f"{capped.sum()} of {len(capped)} fits" if len(capped) > 1 else "the fit"
                text = f"{subject} kept all of max_components = {bound}, and may need more"
                warnings.warn(text, UserWarning, stacklevel=4)
        return results

    def solve(self, on: Placement, tables: Tables, complete: bool) -> Iterator[tuple[Any, tuple]]:
        if self.solver == "eigh" and not complete:
            raise ValueError('solver="eigh" needs complete data, but X holds NaN: use "auto"')
        _, length, D = tables.X.shape
        options = {"solver": self.solver, "complete": complete, "standardized": self.standardize}

        def run(function: Callable, chunk: tuple, width: int, *first: Any) -> tuple:
            footprint, shared = table_footprint(length, D, width), (*first, self.tol, self.max_iter)
            on.require(footprint, f"a fit of {width} components to {D:,} columns")
            return on.map(function, chunk, shared, footprint, width=width, **options)

        if self.n_components == "auto":
            yield from self._search_rank(on, tables, run)
        elif self.chooses_rank:
            yield from self._for_share(on, tables, run, complete)
        else:
            at_rank = functools.partial(run, fit_table, width=self.width(D))
            yield from self.best_of_starts(on, tables, at_rank, self.standardize)

    def _for_share(
        self, on: Placement, tables: Tables, run: Callable, complete: bool
    ) -> Iterator[tuple[Any, tuple]]:
        """The fewest components that explain `n_components` of the variance."""
        (_, length, D), share = tables.X.shape, self.n_components
        size = self.footprint(length, D) + 4 * min(length, D) ** 2
        values = on.map(spectrum_of, tables[:2], (), size, standardized=self.standardize)
        most = np.clip(np.ceil(tables.weights.sum(1)) - 2, 1, min(D - 1, length)).astype(int)
        ranks = np.minimum(_enough(values, values.sum(1), share), most)
        widths = np.minimum(2 ** np.ceil(np.log2(ranks)), min(D - 1, length)).astype(int)
        for width in np.unique(widths).tolist():
            some = select(tables._replace(ranks=ranks, start=None), widths == width)
            fits = run(fit_table, some, width)
            if not complete:
                # Gaps flatten the spectrum, so that rank is too high. The fit's own is not.
                _, W, noise = fits[0].params
                lengths = (W**2).sum(1)
                fewer = _enough(lengths + noise[:, None], lengths.sum(1) + D * noise, share)
                if (fewer < some.ranks).any():
                    fits = run(fit_table, some._replace(ranks=np.minimum(fewer, some.ranks)), width)
            yield widths == width, fits

    def _search_rank(
        self, on: Placement, tables: Tables, run: Callable
    ) -> Iterator[tuple[Any, tuple]]:
        """Bayesian PCA with twice as many columns each time, for the tables that fill them."""
        n_tables, length, D = tables.X.shape
        places, width, widest = np.arange(n_tables), self.width(D), min(D - 1, length)
        bound, ranks = self.max_components or D, np.zeros_like(places)
        if width < widest and min(length, D) <= EIGH_LIMIT_FOR_FIT:
            size = self.footprint(length, D)
            ranks = on.map(
                apparent_rank, tables[:2], (), size, standardized=self.standardize
            ).copy()
        while len(places):
            most = CROWDED * width if width < widest else np.inf
            tried = places[ranks[places] <= most]
            if len(tried):
                fits = run(fit_table_and_rank, select(tables[:2], tried), width, bound)
                ranks[tried] = fits[0].rank
                done = (ranks[tried] <= most) | (ranks[tried] == bound)
                if done.any():
                    yield tried[done], select(fits, done)
                places = np.setdiff1d(places, tried[done])
            width = min(2 * width, widest)

    def _needs_tiles(self, job: Job) -> np.ndarray | bool:
        sizes, D = job.data.ragged.sizes, job.data.X.shape[1]
        if self.across_processes and job.data.layout != "single":
            raise ValueError(
                "across_processes is for one table; in a batch each process fits its own"
            )
        if self.across_processes or (len(sizes) == 1 and len(job.placement.devices) > 1):
            return True
        width = self.width(D)
        footprints, tiles = table_footprint(sizes, D, width), sizes / tile_length(D, width)
        tall = (footprints > job.placement.tiling_threshold()) & (tiles > 16)
        # A wide table is slower in tiles, so it goes that way only if it must.
        by_em = self.solver != "eigh" and not self.chooses_rank
        return tall | (by_em & (footprints > job.placement.total_floats() // 3) & (tiles > 4))

    def why_unfittable(self, data: Datasets, dataset: int, tried: bool) -> str | None:
        if not self.across_processes:
            return super().why_unfittable(data, dataset, tried)
        # One process must not refuse its rows while the others wait for it.
        return (
            super().why_unfittable(data, dataset, tried) or "in another process" if tried else None
        )

    def summary(self, results: Results, schema: Schema) -> dict[str, np.ndarray]:
        return {
            "components": results.column(lambda outcome: outcome.model.rank),
            "noise_std": results.column(lambda outcome: outcome.model.params.noise_variance) ** 0.5,
        }

    def certificate(self, schema: Schema) -> Certificate:
        return CERTIFICATE
