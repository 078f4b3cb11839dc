"""Factor analysis, held as PPCA with unit noise on columns divided by their noise deviations."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.batch.placement import Placement
from prml_jax.batch.results import Results
from prml_jax.data.datasets import Schema
from prml_jax.families import latent
from prml_jax.families.density import Tables, rescaled
from prml_jax.families.latent import Latent, ScaledModel
from prml_jax.families.protocol import Certificate
from prml_jax.iterate import Info, Status
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca import factors, objectives
from prml_jax.ppca.data import Data, Params, prepare
from prml_jax.ppca.rotation import Rotation, rotate

# The fewest columns whose covariances determine two factors.
COLUMNS_FOR_TWO = 5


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
    rotation: Rotation,
    complete: bool,
    normalize: bool | None = None,
) -> tuple[ScaledModel, Info]:
    data = prepare(X, weights, complete=complete)
    first = start and rescaled(start.params, start.scale)._replace(noise_variance=start.scale**2)
    params, heywood, info = factors.fit(data, width, first, rank=rank, tol=tol, max_iter=max_iter)
    unit_noise, scale = factors.whiten(params)
    W = unit_noise.loadings
    # Rotating the loadings of the correlations keeps the columns' units out of it.
    mixing = rotate(W / jnp.sqrt(1 + (W**2).sum(1, keepdims=True)), rotation, normalize)
    model = ScaledModel.of(unit_noise, scale, rank, data.divided(scale), shared=False)
    return model._replace(mixing=mixing, heywood=heywood), info


def _as_problem(model: ScaledModel, *rows: Any) -> tuple[Params, tuple]:
    params, context = latent.as_problem(model, *rows)
    return params._replace(noise_variance=jnp.ones_like(params.mean)), context


def _log_likelihood(params: Params, context: tuple[Data, Array]) -> Float[Array, ""]:
    data, in_use = context
    return objectives.factor_log_likelihood(
        params._replace(loadings=params.loadings * in_use), data
    )


@dataclasses.dataclass(frozen=True)
class FactorFamily(Latent):
    warnings: ClassVar[Mapping[Status, str]] = {
        Status.NOISE_AT_FLOOR: "ended in a Heywood case: the noise is at its floor in the columns "
        "that heywood_ marks"
    }

    rotation: Rotation = dataclasses.field(compare=False)
    normalize: bool | None = dataclasses.field(compare=False)

    def width(self, n_columns: int) -> int:
        return int(self.n_components or (2 if n_columns >= COLUMNS_FOR_TWO else 1))

    def solve(self, on: Placement, tables: Tables, complete: bool) -> Iterator[tuple[Any, tuple]]:
        shared, (_, length, D) = (self.tol, self.max_iter), tables.X.shape
        options = {"width": self.width(D), "rotation": self.rotation, "complete": complete}
        options["normalize"] = self.normalize

        def run(some: Tables) -> tuple:
            return on.map(fit_table, some, shared, self.footprint(length, D), **options)

        return self.best_of_starts(on, tables, run, standardized=True)

    def summary(self, results: Results, schema: Schema) -> dict[str, np.ndarray]:
        return {
            "components": results.column(lambda outcome: outcome.model.rank),
            "heywood": results.column(lambda outcome: outcome.model.heywood.sum(1)),
        }

    def certificate(self, schema: Schema) -> Certificate:
        return latent.CERTIFICATE._replace(restate=_as_problem, objective=_log_likelihood)
