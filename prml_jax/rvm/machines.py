"""From inputs to a sparse model, with the columns or a kernel at each row as the bases."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jaxtyping import Array, ArrayLike, Bool, Float

from prml_jax.gp.model import Dataset
from prml_jax.gp.rows import count_readings, in_order
from prml_jax.iterate import Info, Status, first_status
from prml_jax.numerics.floats import column_moments
from prml_jax.rvm.data import Params, Rows
from prml_jax.rvm.kernels import Kernel, scale_gamma
from prml_jax.rvm.likelihoods.base import Likelihood
from prml_jax.rvm.likelihoods.gaussian import GAUSSIAN
from prml_jax.rvm.model import Centres, Settings, SparseModel
from prml_jax.rvm.reduction import kernel_root, spread_out
from prml_jax.rvm.solver import Solver


class Choice(NamedTuple):
    """What was chosen for one dataset before its fit."""

    gamma: Float[Array, " D"] | None
    trend: Bool[Array, ""]  # whether the linear bases may enter
    n_vectors: Float[Array, ""]  # a low guess at how many will be kept
    floored: Bool[Array, ""]  # whether the noise that the intervals use is at its floor
    noise_variance: Float[Array, ""] | None = None  # if a population or a twin settles it


def column_cost(dataset: Dataset) -> Float[Array, ""]:
    """Minus the log of a column's prior odds of mattering. It is zero unless D exceeds N.

    Enough columns can fit any targets, and the evidence alone would keep nearly one for each row.
    At odds of 1/D, less than one column of noise is expected to enter.
    """
    N = dataset.weights.sum()
    D = ((dataset.inputs != 0) & (dataset.weights[:, None] > 0)).any(0).sum(dtype=N.dtype)
    return jnp.where(D > N, jnp.log(D), 0)


def fit_columns(
    dataset: Dataset,
    earlier: SparseModel | None,
    choice: None,
    settings: Settings,
    *,
    likelihood: Likelihood,
    solver: Solver,
    slots: int,
    maybe_wide: bool = False,
) -> tuple[SparseModel, Info]:
    """Fit with the input columns as the bases. If `maybe_wide`, each has a `column_cost`."""
    settings = settings._replace(basis_cost=(cost := column_cost(dataset) if maybe_wide else None))
    start = earlier and earlier.carried_to(earlier.basis, dataset.inputs.shape[1])
    model, info = likelihood.fit(Rows(*dataset), start, settings, solver, slots)
    # Always an array, so that narrow and wide tables' results stack.
    model = model._replace(basis_cost=jnp.zeros_like(model.n_rows) if cost is None else cost)
    return _finished(likelihood, model, info, dataset, settings)


def fit_kernel(
    dataset: Dataset,
    earlier: SparseModel | None,
    choice: Choice | None,
    settings: Settings,
    kernel: Kernel,
    relative: ArrayLike,
    *,
    likelihood: Likelihood,
    solver: Solver,
    slots: int,
    n_candidates: int,
    n_lines: int = 0,
    rank: int | None = None,
) -> tuple[SparseModel, Info]:
    """Fit with kernels at `n_candidates` rows as the bases, and lines along `n_lines` columns.

    Unless `choice` gives gamma, it is the kernel's own, times `scale_gamma`'s if `relative`. With a
    `rank`, a root replaces the kernel matrix.
    """
    (_, targets, weights), used, least_rows = dataset, dataset.weights > 0, 2
    if choice is not None and choice.noise_variance is not None:
        settings, least_rows = settings._replace(noise_variance=choice.noise_variance), 0
        # A group may have no rows. A target of zero leaves the model empty.
        targets, weights = jnp.where(used, targets, 0), weights.at[0].max(1.0 * ~used.any())
        used = weights > 0
    inputs = jnp.where(used[:, None], dataset.inputs, 0)
    mean, variance = column_moments(inputs, weights)
    scale, (N, D) = scale_gamma(kernel, variance), inputs.shape
    metric = Kernel("laplacian" if kernel.name == "laplacian" else "rbf", scale)
    if choice is not None and choice.gamma is not None:
        metric = kernel = kernel.with_gamma(choice.gamma)
    else:
        kernel = kernel.with_gamma(kernel.gamma * jnp.where(relative, scale, 1))
    # A stationary kernel is the same from any origin. Moving that of the others changes the
    # model, which is wanted only where the width adapts to the data and there is an intercept.
    moves = jnp.logical_and(relative, settings.fit_intercept) & (not kernel.stationary)
    origin = jnp.where(moves, mean, 0)

    numbers, offered, usable = jnp.arange(N, dtype=jnp.int32), inputs, used
    if n_candidates < N:
        numbers = spread_out(inputs, used, metric, mean, n_candidates)
        offered, usable = inputs[numbers], used[numbers]
    slopes = jnp.eye(n_lines, D, dtype=inputs.dtype) * (True if choice is None else choice.trend)
    lines = (slopes[:, None] * (inputs - mean)).sum(2)
    start = earlier and _warm_start(
        earlier, kernel, metric, offered, usable, n_lines, choice is not None
    )

    if rank is None:
        # The lines are laid over spare kernels, since XLA would not vectorise a concatenation.
        bases = Centres(kernel, origin, jnp.pad(offered, ((0, n_lines), (0, 0)))).design(inputs).T
        bases = jnp.where(jnp.pad(usable, (0, n_lines))[:, None], bases, 0)
        rows = Rows(bases.at[n_candidates:].set(lines).T, targets, weights)
        model, info = likelihood.fit(rows, start, settings, solver, slots)
    else:
        root, short = kernel_root(kernel, inputs, used, rank)
        mixing = block_diag(
            root if n_candidates == N else root[:, numbers],
            jnp.eye(min(n_lines, 1), n_lines, dtype=root.dtype),
        )
        # NaN ends the fit at once.
        thin = jnp.where(short, jnp.nan, jnp.concatenate([root, lines[:1]]).T)
        model, info = GAUSSIAN.fit(
            Rows(thin, targets, weights), start, settings, solver, slots, mixing
        )
        info = info._replace(
            status=first_status((short, Status.RANK_TOO_LOW), otherwise=info.status)
        )

    if choice is not None and likelihood.is_gaussian:
        floored = choice.floored & (info.status == Status.CONVERGED)
        info = info._replace(
            status=first_status((floored, Status.NOISE_AT_FLOOR), otherwise=info.status)
        )

    is_line = model.basis >= n_candidates
    basis = jnp.where(is_line, N, numbers[model.basis])
    centres = Centres(kernel, origin, jnp.where(is_line[:, None], mean, inputs[basis]))
    if n_lines:
        centres = centres._replace(slopes=slopes[model.basis - n_candidates] * is_line[:, None])
    return _finished(
        likelihood,
        model._replace(basis=basis, centres=centres),
        info,
        dataset,
        settings,
        least_rows,
    )


def _warm_start(
    earlier: SparseModel,
    kernel: Kernel,
    metric: Kernel,
    offered: Array,
    usable: Array,
    n_lines: int,
    chosen: bool,
) -> Params:
    """The `earlier` vectors at the nearest rows, unless a `chosen` width is far from theirs."""
    assert earlier.centres is not None
    old, _, vectors, slopes = earlier.centres
    basis = jnp.where(usable, metric.separation(vectors, offered), jnp.inf).argmin(1)
    if slopes is not None:
        basis = jnp.where(slopes.any(1), len(offered) + slopes.argmax(1), basis)
    alpha, beta = earlier.carried_to(basis, len(offered) + n_lines)
    differs = (jnp.abs(jnp.log2(old.gamma / kernel.gamma)) > 0.5).any()
    return Params(jnp.where(chosen & differs, jnp.inf, alpha), beta)


def _finished(
    likelihood: Likelihood,
    model: SparseModel,
    info: Info,
    dataset: Dataset,
    settings: Settings,
    least_rows: int = 2,
) -> tuple[SparseModel, Info]:
    """The model ready to predict, with a status that tells bad values from an overflow."""
    inputs, targets, weights = dataset
    finite = jnp.isfinite(inputs).all(1) & jnp.isfinite(targets)
    overflowed = ~jnp.isfinite(model.posterior.log_evidence) | (info.status == Status.NON_FINITE)
    # Copies hide from the solver that a fit passes through most of the distinct rows.
    n_readings = count_readings(in_order(dataset, 0, 1)[0])[0]
    interpolates = (n_readings < model.n_rows) & (2 * jnp.isfinite(model.alpha).sum() > n_readings)
    learned = (info.status == Status.CONVERGED) & jnp.isnan(settings.noise_variance)
    status = first_status(
        (((weights > 0) & ~finite).any(), Status.NON_FINITE),
        (~(weights.sum() >= least_rows), Status.TOO_FEW_ROWS),
        (overflowed & (info.status < Status.SLOTS_FULL), Status.BREAKDOWN),
        (learned & interpolates, Status.NOISE_UNDETERMINED),
        otherwise=info.status,
    )
    rows = Rows(model.design(inputs), targets, weights)
    return likelihood.for_prediction(model, rows, settings), info._replace(status=status)
