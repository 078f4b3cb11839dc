"""PPCA from a table to answers in the table's units, with columns that may be standardised."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.iterate import Info
from prml_jax.ppca import inference
from prml_jax.ppca.data import Params, prepare, standardize
from prml_jax.ppca.fitting import Solver, fit


class ScaledModel(NamedTuple):
    """PPCA of x/scale. Only the first `rank` columns of the loadings are in use."""

    params: Params
    scale: Float[Array, " D"]
    rank: Int[Array, ""]
    counts: Float[Array, " D"]  # observed values in each column


def fit_table(
    X: Float[Array, "N D"],
    weights: Float[Array, " N"],
    start: ScaledModel | None,
    tol: ArrayLike,
    max_iter: ArrayLike,
    *,
    rank: int,
    width: int,
    solver: Solver,
    complete: bool,
    standardized: bool,
) -> tuple[ScaledModel, Info]:
    """Fit `rank` components, and return `width` columns of loadings."""
    data = prepare(X, weights, complete=complete)
    scale = jnp.ones_like(data.sample_mean)
    if standardized:
        data, scale = standardize(data)
    first = None
    if start is not None:
        loadings = start.params.loadings[:, :rank] * (start.scale / scale)[:, None]
        first = Params(data.sample_mean, loadings, start.params.noise_variance)
    params, info = fit(data, rank, first, solver=solver, tol=tol, max_iter=max_iter)
    params = params._replace(loadings=jnp.pad(params.loadings, ((0, 0), (0, width - rank))))
    objective = info.objective - (data.column_counts * jnp.log(scale)).sum()
    model = ScaledModel(params, scale, jnp.int32(rank), data.column_counts)
    return model, info._replace(objective=objective)


def latent_means(model: ScaledModel, X: Float[Array, "N D"], *, complete: bool) -> tuple[Array]:
    return (inference.latent_posterior(model.params, X / model.scale, complete=complete).mean,)


def log_densities(model: ScaledModel, X: Float[Array, "N D"], *, complete: bool) -> tuple[Array]:
    stretch = jnp.where(jnp.isnan(X), 0, jnp.log(model.scale)).sum(1)
    return (inference.log_density(model.params, X / model.scale, complete=complete) - stretch,)


def imputations(model: ScaledModel, X: Float[Array, "N D"]) -> tuple[Array, Array]:
    filled, deviation = inference.impute(model.params, X / model.scale)
    return filled * model.scale, deviation * model.scale
