"""Changing one basis at a time (PRML 7.2.2): choosing the best move, and making it.

A move adds a basis, prunes one, re-estimates its α, or swaps it for another. Each needs the
sparsity S and quality Q of every basis, (7.102)-(7.103). The tableau holds those, and follows a
move by rank-one updates, so that nothing is factorised between moves.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from prml_jax.numerics import regroup
from prml_jax.numerics.floats import argmax_nonnegative, epsilon, positive_or
from prml_jax.numerics.fusion import as_one_kernel
from prml_jax.numerics.linalg import sum_leading, transposed
from prml_jax.rvm.solver import tuning
from prml_jax.rvm.solver.problem import Problem, Slots, Solution, combination
from prml_jax.rvm.updates import best_prior_variance


class Tableau(NamedTuple):
    """The Gram matrix after the sweep operator has been applied to the K kept bases.

    With P = ΣΦ_keptᵀΦ, and S and Q as in (7.106)-(7.107), in the units of `Problem`:

                     slots    bases
        table     [   −Σ        P   ]
        quality   [    m        Q   ]
        sparsity  [ −diag Σ     S   ]

    Side by side like this, all of them follow a move by the same rank-one formula.
    """

    slots: Slots
    table: Float[Array, "K K+M"]
    quality: Float[Array, " K+M"]
    sparsity: Float[Array, " K+M"]
    misfit: Float[Array, ""]
    slot_of: Int[Array, " M"]  # the slot that holds this basis or a duplicate of it, or −1

    @property
    def covariance(self) -> Float[Array, "K K"]:
        return -self.table[:, : len(self.table)]

    @property
    def variance(self) -> Float[Array, " K"]:
        return -self.sparsity[: len(self.table)]

    @property
    def mean(self) -> Float[Array, " K"]:
        return self.quality[: len(self.table)]

    @property
    def bases(self) -> slice:
        return slice(len(self.table), None)

    @property
    def pivots(self) -> Float[Array, " K"]:
        """1/Σₖₖ, with zero for an empty slot."""
        return jnp.where(self.slots.ratio > 0, 1 / self.variance, 0)


def _duplicates(gram_rows: Float[Array, "*K M"]) -> Bool[Array, "*K M"]:
    return jnp.abs(gram_rows) > 1 - tuning.DUPLICATE_MARGIN * epsilon(gram_rows)


def _from_residuals(
    problem: Problem, solution: Solution, P: Float[Array, "K M"]
) -> tuple[Float[Array, "K M"], Float[Array, " M"], Float[Array, " M"]]:
    """P, Q and S for float32, from the residual of each basis, where differences would cancel."""
    (basis, _, _), root, mean, *_ = solution
    kept, a = problem.bases[basis], solution.slots.precision[:, None]
    P += root.T @ (root @ (kept @ (problem.bases - P.T @ kept).T - a * P))
    left = problem.bases - P.T @ kept
    Q = left @ (problem.targets - mean @ kept) + mean @ (a * P)
    return P, Q, (left**2).sum(1) + (a * P**2).sum(0)


def build(problem: Problem, solution: Solution, rows: Float[Array, "K M"] | None = None) -> Tableau:
    """The tableau of a fresh factorisation, from the kept bases' Gram `rows` if they are known."""
    rows = problem.gram_rows(solution.slots.basis) if rows is None else rows
    tableau = from_products(solution, problem.projections, rows)
    if problem.can_square:
        return tableau
    P, Q, S = _from_residuals(problem, solution, tableau.table[:, bases := tableau.bases])
    return tableau._replace(
        table=tableau.table.at[:, bases].set(P),
        quality=tableau.quality.at[bases].set(Q),
        sparsity=tableau.sparsity.at[bases].set(S),
    )


def from_products(
    solution: Solution, projections: Float[Array, " M"], rows: Float[Array, "K M"]
) -> Tableau:
    """From each basis's products with the targets and with the kept bases."""
    slots, root, mean, misfit, _ = solution
    whitened = root @ rows
    kept = (slots.ratio > 0)[:, None]
    table = transposed(root) @ jnp.concatenate([-root, whitened], axis=1)
    Q = projections - mean @ rows  # (7.106)
    S = 1 - (whitened**2).sum(0)  # (7.107)
    holds = _duplicates(rows) & kept
    slot = jnp.arange(len(mean), dtype=jnp.int32)
    return Tableau(
        slots,
        table,
        jnp.concatenate([mean, Q]),
        jnp.concatenate([-(root**2).sum(0), S]),
        misfit,
        jnp.where(holds, slot[:, None], -1).max(0),
    )


class Move(NamedTuple):
    """Give `slot` a new ratio: for the basis it holds or, if `enters`, for `basis` in its place.

    This one form covers re-estimating, pruning (ratio zero), adding (an empty slot) and swapping.
    """

    gain: Float[Array, ""]
    slot: Int[Array, ""]
    enters: Bool[Array, ""]
    basis: Int[Array, ""]
    ratio: Float[Array, ""]


