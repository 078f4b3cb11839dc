"""Changing one basis at a time (PRML 7.2.2): choosing the best move, and making it.

A move adds a basis, prunes one, re-estimates its α, or swaps it for another. Each needs the
sparsity S and quality Q of every basis, (7.102)-(7.103). The tableau holds those, and follows a
move by rank-one updates, so that nothing is factorised between moves.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.numerics import loops, regroup
from prml_jax.numerics.floats import epsilon, largest_nonnegative, positive_or
from prml_jax.numerics.fusion import as_one_kernel
from prml_jax.numerics.linalg import sum_leading, transposed
from prml_jax.rvm.solver import tuning
from prml_jax.rvm.solver.problem import Problem, Slots, Solution, combination, empty_solution
from prml_jax.rvm.updates import best_prior_variance


class Tableau(NamedTuple):
    """The Gram matrix after the sweep operator has been applied to the K kept bases.

    With P = ΣΦ_keptᵀΦ, and S and Q as in (7.106)-(7.107), in the units of `Problem`:

                     slots    bases
        table     [   −Σ        P   ]
        quality   [    m        Q   ]
        sparsity  [ −diag Σ     S   ]

    As the `cells` of one array, all of them follow a move by the same rank-one update.
    """

    cells: Float[Array, "K+2 K+M"]
    slots: Slots
    misfit: Float[Array, ""]
    slot_of: Int[Array, " M"]  # the slot that holds this basis or a duplicate of it, or −1

    @property
    def table(self) -> Float[Array, "K K+M"]:
        return self.cells[:-2]

    @property
    def quality(self) -> Float[Array, " K+M"]:
        return self.cells[-2]

    @property
    def sparsity(self) -> Float[Array, " K+M"]:
        return self.cells[-1]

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


def _at(array: Array, index: Any) -> Array:
    """`array[index]`, without the operations that would bring the index within bounds."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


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
    return tableau._replace(cells=tableau.cells.at[:, bases].set(jnp.vstack([P, Q, S])))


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
    cells = jnp.vstack([table, jnp.append(mean, Q), jnp.append(-(root**2).sum(0), S)])
    return Tableau(cells, slots, misfit, jnp.where(holds, slot[:, None], -1).max(0))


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
    pivot, m, K = tableau.pivots, tableau.mean, len(tableau.table)
    if basis is None:
        P, (Q, S) = tableau.table[:, tableau.bases], tableau.cells[K:, tableau.bases]
        S = jnp.where(tableau.slot_of < 0, S, jnp.inf)  # a kept basis cannot enter again
        pivot, m = pivot[:, None], m[:, None]
    else:
        which = jnp.arange(3, dtype=basis.dtype)[:, None]
        rows = jnp.where(which == 0, jnp.arange(K, dtype=basis.dtype), K - 1 + which)
        P, Q, S = _at(tableau.cells, (rows, K + basis))
    S = jnp.maximum(S, 1 / problem.max_ratio)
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
    basis, score = largest_nonnegative(q**2 / s)
    s, q = with_slot_emptied(problem, tableau, basis)
    # For the slot's own basis, Σ gives s and q directly; (7.104)-(7.105) would cancel.
    s, q = jnp.where(own, pivot - a, s), jnp.where(own, pivot * m, q)
    left = r + jnp.where(own, 0, pivot * m**2) - jnp.where(own, a * m, q) * (q / s)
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
    may_enter = (score > 0) & (ratio > 0) & (~kept | problem.may_swap)
    gain = jnp.where(jnp.where(own, kept, may_enter) & (gain > 0), gain, 0).ravel()

    best, gain = largest_nonnegative(gain)
    enters = best >= len(m)
    slot = best - len(m) * enters
    return Move(gain, slot, enters, _at(basis, slot), _at(ratio.ravel(), best))


class Sweep(NamedTuple):
    """A move as two rank-one terms: one changes a slot's precision, and one refills the slot.

    Each is a basis's row of the swept matrix, times a weight and its column: the row's first K
    entries, its entry for t, and a one.
    """

    columns: Float[Array, "2 K+2"]  # with the weights
    rows: Float[Array, "2 K+M"]


