"""What PPCA and factor analysis share: a fitted model, and what it says of rows."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.batch.blas import one_blas_thread
from prml_jax.batch.buckets import pad_axis
from prml_jax.batch.moments import moments
from prml_jax.batch.placement import Placement, select
from prml_jax.batch.ragged import Ragged
from prml_jax.batch.results import Results
from prml_jax.check import positive
from prml_jax.families import filling
from prml_jax.families.density import (
    Density,
    Tables,
    has_gaps,
    log_stretch,
    of_rows,
    rescaled,
    scaled_data,
    table_footprint,
)
from prml_jax.families.jobs import Job, Query, Shift
from prml_jax.families.protocol import Certificate
from prml_jax.iterate import is_usable
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca import inference, objectives, spectrum, variational
from prml_jax.ppca.data import Data, Params, compress, prepare, standardize
from prml_jax.ppca.fitting import EIGH_LIMIT_FOR_FIT, too_few_degrees
from prml_jax.ppca.predictive import Predictive, at_maximum, from_posterior
from prml_jax.ppca.streaming import rows_like

# The variational fit's tolerance. At this, a well-determined maximum needs only one round.
FROM_MAXIMUM = 3e-4
# With fewer cells observed than this share, as in two blocks, the likelihood has poor local maxima.
# A variational fit with this many spare components gets past most of them.
SPARSE, SPARE_COMPONENTS = 0.6, 4
# With this many rows for each column, and so many cells, summing first is the quicker.
TALL, FEWEST_CELLS = 16, 2**16


class ScaledModel(NamedTuple):
    """PPCA of x/scale. Only the first `rank` columns of the loadings are in use."""

    params: Params
    scale: Float[Array, " D"]
    rank: Int[Array, ""]
    counts: Float[Array, " D"]  # observed values in each column
    residual_count: Float[Array, ""]
    # Only in factor analysis: the reported factors are `mixing` z, and some ψ may be at the floor.
    mixing: Float[Array, "M M"] | None = None
    heywood: Bool[Array, " D"] | None = None
    # For filling gaps, a fit to complete rows keeps its columns' variances, and any other a
    # `predictive`. A file of format 1 has neither.
    variances: Float[Array, " D"] | None = None
    predictive: Predictive | None = None

    @classmethod
    def of(
        cls, params: Params, scale: Array, rank: ArrayLike, data: Data, shared: bool = True
    ) -> "ScaledModel":
        """For `data` that have been divided by `scale`. `shared` says that the noise is PPCA's."""
        rank = jnp.asarray(rank, jnp.int32)
        model = cls(params, scale, rank, data.column_counts, data.residual_count(rank))
        return model._replace(**for_filling(params, data, shared))

    def clusters(self) -> tuple[Array, Predictive]:
        own = self.predictive or at_maximum(self.params, self.rank, self.counts, self.variances)
        return filling.as_one_cluster(own)

    def trusted(self, x: Float[Array, "N D"]) -> Float[Array, "N D"]:
        return x


def for_filling(params: Params, data: Data, shared: bool = True) -> dict[str, Any]:
    """With gaps, the loadings of a column that was seldom seen must be drawn towards the prior."""
    if data.observed is None:
        return {"variances": data.column_squares / data.column_counts}
    scale = jnp.full_like(params.mean, jnp.sqrt(data.variance)) if shared else standardize(data)[1]
    data, start = data.divided(scale), rescaled(params, 1 / scale)
    # A noise that maximum likelihood has driven to nothing would hold the loadings where they are.
    noise = params.noise_variance / scale**2
    noise = jnp.where(too_few_degrees(data, (params.loadings != 0).any(0).sum()), 1, noise)
    q, _ = variational.fit(
        data, start._replace(noise_variance=noise), shared=shared, tol=FROM_MAXIMUM
    )
    return {"predictive": from_posterior(q, data, shared).rescaled(scale)}


@on_any_device
def wide_start(
    X: Float[Array, "N D"],
    weights: Float[Array, " N"],
    rank: Int[Array, ""],
    *,
    width: int,
    standardized: bool,
) -> ScaledModel:
    """The leading components of a variational fit that has more."""
    data, scale = scaled_data(X, weights, False, standardized)
    unit = jnp.full_like(scale, jnp.sqrt(data.variance))
    data = data.divided(unit)
    start = variational.generous_start(data, min(width + SPARE_COMPONENTS, *X.shape))
    q, _ = variational.fit(data, start, shared=True)
    W = spectrum.first_columns(q.mean[:width].T, rank)
    params = Params(q.mean[-1] + data.sample_mean, W, jnp.ones_like(data.variance))
    noise = jnp.sqrt(q.noise_variance)
    params, scale = rescaled(params, 1 / noise), scale * unit * noise
    return ScaledModel(params, scale, rank, data.column_counts, data.residual_count(rank))


