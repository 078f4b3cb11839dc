"""Keeping batched LAPACK calls from deadlocking jaxlib 0.10 on a CPU.

It hangs when as many of them run at once as there are cores, and XLA starts independent ones side
by side. So on that version a batch is factorised one matrix after another. Our inverse Cholesky
factor is a primitive that does so under anyone's `vmap`, since XLA strips optimisation barriers and
`custom_vmap` has no reverse mode. The checks put their users' calls through `in_turn`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib.version
from jax import lax
from jaxtyping import Array, Float

from prml_jax.numerics.tracing import on_any_device

CAN_DEADLOCK = jaxlib.version.__version_info__ < (0, 11)
Matrices = Float[Array, "*batch K K"]


def _all_at_once(matrices: Matrices) -> Matrices:
    factor = lax.linalg.cholesky(matrices, symmetrize_input=False)
    identity = jnp.broadcast_to(jnp.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)
    return lax.linalg.triangular_solve(factor, identity, lower=True)


def in_turn(function: Callable[..., Any], *stacks: Array) -> Any:
    """`function` of each matrix in the first stack, and of what goes with it in the others."""
    if stacks[0].ndim <= 2:
        return function(*stacks)
    return lax.map(lambda each: in_turn(function, *each), stacks)


def _one_by_one(matrices: Matrices) -> Matrices:
    return in_turn(_all_at_once, matrices)


@on_any_device
def _tangent(change: Matrices, root: Matrices) -> Matrices:
    """RARᵀ = I and dR R⁻¹ is lower triangular, so dR R⁻¹ is minus the lower half of R dA Rᵀ."""
    whitened = root @ change @ root.mT
    lower_half = jnp.tril(1 - jnp.eye(root.shape[-1], dtype=root.dtype) / 2)
    return -(whitened * lower_half) @ root


def _as_primitive() -> Callable[[Matrices], Matrices]:
    # These interfaces change between releases, so only the release that needs them imports them.
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir

    primitive = Primitive("inverse_cholesky")
    primitive.def_impl(jax.jit(_one_by_one))
    primitive.def_abstract_eval(lambda matrices: matrices)
    ad.primitive_jvps[primitive] = lambda primals, tangents: (
        root := primitive.bind(*primals),
        _tangent(tangents[0], root),
    )
    batching.primitive_batchers[primitive] = lambda operands, axes: (
        primitive.bind(jnp.moveaxis(operands[0], axes[0], 0)),
        0,
    )
    mlir.register_lowering(primitive, mlir.lower_fun(_all_at_once, multiple_results=False))
    mlir.register_lowering(primitive, mlir.lower_fun(_one_by_one, multiple_results=False), "cpu")
    return primitive.bind


inverse_cholesky = _as_primitive() if CAN_DEADLOCK else _all_at_once
