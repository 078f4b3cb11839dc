"""Learning α under a likelihood that is not Gaussian (PRML 7.2.3).

Each step finds the weights' mode, linearises there, and runs one round of the regression solver. At
the fixed point, w is the mode under α, and α maximises (7.118) with B and t̂ held at that mode.

No objective rises all the way, so a basis can look worth adding until it is in, and worth pruning
until it is out. Most fits converge regardless. For the others there are two remedies, neither of
which alters the test of convergence:

- Once a fit is cycling, bases no longer swap, and an α takes shorter steps each time it turns back,
  and longer ones again while it does not.
- If it is still cycling much later, the kept α follow (7.116), which is slow but continuous.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.iterate import Info, Status, first_status, iterate
from prml_jax.numerics import loops, regroup
from prml_jax.numerics.floats import epsilon, positive_or, root_weights
from prml_jax.numerics.linalg import transposed
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Params, Rows, kept_first, prepare
from prml_jax.rvm.inference import Posterior
from prml_jax.rvm.laplace import LogConcave, Point, as_regression, find_mode, linearise
from prml_jax.rvm.model import Settings
from prml_jax.rvm.solver import Solver, moves, tuning
from prml_jax.rvm.solver.evidence import State, one_round
from prml_jax.rvm.solver.problem import from_slot_params, normalise, slot_params, solve
from prml_jax.rvm.solver.shortlist import list_size, shortlist
from prml_jax.rvm.updates import reestimate


class Kept(NamedTuple):
    """The bases in K slots, and their α, which is infinite for an empty slot."""

    basis: Int[Array, " K"]
    alpha: Float[Array, " K"]


class _Progress(NamedTuple):
    """The highest evidence so far, that round's gain, and how many rounds set no such record."""

    evidence: Float[Array, ""]
    gain: Float[Array, ""]
    idle_rounds: Int[Array, ""]

    @property
    def cycling(self) -> Bool[Array, ""]:
        return self.idle_rounds >= tuning.CYCLING

    @property
    def still_cycling(self) -> Bool[Array, ""]:
        return self.idle_rounds >= tuning.STILL_CYCLING

    def after(self, evidence: Array, gain: Array) -> "_Progress":
        higher = evidence > self.evidence
        return _Progress(
            jnp.where(higher, evidence, self.evidence),
            jnp.where(higher, gain, self.gain),
            self.idle_rounds + ~higher,
        )


class _StepSizes(NamedTuple):
    """What each slot's change in 1/α is divided by, and the last such change that was not zero."""

    divisor: Float[Array, " K"]
    last_change: Float[Array, " K"]


class _List(NamedTuple):
    """The shortlisted bases that are not kept, and how many rounds they have served so far."""

    others: Int[Array, " size"]
    age: Int[Array, ""]  # zero if the next round needs a fresh list


class _Search(NamedTuple):
    kept: Kept
    guess: Point  # of the mode
    steps: _StepSizes
    progress: _Progress
    damping: Float[Array, ""]
    listed: _List | None  # among many bases


