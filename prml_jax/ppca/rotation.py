"""Rotations that make loadings easier to read, and leave the model as it is."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from prml_jax.iterate import Status, first_status, iterate
from prml_jax.numerics import loops
from prml_jax.numerics.floats import epsilon, positive_or
from prml_jax.numerics.linalg import inverse_root
from prml_jax.numerics.tracing import on_any_device

Rotation = Literal["varimax", "promax", "quartimax", "oblimin"] | None

MOST_SWEEPS = 1000
PROMAX_POWER = 4


def simplicity(L: Float[Array, "D M"], centred: bool = True) -> Float[Array, ""]:
    """Varimax's: the variance of each column's squared loadings, summed. Else quartimax's."""
    return ((L**2).var(0) if centred else (L**4).mean(0)).sum()


def best_angle(
    x: Float[Array, " D"], y: Float[Array, " D"], centred: bool = True
) -> Float[Array, ""]:
    """The turn of two columns that maximises `simplicity`, a sinusoid in four times the angle."""
    u, v = x**2 - y**2, 2 * x * y
    u, v = u - centred * u.mean(), v - centred * v.mean()
    return jnp.arctan2(2 * (u * v).sum(), (u**2 - v**2).sum()) / 4


@on_any_device
def orthomax(L: Float[Array, "D M"], centred: bool) -> Float[Array, "M M"]:
    """The orthogonal T that maximises the `simplicity` of LT."""
    D, M = L.shape
    identity = jnp.eye(M, dtype=L.dtype)
    pairs = jnp.asarray(np.transpose(np.triu_indices(M, 1)), jnp.int32)
    used = (L != 0).any(0)

    def turn(columns: Array, pair: Int[Array, " 2"]) -> tuple[Array, Array]:
        x, y = columns[pair]
        angle = jnp.where(used[pair].all(), best_angle(x[:D], y[:D], centred), 0)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        return columns.at[pair].set(jnp.stack([cos * x + sin * y, cos * y - sin * x])), angle

    def sweep(columns: Array) -> tuple[Array, Array, Array]:
        columns, angles = loops.scan(turn, columns, pairs)
        largest = jnp.abs(angles).max(initial=0)
        return columns, largest, first_status((largest <= epsilon(L) ** 0.75, Status.CONVERGED))

    first = jnp.concatenate([L, identity]).T
    columns, _ = iterate(
        sweep, first, status=first_status(), objective=jnp.zeros((), L.dtype), max_iter=MOST_SWEEPS
    )
    return columns[:, D:].T


def _unit_rows(L: Float[Array, "D M"]) -> Float[Array, "D M"]:
    """Kaiser's normalisation."""
    return L / jnp.sqrt(positive_or((L**2).sum(1, keepdims=True), 1))


def varimax(L: Float[Array, "D M"]) -> Float[Array, "M M"]:
    return orthomax(_unit_rows(L), centred=True)


def complexity(L: Float[Array, "D M"]) -> Float[Array, ""]:
    """Oblimin's criterion at γ = 0: how far each row loads on two factors at once."""
    return ((L**2).sum(1) ** 2).sum() - (L**4).sum()


def _inverse(A: Float[Array, "M M"]) -> Float[Array, "M M"]:
    return _least_squares(A, jnp.eye(len(A), dtype=A.dtype))


@on_any_device
def oblimin(L: Float[Array, "D M"]) -> Float[Array, "M M"]:
    """The A with rows of unit length that minimises the `complexity` of LA⁻¹, nearest to I.

    It is found by projected gradient descent (Jennrich, 2002).
    """
    L = L / positive_or(jnp.abs(L).max(), 1)
    evaluate = jax.value_and_grad(lambda A: complexity(L @ _inverse(_unit_rows(A))))

    def step(state: tuple) -> tuple[tuple, Array, Array]:
        A, value, slope, length = state
        trial = _unit_rows(A - length * slope)
        new_value, new_slope = evaluate(trial)
        promised = length * (slope**2).sum()
        shorter, longer = (A, value, slope, length / 2), (trial, new_value, new_slope, 2 * length)
        done = promised <= epsilon(L) * (L**4).sum()
        state = loops.where(new_value < value - promised / 2, longer, shorter)
        return state, value, first_status((done, Status.CONVERGED))

    identity = jnp.eye(L.shape[1], dtype=L.dtype)
    first = identity, *evaluate(identity), jnp.ones_like(L[0, 0])
    (A, *_), _ = iterate(
        step, first, status=first_status(), objective=first[1], max_iter=10 * MOST_SWEEPS
    )
    return A


def _least_squares(A: Float[Array, "D M"], B: Float[Array, "D K"]) -> Float[Array, "M K"]:
    """A⁺B, with zero rows for A's zero columns."""
    gram = A.T @ A
    root, _ = inverse_root(gram + jnp.diag(jnp.diagonal(gram) == 0))
    return root.T @ (root @ (A.T @ B))


def _promax(L: Float[Array, "D M"]) -> Float[Array, "M M"]:
    U = _least_squares(L, L * jnp.abs(L) ** (PROMAX_POWER - 1))
    inverse = _inverse(U + jnp.diag(~(L != 0).any(0)))
    return inverse / jnp.linalg.norm(inverse, axis=1, keepdims=True)


@on_any_device
def rotate(
    L: Float[Array, "D M"], rotation: Rotation, normalize: bool | None = None
) -> Float[Array, "M M"]:
    """A such that the factors Az, each of unit variance, have the rotated loadings LA⁻¹.

    Promax fits the varimax loadings to their own fourth powers, so its factors are correlated.
    So are oblimin's. `normalize` rotates with L's rows at unit length. With None, only the varimax
    step of varimax and promax does, as in R. Factors are ordered by their squared loadings, and
    signed so that the largest is positive.
    """
    identity = jnp.eye(L.shape[1], dtype=L.dtype)
    if rotation is None:
        return identity
    rows = _unit_rows(L) if normalize else L
    T = orthomax(
        _unit_rows(L) if normalize is None and rotation in ("varimax", "promax") else rows,
        rotation != "quartimax",
    )
    A, rows = T.T, rows @ T
    if rotation in ("promax", "oblimin"):
        turn = _promax(rows) if rotation == "promax" else oblimin(rows)
        # Loadings of lower rank than their width have no oblique form.
        A = jnp.where(jnp.isfinite(turn).all(), turn @ A, A)
    L = L @ _inverse(A)
    signs = jnp.where(L.max(0) >= -L.min(0), 1, -1)
    return (signs[:, None] * A)[jnp.argsort(-(L**2).sum(0))]
