"""The `PPCA` estimator."""

import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd

from prml_jax.batch.blas import one_blas_thread
from prml_jax.batch.placement import Placement, place, select
from prml_jax.batch.results import Results
from prml_jax.estimators.base import Estimator, Schema
from prml_jax.estimators.density import Tables, table_footprint
from prml_jax.estimators.jobs import Job
from prml_jax.estimators.latent import LatentEstimator
from prml_jax.estimators.layouts import Datasets, one_dataset
from prml_jax.estimators.online import Seen
from prml_jax.estimators.outcomes import Outcome, is_usable
from prml_jax.estimators.parameters import COUNT, FLAG, one_of
from prml_jax.estimators.tall import fit_tall, tile_length
from prml_jax.iterate import Status
from prml_jax.linalg import ELEMENTWISE_LIMIT
from prml_jax.ppca.fitting import EIGH_LIMIT_FOR_FIT, Solver
from prml_jax.ppca.tables import apparent_rank, fit_table, fit_table_and_rank

# Components left out count as noise and hide others, so a search widens well before it is full.
CROWDED = 2 / 3


def axes_attributes(W: np.ndarray, noise: np.ndarray) -> dict[str, np.ndarray]:
    """What follows from loadings on their principal axes, with any leading axes."""
    W, noise = W.astype(float), np.asarray(noise, float)[..., None]
    variances = (W**2).sum(-2)
    total = variances.sum(-1, keepdims=True) + W.shape[-2] * noise
    # QR completes the basis where a component has no length.
    with one_blas_thread():
        axes, triangle = np.linalg.qr(W)
    flipped = np.diagonal(triangle, axis1=-2, axis2=-1)[..., None, :] < 0
    return {
        "loadings_": W,
        "components_": np.where(flipped, -axes, axes).mT,
        "explained_variance_": variances + noise,
        "explained_variance_ratio_": (variances + noise) / total,
    }


