"""The Gram matrix's rows for the bases in the slots, each computed once while its basis stays."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from prml_jax import loops
from prml_jax.rvm.problem import Problem

# Fewer rows would take no less time, which then goes into reading the bases.
ROWS_A_PASS = 16


class Products(NamedTuple):
    basis: Int[Array, " K"]
    rows: Float[Array, "K M"]

    def gram_with(self, problem: Problem, others: Int[Array, " C"]) -> Float[Array, "K+C K+C"]:
        """The Gram matrix of these bases followed by `others`."""
        across = self.rows[:, others]
        return jnp.block(
            [[self.rows[:, self.basis], across], [across.T, problem.gram_among(others)]]
        )


def first_products(problem: Problem, n_slots: int) -> Products:
    row = problem.bases @ problem.bases[0]
    return Products(jnp.zeros(n_slots, jnp.int32), jnp.tile(row, (n_slots, 1)))


def updated(known: Products, problem: Problem, basis: Int[Array, " K"]) -> Products:
    def one_pass(known: Products) -> Products:
        (stale,) = jnp.nonzero(known.basis != basis, size=min(ROWS_A_PASS, len(basis)))
        rows = known.rows.at[stale].set(problem.gram_rows(basis[stale]))
        return Products(known.basis.at[stale].set(basis[stale]), rows)

    return loops.while_loop(lambda known: (known.basis != basis).any(), one_pass, known)
