"""Sparse regression from rows to predictions: on kernels, or on the given columns."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.iterate import Info, Status, first_status
from prml_jax.rvm.data import Data, Params, kept_first, prepare, restrict
from prml_jax.rvm.fitting import Fit, fit
from prml_jax.rvm.inference import Posterior, posterior
from prml_jax.rvm.kernels import Kernel, scale_gamma
from prml_jax.rvm.solver import Solver
from prml_jax.rvm.width import Ladder, search_ladder


class Rows(NamedTuple):
    inputs: Float[Array, "N D"]
    targets: Float[Array, " N"]
    weights: Float[Array, " N"]


class Settings(NamedTuple):
    """Traced, so that changing one compiles nothing. A NaN noise variance is learned."""

    fit_intercept: ArrayLike
    noise_variance: ArrayLike
    tol: ArrayLike
    max_iter: ArrayLike


class Width(NamedTuple):
    """How a kernel's gamma is set. If `relative`, it multiplies `scale_gamma`'s."""

    relative: ArrayLike
    ladder: Ladder


class SparseModel(NamedTuple):
    """A fit over K slots. The kept bases come first, in order; the other slots have α = ∞."""

    basis: Int[Array, " K"]
    alpha: Float[Array, " K"]
    posterior: Posterior
    n_rows: Float[Array, ""]


class KernelModel(NamedTuple):
    """A `SparseModel` whose bases are the kernel at `vectors`, all taken from `origin`."""

    sparse: SparseModel
    kernel: Kernel
    origin: Float[Array, " D"]
    vectors: Float[Array, "K D"]

    def design(self, inputs: Float[Array, "N D"]) -> Float[Array, "N K"]:
        return self.kernel(inputs - self.origin, self.vectors - self.origin)


def _sparse_model(params: Params, index: Int[Array, " K"], kept: Data) -> SparseModel:
    alpha = params.alpha[index]
    return SparseModel(index, alpha, posterior(Params(alpha, params.beta), kept), kept.n_rows)


def _fit(data: Data, start: Params | None, settings: Settings, solver: Solver, slots: int) -> Fit:
    _, noise, tol, max_iter = settings
    return fit(
        data,
        start,
        solver=solver,
        noise_variance=noise,
        tol=tol,
        max_iter=max_iter,
        max_active=slots,
    )


def _with_cause(info: Info, rows: Rows, model: SparseModel) -> Info:
    """Tell bad values in the rows from an overflow on the way."""
    used = rows.weights > 0
    finite = jnp.isfinite(rows.inputs).all(1) & jnp.isfinite(rows.targets)
    overflowed = ~jnp.isfinite(model.posterior.log_evidence) | (info.status == Status.NON_FINITE)
    status = first_status(
        ((used & ~finite).any(), Status.NON_FINITE),
        (~(rows.weights.sum() >= 2), Status.TOO_FEW_ROWS),
        (overflowed, Status.BREAKDOWN),
        otherwise=info.status,
    )
    return info._replace(status=status)


def fit_columns(
    rows: Rows, start: Params | None, settings: Settings, *, solver: Solver, slots: int
) -> tuple[SparseModel, Info]:
    """Fit with the columns of the inputs as the bases."""
    data = prepare(*rows, fit_intercept=settings.fit_intercept)
    params, info = _fit(data, start, settings, solver, slots)
    index = kept_first(params, slots)
    model = _sparse_model(params, index, restrict(data, index))
    return model, _with_cause(info, rows, model)


def fit_kernel(
    rows: Rows,
    start: Params | None,
    settings: Settings,
    kernel: Kernel,
    width: Width,
    *,
    solver: Solver,
    slots: int,
) -> tuple[KernelModel, Info]:
    """Fit with a kernel at each row as the bases."""
    used = rows.weights > 0
    inputs = jnp.where(used[:, None], rows.inputs, 0)
    scale, mean = scale_gamma(kernel, inputs, rows.weights)
    gamma = kernel.gamma * jnp.where(width.relative, scale, 1)
    # A stationary kernel is the same from any origin. Moving that of the others changes the
    # model, which is wanted only where the width adapts to the data and there is an intercept.
    moves = jnp.logical_and(width.relative, settings.fit_intercept) & (not kernel.stationary)
    origin = jnp.where(moves, mean, 0)
    centred = inputs - origin

    def data_at(kernel: Kernel, index: Array | slice) -> Data:
        bases = jnp.where(used[index, None], kernel(centred[index], centred), 0)
        return prepare(bases.T, rows.targets, rows.weights, fit_intercept=settings.fit_intercept)

    def kernel_at(rung: Int[Array, ""]) -> Kernel:
        return kernel.with_gamma(gamma * jnp.exp2(rung.astype(gamma.dtype)))

    (params, info), rung = search_ladder(
        lambda rung: _fit(data_at(kernel_at(rung), slice(None)), start, settings, solver, slots),
        width.ladder,
        rows.weights.sum() - jnp.asarray(settings.fit_intercept, inputs.dtype),
    )
    index = kept_first(params, slots)
    model = _sparse_model(params, index, data_at(kernel_at(rung), index))
    return KernelModel(model, kernel_at(rung), origin, inputs[index]), _with_cause(
        info, rows, model
    )
