"""The inverse Cholesky factor, in a form that cannot deadlock under vmap.

On CPU, jaxlib 0.10 hangs when as many batched LAPACK calls run at once as there are cores, and XLA
starts independent ones side by side. It strips optimisation barriers, and `custom_vmap` has no
reverse mode. So on that version the factorisation is a primitive that takes a batch in turn.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import jaxlib.version
from jax import lax
from jaxtyping import Array, Float

from prml_jax.numerics import full_precision

Matrices = Float[Array, "*batch K K"]


def _all_at_once(matrices: Matrices) -> Matrices:
    factor = lax.linalg.cholesky(matrices, symmetrize_input=False)
    identity = jnp.broadcast_to(jnp.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)
    return lax.linalg.triangular_solve(factor, identity, lower=True)


def _in_turn(matrices: Matrices) -> Matrices:
    return lax.map(_in_turn, matrices) if matrices.ndim > 2 else _all_at_once(matrices)


@full_precision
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
    primitive.def_impl(jax.jit(_in_turn))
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
    mlir.register_lowering(primitive, mlir.lower_fun(_in_turn, multiple_results=False), "cpu")
    return primitive.bind


inverse_cholesky = _as_primitive() if jaxlib.version.__version_info__ < (0, 11) else _all_at_once
