"""Maximising the evidence: the sequential, MacKay and EM solvers.

All three run the same round. It prunes, admits and swaps bases by q² against s, updates the
kept α together, and factorises afresh. They differ in the joint update.
"""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.iterate import Info, Status, first_status, iterate
from prml_jax.numerics import epsilon, full_precision
from prml_jax.rvm.climb import Bars, climb
from prml_jax.rvm.data import Data, Params, restrict
from prml_jax.rvm.moves import best_move
from prml_jax.rvm.newton import newton_step
from prml_jax.rvm.problem import (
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
from prml_jax.rvm.tableau import apply, build, plan
from prml_jax.rvm.updates import em_step, mackay_step

Solver = Literal["sequential", "mackay", "em"]
TEXTBOOK_STEPS = {"mackay": mackay_step, "em": em_step}

# Gains below this, in nats, end the eager growth; later, such re-estimates are left to Newton.
SMALL_GAIN = 0.1
LEAST_DAMPING = 0.005


class State(NamedTuple):
    solution: Solution
    damping: Float[Array, ""]
    eager: Bool[Array, ""]


def _resolution(problem: Problem, solution: Solution) -> Float[Array, ""]:
    """The change in evidence that rounding alone could cause."""
    size = (solution.root**2).sum() + (solution.mean**2).sum() / solution.slots.noise
    return (
        4 * epsilon(size) * ((size if problem.can_square else jnp.sqrt(size) / 8) + problem.n_rows)
    )


def _first_acceptable(
    problem: Problem, options: list[Slots], thresholds: Array, best_noise: bool
) -> tuple[Int[Array, ""], Solution]:
    """Solve each option in turn until one's evidence reaches its threshold, or none is left."""

    def attempt(carry: tuple[Array, Solution]) -> tuple[Array, Solution]:
        position = carry[0] + 1
        slots = jax.tree.map(lambda *leaves: lax.select_n(position, *leaves), *options)
        return position, solve(problem, slots, best_noise=best_noise)

    def rejected(carry: tuple[Array, Solution]) -> Array:
        position, solution = carry
        accepted = solution.log_evidence >= thresholds[position]
        return (position < 0) | (~accepted & (position < len(options) - 1))

    blank = empty_solution(problem, len(options[0].ratio))
    return lax.while_loop(rejected, attempt, (jnp.int32(-1), blank))


def run_round(
    problem: Problem, data: Data, state: State, solver: Solver, tol: Array
) -> tuple[State, Float[Array, ""], Int[Array, ""]]:
    old, damping, eager = state
    sequential = solver == "sequential"
    resolution = _resolution(problem, old)
    tol = tol + resolution

    least = jnp.where(eager, tol + SMALL_GAIN, tol)
    if sequential:
        newton_is_failing = damping > LEAST_DAMPING / 5
        bars = Bars(least, least, jnp.where(newton_is_failing, least, tol + SMALL_GAIN), eager)
    else:
        never = jnp.where(eager, least, jnp.inf)
        bars = Bars(least, never, never, eager)
    tableau, n_moves, gained, next_gain = climb(problem, old, bars)
    noise = jnp.where(n_moves > 0, problem.best_noise(tableau.misfit), old.slots.noise)
    moved = tableau.slots._replace(noise=noise)

    no_lower = old.log_evidence - resolution
    if sequential:
        updated = newton_step(problem, tableau, damping)
        needed = no_lower + jnp.where(eager, 0, gained)
    else:
        params = TEXTBOOK_STEPS[solver](slot_params(problem, moved), restrict(data, moved.basis))
        updated = from_slot_params(problem, moved.basis, params)
        needed = no_lower if solver == "em" else jnp.full_like(no_lower, -jnp.inf)
    choice, new = _first_acceptable(
        problem, [updated, moved, old.slots], jnp.stack([needed, no_lower, no_lower]), sequential
    )

    rise = new.log_evidence - old.log_evidence
    settled = (jnp.abs(rise) <= tol) & (next_gain <= tol) & (n_moves == 0)
    # Moves that promise a gain and bring none were computed from rounding errors.
    stalled = (rise <= resolution / 16) & ((n_moves > 0) | (choice > 0)) & (solver != "mackay")
    status = first_status(
        (problem.is_full(moved), Status.SLOTS_FULL),
        ((settled | stalled) & ~eager, Status.CONVERGED),
    )
    damping = jnp.where(choice > 0, jnp.maximum(8 * damping, LEAST_DAMPING), damping / 8)
    eager &= (next_gain > least) & (rise > tol)
    return State(new, damping, eager), new.log_evidence, status


def _judge_noise(problem: Problem, solution: Solution, status: Array) -> Int[Array, ""]:
    """Qualify a converged status where the learned noise is not to be trusted."""
    slots = solution.slots
    learned = (status == Status.CONVERGED) & jnp.isinf(problem.most_noise)
    variance = (solution.root**2).sum(0)
    determined = jnp.where(slots.ratio > 0, 1 - slots.precision * variance, 0).sum()  # Σγ, (7.89)
    few_left = (problem.n_rows <= 10) | (2 * determined > problem.n_rows)
    capped = (solution.mean**2).sum() / problem.max_ratio > 0.1 * solution.misfit
    return first_status(
        (learned & few_left, Status.NOISE_UNDETERMINED),
        (learned & ((slots.noise <= problem.least_noise) | capped), Status.NOISE_AT_FLOOR),
        otherwise=status,
    )


@full_precision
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
) -> tuple[Params, Info]:
    """Run `solver` to a maximum of (7.85). `fit` is the public, differentiable form."""
    problem = normalise(data, noise_variance, n_slots)
    status = first_status(
        (~jnp.isfinite(problem.projections.sum()), Status.NON_FINITE),
        (~(data.n_rows >= 1), Status.TOO_FEW_ROWS),
    )
    if start is None:
        solution = empty_solution(problem, n_slots)
    else:
        slots = from_params(problem, start, n_slots)
        solution = solve(problem, slots, best_noise=solver == "sequential")
    tol = jnp.asarray(tol, data.targets.dtype)
    state, info = iterate(
        lambda state: run_round(problem, data, state, solver, tol),
        State(solution, jnp.zeros_like(tol), (solution.slots.ratio == 0).all()),
        status=status,
        objective=solution.log_evidence,
        max_iter=max_iter,
        history=history,
    )
    status = _judge_noise(problem, state.solution, info.status)
    return to_params(problem, state.solution.slots), info._replace(status=status)


@full_precision
def sequential_step(params: Params, data: Data, noise_variance: ArrayLike | None = None) -> Params:
    """One move of the sequential solver: (7.101) for the basis that gains most, with β at its best.

    The move re-estimates, prunes or admits one basis, or swaps one for another.
    """
    problem = normalise(data, noise_variance)
    slots = from_params(problem, params, len(params.alpha))
    tableau = build(problem, solve(problem, slots, best_noise=True))
    tableau = apply(tableau, plan(problem, tableau, best_move(problem, tableau)))
    return to_params(problem, tableau.slots._replace(noise=problem.best_noise(tableau.misfit)))
