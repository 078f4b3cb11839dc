"""Derivatives of a maximiser, by the implicit function theorem."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from prml_jax.numerics import loops
from prml_jax.numerics.floats import epsilon, positive_or
from prml_jax.numerics.tracing import on_any_device

Objective = Callable[[Any, Any], Float[Array, ""]]
Vector = Float[Array, " P"]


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
@on_any_device
def _follow_optimum_jvp(objective: Objective, primals: tuple, tangents: tuple) -> tuple:
    """The slope g stays zero, so −(∂g/∂optimum) d optimum = (∂g/∂data) d data."""
    optimum, value = follow_optimum(objective, *primals)
    data, data_tangent = primals[2], tangents[2]
    point, unravel = ravel_pytree(optimum)
    value_and_slope = jax.value_and_grad(lambda point, data: objective(unravel(point), data))
    _, (value_tangent, pull) = jax.jvp(
        lambda data: value_and_slope(point, data), (data,), (data_tangent,)
    )
    _, curvature = jax.linearize(lambda point: -value_and_slope(point, data)[1], point)
    move = lax.custom_linear_solve(curvature, pull, _conjugate_gradients, symmetric=True)
    return (optimum, value), (unravel(move), value_tangent)


@on_any_device
def _conjugate_gradients(multiply: Callable[[Vector], Vector], b: Vector) -> Vector:
    """Solve a positive definite system. NaN, and not a wrong derivative, if that fails.

    JAX's own `cg` cannot be transposed here, and does not say whether it converged.
    """
    size = positive_or(jnp.abs(b).max(), 1)  # so that the squares below cannot underflow
    b = b / size

    def step(carry: tuple) -> tuple:
        x, residual, direction, error, count = carry
        product = multiply(direction)
        length = error / (direction @ product)
        residual = residual - length * product
        new_error = residual @ residual
        turned = residual + new_error / error * direction
        return x + length * direction, residual, turned, new_error, count + 1

    def unsolved(carry: tuple) -> Array:
        *_, error, count = carry
        return (error > epsilon(b) ** 2 * (b @ b)) & (count < 100 + 10 * len(b))

    x, *_, error, _ = loops.while_loop(
        unsolved, step, (jnp.zeros_like(b), b, b, b @ b, jnp.int32(0))
    )
    return jnp.where(error <= epsilon(b) * (b @ b), size * x, jnp.nan)
