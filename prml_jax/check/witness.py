"""The witness: optax's L-BFGS climbs the objective from around each candidate.

`verdict` judges a candidate by its gradient and Hessian, and this is an independent check on that.
It uses values and gradients only, so it sees what a Hessian cannot: an inflection, a spike, or a
gradient that is not the objective's own. optax proposes the directions and the line search runs on
the host, which spares compiling the objective again.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from prml_jax.check.ascent import walk
from prml_jax.check.layout import Rows, Vector
from prml_jax.check.newton import Expansion
from prml_jax.check.programs import finish
from prml_jax.check.surface import Surface, arithmetic

_RADII = (1e-2, 1e-4, 1e-6)  # of the reach; a start that misses the hill is retried nearer
_STARTS = 3  # two near ones on opposite sides, and one far
_STEPS = 100
_BACKTRACKS = 12
_MEMBERS_AT_ONCE = 32


class Testimony(NamedTuple):
    value: float  # the best that a near start reached without crossing to another optimum
    objection: str | None
    move: Vector  # from the candidate to where the witness objects
    better: tuple[float, Vector] | None  # a higher optimum elsewhere


def testify(
    surface: Surface, candidates: Sequence[Expansion], allowances: Sequence[float]
) -> list[Testimony]:
    """Hear the witness on each candidate. Values within its allowance count as the same."""
    many = len(surface.candidates.points) > 1 and surface.layout.size <= 1024
    group = _MEMBERS_AT_ONCE if many else 1
    testimonies: dict[int, Testimony] = {}
    pending = list(range(len(candidates)))
    for radius in _RADII:
        for first in range(0, len(pending), group):
            chosen = pending[first : first + group]
            origins = [candidates[i] for i in chosen for _ in range(_STARTS)]
            starts = np.concatenate([_starts(candidates[i], radius) for i in chosen])
            slack = np.repeat([allowances[i] for i in chosen], _STARTS)
            climbs = _climb(surface, origins, starts, slack, group * _STARTS)
            for k, i in enumerate(chosen):
                own = (part[k * _STARTS : (k + 1) * _STARTS] for part in climbs)
                testimonies[i] = _weigh(surface, candidates[i], allowances[i], *own)
        pending = [i for i in pending if testimonies[i].objection == "lower"]
    return [testimonies[i] for i in range(len(candidates))]


def _starts(candidate: Expansion, radius: float) -> Rows:
    random = np.random.default_rng(0)
    size = len(candidate.point)
    near = radius * candidate.reach * random.uniform(0.5, 1, size) * random.choice([-1, 1], size)
    far = np.minimum(candidate.reach, np.abs(candidate.point).max() or np.inf)
    return candidate.point + np.stack([near, -near, far * random.normal(size=size)])


def _weigh(
    surface: Surface,
    candidate: Expansion,
    allowance: float,
    first_values: Float[np.ndarray, " starts"],
    values: Float[np.ndarray, " starts"],
    ends: Rows,
) -> Testimony:
    gains, moves = values - candidate.value, ends - candidate.point
    higher = gains > allowance
    for start in np.flatnonzero(higher[:2]):
        if walk(surface, candidate, moves[start])[1] > allowance:
            return Testimony(float(values[start]), "higher", moves[start], None)
    best = int(values.argmax())
    better = (float(values[best]), ends[best]) if higher.any() else None

    near = int(np.where(higher, -np.inf, values)[:2].argmax())
    # L-BFGS crawls the last of the way on an ill-conditioned hill, so most of the way will do.
    shortfall = allowance + 0.1 * max(candidate.value - first_values[near], 0)
    returned = not higher[near] and np.isfinite(gains[near]) and gains[near] >= -shortfall
    return Testimony(float(values[near]), None if returned else "lower", moves[near], better)


def _climb(
    surface: Surface,
    origins: Sequence[Expansion],
    starts: Rows,
    slack: Float[np.ndarray, " rows"],
    capacity: int,
) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, " rows"], Rows]:
    """Projected L-BFGS from every start at once: the first values, the last, and the ends."""
    members = np.array([origin.member for origin in origins])
    centres = np.stack([origin.point for origin in origins])
    lower, upper = surface.candidates.lower[members], surface.candidates.upper[members]
    reach = np.stack([origin.reach for origin in origins])
    height = np.array([[o.share * np.max(o.reach / o.width) ** 2] for o in origins])

    points, gradients = centres.copy(), np.zeros_like(centres)
    values = np.full(len(points), -np.inf)

    def search(rows: np.ndarray, moves: Rows) -> None:
        """Shorten each row's move until it improves on that row's value."""
        for _ in range(_BACKTRACKS):
            trials = surface.feasible(members[rows], points[rows] + moves[rows])
            value, gradient, _ = surface.probe(members[rows], trials)
            good = (value > values[rows]) & np.isfinite(value) & ~np.isnan(gradient).any(axis=1)
            moved = rows[good]
            points[moved], values[moved], gradients[moved] = (
                x[good] for x in (trials, value, gradient)
            )
            rows = rows[~good]
            if not len(rows):
                return
            moves = moves / 4

    search(np.arange(len(points)), starts - centres)
    first_values, targets = values.copy(), np.array([origin.value for origin in origins])
    propose = _Proposer(surface, capacity)
    stalls = np.where(np.isfinite(values), 0, 2)
    stride = np.full((len(points), 1), _RADII[0])
    for _ in range(_STEPS):
        free = (np.where(gradients > 0, upper, lower) != points) & np.isfinite(gradients)
        slopes = np.where(free, gradients * reach / height, 0)
        steepest = np.abs(slopes).max(axis=1, keepdims=True)
        rows = np.flatnonzero((stalls < 2) & (steepest[:, 0] > 0))
        if not len(rows):
            break
        moves = propose((points - centres) / reach, slopes) * free
        # L-BFGS points downhill where the objective is convex, and can jam against a bound.
        trusted = (np.sum(moves * slopes, axis=1) > 0) & (stalls == 0)
        moves = np.where(trusted[:, None], moves, 2 * stride * slopes / steepest)
        before, previous = values.copy(), points.copy()
        search(rows, moves * reach)
        travelled = np.abs((points - previous) / reach).max(axis=1, keepdims=True)
        stride = np.where(travelled > 0, travelled, stride)
        # A climb from below ends when it is all but back, or is crawling where it cannot get back.
        deficit = np.maximum(targets - values, 0)
        stalls = np.where(values - before > slack / 100 + deficit / 1000, 0, stalls + 1)
        stalls[(deficit > 0) & (deficit < 1e-6 * (targets - first_values))] = 2
    return first_values, values, points


class _Proposer:
    """optax's L-BFGS directions, padded to a few shapes so that checks share the programs."""

    def __init__(self, surface: Surface, capacity: int) -> None:
        (n_members, size), x64 = surface.candidates.points.shape, surface.x64
        padded = next((bucket for bucket in (64, 256, 1024) if size <= bucket), size)
        self._buffer = np.zeros((2, capacity, padded), "f8" if x64 else "f4")
        self._x64 = x64
        hasty = n_members * padded < 10_000
        with arithmetic(x64):
            shapes, self._update = _lbfgs(capacity, padded, self._buffer.dtype, hasty)
        self._state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)

    def __call__(self, positions: Rows, slopes: Rows) -> Rows:
        rows, size = positions.shape
        self._buffer[:, :rows, :size] = positions, -slopes
        at, gradient = self._buffer.copy()
        with arithmetic(self._x64):
            descent, self._state = self._update(gradient, self._state, at)
        return -np.asarray(descent)[:rows, :size].astype(float)


@functools.lru_cache(maxsize=32)
def _lbfgs(
    capacity: int, size: int, dtype: np.dtype, hasty: bool
) -> tuple[Any, Callable[..., Any]]:
    import optax  # slow to import, and not needed with witness=False

    lbfgs = optax.scale_by_lbfgs(memory_size=10 if size <= 1024 else 4)
    rows = jax.ShapeDtypeStruct((capacity, size), dtype)
    state = jax.eval_shape(jax.vmap(lbfgs.init), rows)
    update = jax.jit(jax.vmap(lbfgs.update), donate_argnums=1)
    return state, finish(update.lower(rows, state, rows), hasty)
