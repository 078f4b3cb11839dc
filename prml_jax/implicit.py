"""Derivatives of a maximiser, by the implicit function theorem."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float, PyTree

from prml_jax.numerics import epsilon, full_precision

Objective = Callable[[Any, Any], Float[Array, ""]]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def follow_optimum(
    objective: Objective, optimum: PyTree, value: Float[Array, ""], data: PyTree
) -> tuple[PyTree, Float[Array, ""]]:
    """Return `optimum` and `value` as they are, but with their derivatives in `data`.

    `optimum` must be a strict maximum of `objective(·, data)`, and `value` the objective there.
    The solver that found them is never differentiated, and a plain call costs nothing.
    """
    return optimum, value


@follow_optimum.defjvp
@full_precision
def _follow_optimum_jvp(objective: Objective, primals: tuple, tangents: tuple) -> tuple:
    optimum, value = follow_optimum(objective, *primals)
    data, data_tangent = primals[2], tangents[2]
    _, (value_tangent, pull) = jax.jvp(
        lambda data: jax.value_and_grad(objective)(optimum, data), (data,), (data_tangent,)
    )
    _, curvature = jax.linearize(jax.grad(lambda point: -objective(point, data)), optimum)
    optimum_tangent, _ = cg(curvature, pull, tol=epsilon(value) ** 0.7)
    return (optimum, value), (optimum_tangent, value_tangent)
