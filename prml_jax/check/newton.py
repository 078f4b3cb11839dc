"""The quadratic model of an objective at one point, and the Newton step to its top."""

from typing import NamedTuple

import numpy as np

from prml_jax.check.curvature import DENSE_LIMIT, Curvature, DenseCurvature, MatrixFreeCurvature
from prml_jax.check.layout import Mask, Rows, Vector
from prml_jax.check.surface import Surface

_NOISE_PROBES = 4
_NOISE_MARGIN = 8  # a slope must be this many times its measured rounding error to be believed
_ULPS = 16  # a closed form cannot be asked to land nearer than this
_ACTIVE_SET_ROUNDS = 4


class NotFiniteError(ArithmeticError):
    def __init__(self, quantity: str, entries: Mask) -> None:
        super().__init__(f"the {quantity} is not finite")
        self.entries = entries


class Expansion(NamedTuple):
    member: int
    point: Vector
    value: float
    gradient: Vector
    residual: Vector  # the step that each entry would take if the others stood still
    step: Vector
    gain: float  # what the step is expected to add to the value
    scale: Vector  # what an entry's error is relative to
    width: Vector  # a move this large costs the entry's share of the objective
    reach: Vector  # a substantial move, for searches
    share: float
    blur: Vector  # errors below this are lost in rounding
    gradient_noise: Vector
    value_noise: float
    constant: bool  # no entry has any slope or curvature
    solved: bool
    uphill: Vector | None  # a direction in which the objective curves upwards

    def is_within(self, rtol: float) -> bool:
        return bool(np.all(np.abs(self.step) <= rtol * self.scale))


def expand(surface: Surface, member: int, point: Vector, *, saddles: bool = False) -> Expansion:
    """Expand to second order at a feasible point. `saddles` also looks for upward curvature."""
    eps = surface.precision.eps
    lower, upper = surface.candidates.lower[member], surface.candidates.upper[member]
    flat = eps ** (2 / 3)
    typical = _typical(surface, point)
    value, gradient, movable, curved, curvature = _derivatives(surface, member, point, flat)
    stiffness = curvature.stiffness

    # The objective's size, shared among the entries, turns a curvature into a length. Both grow
    # with N and with the objective's units, so the length depends on neither.
    n_live = int(np.sum(curved | (gradient != 0))) or 1
    leverage = float(np.max(np.square(point * stiffness)))
    share = max(abs(value) / n_live, eps**2 * leverage) or 1.0
    width = np.where(curved, share**0.5 / stiffness, typical)
    if np.any(suspect := width > 100 * typical):
        width = np.where(
            suspect & _bends_by_rounding(surface, member, point, width), typical, width
        )
    unit = width / share**0.5
    _require_finite("curvature", unit, ~np.isfinite(unit))

    value_noise, gradient_noise = _rounding(surface, member, point, width, stiffness, movable)
    # The cap keeps a kink or a jump from passing as rounding.
    noise = np.clip(gradient_noise * unit, eps * share**0.5, 1e-4 * max(share, leverage) ** 0.5)
    noise *= _NOISE_MARGIN

    slope = np.where(movable, gradient * unit, 0)
    grain = _ULPS * eps * np.abs(point)
    value_noise = 32 * max(value_noise, eps * abs(value))
    value_noise += float(np.sum((grain * stiffness) ** 2))

    to_bound = np.where(gradient > 0, upper, lower) - point
    slides = (np.abs(slope) > noise) & (np.abs(to_bound) * stiffness**2 < np.abs(gradient))
    slides &= np.isfinite(to_bound)
    free = curved & ~slides
    # An entry on a coarse grid of floats (1e7 ± 1e-7) keeps a step that no value can take. Like
    # one against a bound it must stand still, or it would drag along the entries coupled with it.
    coarse = grain > eps**0.5 * width
    step, blur, solved = curvature.solve(slope, noise, free, unit)
    for _round in range(_ACTIVE_SET_ROUNDS):
        blocked = np.where(step > 0, upper, lower) == point
        blocked = (blocked | (coarse & (np.abs(step) * unit <= grain))) & (step != 0)
        if not blocked.any():
            break
        free = free & ~blocked
        step, _, solved = curvature.solve(slope, noise, free, unit)
    straight = ~curved & (np.abs(slope) > noise)
    step = np.where(slides, to_bound, np.where(straight, slope / flat, step) * unit)
    gain = float(np.sum(slope / unit * step * np.where(free, 0.5, 1)))
    step = np.clip(step, lower - point, upper - point)

    given = surface.candidates.scale[member]
    natural = np.maximum(np.abs(point), surface.precision.zero * width)
    # An exact fit leaves the objective no size, and so gives a zero entry no width.
    lost = 64 * blur * unit
    is_zero = (np.abs(point) <= lost) & ((point * stiffness) ** 2 <= eps * leverage)
    natural = np.where(is_zero, np.maximum(natural, lost / surface.precision.rtol), natural)
    reach = np.where(
        curved,
        np.maximum(width, np.minimum(typical, unit)),
        np.minimum(typical, np.where(gradient == 0, np.inf, share / np.abs(gradient))),
    )
    uphill = None
    if saddles and (curved & ~slides).any():
        lowest, direction = curvature.lowest(curved & ~slides, unit)
        if lowest < -flat:
            uphill = direction * unit / np.max(np.abs(direction * unit / reach))
    return Expansion(
        member=member,
        point=point,
        value=value,
        gradient=np.where(movable, gradient, 0),
        residual=np.clip(slope * unit, lower - point, upper - point),
        step=step,
        gain=gain,
        scale=np.where(np.isnan(given), natural, given),
        width=width,
        reach=reach,
        share=share,
        blur=blur * unit,
        gradient_noise=noise / unit,
        value_noise=value_noise,
        constant=not (curved.any() or gradient.any()),
        solved=solved,
        uphill=uphill,
    )


