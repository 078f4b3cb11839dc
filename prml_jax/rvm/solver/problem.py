"""The evidence as the solver sees it: free of units, and over a few kept bases.

Bases and targets are scaled to unit norm, and each α is held as the ratio v = β/α of prior to
noise variance. With C = I + Σ vφφᵀ and the misfit r = tᵀC⁻¹t, (7.85) is
−½{N ln 2πσ² + ln|C| + r/σ²}, so the best noise variance σ² is r/N whatever the ratios are.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.numerics.floats import epsilon, noise_floor, positive_or
from prml_jax.numerics.linalg import transposed
from prml_jax.rvm import inference
from prml_jax.rvm.data import Data, Params, kept_first
from prml_jax.rvm.solver import tuning


class Problem(NamedTuple):
    """Bases and targets of unit norm, their former norms, and their inner products."""

    bases: Float[Array, "M N"]
    targets: Float[Array, " N"]
    basis_norms: Float[Array, " M"]
    target_norm: Float[Array, ""]
    gram: Float[Array, "M M"] | None  # None where rows are computed on demand
    projections: Float[Array, " M"]
    n_rows: Float[Array, ""]
    least_noise: Float[Array, ""]  # equal to `most_noise` if the noise is fixed
    most_noise: Float[Array, ""]
    may_swap: ArrayLike = True  # whether a move may put one basis in another's place
    most_shrinkage: ArrayLike = 1  # the share of a ratio that one Newton step may take away
    basis_cost: ArrayLike | None = None  # in nats, for each kept basis

    @property
    def max_ratio(self) -> float:
        """A larger v would let rounding swamp the prior's part in A + ΦᵀΦ, or in its root."""
        eps = epsilon(self.n_rows)
        if self.can_square:
            return 1 / (tuning.PRIOR_MARGIN * eps)
        return 1 / (tuning.PRIOR_ROOT_MARGIN * eps) ** 2

    @property
    def can_square(self) -> bool:
        return inference.can_square(self.n_rows)

    def gram_rows(self, index: Int[Array, "*K"]) -> Float[Array, "*K M"]:
        if self.gram is not None:
            return self.gram.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
        # This way round, XLA transposes the few bases and not all of them.
        return transposed(self.bases @ transposed(self.bases[index]))

    def gram_among(self, index: Int[Array, " K"]) -> Float[Array, "K K"]:
        if self.gram is None:
            return self.bases[index] @ self.bases[index].T
        return self.gram[index[:, None], index]

    def among(self, index: Int[Array, " C"]) -> "Problem":
        """The same problem with only the bases in `index`."""
        return self._replace(
            bases=self.bases[index],
            basis_norms=self.basis_norms[index],
            gram=self.gram_among(index) if self.can_square else None,
            projections=self.projections[index],
        )

    def is_full(self, slots: "Slots") -> Bool[Array, ""]:
        """Whether a basis that should enter might find no slot."""
        return (slots.n_kept == len(slots.ratio)) & (len(slots.ratio) < len(self.bases))

    def charge(self, ratios: Float[Array, " K"]) -> ArrayLike:
        return (
            0 if self.basis_cost is None else self.basis_cost * (ratios > 0).sum(dtype=ratios.dtype)
        )

    def bounded(self, noise: Array) -> Array:
        return jnp.clip(noise, self.least_noise, self.most_noise)

    def best_noise(self, misfit: Array) -> Array:
        return self.bounded(misfit / self.n_rows)

    def log_evidence(self, log_det: Array, misfit: Array, noise: Array) -> Array:
        """(7.85) in the user's units."""
        log_noise = jnp.log(noise) + 2 * jnp.log(self.target_norm)
        return inference.log_evidence_from(self.n_rows, log_noise, log_det, misfit / noise)


class Slots(NamedTuple):
    """The kept bases, in a fixed number of slots. An empty slot has ratio zero."""

    basis: Int[Array, " K"]
    ratio: Float[Array, " K"]
    noise: Float[Array, ""]

    @property
    def n_kept(self) -> Int[Array, ""]:
        return (self.ratio > 0).sum()

    @property
    def precision(self) -> Float[Array, " K"]:
        """a = α/β, with zero for an empty slot."""
        return 1 / positive_or(self.ratio, jnp.inf)


class Solution(NamedTuple):
    """The posterior over `slots`, with Σ in units of the noise variance."""

    slots: Slots
    root: Float[Array, "K K"]
    mean: Float[Array, " K"]
    misfit: Float[Array, ""]
    log_evidence: Float[Array, ""]  # less the problem's `charge`


