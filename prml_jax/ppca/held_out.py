"""How well a fit predicts cells that it was not shown."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.numerics import full_precision
from prml_jax.ppca import tables


class HeldOut(NamedTuple):
    """Weighted sums over the hidden cells, and the status of the fit to the others."""

    n_cells: Float[Array, ""]
    log_density: Float[Array, ""]
    squared_error: Float[Array, ""]
    status: Int[Array, ""]


@full_precision
def score_fold(
    X: Float[Array, "N D"],
    weights: Float[Array, " N"],
    rank: Int[Array, ""],
    fold: Int[Array, ""],
    folds: Int[Array, "N D"],
    tol: ArrayLike,
    max_iter: ArrayLike,
    *,
    width: int,
    standardized: bool,
) -> HeldOut:
    """Fit without the cells of `fold`, and score them given the rest of their rows."""
    X = jnp.where(weights[:, None] > 0, X, jnp.nan)
    hidden = (folds == fold) & ~jnp.isnan(X)
    shown = jnp.where(hidden, jnp.nan, X)
    options = {"width": width, "solver": "em", "complete": False, "standardized": standardized}
    model, info = tables.fit_table(shown, weights, rank, None, tol, max_iter, **options)  # type: ignore[arg-type]
    (joint,), (given,) = (tables.log_densities(model, x, complete=False) for x in (X, shown))
    errors = jnp.where(hidden, (tables.imputations(model, shown)[0] - X) / model.scale, 0)
    terms = hidden.sum(1, dtype=X.dtype), joint - given, (errors**2).sum(1)
    n_cells, log_density, squared_error = jnp.stack(terms) @ weights
    return HeldOut(n_cells, log_density, squared_error, info.status)
