"""Sparse regression from rows to a model: on kernels, or on the given columns."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.iterate import Info, Status, first_status
from prml_jax.rvm.data import Data, Params, kept_first, prepare, restrict
from prml_jax.rvm.fitting import Fit, fit
from prml_jax.rvm.inference import Posterior, posterior
from prml_jax.rvm.kernels import Kernel, scale_gamma
from prml_jax.rvm.relevance import climb_widths
from prml_jax.rvm.solver import Solver
from prml_jax.rvm.width import Exponents, Ladder, Trial, search_width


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


class Centres(NamedTuple):
    """Bases that are a kernel at each of `vectors`, with all points taken from `origin`."""

    kernel: Kernel
    origin: Float[Array, " D"]
    vectors: Float[Array, "K D"]


class SparseModel(NamedTuple):
    """A fit over K slots. The kept bases come first, in order; the other slots have α = ∞.

    `basis` numbers the rows that `centres` holds or, without `centres`, the input's columns.
    """

    basis: Int[Array, " K"]
    alpha: Float[Array, " K"]
    posterior: Posterior
    n_rows: Float[Array, ""]
    target_variance: Float[Array, ""]
    centres: Centres | None = None

    def design(self, inputs: Float[Array, "N D"]) -> Float[Array, "N K"]:
        if self.centres is None:
            return inputs[:, self.basis]
        kernel, origin, vectors = self.centres
        return kernel(inputs - origin, vectors - origin)


def _sparse_model(params: Params, basis: Int[Array, " K"], kept: Data) -> SparseModel:
    alpha = params.alpha[basis]
    weights = posterior(Params(alpha, params.beta), kept)
    return SparseModel(basis, alpha, weights, kept.n_rows, (kept.targets**2).sum() / kept.n_rows)


def _carried_over(earlier: SparseModel, basis: Int[Array, " K"], n_bases: int) -> Params:
    """The α and β of an earlier model, with its slots moved to `basis`."""
    alpha = (
        jnp.full(n_bases, jnp.inf, earlier.alpha.dtype).at[basis].min(earlier.alpha, mode="drop")
    )
    return Params(alpha, 1 / earlier.posterior.noise_variance)


def _fit(data: Data, start: Params | None, settings: Settings, solver: Solver, slots: int) -> Fit:
    _, noise, tol, limit = settings
    return fit(
        data, start, solver=solver, noise_variance=noise, tol=tol, max_iter=limit, max_active=slots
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
    rows: Rows, earlier: SparseModel | None, settings: Settings, *, solver: Solver, slots: int
) -> tuple[SparseModel, Info]:
    """Fit with the columns of the inputs as the bases."""
    data = prepare(*rows, fit_intercept=settings.fit_intercept)
    start = earlier and _carried_over(earlier, earlier.basis, rows.inputs.shape[1])
    params, info = _fit(data, start, settings, solver, slots)
    basis = kept_first(params, slots)
    model = _sparse_model(params, basis, restrict(data, basis))
    return model, _with_cause(info, rows, model)


def fit_kernel(
    rows: Rows,
    earlier: SparseModel | None,
    settings: Settings,
    kernel: Kernel,
    width: Width,
    *,
    solver: Solver,
    slots: int,
    each_column: bool = False,
) -> tuple[SparseModel, Info]:
    """Fit with a kernel at each row as the bases. `each_column` learns a width for each.

    From an `earlier` model, its vectors move to the nearest rows, and a search for the width
    looks only beside its own.
    """
    used = rows.weights > 0
    inputs = jnp.where(used[:, None], rows.inputs, 0)
    scale, mean = scale_gamma(kernel, inputs, rows.weights)
    gamma, ladder, start = kernel.gamma * jnp.where(width.relative, scale, 1), width.ladder, None
    if earlier is not None and earlier.centres is not None:
        nearness = Kernel("laplacian", jnp.sqrt(scale))(earlier.centres.vectors, inputs)
        start = _carried_over(earlier, jnp.where(used, nearness, -1).argmax(1), len(inputs))
        searching = jnp.not_equal(*ladder)
        gamma = jnp.where(searching, earlier.centres.kernel.gamma, gamma)
        ladder = Ladder(0, searching.astype(int))
    # A stationary kernel is the same from any origin. Moving that of the others changes the
    # model, which is wanted only where the width adapts to the data and there is an intercept.
    moves = jnp.logical_and(width.relative, settings.fit_intercept) & (not kernel.stationary)
    origin = jnp.where(moves, mean, 0)
    centred = inputs - origin

    def kernel_at(exponents: Exponents) -> Kernel:
        return kernel.with_gamma(gamma * jnp.exp2(exponents))

    def data_at(exponents: Exponents, basis: Array | slice = slice(None)) -> Data:
        bases = jnp.where(used[basis, None], kernel_at(exponents)(centred[basis], centred), 0)
        return prepare(bases.T, rows.targets, rows.weights, fit_intercept=settings.fit_intercept)

    def refine(best: Trial) -> Exponents:
        basis = kept_first(best.fit.params, slots)
        kept = best.fit.params._replace(alpha=best.fit.params.alpha[basis])
        return climb_widths(lambda exponents: data_at(exponents, basis), kept, best.exponents)

    (params, info), exponents, _ = search_width(
        lambda exponents: _fit(data_at(exponents), start, settings, solver, slots),
        ladder,
        rows.weights.sum() - jnp.asarray(settings.fit_intercept, inputs.dtype),
        inputs.shape[1],
        refine if each_column else None,
    )
    basis = kept_first(params, slots)
    model = _sparse_model(params, basis, data_at(exponents, basis))
    model = model._replace(centres=Centres(kernel_at(exponents), origin, inputs[basis]))
    return model, _with_cause(info, rows, model)
