"""What can be claimed of a formula's result. Problems and results are stacked along axis 0."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from prml_jax.check.layout import leaf_name
from prml_jax.check.maximum import check_maxima
from prml_jax.check.programs import compiled
from prml_jax.check.surface import FLOAT64, arithmetic


class Finding(NamedTuple):
    ok: bool
    error: float  # relative, in the worst leaf of the worst problem
    blamed: tuple[str, ...]


def evaluate(function: Callable[..., PyTree], problems: tuple[PyTree, ...]) -> PyTree:
    """`function(*problem)` for each problem, in float64."""
    with arithmetic(True):
        return jax.device_get(compiled(_for_each, function, like=problems)(*problems))


def _for_each(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    return lambda *problems: jax.lax.map(lambda problem: function(*problem), problems)


def _unpacked(objective: Callable[..., Any], result: PyTree, problem: tuple[PyTree, ...]) -> Any:
    return objective(result, *problem)


class Maximises(NamedTuple):
    """The result passes `check_maximum` on `objective(result, *problem)`."""

    description: str
    objective: Callable[..., Any]
    constraints: PyTree = None

    def __str__(self) -> str:
        return f"maximises {self.description}"

    def judge(self, results: PyTree, problems: tuple[PyTree, ...]) -> Finding:
        objective = functools.partial(_unpacked, self.objective)
        reports = check_maxima(objective, results, problems, constraints=self.constraints)
        blamed = dict.fromkeys(name for report in reports for name in report.blamed)
        error = np.max([report.distance for report in reports])
        return Finding(reports.ok, float(error), tuple(blamed))


class Equals(NamedTuple):
    """Each leaf equals that of `reference(*problem)`, to within `rtol` of its largest entry."""

    description: str
    reference: Callable[..., PyTree]
    rtol: float = FLOAT64.rtol

    def __str__(self) -> str:
        return f"equals {self.description}"

    def judge(self, results: PyTree, problems: tuple[PyTree, ...]) -> Finding:
        by_leaf = jax.tree.map(_relative_error, results, evaluate(self.reference, problems))
        errors = {leaf_name(path): error for path, error in jax.tree.leaves_with_path(by_leaf)}
        blamed = tuple(name for name, error in errors.items() if not error <= self.rtol)
        return Finding(not blamed, float(np.max(list(errors.values()))), blamed)


def _relative_error(ours: np.ndarray, reference: np.ndarray) -> float:
    if ours.shape != reference.shape:
        raise ValueError(
            f"the formula gives shape {ours.shape[1:]} and the reference {reference.shape[1:]}"
        )
    within = tuple(range(1, ours.ndim))
    size = np.maximum(np.abs(reference).max(within), np.finfo(float).tiny)
    with np.errstate(all="ignore"):
        return float(np.max(np.abs(ours - reference).max(within) / size))
