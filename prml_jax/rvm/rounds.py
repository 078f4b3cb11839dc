"""One round of the sequential, MacKay or EM solver.

It prunes, admits and swaps bases by q² against s, updates the kept α together, and factorises
afresh. The solvers differ in the joint update.
"""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from prml_jax import loops
from prml_jax.iterate import Status, first_status
from prml_jax.numerics import epsilon
from prml_jax.rvm.climb import Bars, climb
from prml_jax.rvm.data import Data, restrict
from prml_jax.rvm.newton import newton_step, next_damping
from prml_jax.rvm.problem import (
    Problem,
    Slots,
    Solution,
    empty_solution,
    from_slot_params,
    slot_params,
    solve,
)
from prml_jax.rvm.products import Products
from prml_jax.rvm.tableau import build
from prml_jax.rvm.updates import em_step, mackay_step

Solver = Literal["sequential", "mackay", "em"]
TEXTBOOK_STEPS = {"mackay": mackay_step, "em": em_step}

# In nats: smaller gains end the eager growth, and smaller re-estimates are left to Newton.
EAGER_GAIN, RE_ESTIMATE_GAIN = 0.1, 0.03
# The share of a ratio that Newton may take. What eager growth admitted is better pruned by moves,
# which may find a swap instead. Where weight may not slide, Newton only polishes.
EAGER_FALL, POLISHING_FALL = 0.25, 0.001


class State(NamedTuple):
    solution: Solution
    damping: Float[Array, ""]
    eager: Bool[Array, ""]
    products: Products | None = None  # between shortlists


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
    return loops.while_loop(rejected, attempt, (jnp.int32(-1), blank))


def run_round(
    problem: Problem, data: Data, state: State, solver: Solver, tol: Array
) -> tuple[State, Float[Array, ""], Int[Array, ""]]:
    old, damping, eager, _ = state
    sequential = solver == "sequential"
    resolution = _resolution(problem, old)
    tol = tol + resolution

    least = jnp.where(eager, tol + EAGER_GAIN, tol)
    if sequential:
        bars = Bars(least, least, jnp.maximum(least, tol + RE_ESTIMATE_GAIN), eager)
    else:
        never = jnp.where(eager, least, jnp.inf)
        bars = Bars(least, never, never, eager)
    tableau, n_moves, gained, next_gain = climb(problem, build(problem, old), bars)
    noise = jnp.where(n_moves > 0, problem.best_noise(tableau.misfit), old.slots.noise)
    moved = tableau.slots._replace(noise=noise)

    no_lower = old.log_evidence - resolution
    if sequential:
        most_fall = jnp.where(problem.may_slide, jnp.where(eager, EAGER_FALL, 1), POLISHING_FALL)
        updated = newton_step(problem, tableau, damping, most_fall)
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
    eager &= (next_gain > least) & (rise > tol)
    return State(new, next_damping(damping, choice > 0), eager), new.log_evidence, status
