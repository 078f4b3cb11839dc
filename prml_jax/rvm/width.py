"""Choosing the kernel's width: from a ladder, and then by gradient if asked."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.iterate import Info, Status
from prml_jax.numerics import loops
from prml_jax.rvm.model import SparseModel
from prml_jax.rvm.reach import WidthLimits

Exponents = Float[Array, " D"]  # exponent e multiplies a column's gamma by 2ᵉ

# Each kept basis has its α tuned to the data, so the evidence rises with their number even on pure
# noise, all the way to a kernel that is a spike. Each is charged this many nats.
COST_OF_A_BASIS = 1.5
# The climb ends this many nats under its best. A shallower dip can precede the true peak.
PATIENCE = 8.0
# What a fit may still gain, in nats a row, once it has room for more bases.
MARGIN_A_ROW = 0.1
MOST_REFINEMENTS = 8


class Ladder(NamedTuple):
    """The range of exponents to climb."""

    lowest: int
    highest: int


class Trial(NamedTuple):
    """A fit at one width. `merit` is in nats, before the charge for its bases."""

    model: SparseModel
    info: Info
    merit: Float[Array, ""]
    n_distinct: Float[Array, ""]  # rows, not counting copies
    copy_cost: ArrayLike = 1.0  # how many times each further copy of the rows repeats that charge

    @property
    def n_kept(self) -> Int[Array, ""]:
        return jnp.isfinite(self.model.alpha).sum()

    @property
    def interpolates(self) -> Bool[Array, ""]:
        return 2 * self.n_kept > self.n_distinct

    @property
    def score(self) -> Float[Array, ""]:
        charged = (self.n_kept * (1 + self.interpolates)).astype(self.merit.dtype)
        copies = self.model.n_rows / self.n_distinct
        charged *= jnp.maximum(copies, 1 + self.copy_cost * (copies - 1))
        return self.merit - COST_OF_A_BASIS * charged


class _Search(NamedTuple):
    best: Trial
    exponents: Exponents
    upcoming: Exponents
    stage: Int[Array, ""]


_CLIMBING, _BELOW_BEST, _ABOVE_BEST, _REFINING = range(4)
_DONE = _REFINING + MOST_REFINEMENTS


def search_width(
    trial_at: Callable[[Exponents], Trial],
    ladder: Ladder,
    reach: WidthLimits,
    lowest: Exponents,
    refine: Callable[[SparseModel, Exponents], Exponents] | None = None,
) -> Trial:
    """Climb two rungs at a time from the `lowest`, then try the two beside the best.

    After that, `refine` proposes widths for as long as they score better. One loop holds all the
    stages so that the solver is compiled once.
    """
    highest = jnp.minimum(jnp.maximum(reach.spike, reach.outlier + 1), ladder.highest)

    def try_next(search: _Search) -> _Search:
        best, at_best, exponents, stage = search
        # Under vmap a finished search is tried again; NaN ends its solver at once.
        trial, rung = trial_at(jnp.where(stage < _DONE, exponents, jnp.nan)), exponents[0]
        climbing = stage == _CLIMBING
        wins = (climbing & (rung == ladder.lowest)) | (trial.score > best.score)
        # A trial that ran out of slots is unjudged. It is worth more of them if it is next to the
        # best and not far behind. Learned widths need fewer, so they first try it with these.
        full = trial.info.status >= Status.SLOTS_FULL
        near = ~climbing | (rung <= at_best[0] + 2) | (refine is not None)
        margin = jnp.maximum(2 * PATIENCE, MARGIN_A_ROW * trial.model.n_rows)
        wins |= full & near & ~trial.interpolates & (trial.score > best.score - margin)
        wins |= full & jnp.isnan(trial.merit)  # it lacked room even to start
        best, at_best = optax.tree.where(wins, (trial, exponents), (best, at_best))

        too_soon = (rung < reach.bulk + 1) | (
            best.model.posterior.noise_variance > reach.most_noise
        )
        behind = ~(trial.score > best.score - PATIENCE) & ~too_soon
        lost = (behind | trial.interpolates | full) & (rung + 1 >= reach.outlier)
        stage = jnp.select(
            [
                full & wins & (stage < _REFINING),
                best.info.status > Status.NOISE_UNDETERMINED,
                climbing & ~lost & (rung + 2 <= highest),
                (stage == _BELOW_BEST) & (wins | (at_best[0] + 1 > highest)),
                (stage >= _REFINING) & ~wins,
            ],
            [_REFINING, _DONE, _CLIMBING, _REFINING, _DONE],
            stage + 1,
        ).astype(stage.dtype)
        beside = at_best + jnp.where(stage == _BELOW_BEST, -1, 1)
        upcoming = jnp.where(stage == _CLIMBING, exponents + 2, beside)
        if refine is None:
            return _Search(best, at_best, upcoming, jnp.where(stage < _REFINING, stage, _DONE))
        refining = (stage >= _REFINING) & (stage < _DONE)
        upcoming = lax.cond(refining, refine, lambda *_: upcoming, best.model, at_best)
        return _Search(best, at_best, upcoming, stage)

    trial_at = jax.jit(trial_at)  # so that taking its shape does not trace it a second time
    blank = jax.tree.map(jnp.zeros_like, trial_at.eval_shape(lowest))
    start = _Search(blank, lowest, lowest, jnp.int32(_CLIMBING))
    return loops.while_loop(lambda search: search.stage < _DONE, try_next, start).best
