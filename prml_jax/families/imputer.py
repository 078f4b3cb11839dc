"""Variational Bayesian PCA on standardised columns, as an imputer that needs no setting."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from prml_jax.batch.placement import Placement, select
from prml_jax.batch.results import Results
from prml_jax.data.datasets import Datasets, Schema
from prml_jax.families import filling
from prml_jax.families.density import Density, Tables, table_footprint, unscaled
from prml_jax.families.jobs import Query
from prml_jax.families.protocol import Certificate, Family
from prml_jax.iterate import Info, Status, first_status
from prml_jax.numerics.floats import bulk_moments, epsilon, positive_or
from prml_jax.numerics.linalg import ELEMENTWISE_LIMIT
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca import variational
from prml_jax.ppca.data import Data, Params, divisors, prepare
from prml_jax.ppca.predictive import Predictive, from_posterior

# A cell is gross if it lies this many of the bulk's deviations from the bulk's mean. The bulk is
# what is left after cutting at `BULK` deviations `CUTS` times.
GROSS, BULK, CUTS = 20.0, 3.5, 2
# Widths to try in turn, for as long as the weakest component's Σ w²/ψ is over `STRONG`. Widening
# then lowers the error by up to a tenth; below it, by under 2% for several times the work.
WIDTHS, STRONG = (ELEMENTWISE_LIMIT - 1, 22, 44), 5.0


class Imputer(NamedTuple):
    """A model of x/scale. A column that was never seen has a mean of NaN."""

    predictive: Predictive
    scale: Float[Array, " D"]
    rank: Int[Array, ""]
    limits: Float[Array, "2 D"]  # beyond which a cell is gross
    n_gross: Int[Array, ""]

    @property
    def params(self) -> Params:
        return self.predictive.params

    def clusters(self) -> tuple[Array, Predictive]:
        return filling.as_one_cluster(self.predictive)

    def trusted(self, x: Float[Array, "N D"]) -> Float[Array, "N D"]:
        return jnp.where((x < self.limits[0]) | (x > self.limits[1]), jnp.nan, x)


def _limits(data: Data) -> Float[Array, "2 D"]:
    """A column whose bulk is constant, such as a rare flag, has none."""
    counts = data.masked(jnp.ones_like(data.centred)) * data.weights
    mean, variance = bulk_moments(data.centred, counts, BULK, CUTS)
    reach = GROSS * jnp.sqrt(positive_or(variance, jnp.inf))
    return data.sample_mean + mean + jnp.stack([-reach, reach])


@on_any_device
def fit_table(
    X: Float[Array, "N D"], weights: Float[Array, " N"], *, width: int
) -> tuple[Imputer, Info]:
    limits = _limits(whole := prepare(X, weights))
    gross = ((limits[0] > X) | (limits[1] < X)) & (weights[:, None] > 0)
    data = prepare(jnp.where(gross, jnp.nan, X), weights)
    counts = data.column_counts
    variances = data.column_squares / jnp.maximum(counts - 1, 1)
    scale, constant = divisors(variances), (variances == 0) & (counts > 1)
    # A constant column says nothing of the others, and would pass for proof that there is no noise.
    data = data.divided(scale)._replace(
        observed=data.masked(~constant[:, None] | (variances == 0).all())
    )

    q, info = variational.fit(data, variational.generous_start(data, width))
    model = from_posterior(q, data)
    model = model.rescaled(jnp.where(constant, epsilon(scale), 1).astype(scale.dtype))
    mean = jnp.where(counts > 0, jnp.where(constant, data.sample_mean, model.params.mean), jnp.nan)
    model = model._replace(params=model.params._replace(mean=mean))

    status = first_status(
        (~jnp.isfinite(whole.sample_mean.sum()), Status.NON_FINITE),
        (~(counts.sum() > 0), Status.TOO_FEW_ROWS),
        (~jnp.isfinite(whole.variance), Status.BREAKDOWN),
        otherwise=info.status,
    )
    imputer = Imputer(
        model, scale, variational.supported(q, data), limits / scale, gross.sum(dtype=jnp.int32)
    )
    return imputer, unscaled(info._replace(status=status), data, scale)


@dataclasses.dataclass(frozen=True)
class ImputerFamily(Density):
    objective: ClassVar[str] = "lower_bound"

    bounds: tuple[Any, Any] = dataclasses.field(compare=False)

    def width(self, n_columns: int) -> int:
        return min(max(n_columns - 1, 1), WIDTHS[0])

    def checked_width(self, n_columns: int) -> int:
        if any(np.shape(bound) not in ((), (n_columns,)) for bound in self.bounds):
            raise ValueError(
                f"each of bounds must be a number, or one for each of {n_columns} columns"
            )
        return self.width(n_columns)

    def can_start_from(self, earlier: Family) -> bool:
        return False

    def solve(self, on: Placement, tables: Tables, complete: bool) -> Iterator[tuple[Any, tuple]]:
        (n_tables, length, D) = tables.X.shape
        widths = sorted({min(width, max(D - 1, 1), length) for width in WIDTHS})
        places = np.arange(n_tables)
        for width in widths:
            footprint = table_footprint(length, D, width + 1)
            on.require(footprint, f"a fit of {width} components to {D:,} columns")
            fits = on.map(fit_table, select(tables[:2], places), (), footprint, width=width)
            _, W, noise = fits[0].params
            done = ~((W[..., -1] ** 2 / noise).sum(1) > STRONG) | (width == widths[-1])
            if done.any():
                yield places[done], select(fits, done)
            if not len(places := places[~done]):
                return

    def why_unfittable(self, data: Datasets, dataset: int, tried: bool) -> str | None:
        reason, seen, _ = self.survey(data, dataset)
        return reason or (None if seen.any() else "X has no observed value")

    @property
    def methods(self) -> Mapping[str, Callable[..., Any]]:
        def bounded(query: Query, values: np.ndarray) -> np.ndarray:
            return np.clip(values, *self.bounds, out=values, where=np.isnan(query.data.X))

        def impute(query: Query, return_std: bool = False) -> Any:
            answer = filling.impute(query, return_std)
            bounded(query, answer[0] if return_std else answer)
            return answer

        def each_bounded(method: Callable) -> Callable:
            def answer(query: Query, *options: Any) -> Any:
                for table in (tables := method(query, *options)):
                    bounded(query, table)
                return tables

            return answer

        return {
            "impute": impute,
            "transform": impute,
            "impute_interval": each_bounded(filling.impute_interval),
            "sample_imputations": each_bounded(filling.sample_imputations),
            "diagnose": filling.diagnose,
        }

    def score(self, query: Query) -> np.ndarray:
        raise ValueError("an imputer has no score: `diagnose` judges rows")

    def summary(self, results: Results, schema: Schema) -> dict[str, np.ndarray]:
        return {
            "components": results.column(lambda outcome: outcome.model.rank),
            "gross_cells": results.column(lambda outcome: outcome.model.n_gross),
        }

    def certificate(self, schema: Schema) -> Certificate:
        raise ValueError("an imputer stops short of its bound's maximum, so there is none to check")