@on_any_device
def find_fixed_point(
    likelihood: LogConcave,
    rows: Rows,
    start: Params | None,
    settings: Settings,
    solver: Solver,
    n_slots: int,
) -> tuple[Kept, Point, Info]:
    """α, and a point near the mode under it. Rows of no weight must hold finite values."""
    design, t, frequencies = rows
    status = first_status(
        (~jnp.isfinite((t @ design).sum()), Status.NON_FINITE),
        (~likelihood.has_mode(rows), Status.TOO_FEW_ROWS),
    )
    tolerance = jnp.asarray(settings.tol, t.dtype)
    zero, zeros = jnp.zeros_like(tolerance), jnp.zeros(n_slots, t.dtype)
    kept = Kept(jnp.arange(n_slots, dtype=jnp.int32), zeros + jnp.inf)
    if start is not None:
        kept = Kept(basis := kept_first(start, n_slots), start.alpha[basis])
    expected_gain = jnp.where(jnp.isinf(kept.alpha).all(), frequencies.sum(), zero)
    progress = _Progress(zero - jnp.inf, expected_gain, jnp.int32(0))
    bases = design.T  # transposed once outside the loop, since the solver reads rows last

    def step(search: _Search) -> tuple[_Search, Array, Array]:
        rows = Rows(bases.T, t, frequencies)
        return _step(likelihood, search, rows, settings.fit_intercept, solver, tolerance)

    guess, steps = Point(zeros, jnp.zeros_like(t)), _StepSizes(zeros + 1, zeros)
    size = min(list_size(n_slots), tuning.LISTED_A_SLOT * n_slots)
    many = design.shape[1] > max(tuning.FEW_BASES, n_slots + size)
    listed = _List(jnp.zeros(size, jnp.int32), jnp.int32(0)) if many else None
    first = _Search(kept, guess, steps, progress, zero, listed)
    loop = functools.partial(regroup.while_loop, unfinished=settings.unfinished)
    search, info = iterate(
        step, first, status=status, objective=zero, max_iter=settings.max_iter, loop=loop
    )
    return search.kept, search.guess, info


def _step(
    likelihood: LogConcave,
    search: _Search,
    rows: Rows,
    fit_intercept: ArrayLike,
    solver: Solver,
    tol: Array,
) -> tuple[_Search, Float[Array, ""], Int[Array, ""]]:
    kept, guess, steps, progress, damping, listed = search
    # Newton's last step squares the error, so its tolerance can be as large as the last gain.
    near = jnp.where(progress.cycling, 0, jnp.minimum(progress.gain, tuning.MODE_TOLERANCE))
    own = rows.with_bases(kept.basis)
    mode, posterior = find_mode(likelihood, guess, kept.alpha, own, fit_intercept, near)
    first = jnp.isinf(progress.evidence) & jnp.isinf(kept.alpha).all()
    at = jnp.where(
        first, likelihood.first_activations(mode.activations, rows.targets), mode.activations
    )

    n_slots, unit = len(kept.basis), jnp.ones_like(tol)
    offered, places = jnp.arange(rows.design.shape[1], dtype=jnp.int32), kept.basis
    if listed is not None:
        others, age = listed

        def fresh() -> Int[Array, " size"]:
            regression = linearise(likelihood, at, rows)
            return _shortlist(regression, kept, fit_intercept, len(others))[n_slots:]

        offered = jnp.append(kept.basis, loops.cond(age == 0, fresh, lambda: others))
        rows, places = rows.with_bases(offered), jnp.arange(n_slots, dtype=jnp.int32)
    data = as_regression(likelihood, at, rows, fit_intercept)
    problem = normalise(data, unit, n_slots, reused=False)._replace(
        may_swap=~progress.cycling,
        most_shrinkage=jnp.where(progress.still_cycling, tuning.CYCLING_SHRINKAGE, 1),
    )
    slots = from_slot_params(problem, places, Params(kept.alpha, unit))
    state = State(old := solve(problem, slots, best_noise=False), damping, jnp.bool_(False))
    rough = (progress.gain > tuning.ROUGH_GAIN) & (progress.idle_rounds == 0)
    least_gain = jnp.where(rough, tol + tuning.ROUGHNESS * progress.gain, tol)
    (new, damping, *_), _, status = one_round(problem, data, state, solver, least_gain)
    status = first_status(
        ((rough | first) & (status == Status.CONVERGED), Status.RUNNING), otherwise=status
    )

    proposed = Kept(offered[new.slots.basis], slot_params(problem, new.slots).alpha)
    earlier = kept
    kept, steps = _against_cycles(kept, proposed, posterior, own, steps, progress)
    # The regression's posterior mean is the next guess at the mode.
    weights = new.mean * problem.target_norm / problem.basis_norms[new.slots.basis]
    places = jnp.where(kept.basis == earlier.basis, places, new.slots.basis)
    intercept = data.target_mean - weights @ data.design_mean[places]
    guess = Point(weights, intercept + rows.with_bases(places).design @ weights)
    progress = progress.after(posterior.log_evidence, jnp.abs(new.log_evidence - old.log_evidence))
    if listed is not None:
        # A list serves while the same bases are kept. Only a fresh one can show convergence.
        changed = (kept.basis != earlier.basis) | (
            jnp.isinf(kept.alpha) != jnp.isinf(earlier.alpha)
        )
        converged = status == Status.CONVERGED
        status = first_status((converged & (age > 0), Status.RUNNING), otherwise=status)
        age = jnp.where(changed.any() | converged, 0, (age + 1) % tuning.ROUNDS_A_LIST)
        listed = _List(offered[n_slots:], age)
    return _Search(kept, guess, steps, progress, damping, listed), posterior.log_evidence, status


