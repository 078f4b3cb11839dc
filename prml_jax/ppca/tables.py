"""PPCA from a table to answers in the table's units, with columns that may be standardised."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.iterate import Info
from prml_jax.ppca import inference
from prml_jax.ppca.data import Data, Params, prepare, standardize
from prml_jax.ppca.fitting import Solver, fit
from prml_jax.ppca.spectrum import sketch


class ScaledModel(NamedTuple):
    """PPCA of x/scale. Only the first `rank` columns of the loadings are in use."""

    params: Params
    scale: Float[Array, " D"]
    rank: Int[Array, ""]
    counts: Float[Array, " D"]  # observed values in each column
    residual_count: Float[Array, ""]


def _warm_start(earlier: ScaledModel, data: Data, scale: Float[Array, " D"], rank: int) -> Params:
    """The earlier parameters, unless the data have changed so much that a cold start is better."""
    (mean, W, noise), ratio = earlier.params, earlier.scale / scale
    warm, cold = Params(mean * ratio, W[:, :rank] * ratio[:, None], noise), sketch(data, rank)
    gain = inference.condition(warm, data)[1] - inference.condition(cold, data)[1]
    # EM never revives a component that has no length.
    better = (data.weights @ gain > 0) & (warm.loadings != 0).any(0).all()
    return jax.tree.map(lambda a, b: jnp.where(better, a, b), warm, cold)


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
    first = start and _warm_start(start, data, scale, rank)
    params, info = fit(data, rank, first, solver=solver, tol=tol, max_iter=max_iter)
    params = params._replace(loadings=jnp.pad(params.loadings, ((0, 0), (0, width - rank))))
    objective = info.objective - (data.column_counts * jnp.log(scale)).sum()
    model = ScaledModel(
        params, scale, jnp.int32(rank), data.column_counts, data.residual_count(rank)
    )
    return model, info._replace(objective=objective)


def latent_means(model: ScaledModel, X: Float[Array, "N D"], *, complete: bool) -> tuple[Array]:
    return (inference.latent_posterior(model.params, X / model.scale, complete=complete).mean,)


def log_densities(model: ScaledModel, X: Float[Array, "N D"], *, complete: bool) -> tuple[Array]:
    stretch = jnp.where(jnp.isnan(X), 0, jnp.log(model.scale)).sum(1)
    return (inference.log_density(model.params, X / model.scale, complete=complete) - stretch,)


def imputations(model: ScaledModel, X: Float[Array, "N D"]) -> tuple[Array, Array]:
    filled, deviation = inference.impute(model.params, X / model.scale)
    return filled * model.scale, deviation * model.scale


def student(model: ScaledModel, X: Float[Array, "N D"]) -> tuple[Array, Array, Array]:
    """Location, scale and degrees of freedom of each gap, given that the model is an estimate.

    Maximum likelihood understates the noise by the parameters it fitted. Each row of W, with its
    μ, is a regression on the latents, and adds that regression's leverage.
    """
    filled, deviation = imputations(model, X)
    z = inference.latent_posterior(model.params, X / model.scale).mean
    D, M = len(model.scale), model.rank
    noise_degrees = jnp.maximum(model.residual_count - (D - M) * (M + 1), 1)
    column_degrees = jnp.maximum(model.counts - M - 1, 1)
    leverage = (1 + (z**2).sum(1, keepdims=True)) / column_degrees
    inflation = jnp.maximum(model.residual_count / noise_degrees, 1) * (1 + leverage)
    degrees = jnp.broadcast_to(noise_degrees, X.shape)
    return filled, deviation * jnp.sqrt(inflation), degrees
