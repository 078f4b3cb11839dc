"""A mixture of PPCA models."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.batch.placement import Placement
from prml_jax.batch.results import Results
from prml_jax.check import simplex
from prml_jax.data.datasets import Datasets, Schema
from prml_jax.data.parameters import generator
from prml_jax.families import density, filling, latent
from prml_jax.families.density import Density, Tables, log_stretch, rescaled, scaled_data, unscaled
from prml_jax.families.jobs import Job, Query
from prml_jax.families.protocol import Certificate
from prml_jax.iterate import Info, Status
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca import mixture, objectives
from prml_jax.ppca.data import Data, Params
from prml_jax.ppca.mixture import Mixture, fit_mixture, trial_rows
from prml_jax.ppca.predictive import Predictive, at_maximum


class ScaledMixture(NamedTuple):
    """A mixture of x/scale, whose `params` have a leading cluster axis."""

    params: Params
    scale: Float[Array, " D"]
    rank: Int[Array, ""]
    weights: Float[Array, " K"]
    collapsed: Bool[Array, " K"]
    # As in `ScaledModel`, for each cluster.
    counts: Float[Array, "K D"] | None = None
    variances: Float[Array, "K D"] | None = None
    predictive: Predictive | None = None

    def clusters(self) -> tuple[Array, Predictive]:
        # A file of format 1 has no counts, and its parameters are taken as known.
        counts = jnp.full_like(self.params.mean, 1e15) if self.counts is None else self.counts
        each = jax.vmap(at_maximum, (0, None, 0, 0))
        return self.weights, self.predictive or each(self.params, self.rank, counts, self.variances)

    def trusted(self, x: Float[Array, "N D"]) -> Float[Array, "N D"]:
        return x

    @property
    def mixture(self) -> Mixture:
        return Mixture(self.weights, self.params)


@on_any_device
def fit_table(
    X: Float[Array, "N D"],
    weights: Float[Array, " N"],
    rank: Int[Array, ""],
    start: ScaledMixture | None,
    tol: ArrayLike,
    max_iter: ArrayLike,
    seed: ArrayLike,
    *,
    width: int,
    n_clusters: int,
    n_init: int,
    complete: bool,
    standardized: bool,
) -> tuple[ScaledMixture, Info]:
    data, scale = scaled_data(X, weights, complete, standardized)
    first = start and Mixture(start.weights, rescaled(start.params, start.scale / scale))
    key = jax.random.key(seed)
    (shares, params), collapsed, info = fit_mixture(
        key, data, n_clusters, width, first, rank=rank, n_init=n_init, tol=tol, max_iter=max_iter
    )
    model = ScaledMixture(params, scale, rank, shares, collapsed)

    def for_filling(cluster: tuple[Params, Array]) -> dict[str, Any]:
        own = data.reweighted(data.weights * cluster[1])
        kept = latent.for_filling(cluster[0], own)
        if not complete:
            kept["predictive"] = _towards_all(kept["predictive"], data)
        return {"counts": own.column_counts, **kept}

    rows = jnp.where(weights[:, None] > 0, X, 0)
    kept = lax.map(for_filling, (params, memberships(model, rows, complete=complete)[0].T))
    return model._replace(**kept), unscaled(info, data, scale)


def _towards_all(cluster: Predictive, data: Data) -> Predictive:
    """Draw a cluster's uncertain means towards x̄, under a prior learned from its other columns."""
    offset, doubt = cluster.params.mean - data.sample_mean, cluster.uncertainty[:, -1]
    variances = data.column_squares / data.column_counts + cluster.error
    prior = variances * (offset**2 / variances).mean()
    mean = data.sample_mean + offset * prior / (prior + doubt)
    return cluster._replace(params=cluster.params._replace(mean=mean))


def memberships(
    model: ScaledMixture, X: Float[Array, "N D"], *, complete: bool
) -> tuple[Float[Array, "N K"], Float[Array, " N"]]:
    """Each row's probability of each cluster, and its log density."""
    shares, log_densities = mixture.posterior(model.mixture, X / model.scale, complete=complete)
    return shares, log_densities - log_stretch(X, model.scale)


