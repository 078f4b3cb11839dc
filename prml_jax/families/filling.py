"""Fills, intervals, draws and diagnoses, for any model that has a `Predictive` for each cluster."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from scipy import special

from prml_jax.data.parameters import COUNT, SHARE, generator, require
from prml_jax.families.density import over_rows
from prml_jax.families.intervals import student_interval
from prml_jax.families.jobs import Outcome, Query
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca import predictive
from prml_jax.ppca.predictive import Normals, Predictive


class Fills(Protocol):
    """A model of x/scale."""

    @property
    def scale(self) -> Float[Array, " D"]: ...

    def clusters(self) -> tuple[Float[Array, " K"], Predictive]:
        """The clusters' weights, and their predictives along a first axis."""

    def trusted(self, x: Float[Array, "N D"]) -> Float[Array, "N D"]:
        """x/scale, with gaps for any cells that should not inform the rest of their row."""


def as_one_cluster(model: Predictive) -> tuple[Float[Array, " 1"], Predictive]:
    return jnp.ones_like(model.error[:1]), jax.tree.map(lambda x: x[None], model)


def _shares(weights: Float[Array, " K"], log_densities: Float[Array, "K N"]) -> Array:
    if len(weights) == 1:
        return jnp.ones_like(log_densities)
    return jax.nn.softmax(jnp.log(weights)[:, None] + log_densities, axis=0)


@on_any_device
def student(model: Fills, X: Float[Array, "N D"]) -> tuple[Array, Array, Array]:
    """Each gap's location and scale, with doubt over the cluster, and each column's degrees."""
    (weights, clusters), x = model.clusters(), model.trusted(X / model.scale)
    means, variances, log_densities = lax.map(lambda one: predictive.conditional(one, x), clusters)
    shares = _shares(weights, log_densities)[..., None]
    mean = (shares * means).sum(0)
    scale = jnp.sqrt((shares * (variances + (means - mean) ** 2)).sum(0))
    degrees = 1 / (weights @ (1 / clusters.degrees))
    return mean * model.scale, jnp.where(jnp.isnan(X), scale * model.scale, 0), degrees[None]


def _of_gaps(query: Query, finish: Callable[..., tuple], n_results: int) -> tuple:
    """`finish(*student(model, X))`, with observed cells left as they are."""

    def work(outcome: Outcome, X: np.ndarray, run: Callable) -> tuple:
        location, *rest = run(student)
        return finish(_filled(X, location, outcome), *rest)

    return over_rows(query, work, (query.data.X.shape[1:],) * n_results)


def _filled(X: np.ndarray, values: np.ndarray, outcome: Outcome) -> np.ndarray:
    shift = outcome.shift.inputs[:, None]
    return np.where(np.isnan(X), values + shift if shift.any() else values, X)


def _with_observed(query: Query, filled: np.ndarray) -> np.ndarray:
    """A dataset without a model keeps what was observed of it, and a device may have rounded."""
    if (query.chosen < 0).any() or not isinstance(query.data.X, np.ndarray):
        np.copyto(filled, query.data.X, where=~np.isnan(query.data.X))
    return filled


def impute(query: Query, return_std: bool) -> Any:
    n_results = 1 + bool(return_std)
    filled, *rest = _of_gaps(query, lambda *parts: parts[:n_results], n_results)
    return (_with_observed(query, filled), *rest) if return_std else _with_observed(query, filled)


def impute_interval(query: Query, coverage: float) -> tuple:
    require("coverage", coverage, SHARE)
    return _of_gaps(query, functools.partial(student_interval, coverage), 2)


@on_any_device
def _draw(model: Fills, X: Array, seed: Array, numbers: Array) -> tuple[Array]:
    """A row's draw depends on the dataset's seed and on its own number, and not on its tile."""
    (weights, clusters), x = model.clusters(), model.trusted(X / model.scale)
    (K, D, terms), dtype = clusters.uncertainty.shape, X.dtype
    of_rows, of_loadings, of_spread = jax.random.split(jax.random.key(seed.astype(jnp.uint32)), 3)
    own = jax.vmap(lambda n: jax.random.normal(jax.random.fold_in(of_rows, n), (D + terms,), dtype))
    cells, latents, choice = jnp.split(own(numbers.astype(jnp.uint32)), [D, -1 + D + terms], axis=1)
    # Wilson and Hilferty's cube of a normal stands for χ²/ν, whose own sampler is slow to compile.
    variance = 2 / (9 * clusters.degrees)
    root = 1 - variance + jnp.sqrt(variance) * jax.random.normal(of_spread, (K, D), dtype)
    parameters = jax.random.normal(of_loadings, (K, D, terms), dtype), root.clip(variance) ** -1.5

    def of(one: tuple) -> tuple[Array, Array]:
        cluster, *own = one
        drawn = predictive.draw(cluster, x, Normals(latents, cells, *own))
        return drawn, predictive.conditional(cluster, x)[2]

    draws, log_densities = lax.map(of, (clusters, *parameters))
    below = jnp.cumsum(_shares(weights, log_densities), 0)[:-1] < jax.scipy.special.ndtr(choice.T)
    return (draws[below.sum(0), jnp.arange(len(X))] * model.scale,)


def sample_imputations(query: Query, n_samples: int, random_state: Any) -> list[np.ndarray]:
    require("n_samples", n_samples, COUNT)
    random, (N, D) = generator(random_state), query.data.X.shape
    # Each row brings its number and its dataset's seed to the tile that it falls in.
    table = np.column_stack([query.data.X, np.arange(N), np.zeros(N)])
    numbered = query._replace(data=dataclasses.replace(query.data, X=table))

    def work(outcome: Outcome, tile: np.ndarray, run: Callable) -> tuple:
        X, numbers, seeds = tile[..., :D], tile[..., D].astype(int), tile[:, 0, -1].astype(int)
        return (_filled(X, run(_draw, seeds, numbers)[0], outcome),)

    def one_table() -> np.ndarray:
        table[:, -1] = random.integers(2**31, size=len(query.chosen))[owners]
        return _with_observed(query, *over_rows(numbered, work, ((D,),)))

    owners = query.data.ragged.owners()
    return [one_table() for _ in range(n_samples)]


@on_any_device
def _diagnose(model: Fills, X: Float[Array, "N D"]) -> tuple:
    """A row is judged in the cluster that it most likely belongs to."""
    weights, clusters = model.clusters()
    *each, log_densities = lax.map(lambda one: predictive.diagnose(one, X / model.scale), clusters)
    return tuple(x[_shares(weights, log_densities).argmax(0), jnp.arange(len(X))] for x in each)


def diagnose(query: Query) -> np.ndarray:
    """For each row: T², Q, the p-value and the worst column's number. NaN if it has no cell."""
    t2, q, n_cells, degrees, worst = over_rows(query, lambda _, X, run: run(_diagnose), ((),) * 5)
    n_cells = np.where(n_cells > 0, n_cells, np.nan)
    p_value = special.fdtrc(n_cells, degrees, (t2 + q) / n_cells)
    return np.column_stack([t2, q, p_value, worst]) + 0 * n_cells[:, None]


METHODS: Mapping[str, Callable[..., Any]] = {
    method.__name__: method for method in (impute, impute_interval, sample_imputations, diagnose)
}
