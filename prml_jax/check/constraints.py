"""Constraints on a parameter, each reduced to a box in coordinates of its own.

The rest of the package knows only lower and upper bounds. A constraint maps a leaf to coordinates
of the same shape (`encode`), and every point of the box back to a feasible leaf (`decode`).
NumPy arguments hold one leaf for each member of a batch, along axis 0.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

Leaves = Float[np.ndarray, "members *shape"]
Verdicts = Bool[np.ndarray, " members"]


def _for_each_member(flags: Bool[np.ndarray, "members *shape"]) -> Verdicts:
    return np.asarray(flags.all(axis=tuple(range(1, flags.ndim))))


class Constraint:
    """No restriction, and the interface of those that restrict."""

    requirement = "a real number"

    def __repr__(self) -> str:
        return f"<constraint: {self.requirement}>"

    def fits(self, shape: tuple[int, ...]) -> bool:
        return True

    def limits(self) -> tuple[ArrayLike, ArrayLike]:
        return -np.inf, np.inf

    def holds(self, leaves: Leaves, rtol: float) -> Verdicts:
        return np.ones(len(leaves), bool)

    def encode(self, leaves: Leaves, eps: float) -> Leaves:
        return leaves

    def encode_scale(self, scales: Leaves) -> Leaves:
        return scales

    def redundant(self, leaves: Leaves) -> Bool[np.ndarray, "members *shape"]:
        """The coordinates that the others determine, and which therefore never move."""
        return np.zeros(leaves.shape, bool)

    @staticmethod
    def decode(coordinates: Any) -> Any:
        """One leaf, from a NumPy array or a tracer."""
        return coordinates


@dataclass(frozen=True, eq=False, repr=False)
class _Bounds(Constraint):
    lower: Float[np.ndarray, "..."]
    upper: Float[np.ndarray, "..."]
    requirement: str = "within its bounds"

    def limits(self) -> tuple[ArrayLike, ArrayLike]:
        return self.lower, self.upper

    def holds(self, leaves: Leaves, rtol: float) -> Verdicts:
        # A bound such as 0.1 is not representable, so a float32 leaf may overstep it by rounding.
        excess = np.abs(leaves - self.encode(leaves, 0.0))
        return _for_each_member(excess <= rtol * np.abs(leaves))

    def encode(self, leaves: Leaves, eps: float) -> Leaves:
        return np.clip(leaves, self.lower, self.upper)


class _Simplex(Constraint):
    """Non-negative weights divided by their sum. The largest stays put to fix their size."""

    requirement = "non-negative with a sum of one along its last axis"

    def fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) >= 1 and shape[-1] >= 1

    def limits(self) -> tuple[ArrayLike, ArrayLike]:
        return 0.0, np.inf

    def holds(self, leaves: Leaves, rtol: float) -> Verdicts:
        sums_to_one = np.abs(leaves.sum(axis=-1, keepdims=True) - 1) <= rtol
        return _for_each_member((leaves >= 0) & sums_to_one)

    def redundant(self, leaves: Leaves) -> Bool[np.ndarray, "members *shape"]:
        return np.arange(leaves.shape[-1]) == leaves.argmax(axis=-1, keepdims=True)

    @staticmethod
    def decode(coordinates: Any) -> Any:
        return coordinates / coordinates.sum(axis=-1, keepdims=True)


class _PositiveDefinite(Constraint):
    """The Cholesky factor. A singular optimum is then an ordinary point with a zero column."""

    requirement = "symmetric and positive (semi-)definite in its last two axes"

    def fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) >= 2 and shape[-1] == shape[-2]

    def holds(self, leaves: Leaves, rtol: float) -> Verdicts:
        factor = self.encode(leaves, np.finfo(float).eps)
        spread = self.encode_scale(np.abs(leaves))
        return _for_each_member(np.abs(self.decode(factor) - leaves) <= rtol * spread * spread.mT)

    def encode(self, leaves: Leaves, eps: float) -> Leaves:
        size = leaves.shape[-1]
        factor, rest = np.zeros_like(leaves), leaves.copy()
        # Row k holds the sizes of the terms that were combined into pivot k, hence its rounding.
        terms = np.sqrt(np.abs(leaves)) * np.eye(size)
        for k in range(size):
            pivot = rest[..., k, k, None]
            singular = pivot <= 4 * size * eps * np.sum(terms[..., k, :] ** 2, -1, keepdims=True)
            root = np.sqrt(np.where(singular, np.inf, pivot))
            factor[..., k:, k] = rest[..., k:, k] / root
            terms -= (factor[..., k] / root)[..., None] * terms[..., None, k, :]
            rest -= factor[..., :, k, None] * factor[..., None, :, k]
        return factor

    def encode_scale(self, scales: Leaves) -> Leaves:
        by_row = np.sqrt(np.diagonal(scales, axis1=-2, axis2=-1))[..., None]
        return np.broadcast_to(by_row, scales.shape)

    def redundant(self, leaves: Leaves) -> Bool[np.ndarray, "members *shape"]:
        return np.broadcast_to(~np.tri(leaves.shape[-1], dtype=bool), leaves.shape)

    @staticmethod
    def decode(coordinates: Any) -> Any:
        return coordinates @ coordinates.mT


def bounds(lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf) -> Constraint:
    """`lower <= leaf <= upper`, entry by entry. Both broadcast against the leaf."""
    low, high = np.asarray(lower, float), np.asarray(upper, float)
    if not np.all(low <= high):
        raise ValueError(f"bounds needs lower <= upper and no NaN, but got {lower} and {upper}")
    return _Bounds(low, high)


unconstrained = Constraint()
positive: Constraint = _Bounds(np.array(0.0), np.array(np.inf), "non-negative")
simplex: Constraint = _Simplex()
positive_definite: Constraint = _PositiveDefinite()
