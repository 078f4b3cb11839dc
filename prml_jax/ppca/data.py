"""PPCA's data, parameters and E-step statistics.

Observations are columns here, as the book's xₙ are, so that work on all of them vectorises.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from prml_jax.numerics.floats import as_float, centre, epsilon, positive_or, root_weights
from prml_jax.numerics.linalg import sum_last, transposed
from prml_jax.numerics.tracing import on_any_device


class Params(NamedTuple):
    """μ, W and σ² of p(x | z) = N(x | Wz + μ, σ²I), (12.32).

    In factor analysis, (12.64), the noise variance has an entry for each column.
    """

    mean: Float[Array, " D"]
    loadings: Float[Array, "D M"]
    noise_variance: Float[Array, " *D"]


class Stats(NamedTuple):
    """E[zₙ] and cov[zₙ]. Complete data share one covariance, with a last axis of length 1."""

    mean: Float[Array, "M N"]
    covariance: Float[Array, "M M #N"]

    @property
    def second_moment(self) -> Float[Array, "M M N"]:
        """E[zₙzₙᵀ] = cov[zₙ] + E[zₙ]E[zₙ]ᵀ, (12.55)."""
        return self.covariance + self.mean[:, None] * self.mean


class Data(NamedTuple):
    """xₙ − x̄ with zeros in the gaps, where x̄ holds the mean of each column's observed values."""

    centred: Float[Array, "D N"]
    observed: Float[Array, "D N"] | None  # 1 or 0; None for complete data
    weights: Float[Array, " N"]
    sample_mean: Float[Array, " D"]

    @property
    def column_counts(self) -> Float[Array, " D"]:
        if self.observed is None:
            return jnp.full_like(self.sample_mean, self.weights.sum())
        return self.observed @ self.weights

    @property
    def row_counts(self) -> Float[Array, " #N"]:
        if self.observed is None:
            return jnp.full(1, len(self.centred), self.centred.dtype)
        return self.observed.sum(0)

    @property
    def weighted(self) -> Float[Array, "D N"]:
        """Each row times the root of its weight."""
        return self.centred * root_weights(self.weights)

    @property
    def column_squares(self) -> Float[Array, " D"]:
        return sum_last(self.weighted**2)

    @property
    def variance(self) -> Float[Array, ""]:
        """The mean square of the centred values; for constant data, that of their rounding."""
        rounding = epsilon(self.centred) * positive_or(jnp.abs(self.sample_mean).max(), 1)
        return positive_or(self.column_squares.sum() / self.column_counts.sum(), rounding**2)

    def residual_count(self, n_components: ArrayLike) -> Float[Array, ""]:
        """How many observed values are left once each row has placed its latent point."""
        return (self.weights * jnp.maximum(self.row_counts - n_components, 0)).sum()

    def masked(self, values: Float[Array, "D N"]) -> Float[Array, "D N"]:
        return values if self.observed is None else values * self.observed

    def transposed(self, values: Float[Array, "D N"]) -> Float[Array, "N D"]:
        """A small table is copied once, where each product would make its own copy."""
        small = values.size <= 2**14
        return transposed(values) if small else values.T

    def deviations(self, mean: Float[Array, " D"]) -> Float[Array, "D N"]:
        """xₙ − μ, with zeros in the gaps."""
        return self.masked(self.centred - (mean - self.sample_mean)[:, None])

    def divided(self, scale: Float[Array, " D"]) -> "Data":
        centred = self.centred / scale[:, None]
        return self._replace(centred=centred, sample_mean=self.sample_mean / scale)

    def at_origin(self) -> "Data":
        """The data less x̄, so that an offset costs a solver no digits."""
        return self._replace(sample_mean=jnp.zeros_like(self.sample_mean))

    def reweighted(self, weights: Float[Array, " N"]) -> "Data":
        """The same rows under other weights, and so about another x̄."""
        data = self._replace(weights=weights)
        mean = self.sample_mean + self.centred @ weights / positive_or(data.column_counts, 1)
        return data._replace(centred=self.deviations(mean), sample_mean=mean)


@on_any_device
def prepare(
    X: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    complete: bool = False,
    observed: ArrayLike | None = None,
) -> Data:
    """Make `Data` from an (N, D) table in which NaN marks a gap.

    Weights are frequencies: 2 repeats a row, and 0 drops it whatever it holds. `complete`
    promises that there are no gaps, which selects the book's cheaper formulas.

    To differentiate a computation that makes X, give it finite values and mark the gaps as false
    in `observed`: a NaN that passes through it makes its derivatives NaN.
    """
    X = as_float(X) if observed is None else jnp.where(observed, as_float(X), jnp.nan)
    if X.ndim != 2:
        raise ValueError(f"expected an (N, D) table, got shape {X.shape}")
    weights = jnp.ones(len(X), X.dtype) if weights is None else jnp.asarray(weights, X.dtype)
    present = weights > 0
    if complete:
        centred, mean = centre(jnp.where(present, X.T, 0), weights)
        return Data(jnp.where(present, centred, 0), None, weights, mean)
    present &= ~jnp.isnan(X.T)
    mask = present.astype(X.dtype)
    centred, mean = centre(jnp.where(present, X.T, 0), mask * weights)
    return Data(centred * mask, mask, weights * present.any(0), mean)


def divisors(variances: Float[Array, " D"]) -> Float[Array, " D"]:
    """The deviations. A constant column takes the others' geometric mean, and so their units."""
    logs = jnp.log(positive_or(variances, 1))
    typical = jnp.exp(logs.sum() / jnp.maximum((variances > 0).sum(), 1).astype(logs.dtype))
    return jnp.sqrt(positive_or(variances, typical))


@on_any_device
def standardize(data: Data) -> tuple[Data, Float[Array, " D"]]:
    """Each column divided by its standard deviation, and those divisors."""
    scale = divisors(data.column_squares / data.column_counts)
    return data.divided(scale), scale


@on_any_device
def compress(data: Data) -> Data:
    """Complete data as D + 1 rows with the same N, mean and covariance, and so the same fit.

    A step of EM then costs what it would on the D×D covariance. Other data are left as they are.
    """
    D, N = data.centred.shape
    if data.observed is not None or N <= D + 1:
        return data
    share = data.weights.sum() / (D + 1)
    root = jnp.linalg.qr((data.centred * jnp.sqrt(data.weights / share)).T, mode="r")
    # D orthonormal rows that each sum to zero.
    contrasts = np.eye(D, D + 1) - (1 - (D + 1) ** -0.5) / D
    contrasts[:, D] = -((D + 1) ** -0.5)
    rows = root.T @ jnp.asarray(contrasts, root.dtype)
    return Data(rows, None, jnp.full(D + 1, share), data.sample_mean)


def init(key: PRNGKeyArray, data: Data, n_components: int) -> Params:
    """Random parameters on the scale of the data."""
    shape = (len(data.centred), n_components + 1)
    draws = jnp.sqrt(data.variance) * jax.random.normal(key, shape, data.centred.dtype)
    return Params(data.sample_mean + draws[:, 0] / 4, draws[:, 1:], data.variance)
