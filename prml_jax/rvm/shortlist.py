"""Rounds among many bases draw on a shortlist, so that a move costs K² and not KM."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from prml_jax import loops
from prml_jax.iterate import Status, first_status
from prml_jax.numerics import positive_or
from prml_jax.rvm.data import Data, restrict
from prml_jax.rvm.moves import in_emptied_slot, pivots
from prml_jax.rvm.problem import SMALL_GRAM, Problem
from prml_jax.rvm.products import updated
from prml_jax.rvm.rounds import Solver, State, run_round
from prml_jax.rvm.tableau import Tableau, build

# Up to this many bases, every move considers them all; with a Gram matrix that lasts, up to
# `SMALL_GRAM`.
FEW_BASES = 128
# A list serves for further rounds only while they gain less than this, in nats.
POLISHING = 10.0
MOST_ROUNDS = 8
GOLDEN_RATIO = (1 + 5**0.5) / 2


def shortlist(problem: Problem, tableau: Tableau, size: int, eager: Array) -> Int[Array, " K+size"]:
    """The bases in the slots, then `size` others.

    Half are those that would gain most in any slot. They are often all neighbours, so the other
    half are those nearest to being the best for some slot. `eager` growth would fit the whole
    curve with those neighbours, and gets a scattered sample instead.
    """
    noise, pivot = problem.best_noise(tableau.misfit), pivots(tableau)
    s, q = in_emptied_slot(problem, tableau)
    theta = q**2 / (s * noise)
    # Twice ℓ(αᵢ) of (7.97) at its maximum is θ − 1 − ln θ. The slot's best θ stands in the log.
    best = jnp.maximum(theta.max(1), 1)
    held = pivot * tableau.mean**2 / noise - jnp.log(positive_or(pivot * tableau.slots.ratio, 1))
    gain = theta - (1 + jnp.log(best) + held)[:, None]

    def leading(scores: Float[Array, " M"], free: Array) -> Int[Array, " half"]:
        # XLA sorts everything unless the scores are float32.
        return lax.top_k(jnp.where(free, scores, -jnp.inf).astype(jnp.float32), size // 2)[1]

    first = leading(gain.max(0), tableau.holder < 0)
    scattered = (jnp.arange(theta.shape[1]) * GOLDEN_RATIO % 1) * (theta > 0).any(0)
    others = jnp.where(eager, scattered, (theta - best[:, None]).max(0))
    second = leading(others, (tableau.holder < 0).at[first].set(False))
    return jnp.concatenate([tableau.slots.basis, first, second])


def list_length(problem: Problem, n_slots: int, lasting: bool) -> int:
    """How many bases to list beside those in the slots, or zero if every move should see all."""
    n_listed = max(64, n_slots // 4 * 2)
    few = SMALL_GRAM if lasting and problem.gram is not None else FEW_BASES
    # With few rows, the Gram matrix's rows cost a move little more than the tableau does.
    on_demand = lasting and problem.can_square and problem.gram is None
    thin = on_demand and len(problem.targets) <= 5 * n_slots
    return 0 if thin or len(problem.bases) <= max(few, n_slots + n_listed) else n_listed


def advance(
    problem: Problem, data: Data, state: State, solver: Solver, tol: Array, lasting: bool
) -> tuple[State, Float[Array, ""], Int[Array, ""]]:
    """One look at every basis, and the rounds that follow from it if the problem is `lasting`."""
    n_slots, most_rounds = len(state.solution.mean), MOST_ROUNDS if lasting else 1
    if not (n_listed := list_length(problem, n_slots, lasting)):
        return run_round(problem, data, state, solver, tol)

    products = state.products and updated(state.products, problem, state.solution.slots.basis)
    tableau = build(problem, state.solution, products and products.rows)
    index = shortlist(problem, tableau, n_listed, state.eager)
    listed, listed_data = problem.among(index), restrict(data, index)
    if products and problem.can_square:
        listed = listed._replace(gram=products.gram_with(problem, index[n_slots:]))

    def again(carry: tuple) -> tuple:
        state, _, _, count = carry
        new, evidence, status = run_round(listed, listed_data, state, solver, tol)
        return new, status, evidence - state.solution.log_evidence, count + 1

    def polishing(carry: tuple) -> Array:
        _, status, rise, count = carry
        return (status == Status.RUNNING) & (rise < POLISHING) & (count < most_rounds)

    in_place = _with_bases(state._replace(products=None), jnp.arange(n_slots, dtype=jnp.int32))
    start = in_place, jnp.int32(Status.RUNNING), jnp.zeros_like(tol), jnp.int32(0)
    state, status, _, count = loops.while_loop(polishing, again, start)
    # Only a fresh list can show that no basis at all would gain.
    stale = (status == Status.CONVERGED) & (count > 1)
    status = first_status((stale, Status.RUNNING), otherwise=status)
    state = _with_bases(state, index[state.solution.slots.basis])
    return state._replace(products=products), state.solution.log_evidence, status


def _with_bases(state: State, basis: Int[Array, " K"]) -> State:
    slots = state.solution.slots._replace(basis=basis)
    return state._replace(solution=state.solution._replace(slots=slots))