def _typical(surface: Surface, point: Vector) -> Vector:
    """A length for entries whose curvature offers none: their own size, or their leaf's."""
    of_leaf = surface.layout.spread(surface.layout.largest(point))
    return np.where(point != 0, np.abs(point), np.where(of_leaf != 0, of_leaf, 1))


def _derivatives(
    surface: Surface, member: int, point: Vector, flat: float
) -> tuple[float, Vector, Mask, Mask, Curvature]:
    lower, upper = surface.candidates.lower[member], surface.candidates.upper[member]
    first = surface.probe(member, point)
    value, gradient = float(first.value[0]), first.gradient[0]
    # The KKT conditions: an entry on a bound is right if its gradient points outwards.
    pinned = ((point <= lower) & (gradient < 0)) | ((point >= upper) & (gradient > 0))
    movable = ~pinned & (lower < upper)
    _require_finite("objective", value, ~np.isfinite(gradient))
    _require_finite("gradient", gradient[movable], movable & ~np.isfinite(gradient))

    def product(directions: Rows) -> Rows:
        rows = np.where(movable, -surface.probe(member, point, directions).hessian_product, 0)
        _require_finite("curvature", rows, np.asarray(~np.isfinite(rows).all(axis=0)))
        return rows

    # One random product finds the padding, which then costs nothing more.
    typical = _typical(surface, point)
    trial = np.random.default_rng(0).uniform(1, 2, (2, len(point))) * movable
    trial[1] *= typical
    curved = np.any(product(trial) != 0, axis=0)
    curvature: Curvature = (
        DenseCurvature(product, curved, flat)
        if curved.sum() <= DENSE_LIMIT
        else MatrixFreeCurvature(product, curved, flat, typical)
    )
    return value, np.where(lower < upper, gradient, 0), movable, curved, curvature


def _require_finite(quantity: str, values: float | np.ndarray, entries: Mask) -> None:
    if not np.all(np.isfinite(values)):
        raise NotFiniteError(quantity, entries)


def _bends_by_rounding(surface: Surface, member: int, point: Vector, width: Vector) -> Mask:
    """The entries whose curvature is only rounding error: a tiny move changes it altogether.

    Scaled up to order one like the rest, such a curvature would mask a real saddle.
    """
    random = np.random.default_rng(0)
    shape, eps = (_NOISE_PROBES, len(point)), surface.precision.eps
    moves = random.uniform(-1, 1, shape) * eps ** (2 / 3) * np.minimum(np.abs(point), width)
    directions = random.uniform(-1, 1, shape) * width
    here, there = (
        surface.probe(member, at, directions).hessian_product
        for at in (point, surface.feasible(member, point + moves))
    )
    return np.abs(there - here).max(axis=0) > 0.25 * np.abs(here).max(axis=0)


def _rounding(
    surface: Surface, member: int, point: Vector, width: Vector, stiffness: Vector, movable: Mask
) -> tuple[float, Vector]:
    """Measure the rounding error of the value and of the gradient.

    Over a small enough move the trapezoid rule is exact to below eps, so whatever it fails to
    explain is rounding. The value needs the longer moves, or it would not change at all.
    """
    eps, size = surface.precision.eps, np.abs(point)
    short = np.maximum(eps ** (2 / 3) * np.minimum(size, width), 4 * eps * size)
    long = eps ** (1 / 4) * np.minimum(size, 1 / stiffness)
    lengths = np.repeat([short, np.maximum(short, long)], _NOISE_PROBES, axis=0) * movable
    offsets = np.random.default_rng(0).uniform(-1, 1, lengths.shape) * lengths
    moved = surface.feasible(member, point + offsets)
    moves = moved - point
    here, there = surface.probe(member, point, moves), surface.probe(member, moved, moves)

    mean_slope = (here.gradient + there.gradient) / 2
    mean_slope += (here.hessian_product - there.hessian_product) / 12
    unexplained = there.value - np.sum(np.where(movable, mean_slope, 0) * moves, axis=1)
    unexplained = unexplained[np.isfinite(unexplained)]
    bend = (here.hessian_product + there.hessian_product) / 2
    error = (there.gradient - here.gradient - bend)[:_NOISE_PROBES]
    return (
        float(np.ptp(unexplained)) if len(unexplained) else 0.0,
        np.where(np.isfinite(error), np.abs(error), 0).max(axis=0),
    )
