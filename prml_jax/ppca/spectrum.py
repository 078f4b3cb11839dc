"""The maximum-likelihood solution from the covariance's eigenvectors (PRML 12.2.1)."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from prml_jax.numerics import subspace
from prml_jax.numerics.floats import noise_floor, positive_or
from prml_jax.numerics.linalg import transposed
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca.data import Data, Params

OVERSAMPLING = 10
# Beyond this size of the shorter side, forming the covariance costs more than a sketch.
EIGH_LIMIT_FOR_START = 128
# The residual, as a share of the least eigenvalue, at which eigenvectors will do as a start.
ROUGHLY = 0.01
# With gaps, a start's noise is at most this many times under that of the table filled with means,
# and an axis has at least this share of it. At 16 for the first, EM takes as many steps.
MOST_NOISE_BIAS, SHORTEST_AXIS = 4, 0.01


def _eigenpairs(data: Data, n: int, tolerance: float = 0) -> subspace.Eigenpairs:
    """Those of S = AAᵀ/N, (12.3), by way of AᵀA if that is smaller (PRML 12.1.4)."""
    A, N = data.weighted, data.weights.sum()
    tall = A.shape[0] > A.shape[1]
    values, vectors = subspace.leading(A.T @ A if tall else A @ A.T, n, tolerance)
    return values / N, A @ vectors * lax.rsqrt(positive_or(values, jnp.inf)) if tall else vectors


def eigenvalues(data: Data) -> Float[Array, " shorter"]:
    """Those of the covariance, largest first."""
    return _eigenpairs(data, min(data.centred.shape))[0]


def first_columns(W: Float[Array, "*D M"], rank: ArrayLike | None) -> Float[Array, "*D M"]:
    """W with zeros beyond `rank` columns. EM keeps them zero, so a rank need not be static."""
    return W if rank is None else jnp.where(jnp.arange(W.shape[-1]) < rank, W, 0)


def _from_eigenpairs(
    values: Float[Array, " M"], axes: Float[Array, "D M"], data: Data, rank: ArrayLike | None
) -> Params:
    """W = U(L − σ²I)^½, (12.45), with σ² the mean of the other eigenvalues, (12.46)."""
    D, M = len(axes), jnp.clip(jnp.asarray(len(values), values.dtype), max=rank)
    values = first_columns(values, rank)
    trace = data.column_squares.sum() / data.weights.sum()
    n_others = positive_or(D - M, jnp.inf)
    sigma2 = jnp.maximum((trace - values.sum()) / n_others, noise_floor(data.variance))
    return Params(data.sample_mean, axes * jnp.sqrt(jnp.maximum(values - sigma2, 0)), sigma2)


@on_any_device
def closed_form(data: Data, n_components: int, rank: ArrayLike | None = None) -> Params:
    """The maximum of the likelihood, (12.45)-(12.46), for complete data.

    Gaps count as their column's mean, which makes the result only a start for EM.
    """
    return _from_eigenpairs(*_eigenpairs(data, n_components), data, rank)


@on_any_device
def sketch(
    data: Data, n_components: int, rank: ArrayLike | None = None, tolerance: float = 0
) -> tuple[Params, Bool[Array, ""]]:
    """`closed_form` by products with the data, at O(NDM), and whether that met `tolerance`."""
    A, total = data.centred, positive_or(data.column_squares.sum(), 1)
    spare = min(OVERSAMPLING, min(A.shape) - n_components)

    def times_S(rows: Array) -> Array:
        return transposed(A @ transposed(rows @ A * (data.weights / total)))

    (shares, axes), found = subspace.by_iteration(
        times_S, lambda rows: rows, data.sample_mean, n_components, spare, tolerance
    )
    return _from_eigenpairs(shares * total / data.weights.sum(), axes, data, rank), found


@on_any_device
def first_guess(data: Data, n_components: int, rank: ArrayLike | None = None) -> Params:
    """Roughly `closed_form`, as a start for EM."""
    if min(data.centred.shape) > EIGH_LIMIT_FOR_START:
        return sketch(data, n_components, rank, ROUGHLY)[0]
    return _from_eigenpairs(*_eigenpairs(data, n_components, ROUGHLY), data, rank)


@on_any_device
def guess_with_gaps(data: Data, n_components: int, rank: ArrayLike | None = None) -> Params:
    """`first_guess` without the bias that comes of counting each gap as its column's mean.

    If a share p of the cells is seen, that multiplies a variance by p and a covariance by p².
    Undoing it saves EM a tenth to a quarter of its steps, where forming S costs less than one.
    """
    (D, length), N = data.centred.shape, data.weights.sum()
    if min(length, max(EIGH_LIMIT_FOR_START, n_components**2)) < D:
        return first_guess(data, n_components, rank)
    S, seen = data.weighted @ data.weighted.T / N, data.column_counts / N
    unbiased = (S - jnp.diag(jnp.diagonal(S) * (1 - seen))) / seen.mean() ** 2
    values, axes = subspace.leading(unbiased, n_components, ROUGHLY)
    # That estimate need not be positive definite, so S bounds the noise, and no axis may vanish.
    _, _, biased_noise = _from_eigenpairs((axes * (S @ axes)).sum(0), axes, data, rank)
    n_others = D - (n_components if rank is None else rank)
    noise = (jnp.trace(unbiased) - first_columns(values, rank).sum()) / n_others
    noise = jnp.fmax(noise, biased_noise / MOST_NOISE_BIAS)
    lengths = jnp.sqrt(jnp.maximum(values - noise, SHORTEST_AXIS * noise))
    return Params(data.sample_mean, first_columns(axes * lengths, rank), noise)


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
    U, lengths, _ = jnp.linalg.svd(subspace.finite(W), full_matrices=False)
    return with_positive_peaks(U * lengths)
