"""Is this one step of EM? Three properties, over many random problems."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from prml_jax.check.maximum import judge, prepare
from prml_jax.check.newton import NotFiniteError, expand
from prml_jax.check.programs import compiled
from prml_jax.check.report import LISTED, Page, Printable, Reports
from prml_jax.check.surface import Surface, arithmetic

# In the order of diagnosis: a wrong E-step or M-step also explains a fall in the likelihood.
PROPERTIES = {
    "fisher": "the gradients agree at the old parameters (Fisher's identity)",
    "maximum": "the M-step maximises the expectation",
    "ascent": "the likelihood does not fall",
}


class EMFailure(NamedTuple):
    property: str  # a key of PROPERTIES
    seed: int  # pass it with n_problems=1 to run this problem alone
    blamed: tuple[str, ...]
    detail: str


@dataclass(frozen=True, repr=False, eq=False)
class EMReport(Printable):
    """The verdict on an EM step."""

    seeds: Int[np.ndarray, " problems"]
    holds: dict[str, Bool[np.ndarray, " problems"]]  # by property
    failures: tuple[EMFailure, ...]  # for each property that failed, its first failing problem
    maxima: Reports  # the M-step's report on each problem

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def passed(self) -> Bool[np.ndarray, " problems"]:
        return np.all(list(self.holds.values()), axis=0)

    @property
    def blamed(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for failure in self.failures for name in failure.blamed))

    def _page(self) -> Page:
        total = len(self.seeds)
        table = [("property", "holds in")]
        table += [(PROPERTIES[key], f"{held.sum()} of {total}") for key, held in self.holds.items()]
        notes = []
        for failure in self.failures:
            culprits = f"; look at {', '.join(failure.blamed[:LISTED])}" if failure.blamed else ""
            notes.append(
                f"{failure.property}: {failure.detail}{culprits} "
                f"(reproduce with seed={failure.seed}, n_problems=1)"
            )
        if self.ok and self.maxima[0].precision == "float32":
            notes.append(
                f"float32 resolves relative errors down to {self.maxima[0].resolution:.0e}"
            )
        failed = f"FAILED: {np.sum(~self.passed)} of {total} problems"
        return Page(f"ok: an EM step on all {total} problems" if self.ok else failed, table, notes)


def check_em_step(
    log_likelihood: Callable[[PyTree, PyTree], Any],
    expected_log_likelihood: Callable[[PyTree, PyTree, PyTree], Any],
    e_step: Callable[[PyTree, PyTree], PyTree],
    m_step: Callable[[PyTree, PyTree], PyTree],
    problem: Callable[[PRNGKeyArray], tuple[PyTree, PyTree]],
    *,
    n_problems: int = 16,
    seed: int = 0,
    constraints: PyTree = None,
    scale: PyTree = None,
    rtol: float | None = None,
    witness: bool = True,
    x64: bool = True,
) -> EMReport:
    """Check an E-step and an M-step against the two objectives that they are derived from.

    Args:
        log_likelihood: `(params, data) -> scalar`, with the latent variables marginalised.
        expected_log_likelihood: `(new, stats, data) -> scalar`, the M-step's objective.
        e_step: `(params, data) -> stats`.
        m_step: `(stats, data) -> new`, with the structure of `params`.
        problem: `key -> (params, data)`, traceable. The parameters should not be an optimum.
        n_problems: how many problems to draw. Problem i gets `jax.random.key(seed + i)`.
        seed: the first problem's seed.
        constraints, scale, rtol, witness: as in `check_maximum`.
        x64: whether to draw and solve the problems with float64 enabled.
    """
    if not isinstance(n_problems, int | np.integer) or n_problems < 1:
        raise ValueError(f"n_problems must be a positive integer, but is {n_problems!r}")
    if not isinstance(seed, int | np.integer) or not 0 <= seed <= 2**32 - n_problems:
        raise ValueError(f"seed must be an integer from 0 to 2**32 - n_problems, but is {seed!r}")
    seeds = seed + np.arange(n_problems)
    with arithmetic(x64):
        arguments = (seeds.astype(np.uint32),)
        run = compiled(_step_program, problem, e_step, m_step, like=arguments)
        old, data, stats, new = jax.device_get(run(*arguments))
        expected = functools.partial(_with_statistics, expected_log_likelihood)
        at_new = prepare(expected, new, (stats, data), constraints, scale, rtol)
        at_old = prepare(expected, old, (stats, data), constraints, scale, rtol)
        likelihood = prepare(log_likelihood, old, data, constraints, None, rtol, curvature=False)
    for member, wanted in at_old.candidates.violations.items():
        name, what = next(iter(wanted.items()))
        raise ValueError(f"problem drew a {name!r} that is not {what}, at seed {seeds[member]}")

    maxima = judge(at_new, rtol, None, witness)
    with np.errstate(all="ignore"):
        fisher = [_fisher(likelihood, at_old, member, rtol) for member in range(n_problems)]
        falls = _falls(likelihood, at_old, at_new)
    holds = {
        "fisher": np.array([mismatch is None for mismatch in fisher]),
        "maximum": maxima.passed,
        "ascent": falls == 0,
    }

    def explain(name: str, member: int) -> tuple[tuple[str, ...], str]:
        if name == "fisher" and (mismatch := fisher[member]):
            return mismatch
        report = maxima[member]
        if name == "maximum":
            distance = f", off by {report.distance:.1e}" if report.optimum is not None else ""
            return report.blamed, f"the M-step's result fails: {report.reason}{distance}"
        change = "is not finite" if np.isnan(falls[member]) else f"falls by {falls[member]:.3g}"
        return report.blamed, f"the log-likelihood {change}"

    failures = tuple(
        EMFailure(name, int(seeds[held.argmin()]), *explain(name, int(held.argmin())))
        for name, held in holds.items()
        if not held.all()
    )
    return EMReport(seeds, holds, failures, maxima)


def _step_program(
    problem: Callable[..., Any], e_step: Callable[..., Any], m_step: Callable[..., Any]
) -> Callable[..., Any]:
    def step(seed: Int[Array, ""]) -> tuple[PyTree, ...]:
        drawn = problem(jax.random.key(seed))
        if not isinstance(drawn, tuple | list) or len(drawn) != 2:
            raise TypeError(f"problem must return (params, data), not {jax.tree.structure(drawn)}")
        old, data = drawn
        stats = e_step(old, data)
        new = m_step(stats, data)
        before, after = (jax.tree.map(np.shape, params) for params in (old, new))
        if jax.tree.flatten(before) != jax.tree.flatten(after):
            raise ValueError(f"m_step must return parameters shaped like {before}, not {after}")
        return old, data, stats, new

    # Unlike vmap, a loop gives a problem the same rounding alone as among others.
    return functools.partial(jax.lax.map, step)


def _with_statistics(expected: Callable[..., Any], params: PyTree, both: PyTree) -> Any:
    return expected(params, *both)


def _fisher(
    likelihood: Surface, expectation: Surface, member: int, rtol: float | None
) -> tuple[tuple[str, ...], str] | None:
    """The leaves in which the two gradients differ and by how much, or None if they agree."""
    layout, candidates = expectation.layout, expectation.candidates
    point = candidates.points[member]
    try:
        here = expand(expectation, member, point)
    except NotFiniteError as error:
        return (), f"in the expectation at the old parameters, {error}"
    ours, theirs = (
        surface.probe(member, point).gradient[0] for surface in (expectation, likelihood)
    )
    # A gradient may be zero by chance, so it is also compared with its size one width away.
    size = np.abs(ours) + here.share / here.width
    excess = np.maximum(np.abs(ours - theirs) - here.gradient_noise, 0) / size
    excess[(candidates.lower[member] == candidates.upper[member]) | (ours == theirs)] = 0
    errors = layout.largest(np.where(np.isnan(excess), np.inf, excess))
    tolerance = rtol or max(likelihood.precision.rtol, expectation.precision.rtol)
    blamed = tuple(layout.leaves[i].name for i in np.argsort(-errors) if errors[i] > tolerance)
    detail = f"the gradients differ by {errors.max():.1e}, so the E-step or an objective is wrong"
    return (blamed, detail) if blamed else None


def _falls(likelihood: Surface, at_old: Surface, at_new: Surface) -> np.ndarray:
    """How far each log-likelihood falls: zero if by no more than rounding, NaN if not finite."""
    members = np.arange(len(at_old.candidates.points))
    before, after = (likelihood.probe(members, s.candidates.points).value for s in (at_old, at_new))
    # The likelihood can be near zero by cancellation; the expectation is made of like terms.
    size = np.abs(before) + np.nan_to_num(
        np.abs(at_old.probe(members, at_old.candidates.points)[0])
    )
    fall = before - after
    rounding = 256 * max(likelihood.precision.eps, at_new.precision.eps) * size
    return np.where(np.isfinite(fall), np.where(fall > rounding, fall, 0), np.nan)