def with_slot_emptied(
    problem: Problem, tableau: Tableau, basis: Int[Array, " K"] | None = None
) -> tuple[Array, Array]:
    """s and q, (7.98)-(7.99), once each slot is emptied: of one `basis` a slot, or of all."""
    S = jnp.maximum(tableau.sparsity[tableau.bases], 1 / problem.max_ratio)
    S = jnp.where(tableau.slot_of < 0, S, jnp.inf)  # a kept basis cannot enter again
    P, Q = tableau.table[:, tableau.bases], tableau.quality[tableau.bases]
    pivot, m = tableau.pivots, tableau.mean
    if basis is None:
        pivot, m = pivot[:, None], m[:, None]
    else:
        S, P, Q = S[basis], P[jnp.arange(len(m)), basis], Q[basis]
    return S + pivot * P**2, Q + pivot * m * P


def _best_ratio(problem: Problem, s: Array, q: Array, left: Array) -> tuple[Array, Array]:
    """(7.101) with the noise maximised too, and the misfit that results.

    `left` is the misfit r − q²/s that would remain if the basis had no prior.
    """
    noise = problem.bounded(left / positive_or(problem.n_rows - 1, 1))
    ratio = jnp.minimum(best_prior_variance(s, q**2 / noise), problem.max_ratio)
    return ratio, left + q**2 / (s * (1 + ratio * s))


def best_move(problem: Problem, tableau: Tableau) -> Move:
    """The move that raises (7.85) most.

    Each slot has two options, in the two rows of the arrays below: the best ratio for its own
    basis, or the best basis to put in its place. Without swaps, neighbouring kernels pass their
    prior variance back and forth for dozens of steps.
    """
    slots, r, m = tableau.slots, tableau.misfit, tableau.mean
    kept, a, pivot = slots.ratio > 0, slots.precision, tableau.pivots
    own = jnp.arange(2)[:, None] == 0

    s, q = with_slot_emptied(problem, tableau)
    basis = argmax_nonnegative(q**2 / s)
    s, q = with_slot_emptied(problem, tableau, basis)
    # For the slot's own basis, Σ gives s and q directly; (7.104)-(7.105) would cancel.
    s, q = jnp.where(own, pivot - a, s), jnp.where(own, pivot * m, q)
    q_over_s = q / s
    left = r + jnp.where(own, -a * m * q_over_s, pivot * m**2 - q * q_over_s)
    ratio, misfit = _best_ratio(problem, s, q, left)

    # The change in (7.85). By (7.94), |C| is multiplied by `volume`.
    def gain_at(ratio: Array, misfit: Array) -> Array:
        old, new = problem.best_noise(r), problem.best_noise(misfit)
        volume = (1 + ratio * s) * jnp.where(kept, a * tableau.variance, 1)
        fit = problem.n_rows * jnp.log(new / old) + misfit / new - r / old
        return -0.5 * (jnp.log(volume) + fit)

    gain = gain_at(ratio, misfit)
    if problem.basis_cost is not None:
        # A basis that does not repay its cost is better left out.
        emptied, gain = gain_at(0 * ratio, r + pivot * m**2), gain - problem.basis_cost
        ratio = jnp.where(gain > emptied, ratio, 0)
        gain = jnp.maximum(gain, emptied) + kept * problem.basis_cost
    may_enter = (ratio > 0) & (~kept | problem.may_swap)
    gain = jnp.where(jnp.where(own, kept, may_enter) & (gain > 0), gain, 0).ravel()

    best = argmax_nonnegative(gain)
    enters = best >= len(m)
    slot = best - len(m) * enters
    return Move(gain[best], slot, enters, basis[slot], ratio.ravel()[best])


class Term(NamedTuple):
    """A rank-one change: a basis's row of the swept matrix, its entry for t, and a weight."""

    row: Float[Array, " K+M"]
    quality: Float[Array, ""]
    weight: Float[Array, ""]


class Sweep(NamedTuple):
    """A move as two rank-one terms: `leaving` changes a slot's precision, `entering` refills it."""

    slots: Slots
    slot_of: Int[Array, " M"]
    leaving: Term
    entering: Term


def _no_sweep(tableau: Tableau) -> Sweep:
    zeros = jnp.zeros_like(tableau.quality)
    nothing = Term(zeros, zeros[0], zeros[0])
    return Sweep(tableau.slots, tableau.slot_of, nothing, nothing)