class PPCA(LatentEstimator):
    """Probabilistic PCA (PRML 12.2), exact also where NaN marks gaps.

    Args:
        n_components: the rank M. None means two, or one if the data cannot carry two. "auto"
            takes as many as Bayesian PCA (12.2.3) keeps, and at least one.
        solver: "eigh" is the closed form for complete data, and "auto" takes it where it can.
        standardize: divide each column by its deviation first. `loadings_`, `noise_variance_`
            and the explained variances are then of the standardised columns.
        max_components: a bound for "auto", with a warning if it is reached. With None, the search
            widens for as long as the data ask.
        tol: EM stops when two steps in a row each gain less than this, in nats.
        max_iter: the most EM steps.
        warm_start: start EM from the last fit.
        across_processes: under `jax.distributed`, each process passes its own rows of one table.
        device: a JAX device or a name such as "gpu:1", or a list to share out the rows over.
        dtype: None means float64, or float32 on a TPU.

    Attributes:
        mean_: μ, (D,).
        loadings_: W, (D, M), with orthogonal columns, longest first.
        noise_variance_: σ².
        scale_: what each column was divided by.
        components_: the principal axes, (M, D), orthonormal.
        explained_variance_: the model's variance along each axis.
        explained_variance_ratio_: the same as a share of the model's total variance.
        log_likelihood_: the total over the rows, with all constants, in the units of X.
        n_components_, n_iter_, converged_, status_: how the fit went.
    """

    _rules = {  # noqa: RUF012
        **Estimator._rules,
        "n_components": COUNT | one_of("auto", None),
        "max_components": COUNT | one_of(None),
        "solver": one_of(*get_args(Solver)),
        "standardize": FLAG,
        "across_processes": FLAG,
    }
    _seen: Seen | None
    _shape_settings = ("n_components", "standardize")

    def __init__(
        self,
        n_components: int | Literal["auto"] | None = None,
        solver: Solver = "auto",
        standardize: bool = False,
        *,
        max_components: int | None = None,
        tol: float = 1e-6,
        max_iter: int = 10_000,
        warm_start: bool = False,
        across_processes: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.standardize = standardize
        self.max_components = max_components
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.across_processes = across_processes
        self.device = device
        self.dtype = dtype

    def _width(self, n_columns: int) -> int:
        if self.n_components != "auto":
            return super()._width(n_columns)
        return int(min(ELEMENTWISE_LIMIT, n_columns - 1))

    def _solve(
        self, on: Placement, tables: Tables, width: int, complete: bool
    ) -> Iterator[tuple[Any, tuple]]:
        if self.solver == "eigh" and not complete:
            raise ValueError('solver="eigh" needs complete data, but X holds NaN: use "auto"')
        _, length, D = tables.X.shape

        def run(function: Any, chunk: tuple, width: int, *shared: Any) -> tuple:
            footprint = self._footprint(length, D, width)
            on.require(footprint, f"a fit of {width} components to {D:,} columns")
            return on.each(
                function,
                chunk,
                (*shared, float(self.tol), self.max_iter),
                footprint,
                width=width,
                solver=self.solver,
                complete=complete,
                standardized=bool(self.standardize),
            )

        if self.n_components != "auto":
            yield slice(None), run(fit_table, tables, width)
            return
        places, widest = np.arange(len(tables.X)), min(D - 1, length)
        bound, ranks = self.max_components or D, np.zeros_like(places)
        if width < widest and min(length, D) <= EIGH_LIMIT_FOR_FIT:
            size, scaled = self._footprint(length, D, width), bool(self.standardize)
            ranks = on.each(apparent_rank, tables[:2], (), size, standardized=scaled).copy()
        while len(places):
            room = CROWDED * width if width < widest else np.inf
            tried = places[ranks[places] <= room]
            if len(tried):
                fits = run(fit_table_and_rank, select(tables[:2], tried), width, bound)
                ranks[tried] = fits[0].rank
                done = (ranks[tried] <= room) | (ranks[tried] == bound)
                if done.any():
                    yield tried[done], select(fits, done)
                places = np.setdiff1d(places, tried[done])
            width = min(2 * width, widest)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to these rows and to all that came before, of which only a summary is kept.

        Without gaps the result is that of one `fit`. A row's gaps are settled by the model of the
        time when it is summarised.
        """
        data = self._labelled(one_dataset(X), y, sample_weight)
        seen = Seen(np.zeros((0, data.X.shape[1])), np.zeros(0))
        if self.__sklearn_is_fitted__():
            self._check_columns(data)
            n_rows = self._results[0].model.counts.max()
            seen = self._seen or Seen.like(self.mean_, self.get_covariance(), n_rows)
        self._check_cells(data, np.zeros(1, int))
        seen = seen.followed_by(data.X, data.weights)
        self.fit(pd.DataFrame(seen.X, columns=data.names, copy=False), None, seen.weights)
        self._seen = seen.condensed(self._results[0], place(self.device, self.dtype))
        return self

    def _remember(self, schema: Schema) -> None:
        super()._remember(schema)
        self._seen = None

    def _needs_tiles(self, job: Job) -> np.ndarray | bool:
        sizes, D = job.data.ragged.sizes, job.data.X.shape[1]
        if self.across_processes and job.data.layout != "single":
            raise ValueError(
                "across_processes is for one table; in a batch each process fits its own"
            )
        if self.across_processes or (len(sizes) == 1 and len(job.placement.devices) > 1):
            return True
        width = self._width(D)
        footprints, tiles = table_footprint(sizes, D, width), sizes / tile_length(D, width)
        tall = (footprints > job.placement.comfortable()) & (tiles > 16)
        # A wide table is slower in tiles, so it goes that way only if it must.
        by_em = self.solver != "eigh" and self.n_components != "auto"
        return tall | (by_em & (footprints > job.placement.room() // 3) & (tiles > 4))

    def _fit_tiled(self, job: Job, dataset: int) -> Outcome:
        on = dataclasses.replace(job.placement, devices=job.placement.devices[:1])
        width = self._width(job.data.X.shape[1])

        def fit_rows(X: np.ndarray, weights: np.ndarray, complete: bool) -> tuple:
            tables = Tables(X[None], weights[None], np.array([width]), None)
            return next(self._solve(on, tables, width, complete))[1]

        return fit_tall(job, dataset, self, fit_rows)

    def _obstacle(self, data: Datasets, dataset: int) -> str | None:
        # One process must not refuse its rows while the others wait for it.
        return None if self.across_processes else super()._obstacle(data, dataset)

    def _cause(self, data: Datasets, dataset: int, status: int) -> str:
        if self.across_processes:
            return f"{Status(status)}: {super()._obstacle(data, dataset) or 'in another process'}"
        return super()._cause(data, dataset, status)

    def _fit_batch(self, job: Job) -> Results:
        results, bound = super()._fit_batch(job), self.max_components
        if self.n_components == "auto" and bound and bound < job.data.X.shape[1] - 1:
            capped = results.column(lambda o: is_usable(o.info.status) & (o.model.rank == bound))
            if capped.any():
                subject = f"{capped.sum()} of {len(capped)} fits" if len(capped) > 1 else "the fit"
                text = f"{subject} kept all of max_components = {bound}, and may need more"
                warnings.warn(text, UserWarning, stacklevel=4)
        return results

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        (mean, W, noise), scale, rank, *_ = outcome.model
        return {
            "n_components_": int(rank),
            "mean_": mean * scale + outcome.shift.inputs,
            "scale_": scale.astype(float),
            "noise_variance_": float(noise),
            **axes_attributes(W[:, np.arange(rank)], noise),
        }

    def _certificate(self) -> Any:
        from prml_jax.estimators.certificates import PPCA_CERTIFICATE

        return PPCA_CERTIFICATE

    def _summary(self, results: Results) -> dict[str, np.ndarray]:
        return {
            "components": results.column(lambda outcome: outcome.model.rank),
            "noise_std": results.column(lambda outcome: outcome.model.params.noise_variance) ** 0.5,
        }
