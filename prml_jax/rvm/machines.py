"""From rows to a sparse model, with the given columns or a kernel at each row as the bases."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from prml_jax.iterate import Info
from prml_jax.rvm.candidates import spread_out
from prml_jax.rvm.data import Params
from prml_jax.rvm.kernels import Kernel, column_moments, scale_gamma
from prml_jax.rvm.lowrank import regress_on_root
from prml_jax.rvm.model import Centres, Rows, Settings, SparseModel
from prml_jax.rvm.reach import Reach, reach
from prml_jax.rvm.regression import log_evidence_at, regress, with_cause
from prml_jax.rvm.relevance import climb_widths
from prml_jax.rvm.repeats import distinct_rows, gather_bursts
from prml_jax.rvm.rounds import Solver
from prml_jax.rvm.width import Exponents, Ladder, Trial, search_width


class Task(NamedTuple):
    """A fit to a design matrix, with its merit; the evidence for learning widths; the row count."""

    fit: Callable[[Rows, Params | None, Settings, Solver, int], tuple[SparseModel, Info, Array]]
    log_evidence: Callable[[Params, Rows, Settings], Float[Array, ""]]
    count_rows: Callable[[Rows, ArrayLike], Float[Array, ""]]
    copy_cost: float = 1.0  # see `Trial`
    finish: Callable[[SparseModel, Rows, Settings], SparseModel] = lambda model, *_: model


REGRESSION = Task(regress, log_evidence_at, distinct_rows)


def fit_columns(
    rows: Rows,
    earlier: SparseModel | None,
    settings: Settings,
    *,
    solver: Solver,
    slots: int,
    task: Task = REGRESSION,
) -> tuple[SparseModel, Info]:
    """Fit with the columns of the inputs as the bases."""
    start = earlier and earlier.carried_to(earlier.basis, rows.inputs.shape[1])
    trial = Trial(*task.fit(rows, start, settings, solver, slots), task.count_rows(rows, 0))
    model, info = with_cause(trial, rows, settings)
    return task.finish(model, rows, settings), info


def _warm_start(
    earlier: SparseModel | None, candidates: Rows, metric: Kernel, searching: bool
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
    rows: Rows,
    earlier: SparseModel | None,
    settings: Settings,
    kernel: Kernel,
    relative: ArrayLike,
    *,
    solver: Solver,
    slots: int,
    n_candidates: int,
    ladder: Ladder | None = None,
    each_column: bool = False,
    rank: int | None = None,
    task: Task = REGRESSION,
) -> tuple[SparseModel, Info]:
    """Fit with kernels at `n_candidates` rows as the bases.

    If `relative`, gamma multiplies `scale_gamma`'s. A `ladder` is searched for the width, and
    `each_column` then learns one for each. A `rank` is for `regress_on_root`.
    """
    used, searching = rows.weights > 0, ladder is not None
    inputs = jnp.where(used[:, None], rows.inputs, 0)
    mean, variance = column_moments(inputs, rows.weights, trimmed=searching)
    scale = scale_gamma(kernel, variance)
    metric, pool = Kernel("laplacian" if kernel.name == "laplacian" else "rbf", scale), None
    if n_candidates < len(inputs):
        pool = spread_out(inputs, used, metric, mean, n_candidates)
    cleaned, deviations = rows._replace(inputs=inputs), jnp.sqrt(variance)
    readings = gather_bursts(cleaned, deviations) if searching else cleaned
    candidates, candidate_readings = jax.tree.map(
        lambda x: x if pool is None else x[pool], (cleaned, readings)
    )
    offered, _, weights = candidates

    gamma = kernel.gamma * jnp.where(relative, scale, 1)
    n_distinct = task.count_rows(readings, deviations)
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
            model, info, merit = task.fit(rows._replace(inputs=design), *how)
        else:
            model, info, merit = regress_on_root(centres.kernel, rank, pool, cleaned, *how)
        basis = model.basis if pool is None else pool[model.basis]
        kept = centres._replace(vectors=inputs[basis])
        model = model._replace(basis=basis, centres=kept)
        return Trial(model, info, merit, n_distinct, jnp.asarray(task.copy_cost, merit.dtype))

    def reach_at(exponents: Exponents) -> Reach:
        return reach(centres_at(exponents, offered).kernel, candidate_readings)

    def refine(model: SparseModel, exponents: Exponents) -> Exponents:
        def evidence(exponents: Exponents, params: Params) -> Float[Array, ""]:
            design = centres_at(exponents, inputs[model.basis]).design(inputs)
            return task.log_evidence(params, rows._replace(inputs=design), settings)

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
    model, info = with_cause(best, rows, settings)
    if kernel.stationary:
        # Intervals take their degrees of freedom from here, and copies add none.
        model = model._replace(n_rows=jnp.fmin(model.n_rows, n_distinct - settings.fit_intercept))
    return task.finish(model, cleaned, settings), info
