"""PPCA of a table that is seen one block of rows at a time.

The functions of a block give sums, which add up over blocks. Blocks come less a common origin.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from prml_jax.iterate import Info, first_status, on_host
from prml_jax.numerics.linalg import inverse_roots
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca.data import Data, Params
from prml_jax.ppca.em import Scalar, accelerate
from prml_jax.ppca.inference import condition
from prml_jax.ppca.updates import Sums, expanded_m_step, sums

Block = Float[Array, "N D"]
Weights = Float[Array, " N"]


class Totals(NamedTuple):
    """Weighted sums over each column's observed values, and over the rows that have any."""

    counts: Float[Array, " D"]
    values: Float[Array, " D"]
    squares: Float[Array, " D"]
    n_rows: Scalar
    n_gaps: Scalar


def _about_origin(X: Block, weights: Weights, complete: bool = False) -> Data:
    if complete:
        return Data(jnp.where(weights > 0, X.T, 0), None, weights, jnp.zeros_like(X[0]))
    present = (weights > 0) & ~jnp.isnan(X.T)
    observed, origin = present.astype(X.dtype), jnp.zeros_like(X[0])
    return Data(jnp.where(present, X.T, 0), observed, weights * present.any(0), origin)


@on_any_device
def totals(X: Block, weights: Weights) -> Totals:
    present = (weights[:, None] > 0) & ~jnp.isnan(X)
    values, weights = jnp.where(present, X, 0), weights * present.any(1)
    counts, n_gaps = weights @ present.astype(X.dtype), (~present & (weights[:, None] > 0)).sum()
    return Totals(counts, weights @ values, weights @ values**2, weights.sum(), n_gaps)


@on_any_device
def scatter(X: Block, weights: Weights) -> Float[Array, "D D"]:
    """Σₙ xₙxₙᵀ, for rows that have no gaps or nothing else."""
    data = _about_origin(X, weights)
    return (data.centred * data.weights) @ data.centred.T


@on_any_device
def expected_scatter(
    X: Block, weights: Weights, params: Params
) -> tuple[Scalar, Float[Array, " D"], Float[Array, "D D"]]:
    """N, Σₙ E[xₙ] and Σₙ E[xₙxₙᵀ], given each row's observed entries."""
    (mean, W, sigma2), data = params, _about_origin(X, weights)
    (z, covariance), _ = condition(params, data)
    gap = 1 - data.masked(jnp.ones_like(data.centred))
    filled = data.centred + gap * (W @ z + mean[:, None])
    root = jnp.einsum("kin,ijn->kjn", inverse_roots(covariance)[0], covariance)
    spread = jnp.einsum("dj,kjn->dkn", W, root) * (gap * jnp.sqrt(data.weights))[:, None]
    spread = spread.reshape(len(W), -1)
    uncertain = spread @ spread.T + sigma2 * jnp.diag(gap @ data.weights)
    weighted = filled * data.weights
    return data.weights.sum(), weighted.sum(1), weighted @ filled.T + uncertain


def rows_like(covariance: Float[np.ndarray, "D D"]) -> Float[np.ndarray, "2*D D"]:
    """2D rows with mean zero and this covariance, all that a fit sees of complete data."""
    deviation = np.sqrt(np.maximum(np.diagonal(covariance), 0))
    unit = np.where(deviation > 0, deviation, 1)
    values, vectors = np.linalg.eigh(covariance / unit / unit[:, None])
    rows = (vectors * np.sqrt(len(values) * np.maximum(values, 0))).T * deviation
    return np.concatenate([rows, -rows])


@on_any_device
def e_step_sums(
    X: Block,
    weights: Weights,
    scale: Float[Array, " D"],
    params: Params,
    rank: ArrayLike,
    *,
    complete: bool,
) -> tuple[Scalar, Sums, Scalar]:
    """The block's log-likelihood, its part in the M-step, and its residual count."""
    data = _about_origin(
        X / scale, weights * ~jnp.isnan(X[:, 0]) if complete else weights, complete
    )
    stats, log_densities = condition(params, data)
    return data.weights @ log_densities, sums(stats, data), data.residual_count(rank)


def maximise_by_passes(
    one_pass: Callable[[Params], tuple[Scalar, Sums]],
    start: Params,
    variance: Scalar,
    n_values: Scalar,
    tol: ArrayLike,
    max_iter: ArrayLike,
) -> tuple[Params, Info]:
    """EM, where `one_pass` reads the rows. It works in the precision that `n_values` has."""
    m_step = jax.jit(lambda total: expanded_m_step(total, jnp.zeros_like(start.mean)))

    def step(params: Params) -> tuple[Scalar, Params]:
        value, total = one_pass(params)
        return value, m_step(total)

    return accelerate(step, start, variance, n_values, first_status(), tol, max_iter, loop=on_host)