def plan(problem: Problem, tableau: Tableau, move: Move) -> Sweep:
    """The terms that carry out `move`."""
    slots, table, quality, sparsity, _, slot_of = tableau
    n_slots, k, j = len(table), move.slot, move.basis
    is_slot = jnp.arange(n_slots) == k

    old, new = slots.ratio[k], jnp.where(move.enters, 0, move.ratio)
    leaving = table[k]
    change = jnp.where(old > 0, (old - new) / (old * new - (old - new) * leaving[k]), 0)

    # The entering basis less what the others explain of it, as a sum over the slots.
    explained = table[:, n_slots + j] + change * leaving[n_slots + j] * leaving[:n_slots]
    explained = jnp.where(is_slot, -1, explained)
    index = jnp.where(is_slot & move.enters, j, slots.basis)
    if problem.gram is not None and n_slots <= tuning.UNROLLED_SLOTS:
        products = sum_leading(-explained[:, None] * problem.gram[index])
    elif problem.gram is not None:
        products = combination(-explained, index, problem.gram)
    else:
        products = problem.bases @ (-explained @ problem.bases[index])
    if not problem.can_square:
        # One step of iterative refinement: at the other kept bases, `products` is known exactly.
        defect = jnp.where(is_slot, 0, products[index] - slots.precision * explained)
        products -= (
            defect @ table[:, n_slots:] + change * (defect @ leaving[:n_slots]) * leaving[n_slots:]
        )
    s = sparsity[n_slots + j] + change * leaving[n_slots + j] ** 2
    q = quality[n_slots + j] + change * leaving[n_slots + j] * quality[k]
    weight = jnp.where(move.enters, -move.ratio / (1 + move.ratio * s), 0)

    slot_of = jnp.where((slot_of == k) & (new == 0), -1, slot_of)
    return Sweep(
        slots._replace(basis=index, ratio=jnp.where(is_slot, move.ratio, slots.ratio)),
        jnp.where(move.enters & _duplicates(problem.gram_rows(j)), k, slot_of),
        Term(leaving, quality[k], change),
        Term(jnp.concatenate([explained, products]), q, weight),
    )


def apply(tableau: Tableau, sweep: Sweep) -> Tableau:
    """The tableau after a move."""
    _, table, quality, sparsity, misfit, _ = tableau
    for row, q, weight in (sweep.leaving, sweep.entering):
        table += weight * row[: len(table), None] * row
        quality += weight * q * row
        sparsity += weight * row**2
        misfit += weight * q**2
    return Tableau(sweep.slots, table, quality, sparsity, misfit, sweep.slot_of)


class Thresholds(NamedTuple):
    """The gain in nats that each kind of move must exceed."""

    change_of_bases: Float[Array, ""]
    first_re_estimate: Float[Array, ""]
    later_re_estimate: Float[Array, ""]


class Run(NamedTuple):
    """Where a run of moves has got to."""

    tableau: Tableau
    n_moves: Int[Array, ""]
    gained: Float[Array, ""]
    next_gain: Float[Array, ""]  # of the best move that was not made


def _tempering(problem: Problem, tableau: Tableau) -> Float[Array, ""]:
    """How many times smaller a growing model takes the noise to be."""
    by_rows = problem.n_rows / tuning.ROWS_A_TEMPERING
    by_rows = jnp.clip(by_rows, tuning.LEAST_TEMPERING, tuning.MOST_TEMPERING)
    small = (tableau.slots.ratio > 0).sum() < tuning.LARGE_MODEL
    return jnp.where(small, by_rows, tuning.LARGE_MODEL_TEMPERING)


def make_moves(
    problem: Problem, tableau: Tableau, thresholds: Thresholds, growing: Bool[Array, ""]
) -> Run:
    """Make the best move for as long as its gain exceeds its threshold."""
    limit = tuning.MOVES_A_ROUND + (tableau.slots.ratio > 0).sum()

    # A sweep is planned in one pass and applied in the next, which lets XLA update in place.
    def advance(carry: tuple[Run, Sweep, Bool[Array, ""]]) -> tuple[Run, Sweep, Array]:
        (tableau, n_moves, gained, _), sweep, _ = carry
        tableau = apply(tableau, sweep)
        # The best noise is the misfit over N, so more rows mean less noise.
        tempering = jnp.where(growing, _tempering(problem, tableau), 1)
        move = best_move(problem._replace(n_rows=problem.n_rows * tempering), tableau)
        # Tempering inflates gains, and the higher it is, the less its optimum is worth refining.
        move = move._replace(gain=move.gain / jnp.maximum(tempering - 1, 1) ** 2)
        change, first, later = thresholds
        least = jnp.where(move.enters | (move.ratio == 0), change, jnp.where(n_moves, later, first))
        go = (move.gain > least) & (n_moves < limit) & ~problem.is_full(tableau.slots)
        run = Run(tableau, n_moves + go, gained + jnp.where(go, move.gain, 0), move.gain)
        return run, plan(problem, tableau, move), go

    zero = jnp.zeros_like(tableau.misfit)
    start = Run(tableau, jnp.int32(0), zero, zero), _no_sweep(tableau), jnp.bool_(True)
    loop = functools.partial(
        regroup.while_loop, lambda carry: carry[2], advance, stages=regroup.short_steps
    )
    return as_one_kernel(lambda start: loop(start)[0], start)
