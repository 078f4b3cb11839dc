"""Rotations that make loadings easier to read, and leave the model as it is."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from prml_jax.iterate import Status, first_status, iterate
from prml_jax.numerics import loops
from prml_jax.numerics.floats import epsilon, positive_or
from prml_jax.numerics.linalg import inverse_root
from prml_jax.numerics.tracing import on_any_device

Rotation = Literal["varimax", "promax"] | None

MOST_SWEEPS = 1000
PROMAX_POWER = 4


def simplicity(L: Float[Array, "D M"]) -> Float[Array, ""]:
    """The varimax criterion: the variance of each column's squared loadings, summed."""
    return (L**2).var(0).sum()


def best_angle(x: Float[Array, " D"], y: Float[Array, " D"]) -> Float[Array, ""]:
    """The turn of two columns that maximises `simplicity`, a sinusoid in four times the angle."""
    u, v = x**2 - y**2, 2 * x * y
    u, v = u - u.mean(), v - v.mean()
    return jnp.arctan2(2 * (u * v).sum(), (u**2 - v**2).sum()) / 4


@on_any_device
def varimax(L: Float[Array, "D M"]) -> Float[Array, "M M"]:
    """The orthogonal T that maximises the `simplicity` of LT, with L's rows at unit length."""
    D, M = L.shape
    identity = jnp.eye(M, dtype=L.dtype)
    pairs = jnp.asarray(np.transpose(np.triu_indices(M, 1)), jnp.int32)
    used = (L != 0).any(0)

    def turn(columns: Array, pair: Int[Array, " 2"]) -> tuple[Array, Array]:
        x, y = columns[pair]
        angle = jnp.where(used[pair].all(), best_angle(x[:D], y[:D]), 0)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        return columns.at[pair].set(jnp.stack([cos * x + sin * y, cos * y - sin * x])), angle

    def sweep(columns: Array) -> tuple[Array, Array, Array]:
        columns, angles = loops.scan(turn, columns, pairs)
        largest = jnp.abs(angles).max(initial=0)
        return columns, largest, first_status((largest <= epsilon(L) ** 0.75, Status.CONVERGED))

    rows = L / jnp.sqrt(positive_or((L**2).sum(1, keepdims=True), 1))
    first = jnp.concatenate([rows, identity]).T
    columns, _ = iterate(
        sweep, first, status=first_status(), objective=jnp.zeros((), L.dtype), max_iter=MOST_SWEEPS
    )
    return columns[:, D:].T


def _least_squares(A: Float[Array, "D M"], B: Float[Array, "D K"]) -> Float[Array, "M K"]:
    """A⁺B, with zero rows for A's zero columns."""
    gram = A.T @ A
    root, _ = inverse_root(gram + jnp.diag(jnp.diagonal(gram) == 0))
    return root.T @ (root @ (A.T @ B))


@on_any_device
def rotate(L: Float[Array, "D M"], rotation: Rotation) -> Float[Array, "M M"]:
    """A such that the factors Az, each of unit variance, have the rotated loadings LA⁻¹.

    Promax fits the varimax loadings to their own fourth powers, so its factors are correlated.
    Factors are ordered by their squared loadings, and signed so that the largest is positive.
    """
    identity = jnp.eye(L.shape[1], dtype=L.dtype)
    if rotation is None:
        return identity
    T = varimax(L)
    A, L = T.T, L @ T
    if rotation == "promax":
        U = _least_squares(L, L * jnp.abs(L) ** (PROMAX_POWER - 1))
        U += jnp.diag(~(L != 0).any(0))
        inverse = _least_squares(U, identity)
        lengths = jnp.linalg.norm(inverse, axis=1)
        # Loadings of lower rank than their width have no oblique form.
        exists = jnp.isfinite(lengths).all()
        A = jnp.where(exists, inverse / lengths[:, None] @ A, A)
        L = jnp.where(exists, L @ U * lengths, L)
    signs = jnp.where(L.max(0) >= -L.min(0), 1, -1)
    return (signs[:, None] * A)[jnp.argsort(-(L**2).sum(0))]
