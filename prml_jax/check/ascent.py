"""Walk uphill from a candidate, to confirm that it is wrong and to find which leaves are."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from prml_jax.check.curvature import DENSE_LIMIT
from prml_jax.check.layout import Layout, Vector
from prml_jax.check.newton import Expansion, NotFiniteError, expand
from prml_jax.check.surface import Surface

_SEGMENT = np.concatenate([2.0 ** np.arange(-24, -4), np.linspace(1 / 16, 1, 16)])
_NEWTON_LENGTHS = np.concatenate([4.0 ** np.arange(-20, -1), 2.0 ** np.arange(-3, 11)])
_REPAIRS = 4


def walk(
    surface: Surface, start: Expansion, move: Vector, lengths: Float[np.ndarray, " n"] = _SEGMENT
) -> tuple[Vector, float]:
    """The best point on a line before the objective first dips, and its gain.

    What lies beyond a dip belongs to another optimum and says nothing against this one.
    """
    lengths = np.append(0, lengths)
    points = surface.feasible(start.member, start.point + lengths[:, None] * move)
    gains = surface.probe(start.member, points).value - start.value
    rising = gains >= np.maximum.accumulate(gains) - start.value_noise
    gains = np.where(np.logical_and.accumulate(rising), gains, -np.inf)
    # Where rounding hides the differences, trust the whole move over a fraction or a multiple.
    whole = int(np.searchsorted(lengths, 1))
    best = whole if gains[whole] >= gains.max() - start.value_noise else int(gains.argmax())
    return points[best], float(gains[best])


def ascend(surface: Surface, start: Expansion, rtol: float) -> Expansion:
    """Newton's method with a line search, up to the top of the hill that `start` is on."""
    here = start
    for _ in range(40 if surface.layout.size <= DENSE_LIMIT else 8):
        if here.is_within(rtol / 100):
            break
        point, _ = walk(surface, here, here.step, _NEWTON_LENGTHS)
        if np.array_equal(point, here.point):
            break
        try:
            here = expand(surface, here.member, point)
        except NotFiniteError:
            return here._replace(point=point, step=np.zeros_like(point))
    return here


def locate(
    surface: Surface, start: Expansion, rtol: float, accepts: Callable[[Expansion], bool]
) -> tuple[Vector, list[int]]:
    """The nearby optimum and the leaves that must change to reach it, worst first.

    One Newton step already tells a wrong leaf from one that is merely coupled with it, but only to
    first order, and a longer climb drifts along flat directions. So the blame goes to the fewest
    leaves whose replacement by their values at the top is enough.
    """
    layout = surface.layout
    top = ascend(surface, start, rtol)
    move = top.point - start.point
    if not (np.all(np.isfinite(move)) and np.any(np.abs(move) > rtol * start.scale)):
        move = start.step
    is_off = layout.largest(move / np.maximum(rtol * start.scale, 4 * start.blur)) > 1
    if not is_off.any():
        is_off = layout.largest(move / start.scale) > rtol
    suspects = [leaf for leaf in _by_size(layout, move / start.width) if is_off[leaf]]

    repairs = [[leaf] for leaf in suspects[:_REPAIRS]]
    repairs += [suspects[:count] for count in range(2, _REPAIRS + 1)]
    for leaves in repairs:
        if len(leaves) >= len(suspects):
            break
        replaced = layout.spread(np.isin(np.arange(len(layout.leaves)), leaves))
        try:
            repaired = expand(surface, start.member, np.where(replaced, top.point, start.point))
        except NotFiniteError:
            continue
        if accepts(repaired):
            return repaired.point + repaired.step, leaves
    return start.point + move, suspects


def leaves_along(layout: Layout, direction: Vector) -> list[int]:
    """The leaves that take a real part in a unit-free direction, the largest part first."""
    sizes = layout.largest(direction)
    return [leaf for leaf in _by_size(layout, direction) if sizes[leaf] > 0.2 * sizes.max()]


def _by_size(layout: Layout, direction: Vector) -> list[int]:
    return np.argsort(-layout.largest(direction), kind="stable").tolist()