def _shortlist(regression: Rows, kept: Kept, fit_intercept: ArrayLike, size: int) -> Array:
    """The kept bases, then the `size` most promising others.

    The rows' weights change in every round, so no weighted copy of all the bases is made. The kept
    bases and the targets are centred, and so their products with the others need no centring.
    """
    design, _, weights = regression
    own = prepare(*regression.with_bases(kept.basis), fit_intercept=fit_intercept)
    n_slots, unit = len(kept.basis), jnp.ones_like(own.n_rows)
    small = normalise(own._replace(n_rows=len(weights) * unit), unit, n_slots, reused=False)
    slots = from_slot_params(small, jnp.arange(n_slots), Params(kept.alpha, unit))
    solution = solve(small, slots, best_noise=False)

    known = jnp.vstack([small.bases, small.targets]) * root_weights(weights)
    products = transposed(design.T @ transposed(jnp.vstack([known, weights])))
    squares = design.T**2 @ weights
    centred = jnp.maximum(
        squares - own.intercept_leverage * products[-1] ** 2, epsilon(unit) ** 0.75 * squares
    )
    products /= jnp.sqrt(positive_or(centred, 1))
    tableau = moves.from_products(
        solution._replace(slots=slots._replace(basis=kept.basis)), products[-2], products[:-2]
    )
    # These products are too rough to show that a basis is one of the kept.
    slot_of = tableau.slot_of.at[kept.basis].max(jnp.where(slots.ratio > 0, 0, -1))
    tableau = tableau._replace(slot_of=slot_of)
    return shortlist(small, tableau, size, jnp.bool_(False))


def _against_cycles(
    old: Kept, new: Kept, posterior: Posterior, rows: Rows, steps: _StepSizes, progress: _Progress
) -> tuple[Kept, _StepSizes]:
    """What to take of a round's proposal `new`. `posterior` and `rows` are those of `old`."""
    # Rows that a basis has saturated have no weight in the regression, which therefore cannot tell
    # what pruning it would cost. So while it moves some row's activation, its α is only doubled.
    matters = jnp.abs(rows.design * posterior.mean).max(0) > 1 / steps.divisor
    stays = ((old.basis[:, None] == new.basis) & jnp.isfinite(new.alpha)).any(1)
    spared = progress.cycling & matters & ~stays
    basis = jnp.where(spared, old.basis, new.basis)
    alpha = jnp.where(spared, 2 * old.alpha, new.alpha)

    variance = jnp.where(basis == old.basis, 1 / old.alpha, 0)
    by_the_book = progress.still_cycling & (variance > 0) & jnp.isfinite(alpha)
    change = 1 / jnp.where(by_the_book, reestimate(old.alpha, posterior), alpha) - variance
    turned = progress.cycling & (change * steps.last_change < 0)
    divisor = jnp.where(progress.idle_rounds == tuning.STILL_CYCLING, 1, steps.divisor) + turned
    recovery = jnp.where(change * steps.last_change > 0, tuning.DIVISOR_RECOVERY, 1)
    divisor = jnp.maximum(jnp.where(by_the_book, tuning.DIVISOR_DECAY, recovery) * divisor, 1)
    alpha = jnp.where(jnp.isinf(alpha), jnp.inf, 1 / (variance + change / divisor))
    return Kept(basis, alpha), _StepSizes(
        divisor, jnp.where(change == 0, steps.last_change, change)
    )
