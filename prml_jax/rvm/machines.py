"""From inputs to a sparse model, with the columns or a kernel at each row as the bases."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from prml_jax.iterate import Info, Status, first_status
from prml_jax.rvm.data import Params
from prml_jax.rvm.kernels import Kernel, column_moments, scale_gamma
from prml_jax.rvm.likelihoods.base import Likelihood
from prml_jax.rvm.likelihoods.gaussian import GAUSSIAN
from prml_jax.rvm.model import Centres, Dataset, Settings, SparseModel
from prml_jax.rvm.reach import WidthLimits, width_limits
from prml_jax.rvm.reduction import kernel_root, spread_out
from prml_jax.rvm.relevance import climb_widths
from prml_jax.rvm.repeats import gather_bursts
from prml_jax.rvm.solver import Solver
from prml_jax.rvm.width import Exponents, Ladder, Trial, search_width


def fit_columns(
    dataset: Dataset,
    earlier: SparseModel | None,
    settings: Settings,
    *,
    likelihood: Likelihood,
    solver: Solver,
    slots: int,
) -> tuple[SparseModel, Info]:
    """Fit with the columns of the inputs as the bases."""
    start = earlier and earlier.carried_to(earlier.basis, dataset.inputs.shape[1])
    fit = likelihood.fit(dataset.with_design(dataset.inputs), start, settings, solver, slots)
    return _finished(likelihood, Trial(*fit, likelihood.count_rows(dataset, 0)), dataset, settings)


def _finished(
    likelihood: Likelihood, trial: Trial, dataset: Dataset, settings: Settings
) -> tuple[SparseModel, Info]:
    """The model ready to predict, with a status that tells bad values from an overflow."""
    model, info, *_ = trial
    learned = (info.status == Status.CONVERGED) & jnp.isnan(settings.noise_variance)
    finite = jnp.isfinite(dataset.inputs).all(1) & jnp.isfinite(dataset.targets)
    overflowed = ~jnp.isfinite(model.posterior.log_evidence) | (info.status == Status.NON_FINITE)
    copies = trial.n_distinct < model.n_rows
    status = first_status(
        (((dataset.weights > 0) & ~finite).any(), Status.NON_FINITE),
        (~(dataset.weights.sum() >= 2), Status.TOO_FEW_ROWS),
        (overflowed & (info.status < Status.SLOTS_FULL), Status.BREAKDOWN),
        (learned & trial.interpolates & copies, Status.NOISE_UNDETERMINED),
        otherwise=info.status,
    )
    rows = dataset.with_design(model.design(dataset.inputs))
    return likelihood.for_prediction(model, rows, settings), info._replace(status=status)


def _warm_start(
    earlier: SparseModel | None, candidates: Dataset, metric: Kernel, searching: bool
) -> Callable[[Kernel], Params | None]:
    """Where a fit with a given kernel starts: from the `earlier` vectors, at the nearest rows.

    A search starts from them only at their own width, since the data may now want another.
    """
    if earlier is None or earlier.centres is None:
        return lambda _: None
    centres, (offered, _, weights) = earlier.centres, candidates
    apart = jnp.where(weights > 0, metric.separation(centres.vectors, offered), jnp.inf)
    alpha, beta = earlier.carried_to(apart.argmin(1), len(offered))

    def start_for(kernel: Kernel) -> Params:
        differs = (jnp.abs(jnp.log2(centres.kernel.gamma / kernel.gamma)) > 0.5).any()
        return Params(jnp.where(searching & differs, jnp.inf, alpha), beta)

    return start_for


def fit_kernel(
    dataset: Dataset,
    earlier: SparseModel | None,
    settings: Settings,
    kernel: Kernel,
    relative: ArrayLike,
    *,
    likelihood: Likelihood,
    solver: Solver,
    slots: int,
    n_candidates: int,
    ladder: Ladder | None = None,
    each_column: bool = False,
    rank: int | None = None,
) -> tuple[SparseModel, Info]:
    """Fit with kernels at `n_candidates` rows as the bases.

    If `relative`, gamma multiplies `scale_gamma`'s. A `ladder` is searched for the width, and
    `each_column` then learns one for each. With a `rank`, a root replaces the kernel matrix.
    """
    used, searching = dataset.weights > 0, ladder is not None
    inputs = jnp.where(used[:, None], dataset.inputs, 0)
    mean, variance = column_moments(inputs, dataset.weights, trimmed=searching)
    scale = scale_gamma(kernel, variance)
    metric, pool = Kernel("laplacian" if kernel.name == "laplacian" else "rbf", scale), None
    if n_candidates < len(inputs):
        pool = spread_out(inputs, used, metric, mean, n_candidates)
    cleaned, deviations = dataset._replace(inputs=inputs), jnp.sqrt(variance)
    readings = gather_bursts(cleaned, deviations) if searching else cleaned
    candidates, candidate_readings = jax.tree.map(
        lambda x: x if pool is None else x[pool], (cleaned, readings)
    )
    offered, _, weights = candidates

    gamma = kernel.gamma * jnp.where(relative, scale, 1)
    n_distinct = likelihood.count_rows(readings, deviations)
    # A stationary kernel is the same from any origin. Moving that of the others changes the
    # model, which is wanted only where the width adapts to the data and there is an intercept.
    moves = jnp.logical_and(relative, settings.fit_intercept) & (not kernel.stationary)
    origin = jnp.where(moves, mean, 0)
    start_for = _warm_start(earlier, candidates, metric, searching)

    def centres_at(exponents: Exponents, vectors: Array) -> Centres:
        return Centres(kernel.with_gamma(gamma * jnp.exp2(exponents)), origin, vectors)

    def trial_at(exponents: Exponents) -> Trial:
        centres = centres_at(exponents, offered)
        how = start_for(centres.kernel), settings, solver, slots
        if rank is None:
            design = jnp.where(weights > 0, centres.design(inputs), 0)
            model, info, merit = likelihood.fit(dataset.with_design(design), *how)
        else:
            root, short = kernel_root(centres.kernel, inputs, used, rank)
            thin = dataset.with_design(
                jnp.where(short, jnp.nan, root.T)
            )  # NaN ends the fit at once
            model, info, merit = GAUSSIAN.fit(thin, *how, root if pool is None else root[:, pool])
            info = info._replace(
                status=first_status((short, Status.RANK_TOO_LOW), otherwise=info.status)
            )
        basis = model.basis if pool is None else pool[model.basis]
        kept = centres._replace(vectors=inputs[basis])
        model = model._replace(basis=basis, centres=kept)
        return Trial(model, info, merit, n_distinct, jnp.asarray(likelihood.copy_cost, merit.dtype))

    def reach_at(exponents: Exponents) -> WidthLimits:
        return width_limits(centres_at(exponents, offered).kernel, candidate_readings)

    def refine(model: SparseModel, exponents: Exponents) -> Exponents:
        def evidence(exponents: Exponents, params: Params) -> Float[Array, ""]:
            design = centres_at(exponents, inputs[model.basis]).design(inputs)
            return likelihood.log_evidence(params, dataset.with_design(design), settings)

        exponents = climb_widths(evidence, model.params, exponents)
        return exponents + jnp.minimum(reach_at(exponents).spike, 0)

    if ladder is None:
        best = trial_at(jnp.zeros_like(gamma))
    else:
        limits = reach_at(jnp.zeros_like(gamma))
        learns_noise = jnp.isnan(settings.noise_variance)
        limits = limits._replace(most_noise=jnp.where(learns_noise, limits.most_noise, jnp.inf))
        first = jnp.full_like(gamma, ladder.lowest)
        best = search_width(trial_at, ladder, limits, first, refine if each_column else None)
    model, info = _finished(likelihood, best, dataset, settings)
    if kernel.stationary:
        # Intervals take their degrees of freedom from here, and copies add none.
        model = model._replace(n_rows=jnp.fmin(model.n_rows, n_distinct - settings.fit_intercept))
    return model, info
