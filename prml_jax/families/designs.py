"""The kinds of design matrix: input columns, a kernel matrix, a kernel function or a named kernel.

Each says how a chunk of datasets becomes a fit, and how new rows meet a fitted model.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from prml_jax.batch.buckets import ROW_GRID, column_bucket, pad_axis
from prml_jax.data.datasets import Datasets
from prml_jax.families import process
from prml_jax.families.jobs import Outcome, Shift
from prml_jax.gp import Dataset, Options
from prml_jax.rvm.kernels import Kernel
from prml_jax.rvm.likelihoods.base import Likelihood
from prml_jax.rvm.machines import fit_columns, fit_kernel
from prml_jax.rvm.model import SparseModel
from prml_jax.rvm.solver import tuning
from prml_jax.rvm.solver.capacity import Capacity, Plan

# Every row is a candidate up to 8,192 rows. Beyond that, as many as keep the design to this size.
LARGEST_DESIGN = 8200**2
FEWEST_CANDIDATES = 512


@dataclasses.dataclass(frozen=True)
class Columns:
    """The columns of X are the bases."""

    twin: Options | None = dataclasses.field(default=None, kw_only=True)  # if a fit consults one

    def ignores_offsets(self, fit_intercept: bool) -> bool:
        """Whether shifting X leaves predictions as they are."""
        return fit_intercept

    def n_bases(self, N: int, D: int) -> int:
        return max(column_bucket(D) if D > 64 else -(-D // 8) * 8, 16)

    def plan(self, likelihood: Likelihood, dtype: Any = None) -> Plan:
        return Plan(kernel=False, gaussian=likelihood.is_gaussian)

    def borders(self, D: int) -> tuple[int, ...]:
        """Padded lengths beyond which a fit takes another path, perhaps to another optimum."""
        return (int(ROW_GRID[np.searchsorted(ROW_GRID, D)]),)

    def maybe_wide(self, N: int, D: int) -> bool:
        """Whether a table that was padded to N rows can have more columns than rows."""
        return self.borders(D)[0] >= N

    def seconds(self, N: np.ndarray, D: int) -> np.ndarray:
        """A rough cost of one fit, which decides how much padding is worth a compilation."""
        return 2e-10 * N * D * (D + 100 + 2 * N * (N < D))

    def require_suitable(self, data: Datasets) -> None:
        pass

    def can_start_from(self, earlier: "Columns") -> bool:
        return earlier == self

    def padded(self, chunk: Dataset) -> Dataset:
        """The chunk as `program` takes it."""
        return chunk._replace(
            inputs=pad_axis(chunk.inputs, 2, self.n_bases(*chunk.inputs.shape[1:]))
        )

    def start(self, earlier: Outcome, shift: Shift) -> SparseModel:
        return earlier.model

    def program(self, N: int, D: int, capacity: Capacity) -> tuple[Callable, tuple, dict]:
        """The function that fits one dataset, with this design's own arguments and options."""
        return fit_columns, (), {"slots": capacity.slots, "maybe_wide": self.maybe_wide(N, D)}

    def training(self, chunk: Dataset, model: SparseModel, likelihood: Likelihood) -> Any:
        """What to keep of the inputs."""
        return None

    def for_prediction(self, outcome: Outcome, X: np.ndarray) -> tuple[SparseModel, np.ndarray]:
        # An empty slot may name a column of padding; JAX then reads the last, times weight zero.
        shift = outcome.shift.inputs
        return outcome.model, X - shift[:, None] if shift.any() else X

    def unshifted(self, model: SparseModel, shift: Shift) -> SparseModel:
        """One model, as if its inputs had not been shifted."""
        mean = model.posterior.design_mean + shift.inputs.take(model.basis, mode="clip")
        return model._replace(posterior=model.posterior._replace(design_mean=mean))


@dataclasses.dataclass(frozen=True)
class _OneForEachRow(Columns):
    def ignores_offsets(self, fit_intercept: bool) -> bool:
        return False

    def n_bases(self, N: int, D: int) -> int:
        return N

    def plan(self, likelihood: Likelihood, dtype: Any = None) -> Plan:
        return Plan(kernel=True, gaussian=likelihood.is_gaussian)

    def borders(self, D: int) -> tuple[int, ...]:
        return tuple(
            sorted({tuning.FEW_BASES, tuning.SMALL_GRAM, *(process.BORDERS if self.twin else ())})
        )

    def maybe_wide(self, N: int, D: int) -> bool:
        return False

    def seconds(self, N: np.ndarray, D: int) -> np.ndarray:
        return 2e-8 * N**2 * (1 + N / 2000)

    def unshifted(self, model: SparseModel, shift: Shift) -> SparseModel:
        return model


@dataclasses.dataclass(frozen=True)
class KernelMatrix(_OneForEachRow):
    """X is the kernel between new rows and the training rows."""

    def require_suitable(self, data: Datasets) -> None:
        if data.layout == "long":
            raise ValueError('kernel="precomputed" takes a stack or a list of matrices, not groups')
        for at in np.flatnonzero(data.widths != data.ragged.sizes)[:1]:
            name = "X" if data.layout == "single" else f"dataset {data.label(at)!r}"
            shape = (int(data.ragged.sizes[at]), int(data.widths[at]))
            raise ValueError(f"a precomputed kernel must be square, but {name} has shape {shape}")

    def padded(self, chunk: Dataset) -> Dataset:
        length = chunk.weights.shape[1]
        design = pad_axis(chunk.inputs[..., :length], 2, length)
        xp = design.__array_namespace__()
        return chunk._replace(inputs=xp.where(chunk.weights[:, None] > 0, design, 0))


