"""Maximising the evidence (7.85): the start, the rounds, and the verdict on the noise.

A round makes single moves, updates all the kept α together, and factorises afresh. The sequential,
MacKay and EM solvers differ only in that joint update.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.iterate import Info, Status, first_status, iterate
from prml_jax.numerics import loops, regroup
from prml_jax.numerics.floats import at_floor, epsilon
from prml_jax.numerics.fusion import on_one_core
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Data, Params, restrict
from prml_jax.rvm.solver import Solver, moves, tuning
from prml_jax.rvm.solver.newton import newton_step, next_damping
from prml_jax.rvm.solver.problem import (
    Problem,
    Slots,
    Solution,
    empty_solution,
    from_params,
    from_slot_params,
    normalise,
    slot_params,
    solve,
    to_params,
)
from prml_jax.rvm.solver.shortlist import GramRows, list_length, shortlist
from prml_jax.rvm.solver.starts import least_squares_start, wide_start
from prml_jax.rvm.updates import em_step, mackay_step

TEXTBOOK_STEPS = {"mackay": mackay_step, "em": em_step}


class State(NamedTuple):
    solution: Solution
    damping: Float[Array, ""]  # of the next Newton step
    growing: Bool[Array, ""]  # whether this is still the tempered growth from an empty model
    gram_rows: GramRows | None = None  # where there is no whole Gram matrix
    run: moves.Run | None = None  # the last round's moves, where a round may be paused

    @property
    def paused(self) -> ArrayLike:
        return self.run is not None and self.run.moving


@on_any_device
def maximise_evidence(
    data: Data,
    start: Params | None,
    noise_variance: ArrayLike | None,
    tol: ArrayLike,
    max_iter: ArrayLike,
    *,
    solver: Solver,
    n_slots: int,
    history: int,
    basis_cost: ArrayLike | None = None,
    unfinished: ArrayLike = 0,
) -> tuple[Params, Info]:
    """Run `solver` to a maximum of (7.85), less any `basis_cost` for each basis that is kept.

    Under vmap, the share `unfinished` of the fits may be left RUNNING.
    `rvm.fit` is the public, differentiable form.
    """
    problem = normalise(data, noise_variance, n_slots)._replace(basis_cost=basis_cost)
    status = first_status(
        (~jnp.isfinite(problem.projections.sum()), Status.NON_FINITE),
        (~(data.n_rows >= 1), Status.TOO_FEW_ROWS),
    )
    solution = _first_solution(problem, start, solver, n_slots)
    tol = jnp.asarray(tol, data.targets.dtype) * (tuning.PLATEAU if solver == "sequential" else 1)
    state = State(solution, jnp.zeros_like(tol), (solution.slots.ratio == 0).all())
    if (listed := list_length(problem, n_slots)) and problem.gram is None:
        state = state._replace(gram_rows=GramRows.first(problem, n_slots))
    elif not (listed or on_one_core.value):
        state = state._replace(run=moves.Run.blank(problem, n_slots))
    state, info = iterate(
        lambda state: advance(problem, data, state, solver, tol),
        state,
        status=status,
        objective=solution.log_evidence,
        max_iter=max_iter,
        history=history,
        loop=functools.partial(regroup.while_loop, unfinished=unfinished),
        paused=lambda state: state.paused,
    )
    status = _judge_noise(problem, state.solution, info.status)
    slots = state.solution.slots
    evidence = info.objective + problem.charge(slots.ratio)
    return to_params(problem, slots), info._replace(status=status, objective=evidence)


def _first_solution(
    problem: Problem, start: Params | None, solver: Solver, n_slots: int
) -> Solution:
    sequential, (n_bases, n_rows) = solver == "sequential", problem.bases.shape
    if start is not None:
        return solve(problem, from_params(problem, start, n_slots), best_noise=sequential)
    if problem.basis_cost is not None:
        return solve(problem, wide_start(problem, n_slots), best_noise=True)
    if sequential and n_slots <= n_bases <= min(tuning.FEW_BASES, n_rows - 1):
        return solve(problem, least_squares_start(problem, n_slots), best_noise=True)
    return empty_solution(problem, n_slots)


def advance(
    problem: Problem, data: Data, state: State, solver: Solver, tol: Array
) -> tuple[State, Float[Array, ""], Int[Array, ""]]:
    """One round or, among many bases, a shortlist and the rounds that it serves."""
    n_slots, most_rounds = len(state.solution.mean), tuning.ROUNDS_A_LIST
    if not (n_listed := list_length(problem, n_slots)):
        return one_round(problem, data, state, solver, tol)

    known = state.gram_rows and state.gram_rows.updated(problem, state.solution.slots.basis)
    tableau = moves.build(problem, state.solution, known and known.rows)
    index = shortlist(problem, tableau, n_listed, state.growing)
    listed, listed_data = problem.among(index), restrict(data, index)
    if known and problem.can_square:
        listed = listed._replace(gram=known.gram_with(problem, index[n_slots:]))

    def another_round(carry: tuple) -> tuple:
        state, _, _, count = carry
        new, evidence, status = one_round(listed, listed_data, state, solver, tol)
        return new, status, evidence - state.solution.log_evidence, count + 1

    def list_serves(carry: tuple) -> Array:
        _, status, rise, count = carry
        return (status == Status.RUNNING) & (rise < tuning.STALE_LIST_GAIN) & (count < most_rounds)

    in_list = _renumbered(state._replace(gram_rows=None), jnp.arange(n_slots, dtype=jnp.int32))
    start = in_list, jnp.int32(Status.RUNNING), jnp.zeros_like(tol), jnp.int32(0)
    state, status, _, count = loops.while_loop(list_serves, another_round, start)
    # Only a fresh list can show that no basis at all would gain.
    stale = (status == Status.CONVERGED) & (count > 1)
    status = first_status((stale, Status.RUNNING), otherwise=status)
    state = _renumbered(state, index[state.solution.slots.basis])
    return state._replace(gram_rows=known), state.solution.log_evidence, status


def _renumbered(state: State, basis: Int[Array, " K"]) -> State:
    slots = state.solution.slots._replace(basis=basis)
    return state._replace(solution=state.solution._replace(slots=slots))


def one_round(
    problem: Problem, data: Data, state: State, solver: Solver, tol: Array
) -> tuple[State, Float[Array, ""], Int[Array, ""]]:
    old, damping, growing, *_ = state
    sequential = solver == "sequential"
    resolution = _resolution(problem, old)
    tol = tol + resolution

    # Single moves. Once grown, the book's solvers use them only to change which bases are kept.
    least = jnp.where(growing, tol + tuning.GROWTH_GAIN, tol)
    if sequential:
        thresholds = moves.Thresholds(
            least, least, jnp.maximum(least, tol + tuning.RE_ESTIMATE_GAIN)
        )
    else:
        never = jnp.where(growing, least, jnp.inf)
        thresholds = moves.Thresholds(least, never, never)
    run = moves.make_moves(problem, moves.build(problem, old), thresholds, growing, state.run)
    noise = jnp.where(run.n_moves > 0, problem.best_noise(run.tableau.misfit), old.slots.noise)
    moved = run.tableau.slots._replace(noise=noise)

    # The joint update, and the evidence that it must reach. MacKay's may lower the evidence.
    no_lower = old.log_evidence - resolution
    if sequential:
        shrinkage = jnp.where(growing, tuning.GROWTH_SHRINKAGE, problem.most_shrinkage)
        updated = newton_step(problem, run.tableau, damping, shrinkage)
        needed = no_lower + jnp.where(growing, 0, run.gained)
    else:
        params = TEXTBOOK_STEPS[solver](slot_params(problem, moved), restrict(data, moved.basis))
        updated = from_slot_params(problem, moved.basis, params)
        needed = no_lower if solver == "em" else jnp.full_like(no_lower, -jnp.inf)

    # Factorise, and fall back on the moves alone, or on nothing, if the evidence falls short.
    choice, new = _first_acceptable(
        problem, [updated, moved, old.slots], [needed, no_lower, no_lower], sequential
    )
    rise, rejected = new.log_evidence - old.log_evidence, choice > 0
    settled = (jnp.abs(rise) <= tol) & (run.next_gain <= tol) & (run.n_moves == 0)
    # Moves that promise a gain and bring none were computed from rounding errors.
    no_gain = rise <= tuning.STALLED_SHARE * resolution
    stalled = no_gain & ((run.n_moves > 0) | rejected) & (solver != "mackay")
    status = first_status(
        (problem.is_full(moved), Status.SLOTS_FULL),
        ((settled | stalled) & ~growing, Status.CONVERGED),
    )
    growing &= (run.next_gain > least) & (rise > tol)
    after = State(new, next_damping(damping, rejected), growing)
    if state.run is not None:
        after = loops.where(run.moving, state._replace(run=None), after)._replace(run=run)
        status = first_status((run.moving, Status.RUNNING), otherwise=status)
    return after, after.solution.log_evidence, status


def _resolution(problem: Problem, solution: Solution) -> Float[Array, ""]:
    """The change in evidence that rounding alone could cause."""
    # This bounds the condition number of A + ΦᵀΦ, of which QR suffers only the root.
    condition = (solution.root**2).sum() + (solution.mean**2).sum() / solution.slots.noise
    suffered = condition if problem.can_square else tuning.QR_SHARE * jnp.sqrt(condition)
    return tuning.EVIDENCE_MARGIN * epsilon(condition) * (suffered + problem.n_rows)


def _first_acceptable(
    problem: Problem, options: list[Slots], thresholds: list[Array], best_noise: bool
) -> tuple[Int[Array, ""], Solution]:
    """Solve each option in turn until one's evidence reaches its threshold, or none is left."""

    def attempt(position: Int[Array, ""]) -> tuple[Bool[Array, ""], Solution]:
        slots = jax.tree.map(lambda *leaves: lax.select_n(position, *leaves), *options)
        solution = solve(problem, slots, best_noise=best_noise)
        return solution.log_evidence >= lax.select_n(position, *thresholds), solution

    return regroup.first_accepted(attempt, len(options))


