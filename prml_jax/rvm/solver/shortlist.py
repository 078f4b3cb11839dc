"""Among many bases, moves draw on a shortlist, so that each costs K² and not KM."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from prml_jax.numerics import loops
from prml_jax.numerics.floats import positive_or
from prml_jax.rvm.solver import tuning
from prml_jax.rvm.solver.moves import Tableau, with_slot_emptied
from prml_jax.rvm.solver.problem import Problem

GOLDEN_RATIO = (1 + 5**0.5) / 2


def list_size(n_slots: int) -> int:
    """How many bases to list beside those in the slots."""
    return max(tuning.SHORTEST_LIST, n_slots // 4 * 2)


def list_length(problem: Problem, n_slots: int) -> int:
    """For a regression, `list_size`, or zero if every move should see all the bases."""
    n_listed = list_size(n_slots)
    few = tuning.FEW_BASES if problem.gram is None else tuning.SMALL_GRAM
    # With few rows, computing a row of the Gram matrix costs a move little more than the tableau.
    on_demand = problem.can_square and problem.gram is None
    thin = on_demand and len(problem.targets) <= tuning.THIN_ROWS_A_SLOT * n_slots
    return 0 if thin or len(problem.bases) <= max(few, n_slots + n_listed) else n_listed


def shortlist(
    problem: Problem, tableau: Tableau, size: int, growing: Array
) -> Int[Array, " K+size"]:
    """The bases in the slots, then `size` others.

    Half are those that would gain most in any slot. They are often all neighbours, so the other
    half are those nearest to being the best for some slot. A `growing` model would fit the whole
    curve with those neighbours, and gets an evenly scattered sample instead, without which
    a curve of 3,000 rows takes 1.6 times as long.
    """
    noise, pivot = problem.best_noise(tableau.misfit), tableau.pivots
    s, q = with_slot_emptied(problem, tableau)
    theta = q**2 / (s * noise)
    # Twice λ(αᵢ) of (7.97) at its maximum is θ − 1 − ln θ. To spare a logarithm for each basis, the
    # slot's best θ stands in for it there. `lost` is twice what emptying the slot costs.
    best = jnp.maximum(theta.max(1), 1)
    lost = pivot * tableau.mean**2 / noise - jnp.log(positive_or(pivot * tableau.slots.ratio, 1))
    gain = theta - (1 + jnp.log(best) + lost)[:, None]

    def leading(scores: Float[Array, " M"], free: Array) -> Int[Array, " half"]:
        # XLA sorts everything unless the scores are float32.
        return lax.top_k(jnp.where(free, scores, -jnp.inf).astype(jnp.float32), size // 2)[1]

    first = leading(gain.max(0), tableau.slot_of < 0)
    scattered = (jnp.arange(theta.shape[1]) * GOLDEN_RATIO % 1) * (theta > 0).any(0)
    others = jnp.where(growing, scattered, (theta - best[:, None]).max(0))
    second = leading(others, (tableau.slot_of < 0).at[first].set(False))
    return jnp.concatenate([tableau.slots.basis, first, second])


class GramRows(NamedTuple):
    """The rows of ΦᵀΦ for the bases in the slots, each computed once while its basis stays.

    Computing them all for every shortlist makes a large surface take 1.7 times as long.
    """

    basis: Int[Array, " K"]
    rows: Float[Array, "K M"]

    @classmethod
    def first(cls, problem: Problem, n_slots: int) -> "GramRows":
        row = problem.bases @ problem.bases[0]
        return cls(jnp.zeros(n_slots, jnp.int32), jnp.tile(row, (n_slots, 1)))

    def updated(self, problem: Problem, basis: Int[Array, " K"]) -> "GramRows":
        size = min(tuning.GRAM_ROWS_A_PASS, len(basis))

        def one_pass(known: GramRows) -> GramRows:
            (stale,) = jnp.nonzero(known.basis != basis, size=size)
            rows = known.rows.at[stale].set(problem.gram_rows(basis[stale]))
            return GramRows(known.basis.at[stale].set(basis[stale]), rows)

        return loops.while_loop(lambda known: (known.basis != basis).any(), one_pass, self)

    def gram_with(self, problem: Problem, others: Int[Array, " C"]) -> Float[Array, "K+C K+C"]:
        """The Gram matrix of these bases followed by `others`."""
        across = self.rows[:, others]
        return jnp.block(
            [[self.rows[:, self.basis], across], [across.T, problem.gram_among(others)]]
        )
