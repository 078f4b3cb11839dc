"""A batch of parameter pytrees as rows of coordinates, with names, bounds and scales."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, PyTree

from prml_jax.check.constraints import Constraint, unconstrained

Vector = Float[np.ndarray, " entries"]
Rows = Float[np.ndarray, "rows entries"]
Mask = Bool[np.ndarray, " entries"]


class Leaf(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    start: int
    decode: Callable[[Any], Any]

    @property
    def entries(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


@dataclass(frozen=True)
class Layout:
    """All that a compiled program needs to know about the parameters."""

    structure: Any
    leaves: tuple[Leaf, ...]

    @property
    def size(self) -> int:
        return self.leaves[-1].entries.stop

    def params(self, point: Any) -> PyTree:
        """The user's pytree at a point, which may be a NumPy array or a tracer."""
        return self.structure.unflatten(
            leaf.decode(point[leaf.entries].reshape(leaf.shape).astype(leaf.dtype))
            for leaf in self.leaves
        )

    def largest(self, values: Vector) -> Float[np.ndarray, " leaves"]:
        return np.array([np.abs(values[leaf.entries]).max(initial=0.0) for leaf in self.leaves])

    def spread(self, by_leaf: np.ndarray) -> np.ndarray:
        return np.repeat(by_leaf, [math.prod(leaf.shape) for leaf in self.leaves])


class Candidates(NamedTuple):
    """The points to be judged, one row for each member of the batch."""

    layout: Layout
    points: Rows
    lower: Rows
    upper: Rows  # equal to `lower` where a coordinate is redundant
    scale: Rows  # NaN where the caller gave none
    violations: dict[int, dict[str, str]]  # member -> leaf -> what the leaf should have been


def leaf_name(path: tuple[Any, ...]) -> str:
    parts = (jax.tree_util.keystr((key,), simple=True) for key in path)
    name = "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in parts)
    return name.removeprefix(".") or "params"


def float_leaves(params: PyTree) -> list[tuple[str, np.ndarray]]:
    named = [
        (leaf_name(path), np.asarray(leaf)) for path, leaf in jax.tree.leaves_with_path(params)
    ]
    for name, leaf in named:
        if leaf.dtype not in (np.float32, np.float64):
            raise TypeError(
                f"parameter {name!r} has dtype {leaf.dtype}, but parameters must be float32 or "
                "float64; write 1.0 for 1, and keep what is not optimised out of the parameters"
            )
    return named


def flatten(params: PyTree, constraints: PyTree, scale: PyTree, rtol: float) -> Candidates:
    """Lay out parameters stacked along axis 0. Constraints must hold to within `rtol`."""
    leaves: list[Leaf] = []
    columns = []
    violations: dict[int, dict[str, str]] = {}
    for (name, stacked), constraint, size in zip(
        float_leaves(params),
        _one_for_each_leaf(constraints, params, "constraints"),
        _one_for_each_leaf(scale, params, "scale"),
        strict=True,
    ):
        constraint = _valid_constraint(constraint, name, stacked.shape[1:])
        values = stacked.astype(float)
        lower, upper = (_broadcast(x, values, f"bound of {name!r}") for x in constraint.limits())
        sizes = _broadcast(np.nan if size is None else size, values, f"scale of {name!r}")
        if size is not None and not np.all((sizes > 0) & np.isfinite(sizes)):
            raise ValueError(f"the scale of {name!r} must be positive and finite, but is {size}")

        eps = float(np.finfo(stacked.dtype).eps)
        finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
        for member in np.flatnonzero(~(finite & constraint.holds(values, max(rtol, 64 * eps)))):
            wanted = constraint.requirement if finite[member] else "finite"
            violations.setdefault(int(member), {})[name] = wanted

        point = constraint.encode(values, eps).astype(stacked.dtype).astype(float)
        redundant = constraint.redundant(values)
        lower, upper = (np.where(redundant, point, x).astype(stacked.dtype) for x in (lower, upper))
        columns.append((point, lower, upper, constraint.encode_scale(sizes)))
        start = leaves[-1].entries.stop if leaves else 0
        leaves.append(Leaf(name, stacked.shape[1:], stacked.dtype, start, constraint.decode))

    points, lowers, uppers, scales = (
        np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=float)
        for parts in zip(*columns, strict=True)
    )
    layout = Layout(jax.tree.structure(params), tuple(leaves))
    return Candidates(layout, points, lowers, uppers, scales, violations)


def _with_unlisted_keys(prefix: PyTree, params: PyTree) -> PyTree:
    """`prefix` with None for each key of a dictionary in `params` that it leaves out."""

    def children(tree: PyTree) -> tuple[list, Any]:
        return jax.tree.flatten(tree, is_leaf=lambda node: node is not tree)

    if isinstance(prefix, dict) and isinstance(params, dict) and prefix.keys() <= params.keys():
        prefix = children(params)[1].unflatten([None] * len(params)) | prefix
    (own, structure), (others, other_structure) = children(prefix), children(params)
    if structure != other_structure or jax.tree_util.treedef_is_leaf(structure):
        return prefix
    return structure.unflatten(map(_with_unlisted_keys, own, others))


def _one_for_each_leaf(prefix: PyTree, params: PyTree, argument: str) -> list[Any]:
    structure: Any
    prefix = _with_unlisted_keys(prefix, params)
    values, structure = jax.tree.flatten(prefix, is_leaf=lambda node: node is None)
    try:
        subtrees = structure.flatten_up_to(params)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{argument} must mirror the parameters, with None wherever it says nothing: "
            f"{structure} is not a prefix of {jax.tree.structure(params)}"
        ) from error
    return [x for x, tree in zip(values, subtrees, strict=True) for _ in jax.tree.leaves(tree)]


def _valid_constraint(constraint: Any, name: str, shape: tuple[int, ...]) -> Constraint:
    if constraint is None:
        return unconstrained
    if not isinstance(constraint, Constraint):
        raise TypeError(
            f"the constraint on {name!r} is {constraint!r}; use None, or positive, simplex, "
            "positive_definite or bounds(lower, upper) from prml_jax.check"
        )
    if not constraint.fits(shape):
        raise ValueError(f"{name!r} has shape {shape}, so it cannot be {constraint.requirement}")
    return constraint


def _broadcast(value: Any, stacked: np.ndarray, what: str) -> np.ndarray:
    try:
        return np.broadcast_to(np.asarray(value, float), stacked.shape)
    except ValueError as error:
        raise ValueError(
            f"the {what} must be numbers that broadcast to shape {stacked.shape[1:]}: got {value!r}"
        ) from error
