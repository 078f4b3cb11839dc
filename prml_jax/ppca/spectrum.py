"""The maximum-likelihood solution from the covariance's eigenvectors (PRML 12.2.1)."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from prml_jax.numerics import full_precision, noise_floor, positive_or
from prml_jax.ppca.data import Data, Params

OVERSAMPLING = 10
POWER_STEPS = 3
# Beyond this size of the shorter side, an eigendecomposition costs more than a sketch.
EIGH_LIMIT_FOR_START = 128


def _root_of_covariance(data: Data) -> Float[Array, "D N"]:
    """A with AAᵀ = S, (12.3)."""
    return data.centred * jnp.sqrt(data.weights / data.weights.sum())


def _finite(matrix: Array) -> Array:
    """LAPACK's iterations may not end on the NaN of a dataset that has failed."""
    return jnp.where(jnp.isfinite(matrix), matrix, 0)


def _leading(A: Float[Array, "D N"], n: int) -> tuple[Float[Array, " n"], Float[Array, "D n"]]:
    """The leading eigenvalues and eigenvectors of AAᵀ, by way of AᵀA if smaller (PRML 12.1.4)."""
    tall = A.shape[0] > A.shape[1]
    vectors, values = lax.linalg.eigh(_finite(A.T @ A if tall else A @ A.T), symmetrize_input=False)
    values, vectors = values[: -n - 1 : -1], vectors[:, : -n - 1 : -1]
    return values, A @ vectors * lax.rsqrt(positive_or(values, jnp.inf)) if tall else vectors


def eigenvalues(data: Data) -> Float[Array, " shorter"]:
    """Those of the covariance, largest first."""
    A = _root_of_covariance(data)
    return _leading(A, min(A.shape))[0]


def first_columns(W: Float[Array, "*D M"], rank: ArrayLike | None) -> Float[Array, "*D M"]:
    """W with zeros beyond `rank` columns. EM keeps them zero, so a rank need not be static."""
    return W if rank is None else jnp.where(jnp.arange(W.shape[-1]) < rank, W, 0)


def _from_eigenpairs(
    values: Float[Array, " M"], axes: Float[Array, "D M"], data: Data, rank: ArrayLike | None
) -> Params:
    """W = U(L − σ²I)^½, (12.45), with σ² the mean of the other eigenvalues, (12.46)."""
    D, M = len(axes), jnp.asarray(len(values) if rank is None else rank, values.dtype)
    values = first_columns(values, rank)
    trace = data.column_squares.sum() / data.weights.sum()
    sigma2 = jnp.maximum((trace - values.sum()) / (D - M), noise_floor(data.variance))
    return Params(data.sample_mean, axes * jnp.sqrt(jnp.maximum(values - sigma2, 0)), sigma2)


@full_precision
def closed_form(data: Data, n_components: int, rank: ArrayLike | None = None) -> Params:
    """The maximum of the likelihood, (12.45)-(12.46), for complete data.

    Gaps count as their column's mean, which makes the result only a start for EM.
    """
    return _from_eigenpairs(*_leading(_root_of_covariance(data), n_components), data, rank)


@full_precision
def sketch(data: Data, n_components: int, rank: ArrayLike | None = None) -> Params:
    """`closed_form` within a subspace found by power iteration, at O(NDM): a start for EM."""
    A, share = data.centred, data.weights / data.weights.sum()
    size = min(n_components + OVERSAMPLING, *A.shape)

    def power_step(_: Array, basis: Array) -> Array:
        return jnp.linalg.qr(A @ (basis @ A * share).T)[0].T

    basis = jax.random.normal(jax.random.key(0), (size, len(A)), A.dtype)
    basis = lax.fori_loop(0, POWER_STEPS, power_step, basis)
    values, axes = _leading(basis @ A * jnp.sqrt(share), n_components)
    return _from_eigenpairs(values, basis.T @ axes, data, rank)


def first_guess(data: Data, n_components: int, rank: ArrayLike | None = None) -> Params:
    """`closed_form` where that is cheap, and `sketch` elsewhere."""
    exact = min(data.centred.shape) <= EIGH_LIMIT_FOR_START
    return (closed_form if exact else sketch)(data, n_components, rank)


def closed_form_log_likelihood(params: Params, data: Data) -> Float[Array, ""]:
    """(12.44) at `closed_form`'s parameters, whose columns are eigenvectors of S."""
    _, W, sigma2 = params
    (D, M), N = W.shape, data.weights.sum()
    values = (W**2).sum(0) + sigma2
    # Tr(C⁻¹S) is D unless the floor raised σ².
    rest = jnp.clip(data.column_squares.sum() / N - (W**2).sum(), 0, D * sigma2) / sigma2
    log_det = jnp.log(values).sum() + (D - M) * jnp.log(sigma2)
    return -N / 2 * (D * jnp.log(2 * jnp.pi) + log_det + rest)


def with_positive_peaks(W: Float[Array, "D M"]) -> Float[Array, "D M"]:
    """Each column signed so that its largest entry is positive."""
    return jnp.where(W.max(0) >= -W.min(0), W, -W)


def principal_axes(W: Float[Array, "D M"]) -> Float[Array, "D M"]:
    """W rotated to orthogonal columns, longest first, which leaves the model as it is."""
    U, lengths, _ = jnp.linalg.svd(_finite(W), full_matrices=False)
    return with_positive_peaks(U * lengths)
