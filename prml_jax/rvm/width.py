"""Choosing the kernel's width by evidence: from a ladder, and then by gradient if asked."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.iterate import Status
from prml_jax.rvm.fitting import Fit

Exponents = Float[Array, " D"]  # exponent e multiplies a column's gamma by 2ᵉ

# The climb ends this many nats under its best. A dip of half as much can precede the true peak.
PATIENCE = 12.0
MOST_REFINEMENTS = 8


class Ladder(NamedTuple):
    """The range of exponents to climb."""

    lowest: ArrayLike
    highest: ArrayLike


class Trial(NamedTuple):
    fit: Fit
    exponents: Exponents
    score: Float[Array, ""]


class _Search(NamedTuple):
    best: Trial
    upcoming: Exponents
    stage: Int[Array, ""]


_CLIMBING, _BELOW_BEST, _ABOVE_BEST, _REFINING = range(4)
_DONE = _REFINING + MOST_REFINEMENTS


def interpolates(fit: Fit, n_rows: Float[Array, ""]) -> Bool[Array, ""]:
    return 2 * jnp.isfinite(fit.params.alpha).sum() > n_rows


def score(fit: Fit, n_rows: Float[Array, ""]) -> Float[Array, ""]:
    """The log evidence less a nat for each fitted α, or two once the fit nears interpolation.

    Each kept basis has its α tuned to the data, so the bare evidence rises with their number even
    on pure noise, all the way to a kernel that is a spike.
    """
    kept = jnp.isfinite(fit.params.alpha).sum()
    return fit.info.objective - (kept * (1 + interpolates(fit, n_rows))).astype(n_rows.dtype)


def search_width(
    fit_at: Callable[[Exponents], Fit],
    ladder: Ladder,
    n_rows: Float[Array, ""],
    n_columns: int,
    refine: Callable[[Trial], Exponents] | None = None,
) -> Trial:
    """Climb two rungs at a time from the widest kernel, then try the two beside the best.

    After that, `refine` proposes widths for as long as they score better. One loop holds all the
    stages so that the solver is compiled once.
    """

    def try_next(search: _Search) -> _Search:
        best, exponents, stage = search
        fit = fit_at(exponents)
        trial, rung = Trial(fit, exponents, score(fit, n_rows)), exponents[0]
        climbing = stage == _CLIMBING
        wins = (climbing & (rung == ladder.lowest)) | (trial.score > best.score)
        # A trial that ran out of slots is unjudged: it is worth more of them if next to the best.
        full = fit.info.status == Status.SLOTS_FULL
        wins |= full & (~climbing | (rung <= best.exponents[0] + 2))
        best = jax.tree.map(lambda new, old: jnp.where(wins, new, old), trial, best)

        lost = ~(trial.score > best.score - PATIENCE) | interpolates(fit, n_rows) | full
        stage = jnp.select(
            [
                (best.fit.info.status > Status.NOISE_UNDETERMINED) | (ladder[0] == ladder[1]),
                climbing & ~lost & (rung + 2 <= ladder.highest),
                (stage == _BELOW_BEST) & wins,
                (stage >= _REFINING) & ~wins,
            ],
            [_DONE, _CLIMBING, _REFINING, _DONE],
            stage + 1,
        ).astype(stage.dtype)
        beside = best.exponents + jnp.where(stage == _BELOW_BEST, -1, 1)
        upcoming = jnp.where(stage == _CLIMBING, exponents + 2, beside)
        if refine is None:
            return _Search(best, upcoming, jnp.where(stage < _REFINING, stage, _DONE))
        refining = (stage >= _REFINING) & (stage < _DONE)
        return _Search(best, lax.cond(refining, refine, lambda _: upcoming, best), stage)

    lowest = jnp.full(n_columns, ladder.lowest, n_rows.dtype)
    fit_at = jax.jit(fit_at)  # so that taking its shape does not trace it a second time
    blank = jax.tree.map(jnp.zeros_like, fit_at.eval_shape(lowest))
    start = _Search(Trial(blank, lowest, jnp.zeros_like(n_rows)), lowest, jnp.int32(_CLIMBING))
    return lax.while_loop(lambda search: search.stage < _DONE, try_next, start).best
