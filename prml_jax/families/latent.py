"""What PPCA and factor analysis share: a fitted model, and what it says of rows."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.batch.buckets import pad_axis
from prml_jax.check import positive
from prml_jax.data.parameters import SHARE, require
from prml_jax.families.density import Density, impute, log_stretch, of_gaps, of_rows
from prml_jax.families.intervals import student_interval
from prml_jax.families.jobs import Query
from prml_jax.families.protocol import Certificate
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca import inference, objectives
from prml_jax.ppca.data import Data, Params, prepare
from prml_jax.ppca.fitting import noise_degrees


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

    @classmethod
    def of(cls, params: Params, scale: Array, rank: ArrayLike, data: Data) -> "ScaledModel":
        rank = jnp.asarray(rank, jnp.int32)
        return cls(params, scale, rank, data.column_counts, data.residual_count(rank))


@on_any_device
def latent_means(model: ScaledModel, X: Float[Array, "N D"], *, complete: bool) -> tuple[Array]:
    z = inference.latent_posterior(model.params, X / model.scale, complete=complete).mean
    return (z if model.mixing is None else z @ model.mixing.T,)


def log_densities(model: ScaledModel, X: Float[Array, "N D"], *, complete: bool) -> tuple[Array]:
    scaled = inference.log_density(model.params, X / model.scale, complete=complete)
    return (scaled - log_stretch(X, model.scale),)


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
    degrees = jnp.maximum(noise_degrees(model.residual_count, D, M), 1)
    column_degrees = jnp.maximum(model.counts - M - 1, 1)
    leverage = (1 + (z**2).sum(1, keepdims=True)) / column_degrees
    inflation = jnp.maximum(model.residual_count / degrees, 1) * (1 + leverage)
    return filled, deviation * jnp.sqrt(inflation), degrees[None, None]


def as_problem(
    model: Any, X: Float[Array, "N D"], weights: Float[Array, " N"]
) -> tuple[Params, tuple[Data, Bool[Array, " M"]]]:
    in_use = jnp.arange(model.params.loadings.shape[-1]) < model.rank
    return model.params, (prepare(X / model.scale, weights), in_use)


def _log_likelihood(params: Params, context: tuple[Data, Array]) -> Float[Array, ""]:
    data, in_use = context
    return objectives.log_likelihood(params._replace(loadings=params.loadings * in_use), data)


CERTIFICATE = Certificate(
    lambda outcome, X, _, weights: (outcome.model, X, weights),
    as_problem,
    _log_likelihood,
    Params._make([None, None, positive]),
    lambda N, D: 16 * N * D,
)


def _transform(query: Query) -> np.ndarray:
    width = max(block.model.rank.max() for block in query.results.blocks)

    def resized(latents: tuple) -> tuple[np.ndarray]:
        return (pad_axis(latents[0][..., :width], 2, width),)

    return of_rows(query, latent_means, (width,), finish=resized)[0]


def impute_interval(student: Callable, query: Query, coverage: float) -> tuple:
    require("coverage", coverage, SHARE)
    return of_gaps(query, student, functools.partial(student_interval, coverage), 2)


@dataclasses.dataclass(frozen=True)
class Latent(Density):
    """x = μ + Wz + noise."""

    @property
    def methods(self) -> Mapping[str, Callable[..., Any]]:
        return {
            "transform": _transform,
            "score_samples": lambda query: of_rows(query, log_densities, ())[0],
            "impute": functools.partial(impute, imputations),
            "impute_interval": functools.partial(impute_interval, student),
        }
