"""Make a traced program safe to run and to keep.

- Batched LAPACK calls become loops, for the reason given in `numerics.lapack`.
- Captured NumPy arrays become copies, for the reason given in `programs._compile`.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prml_jax.numerics.lapack import CAN_DEADLOCK, in_turn

# The primitives whose operands and results all start with the first operand's batch axes.
_LAPACK = {"cholesky", "eig", "eigh", "geqrf", "lu", "qr", "svd", "triangular_solve"}


def rewrite(value: Any) -> Any:
    """Rewrite a jaxpr, or the jaxprs within an equation's parameter. The rest is returned as is."""
    if isinstance(value, tuple):
        items = [rewrite(item) for item in value]
        return value if _same(items, value) else getattr(type(value), "_make", tuple)(items)
    if not hasattr(value, "eqns"):
        return value
    constants = getattr(value, "consts", ())
    copies = [jnp.array(np.array(x)) if isinstance(x, np.ndarray) else x for x in constants]
    if not _same(copies, constants):
        value = value.replace(consts=copies)
    # Before JAX 0.12, a jaxpr with constants is a wrapper around one without.
    if type(inner := getattr(value, "jaxpr", value)) is not type(value):
        rewritten = rewrite(inner)
        return value if rewritten is inner else value.replace(jaxpr=rewritten)
    equations = [_equation(equation) for equation in value.eqns]
    return value if _same(equations, value.eqns) else value.replace(eqns=equations)


def _same(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


def _equation(equation: Any) -> Any:
    batched = equation.primitive.name in _LAPACK and equation.invars[0].aval.ndim > 2
    if batched and CAN_DEADLOCK and jax.default_backend() == "cpu":
        return _as_loop(equation)
    params = {name: rewrite(value) for name, value in equation.params.items()}
    unchanged = _same(params.values(), equation.params.values())
    return equation if unchanged else equation.replace(params=params)


def _as_loop(equation: Any) -> Any:
    loop = functools.partial(in_turn, functools.partial(equation.primitive.bind, **equation.params))
    shapes = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in equation.invars]
    (call,) = jax.make_jaxpr(jax.jit(loop))(*shapes).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
