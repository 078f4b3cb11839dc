"""A covariance's leading eigenpairs, without the cost of all the others."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from prml_jax.numerics import loops
from prml_jax.numerics.floats import epsilon, positive_or
from prml_jax.numerics.linalg import transposed
from prml_jax.numerics.tracing import on_any_device

Eigenpairs = tuple[Float[Array, " M"], Float[Array, "D M"]]
Basis = Float[Array, "size D"]

# Iteration ends once a step shrinks the residual by less than this.
LEAST_PROGRESS = 8
# Below this size, or for more than a quarter of the eigenpairs, finding them all is as quick.
SMALLEST_ITERATED = 16


class _Search(NamedTuple):
    image: Basis
    values: Float[Array, " M"]
    axes: Float[Array, "M D"]
    residual: Float[Array, ""]
    last_residual: Float[Array, ""]


def finite(matrix: Array) -> Array:
    """LAPACK's iterations may not end on the NaN of a dataset that has failed."""
    return jnp.where(jnp.isfinite(matrix), matrix, 0)


def from_all(S: Float[Array, "D D"], n: int) -> Eigenpairs:
    vectors, values = lax.linalg.eigh(finite(S), symmetrize_input=False)
    return values[: -n - 1 : -1], vectors[:, : -n - 1 : -1]


def by_iteration(
    times_S: Callable[[Basis], Basis],
    sharpen: Callable[[Basis], Basis],
    like: Float[Array, " D"],
    n: int,
    spare: int = 0,
    tolerance: float = 0,
) -> tuple[Eigenpairs, Bool[Array, ""]]:
    """Subspace iteration on an S of unit trace, and whether it converged.

    It has, once the residual is within `tolerance` of the least eigenvalue found, or as small as
    a full decomposition would leave it. `sharpen` may multiply by a further power of S.
    """
    rounding = 16 * epsilon(like) * len(like) ** 0.5

    def step(search: _Search) -> _Search:
        basis = transposed(jnp.linalg.qr(sharpen(search.image).T)[0])
        image = times_S(basis)
        values, rotation = from_all(image @ basis.T, n)
        axes = rotation.T @ basis
        residual = jnp.linalg.norm(rotation.T @ image - values[:, None] * axes)
        return _Search(image, values, axes, residual, search.residual)

    def found(search: _Search) -> Bool[Array, ""]:
        least = search.values[-1]
        # Beside a huge eigenvalue, any direction at all has a residual as small as rounding.
        exact = jnp.minimum(rounding, epsilon(like) ** 0.5 * least)
        return search.residual <= exact + tolerance * least

    def running(search: _Search) -> Bool[Array, ""]:
        return ~found(search) & (search.residual * LEAST_PROGRESS <= search.last_residual)

    first = jax.random.normal(jax.random.key(0), (n + spare, len(like)), like.dtype)
    unknown = jnp.full((), jnp.inf, like.dtype)
    start = _Search(times_S(first), jnp.zeros(n, like.dtype), first[:n], unknown, unknown)
    search = loops.while_loop(running, step, start)
    return (search.values, search.axes.T), found(search)


def _iterated_or_all(S: Float[Array, "D D"], n: int, tolerance: float) -> Eigenpairs:
    trace = positive_or(jnp.trace(S), 1)
    unit = S / trace
    cube = unit @ unit @ unit
    (values, axes), found = by_iteration(
        lambda rows: rows @ unit, lambda rows: rows @ cube @ cube, S[0], n, 0, tolerance
    )
    # Under vmap both branches run. The mask makes one wait for the other: see `lapack`.
    return loops.cond(found, lambda: (values * trace, axes), lambda: from_all(S * ~found, n))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def leading(S: Float[Array, "D D"], n: int, tolerance: float) -> Eigenpairs:
    """The `n` leading eigenpairs, by iteration where a gap below them makes that the quicker."""
    if len(S) < max(SMALLEST_ITERATED, 4 * n):
        return from_all(S, n)
    iterated = functools.partial(_iterated_or_all, n=n, tolerance=tolerance)
    return lax.platform_dependent(S, cpu=iterated, default=lambda S: from_all(S, n))


@leading.defjvp
@on_any_device
def _leading_tangent(n: int, tolerance: float, primals: tuple, tangents: tuple) -> tuple:
    return jax.jvp(lambda S: from_all(S, n), primals, tangents)
