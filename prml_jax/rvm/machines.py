"""From rows to a sparse model, with the given columns or a kernel at each row as the bases."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from prml_jax.iterate import Info
from prml_jax.rvm.candidates import spread_out
from prml_jax.rvm.data import Params
from prml_jax.rvm.kernels import Kernel, scale_gamma
from prml_jax.rvm.model import Centres, Rows, Settings, SparseModel
from prml_jax.rvm.regression import log_evidence_at, regress, with_cause
from prml_jax.rvm.relevance import climb_widths
from prml_jax.rvm.solver import Solver
from prml_jax.rvm.width import Exponents, Ladder, Trial, headroom, search_width


class Task(NamedTuple):
    """What is learned from a design matrix, and the evidence by which widths are learned."""

    fit: Callable[[Rows, Params | None, Settings, Solver, int], Trial]
    log_evidence: Callable[[Params, Rows, Settings], Float[Array, ""]]


REGRESSION = Task(regress, log_evidence_at)


class Width(NamedTuple):
    """How a kernel's gamma is set. If `relative`, it multiplies `scale_gamma`'s."""

    relative: ArrayLike
    ladder: Ladder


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
    return with_cause(task.fit(rows, start, settings, solver, slots), rows)


def fit_kernel(
    rows: Rows,
    earlier: SparseModel | None,
    settings: Settings,
    kernel: Kernel,
    width: Width,
    *,
    solver: Solver,
    slots: int,
    n_candidates: int,
    each_column: bool = False,
    task: Task = REGRESSION,
) -> tuple[SparseModel, Info]:
    """Fit with a kernel at `n_candidates` rows as the bases. `each_column` learns their widths.

    From an `earlier` model, its vectors move to the nearest rows, and a search for the width
    looks only beside its own.
    """
    used = rows.weights > 0
    inputs = jnp.where(used[:, None], rows.inputs, 0)
    scale, mean = scale_gamma(kernel, inputs, rows.weights)
    metric, pool = Kernel("laplacian" if kernel.name == "laplacian" else "rbf", scale), None
    if n_candidates < len(inputs):
        pool = spread_out(inputs, used, metric, mean, n_candidates)
    offered, weights = (
        (inputs, rows.weights) if pool is None else (inputs[pool], rows.weights[pool])
    )

    gamma, ladder, start = kernel.gamma * jnp.where(width.relative, scale, 1), width.ladder, None
    if earlier is not None and earlier.centres is not None:
        apart = jnp.where(weights > 0, metric.separation(earlier.centres.vectors, offered), jnp.inf)
        start = earlier.carried_to(apart.argmin(1), len(offered))
        searching = jnp.not_equal(*ladder)
        gamma = jnp.where(searching, earlier.centres.kernel.gamma, gamma)
        ladder = Ladder(0, searching.astype(int))
    # A stationary kernel is the same from any origin. Moving that of the others changes the
    # model, which is wanted only where the width adapts to the data and there is an intercept.
    moves = jnp.logical_and(width.relative, settings.fit_intercept) & (not kernel.stationary)
    origin = jnp.where(moves, mean, 0)

    def centres_at(exponents: Exponents, vectors: Array) -> Centres:
        return Centres(kernel.with_gamma(gamma * jnp.exp2(exponents)), origin, vectors)

    def trial_at(exponents: Exponents) -> Trial:
        centres = centres_at(exponents, offered)
        design = jnp.where(weights > 0, centres.design(inputs), 0)
        trial = task.fit(rows._replace(inputs=design), start, settings, solver, slots)
        basis = trial.model.basis if pool is None else pool[trial.model.basis]
        kept = centres._replace(vectors=inputs[basis])
        return trial._replace(model=trial.model._replace(basis=basis, centres=kept))

    def room_at(exponents: Exponents) -> Float[Array, ""]:
        return headroom(centres_at(exponents, offered).kernel, offered, weights)

    def refine(model: SparseModel, exponents: Exponents) -> Exponents:
        def evidence(exponents: Exponents, params: Params) -> Float[Array, ""]:
            design = centres_at(exponents, inputs[model.basis]).design(inputs)
            return task.log_evidence(params, rows._replace(inputs=design), settings)

        exponents = climb_widths(evidence, model.params, exponents)
        return exponents + jnp.minimum(room_at(exponents), 0)

    highest = jnp.clip(room_at(jnp.zeros_like(gamma)), ladder.lowest + 0.5, ladder.highest)
    best = search_width(
        trial_at,
        Ladder(ladder.lowest, highest),
        jnp.full_like(gamma, ladder.lowest),
        refine if each_column else None,
    )
    return with_cause(best, rows)
