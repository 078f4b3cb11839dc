"""Choosing the kernel's width from a ladder, by evidence."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from prml_jax.iterate import Status
from prml_jax.rvm.fitting import Fit

# The climb ends this many nats under its best. A dip of half as much can precede the true peak.
PATIENCE = 12.0


class Ladder(NamedTuple):
    """Rungs are exponents: rung e multiplies gamma by 2ᵉ."""

    lowest: Int[Array, ""] | int
    highest: Int[Array, ""] | int


class _Search(NamedTuple):
    fit: Fit
    rung: Int[Array, ""]
    score: Float[Array, ""]
    next_rung: Int[Array, ""]
    stage: Int[Array, ""]


_CLIMBING, _BELOW_BEST, _ABOVE_BEST, _DONE = range(4)


def interpolates(fit: Fit, count: Float[Array, ""]) -> Bool[Array, ""]:
    return 2 * jnp.isfinite(fit.params.alpha).sum() > count


def score(fit: Fit, count: Float[Array, ""]) -> Float[Array, ""]:
    """The log evidence less a nat for each fitted α, or two once the fit nears interpolation.

    Each kept basis has its α tuned to the data, so the bare evidence rises with their number even
    on pure noise, all the way to a kernel that is a spike.
    """
    kept = jnp.isfinite(fit.params.alpha).sum()
    return fit.info.objective - (kept * (1 + interpolates(fit, count))).astype(count.dtype)


def search_ladder(
    fit_rung: Callable[[Int[Array, ""]], Fit], ladder: Ladder, count: Float[Array, ""]
) -> tuple[Fit, Int[Array, ""]]:
    """Climb two rungs at a time from the widest kernel, then try the two beside the best."""

    def try_next(search: _Search) -> _Search:
        rung, stage = search.next_rung, search.stage
        fit = fit_rung(rung)
        value = score(fit, count)
        first = rung == ladder.lowest
        wins = (first & (stage == _CLIMBING)) | (value > search.score)
        # A rung that ran out of slots is unjudged: it is worth more of them if next to the best.
        full = fit.info.status == Status.SLOTS_FULL
        wins |= full & (rung <= search.rung + 2)
        best = jax.tree.map(
            lambda new, old: jnp.where(wins, new, old), (fit, rung, value), search[:3]
        )

        lost = ~(value > best[2] - PATIENCE) | interpolates(fit, count) | full
        stage += (stage != _CLIMBING) | lost | (rung + 2 > ladder.highest)
        failed = best[0].info.status > Status.NOISE_UNDETERMINED
        improved_below = wins & (search.stage == _BELOW_BEST)
        stage = jnp.where(failed | improved_below | (ladder.lowest == ladder.highest), _DONE, stage)
        next_rung = jnp.where(stage == _CLIMBING, rung + 2, best[1] + 2 * stage - 3)
        return _Search(best[0], best[1], best[2], next_rung, stage)

    lowest = jnp.asarray(ladder.lowest, jnp.int32)
    fit_rung = jax.jit(fit_rung)  # so that taking its shape does not trace it a second time
    blank = jax.tree.map(jnp.zeros_like, fit_rung.eval_shape(lowest))
    start = _Search(blank, lowest, jnp.zeros_like(count), lowest, jnp.int32(_CLIMBING))
    found = lax.while_loop(lambda search: search.stage != _DONE, try_next, start)
    return found.fit, found.rung
