"""The RVM's data and hyperparameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from prml_jax.numerics.floats import as_float, centre, positive_or, root_weights
from prml_jax.numerics.tracing import on_any_device


class Params(NamedTuple):
    """Weight precisions α, (7.80), infinite for a pruned basis, and the noise precision β."""

    alpha: Float[Array, " M"]
    beta: Float[Array, ""]

    def times_exp(self, logs: "Params") -> "Params":
        """α and β times exp(`logs`). A pruned basis stays pruned, with zero derivative."""
        kept = jnp.isfinite(self.alpha)
        alpha = jnp.where(kept, self.alpha, 1) * jnp.exp(logs.alpha)
        return Params(jnp.where(kept, alpha, jnp.inf), self.beta * jnp.exp(logs.beta))


class Rows(NamedTuple):
    """The design matrix Φ, the targets t, and how many times each row counts."""

    design: Float[Array, "N M"]
    targets: Float[Array, " N"]
    weights: Float[Array, " N"]

    def without_unused(self) -> "Rows":
        """With zeros in the rows of no weight, which may hold anything."""
        used = self.weights > 0
        return Rows(
            jnp.where(used, self.design.T, 0).T, jnp.where(used, self.targets, 0), self.weights
        )

    def with_bases(self, index: Int[Array, " K"]) -> "Rows":
        return self._replace(design=self.design.T[index].T)


class Data(NamedTuple):
    """Φ and t with row weights and the intercept folded in, so the book's formulas apply as is.

    Each row is scaled by the root of its weight, and `n_rows` stands for the book's N. An intercept
    with a flat prior is integrated out by centring Φ and t, which takes one from `n_rows`.
    """

    design: Float[Array, "N M"]
    targets: Float[Array, " N"]
    n_rows: Float[Array, ""]
    design_mean: Float[Array, " M"]
    target_mean: Float[Array, ""]
    intercept_leverage: Float[Array, ""]  # 1/N with an intercept, 0 without


@on_any_device
def prepare(
    design: ArrayLike,
    targets: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    fit_intercept: ArrayLike = False,
) -> Data:
    """Make `Data` from an (N, M) design matrix and N targets.

    Weights are frequencies: 2 repeats a row, and 0 drops it whatever it holds.
    """
    design, targets = as_float(design), as_float(targets)
    if design.ndim != 2 or targets.shape != design.shape[:1]:
        raise ValueError(
            f"expected an (N, M) design and N targets, got shapes {design.shape}, {targets.shape}"
        )
    dtype = jnp.result_type(design, targets)
    weights = jnp.ones(len(targets), dtype) if weights is None else jnp.asarray(weights, dtype)
    total = weights.sum()
    roots = root_weights(weights)

    def fold(columns: Array) -> tuple[Array, Array]:
        columns = jnp.where(weights > 0, columns.astype(dtype), 0)
        centred, mean = centre(columns, weights)
        scaled = jnp.where(fit_intercept, centred, columns) * roots
        return scaled, jnp.where(fit_intercept, mean, 0)

    bases, design_mean = fold(design.T)
    targets, target_mean = fold(targets)
    intercepts = jnp.asarray(fit_intercept, dtype)
    leverage = intercepts / positive_or(total, 1)
    return Data(bases.T, targets, total - intercepts, design_mean, target_mean, leverage)


def restrict(data: Data, index: Int[Array, " K"]) -> Data:
    """The same data with only the bases in `index`."""
    return data._replace(design=data.design.T[index].T, design_mean=data.design_mean[index])


def in_few_rows(data: Data) -> Data:
    """Data with the same evidence, which depends on [Φ t] only through its inner products."""
    if len(data.targets) <= data.design.shape[1] + 1:
        return data
    triangle = jnp.linalg.qr(jnp.column_stack([data.design, data.targets]), mode="r")
    return data._replace(design=triangle[:, :-1], targets=triangle[:, -1])


def mixed(data: Data, mixing: Float[Array, "M other"]) -> Data:
    """The same data with other bases, each of which is a combination of these."""
    return data._replace(design=data.design @ mixing, design_mean=data.design_mean @ mixing)


def kept_first(params: Params, size: int) -> Int[Array, " size"]:
    """Indices of `size` distinct bases: the kept ones in order, then pruned ones."""
    M = len(params.alpha)
    # XLA sorts everything unless the keys are float32, and that takes five times as long.
    keys = jnp.where(jnp.isinf(params.alpha), 0, M) - jnp.arange(M)
    return lax.top_k(keys.astype(jnp.float32), size)[1]


def init(key: PRNGKeyArray, data: Data) -> Params:
    """Random hyperparameters on the scale of the data, with every basis kept."""
    n_bases = data.design.shape[1]
    spread = jnp.exp(jax.random.normal(key, (n_bases + 1,), data.targets.dtype))
    energy = positive_or((data.targets**2).sum(), 1)
    alpha = positive_or((data.design**2).sum(0), jnp.inf) * n_bases / energy
    return Params(alpha * spread[1:], 10 * data.n_rows / energy * spread[0])