@on_any_device
def latent_means(model: ScaledModel, X: Float[Array, "N D"], *, complete: bool) -> tuple[Array]:
    z = inference.latent_posterior(model.params, X / model.scale, complete=complete).mean
    return (z if model.mixing is None else z @ model.mixing.T,)


def log_densities(model: ScaledModel, X: Float[Array, "N D"], *, complete: bool) -> tuple[Array]:
    scaled = inference.log_density(model.params, X / model.scale, complete=complete)
    return (scaled - log_stretch(X, model.scale),)


def as_problem(
    model: Any, X: Float[Array, "N D"], weights: Float[Array, " N"], observed: Array | None
) -> tuple[Params, tuple[Data, Bool[Array, " M"]]]:
    """Complete rows, which have no mask, are replaced by a few with the same moments."""
    data = compress(prepare(X / model.scale, weights, complete=observed is None))
    in_use = jnp.arange(model.params.loadings.shape[-1]) < model.rank
    return model.params, (data, in_use)


def _log_likelihood(params: Params, context: tuple[Data, Array]) -> Float[Array, ""]:
    data, in_use = context
    return objectives.log_likelihood(params._replace(loadings=params.loadings * in_use), data)


def turns(params: Params, at: Params) -> Float[Array, " pairs"]:
    """How far each pair of components has turned from `at`. No turn changes the model, (12.39)."""
    overlap = at.loadings.mT @ params.loadings
    return jnp.triu(overlap - overlap.mT, 1).ravel()


CERTIFICATE = Certificate(
    lambda outcome, X, _, weights: (
        outcome.model,
        X,
        weights,
        ~np.isnan(X) if has_gaps(X).any() else None,
    ),
    as_problem,
    _log_likelihood,
    Params._make([None, None, positive]),
    lambda N, D: 16 * N * D,
    gauge=turns,
)


def _transform(query: Query) -> np.ndarray:
    width = max(block.model.rank.max() for block in query.results.blocks)

    def resized(latents: tuple) -> tuple[np.ndarray]:
        return (pad_axis(latents[0][..., :width], 2, width),)

    return of_rows(query, latent_means, (width,), finish=resized)[0]


@dataclasses.dataclass(frozen=True)
class Latent(Density):
    """x = μ + Wz + noise."""

    def fit(self, job: Job) -> Results:
        """One tall, complete table on a CPU is first reduced to a few rows with its covariance."""
        data, on, (N, D) = job.data, job.placement, job.data.X.shape
        tall = N >= TALL * D and N * D >= FEWEST_CELLS and D <= EIGH_LIMIT_FOR_FIT
        alone = len(data) == len(on.devices) == jax.process_count() == 1 and job.start is None
        on_host = isinstance(data.X, np.ndarray) and not on.vectorised
        if not (tall and alone and on_host and (found := moments(data.X, data.weights))):
            return self.fit_rows(job)
        with one_blas_thread():
            rows, weights = rows_like(found[1]), np.full(2 * D, data.row_weights.sum() / (2 * D))
        few = dataclasses.replace(
            data, X=rows, weights=weights, ragged=Ragged.consecutive(np.array([2 * D]))
        )
        results = self.fit_rows(dataclasses.replace(job, data=few))
        return results.map(lambda fit: fit._replace(shift=Shift(fit.shift.inputs + found[0])))

    def fit_rows(self, job: Job) -> Results:
        return super().fit(job)

    def best_of_starts(
        self, on: Placement, tables: Tables, run: Callable[[Tables], tuple], standardized: bool
    ) -> Iterator[tuple[Any, tuple]]:
        """`run` on the tables, and on the sparse ones again from a `wide_start`."""
        (_, length, D), fits = tables.X.shape, run(tables)
        (model, info), kept = fits, np.ones(len(tables.X), bool)
        sparse = model.counts.mean(1) < SPARSE * tables.weights.sum(1)
        places = np.flatnonzero(sparse & is_usable(info.status) & (tables.start is None))
        if len(places):
            some, width = select(tables, places), self.width(D)
            size = table_footprint(length, D, width + SPARE_COMPONENTS)
            start = on.map(wide_start, some[:3], (), size, width=width, standardized=standardized)
            again = run(some._replace(start=start))
            better = is_usable(again[1].status) & (again[1].objective > info.objective[places])
            kept[places[better]] = False
            if better.any():
                yield places[better], select(again, better)
        if kept.any():
            yield kept, fits if kept.all() else select(fits, kept)

    @property
    def methods(self) -> Mapping[str, Callable[..., Any]]:
        return {
            "transform": _transform,
            "score_samples": lambda query: of_rows(query, log_densities, ())[0],
            **filling.METHODS,
        }