@dataclasses.dataclass(frozen=True)
class KernelFunction(_OneForEachRow):
    """`function(X, Y)` is the kernel between the rows of X and of Y. It runs on the host."""

    function: Callable[[np.ndarray, np.ndarray], Any]

    def _between(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        matrix = np.asarray(self.function(X, Y), float)
        if matrix.shape != (len(X), len(Y)):
            raise ValueError(
                f"kernel(X, Y) must return a matrix of shape {len(X), len(Y)}, got {matrix.shape}"
            )
        return matrix

    def padded(self, chunk: Dataset) -> Dataset:
        designs = np.zeros((*chunk.weights.shape, chunk.weights.shape[1]))
        for design, X, used in zip(
            designs, np.asarray(chunk.inputs), chunk.weights > 0, strict=True
        ):
            if not np.isfinite(X[used]).all():
                design[:] = np.nan
            elif used.any():
                design[np.ix_(used, used)] = self._between(X[used], X[used])
        return chunk._replace(inputs=designs)  # type: ignore[arg-type]

    def training(self, chunk: Dataset, model: SparseModel, likelihood: Likelihood) -> np.ndarray:
        return np.take_along_axis(np.asarray(chunk.inputs), model.basis[..., None], axis=1)  # type: ignore[arg-type]

    def for_prediction(self, outcome: Outcome, X: np.ndarray) -> tuple[SparseModel, np.ndarray]:
        kept = np.isfinite(outcome.model.alpha)
        designs = np.zeros((*X.shape[:2], kept.shape[1]))
        for at in np.flatnonzero(kept.any(1)):
            designs[at][:, kept[at]] = self._between(X[at], outcome.training[at, kept[at]])
        in_order = np.broadcast_to(np.arange(kept.shape[1]), kept.shape)
        return outcome.model._replace(basis=in_order), designs


@dataclasses.dataclass(frozen=True, eq=False)
class NamedKernel(_OneForEachRow):
    """One of `rvm.Kernel`'s, evaluated on the device. `width` is any rule for its gamma."""

    kernel: Kernel
    width: str | None
    max_candidates: int | None
    trend: bool  # whether there may be one

    @property
    def chooses_width(self) -> bool:
        return self.kernel.stationary and self.width in ("evidence", "ard")

    def n_lines(self, D: int) -> int:
        """Linear bases, in a number that keeps the design's columns a multiple of eight."""
        return max(column_bucket(D), 8) if self.trend else 0

    def ignores_offsets(self, fit_intercept: bool) -> bool:
        return self.kernel.stationary or (self.width is not None and fit_intercept)

    def n_bases(self, N: int, D: int) -> int:
        affordable = max(LARGEST_DESIGN // N // 8 * 8, FEWEST_CANDIDATES)
        return min(N, self.max_candidates or affordable) + self.n_lines(D)

    def plan(self, likelihood: Likelihood, dtype: Any = None) -> Plan:
        has_root = self.kernel.name == "rbf" and dtype == np.float64
        return Plan(True, likelihood.is_gaussian, self.kernel.stationary, has_root)

    def seconds(self, N: np.ndarray, D: int) -> np.ndarray:
        return super().seconds(N, D) + (process.seconds(N, D) if self.twin else 0)

    def require_suitable(self, data: Datasets) -> None:
        if np.shape(self.kernel.gamma) not in ((), data.X.shape[1:]):
            raise ValueError(
                f"gamma has {np.size(self.kernel.gamma)} entries for {data.X.shape[1]} columns"
            )

    def can_start_from(self, earlier: Columns) -> bool:
        if not isinstance(earlier, NamedKernel) or earlier.kernel.name != self.kernel.name:
            return False
        return self.width in (None, earlier.width)

    def padded(self, chunk: Dataset) -> Dataset:
        return process.padded(chunk)

    def start(self, earlier: Outcome, shift: Shift) -> SparseModel:
        return _moved(earlier.model, earlier.shift.inputs - shift.inputs)

    def program(self, N: int, D: int, capacity: Capacity) -> tuple[Callable, tuple, dict]:
        gamma, D = np.asarray(self.kernel.gamma, float), column_bucket(D)
        kernel = self.kernel.with_gamma(pad_axis(gamma, 0, D) if gamma.ndim else np.full(D, gamma))
        options = {"n_lines": self.n_lines(D), **capacity._asdict()}
        options["n_candidates"] = self.n_bases(N, D) - self.n_lines(D)
        return fit_kernel, (kernel, self.width is not None), options

    def training(self, chunk: Dataset, model: SparseModel, likelihood: Likelihood) -> Any:
        needed = likelihood.is_gaussian and (self.kernel.stationary or self.twin)
        return process.to_keep(chunk) if needed else None

    def for_prediction(self, outcome: Outcome, X: np.ndarray) -> tuple[SparseModel, np.ndarray]:
        model, inputs = super().for_prediction(outcome, X)
        return model, pad_axis(inputs, 2, outcome.model.centres.origin.shape[1])

    def unshifted(self, model: SparseModel, shift: Shift) -> SparseModel:
        return _moved(model, shift.inputs)


def _moved(model: Any, offset: np.ndarray) -> SparseModel:
    kernel, origin, vectors, _ = model.centres
    offset = pad_axis(offset, -1, origin.shape[-1])
    origin = origin if kernel.stationary else origin + offset
    moved = model.centres._replace(origin=origin, vectors=vectors + offset[..., None, :])
    return model._replace(centres=moved)
