"""Weigh the evidence on each candidate, and explain the outcome on demand."""

from dataclasses import dataclass

import numpy as np

from prml_jax.check.ascent import ascend, leaves_along, locate, walk
from prml_jax.check.layout import Vector
from prml_jax.check.newton import Expansion, NotFiniteError, expand
from prml_jax.check.report import BetterOptimum, LeafReport, Report
from prml_jax.check.surface import FLOAT32, Surface
from prml_jax.check.witness import Testimony


@dataclass
class Verdict:
    surface: Surface
    member: int
    rtol: float
    gap: float | None
    failure: str | None = None
    reason: str = "a maximum"
    blamed: tuple[int, ...] = ()
    expansion: Expansion | None = None
    allowance: float = 0.0  # a gain up to this is no evidence against the candidate
    testimony: Testimony | None = None

    def examine(self) -> None:
        """Apply the first- and second-order conditions."""
        surface, layout = self.surface, self.surface.layout
        if wanted := surface.candidates.violations.get(self.member):
            self._fail(
                "not finite" if "finite" in wanted.values() else "infeasible",
                " and ".join(f"{name} is not {what}" for name, what in wanted.items()),
                [index for index, leaf in enumerate(layout.leaves) if leaf.name in wanted],
            )
            return
        try:
            point = surface.candidates.points[self.member]
            self.expansion = here = expand(surface, self.member, point, saddles=True)
        except NotFiniteError as error:
            self._fail("not finite", str(error), leaves_along(layout, error.entries * 1.0))
            return

        self.allowance = here.value_noise + (self.gap or 0.0)
        if here.is_within(self.rtol):
            self.allowance += 4 * here.gain
        elif self._within_gap(here):
            self.reason = f"within {self.gap:.3g} of a maximum"
        else:
            beyond = "" if self.gap is None else f": more than {self.gap:.3g} is left to gain"
            self._fail("not stationary", f"not at a maximum{beyond}", [])
            return

        # A flat direction bends slightly either way at an inexact optimum, and a bound may forbid
        # the way up. So upward curvature counts only if the objective really rises along it.
        if here.uphill is not None:
            rise = max(walk(surface, here, sign * here.uphill)[1] for sign in (1, -1))
            if rise > self.allowance:
                reason = "a saddle or a minimum: the objective curves upwards"
                self._fail("saddle", reason, leaves_along(layout, here.uphill / here.reach))

    def hear(self, testimony: Testimony) -> None:
        assert self.expansion is not None
        self.testimony = testimony
        if testimony.objection:
            margin = abs(testimony.value - self.expansion.value)
            self._fail(
                "witness",
                f"L-BFGS, started nearby, ends {margin:.3g} {testimony.objection}",
                leaves_along(self.surface.layout, testimony.move / self.expansion.reach),
            )

    def _fail(self, failure: str, reason: str, blamed: list[int]) -> None:
        self.failure, self.reason, self.blamed = failure, reason, tuple(blamed)

    def _accepts(self, here: Expansion) -> bool:
        return here.is_within(self.rtol) or (self.gap is not None and here.gain <= self.gap)

    def _within_gap(self, here: Expansion) -> bool:
        if self.gap is None:
            return False
        if here.gain <= self.gap:
            return True
        # The quadratic model overstates the gain along a direction that is nearly flat.
        top = ascend(self.surface, here, self.rtol)
        gain = max(top.value - here.value, 0.0) + top.gain
        if gain <= self.gap and top.value > here.value + here.value_noise:
            self.expansion = here._replace(gain=gain, step=top.point - here.point)
            return True
        return False

    def report(self) -> Report:
        layout, here, testimony = self.surface.layout, self.expansion, self.testimony
        blamed, optimum = self.blamed, None
        figures = np.full((4, len(layout.leaves)), np.nan)
        if here is not None:
            top = here.point + here.step
            if self.failure == "not stationary":
                top, at_fault = locate(self.surface, here, self.rtol, self._accepts)
                blamed = tuple(at_fault)
            if self.failure in (None, "not stationary"):
                optimum = layout.params(top)
            figures = self._figures(here, top)
        better = testimony.better if testimony else None
        return Report(
            failure=self.failure,
            reason=self.reason,
            leaves=tuple(
                LeafReport._make([leaf.name, *figures[:, index].tolist(), index in blamed])
                for index, leaf in enumerate(layout.leaves)
            ),
            blamed=tuple(layout.leaves[index].name for index in blamed),
            value=here.value if here else np.nan,
            gain=here.gain if here else np.nan,
            optimum=optimum,
            witness_value=testimony.value if testimony else None,
            better_optimum=BetterOptimum(better[0], layout.params(better[1])) if better else None,
            precision=self.surface.precision.name,
            notes=tuple(self._notes(here, float(figures[3].max()))) if here else (),
        )

    def _figures(self, here: Expansion, top: Vector) -> np.ndarray:
        given = ~np.isnan(self.surface.candidates.scale[self.member])
        distance = (top - here.point) / np.where(
            given, here.scale, np.maximum(here.scale, abs(top))
        )
        resolution = np.maximum(self.rtol, here.blur / here.scale)
        columns = (here.gradient, here.residual / here.scale, distance, resolution)
        return np.array([self.surface.layout.largest(column) for column in columns])

    def _notes(self, here: Expansion, resolution: float) -> list[str]:
        summary = f"objective {here.value:.12g}, with {here.gain:.2g} left to gain"
        if self.testimony:
            summary += f"; L-BFGS reached {self.testimony.value:.12g}"
        notes = [summary]
        if self.surface.precision is FLOAT32:
            notes.append(
                f"float32 resolves relative errors down to {resolution:.0e} only; "
                "use float64 for a sharper verdict"
            )
        elif resolution > 10 * self.rtol:
            notes.append(f"rounding hides relative errors below {resolution:.0e}")
        if not here.solved:
            notes.append("conjugate gradients did not converge, so the distances may be larger")
        if here.constant:
            notes.append("the objective has no slope or curvature in any parameter here")
        if self.testimony and self.testimony.better:
            margin = self.testimony.better[0] - here.value
            notes.append(f"a better optimum, higher by {margin:.3g}, lies further away")
        return notes