def combination(
    weights: Float[Array, " K"], index: Int[Array, " K"], rows: Float[Array, "M length"]
) -> Float[Array, " length"]:
    """`weights @ rows[index]`. Reading all the rows is quicker than copying most of them."""
    if len(rows) > tuning.ROWS_A_GATHER * len(index):
        return weights @ rows[index]
    return jnp.zeros(len(rows), weights.dtype).at[index].add(weights) @ rows


def normalise(
    data: Data,
    noise_variance: ArrayLike | None,
    n_slots: int | None = None,
    reused: bool = True,
) -> Problem:
    """Scale `data`. A `noise_variance` of None or NaN is learned, and any other is held fixed.

    `reused` says that the problem will serve a whole fit, and not a single round.
    """
    bases, targets = data.design.T, data.targets
    basis_norms = positive_or(jnp.sqrt((bases**2).sum(1)), 1)
    # Constant targets have no spread to take a scale from; their rounding error stands in.
    rounding = epsilon(targets) * positive_or(jnp.abs(data.target_mean), 1)
    target_norm = positive_or(jnp.sqrt(targets @ targets), rounding)
    bases, targets = bases * (1 / basis_norms)[:, None], targets / target_norm
    # A Gram matrix repays its cost if the fit would otherwise compute about as many rows.
    rows_read = tuning.GRAM_ROWS_A_SLOT * (n_slots or len(bases))
    if reused:
        rows_read = max(tuning.SMALL_GRAM, rows_read)
    worthwhile = min(2 * len(targets), rows_read)
    gram = bases @ bases.T if len(bases) <= worthwhile and inference.can_square(bases) else None

    fixed = jnp.asarray(jnp.nan if noise_variance is None else noise_variance, targets.dtype)
    least = jnp.fmax(fixed / target_norm**2, noise_floor(1 / data.n_rows))
    most = jnp.where(fixed > 0, least, jnp.inf)
    return Problem(
        bases, targets, basis_norms, target_norm, gram, bases @ targets, data.n_rows, least, most
    )


def solve(problem: Problem, slots: Slots, *, best_noise: bool) -> Solution:
    """Factorise afresh, at the noise in `slots` or at the best for their ratios."""
    basis, deviation = slots.basis, jnp.sqrt(slots.ratio)
    if problem.can_square:
        solved = inference.ridge_from_products(
            problem.gram_among(basis), problem.projections[basis], deviation
        )
    else:
        solved = inference.ridge_from_rows(problem.bases[basis].T, problem.targets, deviation)
    root, mean, log_det = solved
    # From the residual itself: tᵀt less the part explained would cancel on a close fit.
    residual = problem.targets - combination(mean, basis, problem.bases)
    misfit = residual @ residual + slots.precision @ mean**2
    if best_noise:
        slots = slots._replace(noise=problem.best_noise(misfit))
    evidence = problem.log_evidence(log_det, misfit, slots.noise) - problem.charge(slots.ratio)
    return Solution(slots, root, mean, misfit, evidence)


def empty_solution(problem: Problem, n_slots: int) -> Solution:
    """The model with no basis."""
    zeros = jnp.zeros(n_slots, problem.targets.dtype)
    misfit = problem.targets @ problem.targets
    slots = Slots(jnp.zeros(n_slots, jnp.int32), zeros, problem.best_noise(misfit))
    evidence = problem.log_evidence(zeros[0], misfit, slots.noise)
    return Solution(slots, jnp.diag(zeros), zeros, misfit, evidence)


def slot_params(problem: Problem, slots: Slots) -> Params:
    """α for each slot, and β, in the user's units."""
    beta = 1 / (slots.noise * problem.target_norm**2)
    return Params(beta * problem.basis_norms[slots.basis] ** 2 / slots.ratio, beta)


def from_slot_params(problem: Problem, index: Int[Array, " K"], params: Params) -> Slots:
    """The inverse of `slot_params`, within the problem's bounds."""
    noise = problem.bounded(1 / (params.beta * problem.target_norm**2))
    ratio = (problem.basis_norms[index] / problem.target_norm) ** 2 / (params.alpha * noise)
    return Slots(index, jnp.minimum(ratio, problem.max_ratio), noise)


def to_params(problem: Problem, slots: Slots) -> Params:
    """α for every basis, and β, in the user's units."""
    alpha, beta = slot_params(problem, slots)
    pruned = lax.full_like(problem.basis_norms, jnp.inf)
    return Params(pruned.at[slots.basis].min(alpha), beta)


def from_params(problem: Problem, params: Params, n_slots: int) -> Slots:
    """Put the kept bases of `params` into slots."""
    index = kept_first(params, n_slots)
    return from_slot_params(problem, index, Params(params.alpha[index], params.beta))