def _judge_noise(problem: Problem, solution: Solution, status: Array) -> Int[Array, ""]:
    """Qualify a converged status where the learned noise is not to be trusted."""
    slots = solution.slots
    learned = (status == Status.CONVERGED) & jnp.isinf(problem.most_noise)
    variance = (solution.root**2).sum(0)
    determined = jnp.where(slots.ratio > 0, 1 - slots.precision * variance, 0).sum()  # Σγ, (7.89)
    few_left = (problem.n_rows <= tuning.FEW_ROWS) | (2 * determined > problem.n_rows)
    # The bound on the ratios can also hold up the noise.
    bounded = (solution.mean**2).sum() / problem.max_ratio > tuning.BOUNDED_SHARE * solution.misfit
    return first_status(
        (learned & few_left, Status.NOISE_UNDETERMINED),
        (learned & (at_floor(slots.noise, problem.least_noise) | bounded), Status.NOISE_AT_FLOOR),
        otherwise=status,
    )


@on_any_device
def sequential_step(params: Params, data: Data, noise_variance: ArrayLike | None = None) -> Params:
    """One move of the sequential solver: (7.101) for the basis that gains most, with β at its best.

    The move re-estimates, prunes or admits one basis, or swaps one for another.
    """
    problem = normalise(data, noise_variance)
    slots = from_params(problem, params, len(params.alpha))
    tableau = moves.build(problem, solve(problem, slots, best_noise=True))
    tableau = moves.apply(*moves.plan(problem, tableau, moves.best_move(problem, tableau)))
    return to_params(problem, tableau.slots._replace(noise=problem.best_noise(tableau.misfit)))
