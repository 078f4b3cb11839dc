"""Linear algebra on A = -Hessian, which is positive semi-definite at a maximum.

Both forms estimate each entry's `stiffness`, about sqrt|A_ii|, and then work in the `unit`s that
they are given, in which A has a diagonal near one whatever the units of the parameters.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from prml_jax.check.layout import Mask, Rows, Vector

Product = Callable[[Rows], Rows]

DENSE_LIMIT = 600
_EQUILIBRATION_STEPS = 30
_CG_STEPS = 1000
_LANCZOS_STEPS = 120


class Solution(NamedTuple):
    step: Vector
    blur: Vector  # the size of a step that rounding in the gradient could hide
    converged: bool


class DenseCurvature:
    """A itself, from one product for each entry that has any curvature."""

    def __init__(self, product: Product, curved: Mask, flat: float) -> None:
        self._flat = flat
        self._place = np.cumsum(curved) - 1
        self._spectra: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}
        axes = np.zeros((curved.sum(), len(curved)))
        axes[np.arange(len(axes)), curved] = 1
        columns = product(axes)[:, curved]
        self._matrix = (columns + columns.T) / 2
        self.stiffness = np.zeros(len(curved))
        self.stiffness[curved] = self._equilibrate()

    def _equilibrate(self) -> Vector:
        """The diagonal's root, except at saddles such as xy, which Ruiz's iteration evens out."""
        size = np.abs(self._matrix)
        stiffness = np.sqrt(np.diag(size))
        stiffness[stiffness == 0] = 1
        for _ in range(_EQUILIBRATION_STEPS):
            largest = (size / stiffness).max(axis=1, initial=0.0) / stiffness
            largest[largest == 0] = 1
            if np.all(np.abs(np.log2(largest)) < 1):
                break
            stiffness *= np.sqrt(largest)
        return stiffness

    def _spectrum(self, free: Mask, unit: Vector) -> tuple[np.ndarray, np.ndarray]:
        if free.tobytes() not in self._spectra:
            place = self._place[free]
            block = self._matrix[np.ix_(place, place)] * unit[free] * unit[free, None]
            self._spectra[free.tobytes()] = np.linalg.eigh(block)
        return self._spectra[free.tobytes()]

    def solve(self, slope: Vector, noise: Vector, free: Mask, unit: Vector) -> Solution:
        """|A|⁻¹ slope, leaving out the directions in which the slope is only rounding."""
        values, vectors = self._spectrum(free, unit)
        along = slope[free] @ vectors
        noise_along = np.sqrt(noise[free] ** 2 @ vectors**2)
        inverse = 1 / np.maximum(np.abs(values), self._flat)
        step, blur = np.zeros((2, len(free)))
        step[free] = vectors @ np.where(np.abs(along) > noise_along, along * inverse, 0)
        hidden = np.where(np.abs(values) > self._flat, noise_along * inverse, 0)
        blur[free] = np.sqrt(vectors**2 @ hidden**2)
        return Solution(step, blur, converged=True)

    def lowest(self, free: Mask, unit: Vector) -> tuple[float, Vector]:
        values, vectors = self._spectrum(free, unit)
        direction = np.zeros(len(free))
        direction[free] = vectors[:, 0]
        return float(values[0]), direction


class MatrixFreeCurvature:
    """A through its products alone, in memory proportional to the number of entries."""

    def __init__(self, product: Product, curved: Mask, flat: float, guess: Vector) -> None:
        self._product = product
        self._flat = flat
        # Random products estimate every row's norm at once. Full steps cross many orders of
        # magnitude quickly, and the shrinking ones that follow average the randomness away.
        random = np.random.default_rng(0)
        unit = guess.copy()
        for step in range(_EQUILIBRATION_STEPS):
            rows = [self._apply(random.uniform(-1, 1, len(unit)), curved, unit) for _ in range(2)]
            norms = np.sqrt(1.5) * np.hypot(*rows)
            unit /= np.where(norms == 0, 1, norms) ** (0.5 / max(1, step - 12))
        self.stiffness = np.where(curved, 1 / unit, 0)

    def _apply(self, vector: Vector, free: Mask, unit: Vector) -> Vector:
        return np.where(free, unit * self._product((unit * vector * free)[None])[0], 0)

    def solve(self, slope: Vector, noise: Vector, free: Mask, unit: Vector) -> Solution:
        """Conjugate gradients, until what is left of the slope is rounding or negligible."""
        residual = slope * free
        enough = np.maximum(noise, self._flat * np.abs(residual).max())
        step, direction = np.zeros_like(residual), residual
        for _ in range(_CG_STEPS):
            if np.all(np.abs(residual) <= enough):
                break
            image = self._apply(direction, free, unit)
            bend, least = direction @ image, self._flat * (direction @ direction)
            length = residual @ residual / max(abs(bend), least)
            step = step + length * direction
            if not bend > least:
                break
            previous, residual = residual, residual - length * image
            direction = residual + (residual @ residual) / (previous @ previous) * direction
        else:
            return Solution(step, noise * free, converged=False)
        return Solution(step, noise * free, converged=True)

    def lowest(self, free: Mask, unit: Vector) -> tuple[float, Vector]:
        """Lanczos. Its lowest value needs no reorthogonalisation, so the basis is not stored."""
        diagonal, beside, _ = self._lanczos(free, unit, np.zeros(_LANCZOS_STEPS))
        values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[:-1], -1))
        if values[0] >= -self._flat:
            return float(values[0]), np.zeros(len(free))
        return float(values[0]), self._lanczos(free, unit, vectors[:, 0])[2]

    def _lanczos(self, free: Mask, unit: Vector, weights: Vector) -> tuple[Vector, Vector, Vector]:
        """The tridiagonal matrix, and the sum of the basis vectors under `weights`."""
        current = np.random.default_rng(1).normal(size=len(free)) * free
        current /= np.linalg.norm(current)
        previous, total = np.zeros((2, len(free)))
        diagonal, beside = [], [0.0]
        for weight in weights:
            total += weight * current
            image = self._apply(current, free, unit) - beside[-1] * previous
            diagonal.append(current @ image)
            image -= diagonal[-1] * current
            beside.append(float(np.linalg.norm(image)))
            if not beside[-1] > self._flat:
                break
            previous, current = current, image / beside[-1]
        return np.array(diagonal), np.array(beside[1:]), total


Curvature = DenseCurvature | MatrixFreeCurvature
