"""A compiled test that most good fits pass, so that only the rest need the full check.

It asks for more than the full check does: a Hessian that is negative definite, and a Newton step
that gains no more than the gap. Whatever passes here would pass there.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from prml_jax.check.layout import Layout
from prml_jax.numerics.floats import positive_or
from prml_jax.numerics.linalg import inverse_root
from prml_jax.numerics.tracing import on_any_device

# Differentiated at a time. One, or all, take 1.6 times as long on a table of 256 × 15.
DIRECTIONS = 8


@on_any_device
def is_strict_maximum(
    point: Float[Array, " P"],
    lower: Float[Array, " P"],
    upper: Float[Array, " P"],
    data: PyTree,
    gap: Float[Array, ""],
    *,
    objective: Callable[[PyTree, PyTree], Array],
    gauge: Callable[[PyTree, PyTree], Array] | None,
    layout: Layout,
) -> Bool[Array, ""]:
    """`gauge(params, at)` measures the moves from `at` that leave the objective as it is."""
    (value, slope), product = jax.linearize(
        jax.value_and_grad(lambda x: objective(layout.params(x), data)), point
    )
    identity = jnp.eye(len(point), dtype=point.dtype)
    A = -jax.lax.map(
        lambda axis: product(axis)[1],
        identity,
        batch_size=DIRECTIONS,
    )
    pinned = ((point <= lower) & (slope < 0)) | ((point >= upper) & (slope > 0)) | (lower >= upper)
    free = ~pinned & ((slope != 0) | A.any(1))
    unit = free / jnp.sqrt(positive_or(jnp.abs(jnp.diagonal(A)), 1))
    A = jnp.where(free[:, None] & free, unit[:, None] * A * unit, identity)
    if gauge is not None:
        fixed = jax.jacfwd(lambda x: gauge(layout.params(x), layout.params(point)))(point) * unit
        A += fixed.T @ (fixed / positive_or((fixed**2).sum(1, keepdims=True), 1))
    root, _ = inverse_root(A)
    return jnp.isfinite(value) & (((root @ jnp.where(free, slope * unit, 0)) ** 2).sum() / 2 <= gap)