def _as_problem(model: ScaledMixture, X: Array, weights: Array, _: Any) -> tuple[Mixture, tuple]:
    return model.mixture, latent.as_problem(model, X, weights, ~jnp.isnan(X))[1]


def _turns(model: Mixture, at: Mixture) -> Float[Array, " pairs"]:
    return latent.turns(model[1], at[1])


def _log_likelihood(model: Mixture, context: tuple[Data, Array]) -> Float[Array, ""]:
    (weights, clusters), (data, in_use) = model, context
    clusters = clusters._replace(loadings=clusters.loadings * in_use)
    return objectives.mixture_log_likelihood(weights, clusters, data)


@dataclasses.dataclass(frozen=True)
class MixtureFamily(Density):
    warnings: ClassVar[Mapping[Status, str]] = {
        Status.NOISE_AT_FLOOR: "collapsed from every start: the noise is at its floor in the "
        "clusters that collapsed_ marks"
    }

    n_clusters: int
    standardize: bool
    n_init: int = dataclasses.field(compare=False)
    random_state: Any = dataclasses.field(compare=False)

    def footprint(self, n_rows: int, n_columns: int) -> int:
        width = self.width(n_columns)
        n_rows += self.n_init * min(n_rows, trial_rows(self.n_clusters, width))
        return super().footprint(n_rows, n_columns) + self.n_clusters * n_rows * (width + 1) ** 2

    def fit(self, job: Job) -> Results:
        # One draw for the whole batch, so that no result depends on the order of the chunks.
        seed = int(generator(self.random_state).integers(2**31))
        return Density.fit(dataclasses.replace(self, random_state=seed), job)

    def solve(self, on: Placement, tables: Tables, complete: bool) -> Iterator[tuple[Any, tuple]]:
        shared, (_, length, D) = (self.tol, self.max_iter, self.random_state), tables.X.shape
        options = {"width": self.width(D), "n_clusters": self.n_clusters, "n_init": self.n_init}
        options |= {"complete": complete, "standardized": self.standardize}
        yield slice(None), on.map(fit_table, tables, shared, self.footprint(length, D), **options)

    def why_unfittable(self, data: Datasets, dataset: int, tried: bool) -> str | None:
        if reason := super().why_unfittable(data, dataset, tried):
            return reason
        rows = data.ragged.rows_of(dataset)
        if (
            n_rows := data.row_weights[rows] @ ~np.isnan(data.X[rows]).all(1)
        ) <= self.n_clusters - 1:
            return f"n_clusters = {self.n_clusters} is too many for n_samples = {n_rows:g}"
        return None

    @property
    def methods(self) -> Mapping[str, Callable[..., Any]]:
        return {
            "predict": self._predict,
            "predict_proba": lambda query: self._memberships(query)[0],
            "score_samples": lambda query: self._memberships(query)[1],
            **filling.METHODS,
        }

    def _memberships(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        return density.of_rows(query, memberships, (self.n_clusters,), ())

    def _predict(self, query: Query, return_std: bool) -> np.ndarray:
        if return_std:
            raise ValueError("a cluster has no deviation: use predict_proba")
        shares = self._memberships(query)[0]
        failed = np.isnan(shares[:, 0])
        return np.where(failed, np.nan, shares.argmax(1)) if failed.any() else shares.argmax(1)

    def summary(self, results: Results, schema: Schema) -> dict[str, np.ndarray]:
        return {
            "components": results.column(lambda outcome: outcome.model.rank),
            "smallest_weight": results.column(lambda outcome: outcome.model.weights.min(1)),
            "collapsed": results.column(lambda outcome: outcome.model.collapsed.sum(1)),
        }

    def certificate(self, schema: Schema) -> Certificate:
        constraints = Mixture._make([simplex, latent.CERTIFICATE.constraints])
        return latent.CERTIFICATE._replace(
            restate=_as_problem, objective=_log_likelihood, constraints=constraints, gauge=_turns
        )
