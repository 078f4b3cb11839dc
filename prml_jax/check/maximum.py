"""Is this the maximiser? For one candidate, or for a batch."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, PyTree

from prml_jax.check.layout import flatten, float_leaves, leaf_name
from prml_jax.check.report import Report, Reports
from prml_jax.check.surface import FLOAT32, FLOAT64, Objective, Surface
from prml_jax.check.verdict import Verdict
from prml_jax.check.witness import testify


def check_maximum(
    objective: Callable[[PyTree], Any],
    params: PyTree,
    *,
    constraints: PyTree = None,
    scale: PyTree = None,
    rtol: float | None = None,
    gap: float | None = None,
    witness: bool = True,
) -> Report:
    """Judge whether `params` is a local maximum of `objective`, and if not, which leaf is wrong.

    Args:
        objective: a twice differentiable JAX function from `params` to a scalar.
        params: any pytree of float32 or float64 arrays. Float64 is judged in float64, whatever
            JAX's global setting.
        constraints: a prefix of `params` whose leaves are None, `positive`, `simplex`,
            `positive_definite` or `bounds(lower, upper)`. The optimum may lie on the boundary.
        scale: a prefix of `params` that gives the sizes to which errors are relative. By default
            an entry's own size, or for an entry near zero a length taken from the curvature.
        rtol: the largest relative error that passes: 1e-7 in float64 and 1e-3 in float32.
        gap: for an iterative fit, the most that the objective may still be able to gain, in its
            own units. A candidate that misses `rtol` then passes if it is within `gap`.
        witness: whether L-BFGS, started nearby, must also reach the same value.
    """
    _require_concrete(params)
    return check_maxima(
        functools.partial(_without_data, objective),
        jax.tree.map(lambda leaf: np.asarray(leaf)[None], params),
        None,
        constraints=constraints,
        scale=scale,
        rtol=rtol,
        gap=gap,
        witness=witness,
    )[0]


def check_maxima(
    objective: Objective,
    params: PyTree,
    data: PyTree,
    *,
    constraints: PyTree = None,
    scale: PyTree = None,
    rtol: float | None = None,
    gap: ArrayLike | None = None,
    witness: bool = True,
) -> Reports:
    """`check_maximum` of `objective(params[i], data[i])` for each i, with one compiled program.

    Every leaf of `params` and `data` is stacked along axis 0. `gap` is one number, or one for each
    member. Entries that the objective ignores, such as padding, pass.
    """
    surface = prepare(objective, params, data, constraints, scale, rtol)
    return judge(surface, rtol, gap, witness)


def prepare(
    objective: Objective,
    params: PyTree,
    data: PyTree,
    constraints: PyTree,
    scale: PyTree,
    rtol: float | None,
    *,
    curvature: bool = True,
) -> Surface:
    """Validate a batch and compile its objective."""
    if rtol is not None and not 0 < rtol < 1:
        raise ValueError(f"rtol must lie between 0 and 1, but is {rtol}")
    _require_concrete((params, data))
    data = jax.tree.map(np.asarray, data)
    leaves = float_leaves(params)
    if not any(leaf.size for _, leaf in leaves):
        raise ValueError("there is nothing to check: params holds no numbers")
    named_data = [(f"data {leaf_name(path)}", x) for path, x in jax.tree.leaves_with_path(data)]
    first_name, first = leaves[0]
    for name, leaf in leaves + named_data:
        if leaf.ndim == 0 or len(leaf) != len(first):
            raise ValueError(
                "params and data must be stacked along axis 0, one row for each member, but "
                f"{first_name!r} has shape {first.shape} and {name!r} has shape {leaf.shape}"
            )
    single = any(leaf.dtype == np.float32 for _, leaf in leaves)
    with np.errstate(all="ignore"):
        candidates = flatten(
            params, constraints, scale, rtol or (FLOAT32 if single else FLOAT64).rtol
        )
    return Surface(objective, candidates, data, curvature=curvature)


def judge(surface: Surface, rtol: float | None, gap: ArrayLike | None, witness: bool) -> Reports:
    verdicts = [
        Verdict(surface, member, rtol or surface.precision.rtol, own_gap)
        for member, own_gap in enumerate(_gaps(gap, len(surface.candidates.points)))
    ]
    # Searches step outside the objective's domain on purpose; what is not finite is handled.
    with np.errstate(all="ignore"):
        for verdict in verdicts:
            verdict.examine()
        standing = [verdict for verdict in verdicts if witness and verdict.failure is None]
        expansions = [verdict.expansion for verdict in standing if verdict.expansion]
        testimonies = testify(surface, expansions, [verdict.allowance for verdict in standing])
        for verdict, testimony in zip(standing, testimonies, strict=True):
            verdict.hear(testimony)

    @np.errstate(all="ignore")
    def report(member: int) -> Report:
        return verdicts[member].report()

    return Reports([verdict.failure for verdict in verdicts], report)


def _gaps(gap: ArrayLike | None, n_members: int) -> list[float | None]:
    if gap is None:
        return [None] * n_members
    gaps = np.asarray(gap, float)
    if gaps.shape not in ((), (n_members,)):
        raise ValueError(
            f"gap must be one number or one for each of {n_members} members, "
            f"but has shape {gaps.shape}"
        )
    if not np.all(np.isfinite(gaps) & (gaps >= 0)):
        raise ValueError(f"gap must be finite and non-negative, but is {gap}")
    return np.broadcast_to(gaps, n_members).tolist()


def _without_data(objective: Callable[[PyTree], Any], params: PyTree, data: None) -> Any:
    return objective(params)


def _require_concrete(tree: PyTree) -> None:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree)):
        raise TypeError(
            "a check cannot run under jit, vmap or grad; to check a batch, call check_maxima"
        )