def plan(
    problem: Problem, tableau: Tableau, move: Move, go: ArrayLike = True
) -> tuple[Tableau, Sweep]:
    """The tableau after `move` but for its cells, and their change. Unless `go`, none is made."""
    (cells, slots, misfit, slot_of), K, k, j = tableau, len(tableau.table), move.slot, move.basis
    is_slot, enters = jnp.arange(K) == k, move.enters & go

    old, new = _at(slots.ratio, k), jnp.where(move.enters, 0, move.ratio)
    leaving, (m, minus_variance) = _at(cells, k), _at(cells[K:].T, k)
    change = jnp.where((old > 0) & go, (old - new) / (old * new - (old - new) * minus_variance), 0)

    # The entering basis less what the others explain of it, as a sum over the slots.
    column, shared = _at(cells, (slice(None), K + j)), _at(leaving, K + j)
    explained = jnp.where(is_slot, -1, column[:K] + change * shared * leaving[:K])
    q, s = column[K] + change * shared * m, column[K + 1] + change * shared**2
    index = jnp.where(is_slot & enters, j, slots.basis)
    if problem.gram is not None and K <= tuning.UNROLLED_SLOTS:
        products = sum_leading(-explained[:, None] * _at(problem.gram, index))
    elif problem.gram is not None:
        products = combination(-explained, index, problem.gram)
    else:
        products = problem.bases @ (-explained @ problem.bases[index])
    if not problem.can_square:
        # One step of iterative refinement: at the other kept bases, `products` is known exactly.
        defect = jnp.where(is_slot, 0, products[index] - slots.precision * explained)
        products -= defect @ cells[:K, K:] + change * (defect @ leaving[:K]) * leaving[K:]
    weight = jnp.where(enters, -move.ratio / (1 + move.ratio * s), 0)

    slots = slots._replace(basis=index, ratio=jnp.where(is_slot & go, move.ratio, slots.ratio))
    slot_of = jnp.where((slot_of == k) & (new == 0) & go, -1, slot_of)
    slot_of = jnp.where(enters & _duplicates(problem.gram_rows(j)), k, slot_of)
    first = jnp.arange(2)[:, None] == 0
    rows = jnp.where(first, leaving, jnp.concatenate([explained, products]))
    place = jnp.arange(K + 2)
    columns = jnp.where(
        place == K, jnp.where(first, m, q), jnp.where(place > K, 1, rows[:, : K + 2])
    )
    sweep = Sweep(jnp.where(first, change, weight) * columns, rows)
    return Tableau(cells, slots, misfit + change * m**2 + weight * q**2, slot_of), sweep


def apply(tableau: Tableau, sweep: Sweep) -> Tableau:
    """The tableau after a move."""
    cells = tableau.cells
    is_sparsity = jnp.arange(len(cells))[:, None] == len(cells) - 1
    for column, row in zip(*sweep, strict=True):
        cells += column[:, None] * jnp.where(is_sparsity, row**2, row)
    return tableau._replace(cells=cells)


class Thresholds(NamedTuple):
    """The gain in nats that each kind of move must exceed."""

    change_of_bases: Float[Array, ""]
    first_re_estimate: Float[Array, ""]
    later_re_estimate: Float[Array, ""]


class Run(NamedTuple):
    """Where a run of moves has got to. While it is `moving`, `sweep` is yet to be applied."""

    tableau: Tableau
    sweep: Sweep
    moving: Bool[Array, ""]
    n_moves: Int[Array, ""]
    gained: Float[Array, ""]
    next_gain: Float[Array, ""]  # of the best move that was not made

    @classmethod
    def first(cls, tableau: Tableau) -> "Run":
        zero = jnp.zeros_like(tableau.misfit)
        nothing = Sweep(*(jnp.zeros((2, size), zero.dtype) for size in tableau.cells.shape))
        return cls(tableau, nothing, jnp.bool_(True), jnp.int32(0), zero, zero)

    @classmethod
    def blank(cls, problem: Problem, n_slots: int) -> "Run":
        """Zeros, which are not moving."""
        run = jax.eval_shape(lambda: cls.first(build(problem, empty_solution(problem, n_slots))))
        return jax.tree.map(jnp.zeros_like, run)


def _tempering(problem: Problem, growing: Bool[Array, ""]) -> list[tuple[Array, Array]]:
    """For a small model and a large one: what the noise is divided by, and gains multiplied by.

    Tempering inflates gains, and the higher it is, the less its optimum is worth refining.
    """
    by_rows = problem.n_rows / tuning.ROWS_A_TEMPERING
    small = jnp.clip(by_rows, tuning.LEAST_TEMPERING, tuning.MOST_TEMPERING)
    both = jnp.where(growing, jnp.array([small, tuning.LARGE_MODEL_TEMPERING], small.dtype), 1)
    return list(zip(both, jnp.maximum(both - 1, 1) ** -2, strict=True))


def make_moves(
    problem: Problem,
    tableau: Tableau,
    thresholds: Thresholds,
    growing: Bool[Array, ""],
    earlier: Run | None = None,
) -> Run:
    """Make the best move for as long as its gain exceeds its threshold.

    Given an `earlier` run, this one resumes it if it is still moving, and under vmap may itself be
    returned still moving.
    """
    limit = tuning.MOVES_A_ROUND + tableau.slots.n_kept
    small, large = _tempering(problem, growing)

    # A sweep is planned in one pass and applied in the next, which lets XLA update in place.
    def advance(run: Run) -> Run:
        tableau, n_moves = apply(run.tableau, run.sweep), run.n_moves
        # The best noise is the misfit over N, so more rows mean less noise.
        tempering, deflation = loops.where(tableau.slots.n_kept < tuning.LARGE_MODEL, small, large)
        move = best_move(problem._replace(n_rows=problem.n_rows * tempering), tableau)
        gain = move.gain * deflation
        change, first, later = thresholds
        least = jnp.where(move.enters | (move.ratio == 0), change, jnp.where(n_moves, later, first))
        go = (gain > least) & (n_moves < limit) & ~problem.is_full(tableau.slots)
        gained = run.gained + jnp.where(go, gain, 0)
        return Run(*plan(problem, tableau, move, go), go, n_moves + go, gained, gain)

    def loop(tableau: Tableau) -> Run:
        run, paused = Run.first(tableau), 0.0
        if earlier is not None:
            run, paused = loops.where(earlier.moving, earlier, run), tuning.PAUSED
        return regroup.while_loop(
            lambda run: run.moving, advance, run, unfinished=paused, idles=True
        )

    return as_one_kernel(loop, tableau)
