"""Small dense linear algebra, arranged for the way XLA runs it."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from prml_jax.numerics.lapack import inverse_cholesky
from prml_jax.numerics.tracing import on_any_device

# Up to this size, one elementwise pass over all the matrices beats a LAPACK call for each.
ELEMENTWISE_LIMIT = 12
# So many terms overflow the cache.
LARGE_SUM = 2**17


def inverse_root(matrix: Float[Array, "K K"]) -> tuple[Float[Array, "K K"], Float[Array, ""]]:
    """Lower-triangular R with RᵀR = matrix⁻¹, and ln|matrix|. NaN unless positive definite."""
    root = inverse_cholesky(matrix)
    return root, -2 * jnp.log(jnp.diagonal(root)).sum()


def inverse_roots(
    matrices: Float[Array, "K K many"],
) -> tuple[Float[Array, "K K many"], Float[Array, " many"]]:
    """`inverse_root` of many matrices, which lie along the last axis so that they vectorise.

    The log determinants need matrices that are free of units, since an entry's cube must be finite.
    """
    size = len(matrices)
    if size > ELEMENTWISE_LIMIT:
        roots, log_dets = jax.vmap(inverse_root, -1)(matrices)
        return jnp.moveaxis(roots, 0, -1), log_dets

    # Gaussian elimination of [A | I] in one square: left of the pivot it holds the unit
    # triangular inverse, and from the pivot on, the Schur complement.
    row = jnp.arange(size)[:, None, None]
    column = jnp.arange(size)[None, :, None]

    def eliminate(pivot: Int[Array, ""], work: Array) -> Array:
        multipliers = jnp.where(row[:, 0] > pivot, work[:, pivot] / work[pivot, pivot], 0)[:, None]
        reduced = work - multipliers * work[pivot]
        return jnp.where((column == pivot) & (row > pivot), -multipliers, reduced)

    work = lax.fori_loop(0, size - 1, eliminate, matrices, unroll=size <= 4)
    unit_inverse = jnp.where(column < row, work, column == row)
    scales = lax.rsqrt(sum_leading(jnp.where(row == column, work, 0)))
    # Logarithms are the dearest part, so pivots share them in threes. They do not vectorise, so
    # they read the scales, which are stored, where XLA would work the pivots out again.
    logs = [jnp.log(math.prod(scales[k : k + 3])) for k in range(0, size, 3)]
    return unit_inverse * scales[:, None], -2 * sum_leading(logs)


def solve_roots(roots: Float[Array, "K K #many"], b: Float[Array, "K many"]) -> Array:
    """A⁻¹b for each column b, given `inverse_roots` of its own A or of one that all share."""
    if roots.shape[-1] == 1:
        return roots[..., 0].T @ (roots[..., 0] @ b)
    if len(roots) > ELEMENTWISE_LIMIT:
        return jnp.einsum("kin,kn->in", roots, jnp.einsum("kjn,jn->kn", roots, b))
    return sum_leading(roots * sum_leading(roots.swapaxes(0, 1) * b[:, None])[:, None])


def inverses(roots: Float[Array, "K K many"]) -> Float[Array, "K K many"]:
    """Each A⁻¹, from `inverse_roots`."""
    if len(roots) > ELEMENTWISE_LIMIT:
        each = jnp.moveaxis(roots, -1, 0)
        return jnp.moveaxis(transposed(each) @ each, 0, -1)
    return sum_leading(roots[:, :, None] * roots[:, None])


def log_det_less_quadratic(
    matrices: Float[Array, "K K #many"], b: Float[Array, "K many"]
) -> Float[Array, " many"]:
    """ln|A| − bᵀA⁻¹b for each symmetric A. Its derivatives reuse one factorisation."""
    return _with_solution(matrices, b)[0]


@jax.custom_jvp
def _with_solution(matrices: Array, b: Array) -> tuple[Array, Array, Array]:
    """That value, and A⁻¹b and A⁻¹, of which its derivatives are made."""
    roots, log_dets = inverse_roots(matrices)
    whitened = _times(roots, b[:, None])[:, 0]
    return log_dets - sum_leading(whitened**2), solve_roots(roots, b), inverses(roots)


@_with_solution.defjvp
@on_any_device
def _solution_tangents(primals: tuple, tangents: tuple) -> tuple:
    (_, z, inverse), (dA, db) = (values := _with_solution(*primals)), tangents
    d_value = sum_leading(sum_leading((inverse + z[:, None] * z) * dA) - 2 * z * db)
    dz = _times(inverse, db[:, None] - _times(dA, z[:, None]))[:, 0]
    return values, (d_value, dz, -_times(inverse, _times(dA, inverse)))


def _times(A: Float[Array, "I K #many"], B: Float[Array, "K J #many"]) -> Float[Array, "I J many"]:
    if len(B) > ELEMENTWISE_LIMIT:
        return jnp.moveaxis(jnp.moveaxis(A, -1, 0) @ jnp.moveaxis(B, -1, 0), 0, -1)
    return sum_leading([A[:, k, None] * B[k] for k in range(len(B))])


def transposed(matrix: Float[Array, "*n rows columns"]) -> Float[Array, "*n columns rows"]:
    """A real copy. XLA would fold `.T` into a product, which on a CPU then takes a slower path."""
    matrix = lax.optimization_barrier(matrix)
    return lax.optimization_barrier(matrix.mT if matrix.ndim > 1 else matrix)


def sum_leading(terms: Float[Array, "few *rest"] | list[Array]) -> Float[Array, "*rest"]:
    """The sum over a short first axis, as additions, which XLA fuses with what makes the terms."""
    return sum(terms[1:], terms[0])


def sum_last(terms: Float[Array, "*rest N"]) -> Float[Array, "*rest"]:
    """The sum over the last axis, for which XLA stores an eighth of the terms and not all."""
    if terms.size >= LARGE_SUM and terms.shape[-1] % 8 == 0:
        terms = sum_leading(jnp.split(terms, 8, axis=-1))
    return terms.sum(-1)
