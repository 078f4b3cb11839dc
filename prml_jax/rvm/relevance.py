"""A kernel width for each input column, by the gradient of the evidence (PRML 6.4.4)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from prml_jax.numerics import loops
from prml_jax.rvm.data import Params
from prml_jax.rvm.width import Exponents

STEPS = 30
LEARNING_RATE = 0.25
# A weak prior ties each exponent to their mean, with this deviation.
SPREAD = 4.0


def climb_widths(
    log_evidence: Callable[[Exponents, Params], Float[Array, ""]],
    params: Params,
    exponents: Exponents,
) -> Exponents:
    """Raise (7.85) in the widths, α and β together, with the relevance vectors held in place."""

    def loss(point: tuple[Exponents, Params]) -> Float[Array, ""]:
        exponents, log_factor = point
        evidence = log_evidence(exponents, params.times_exp(log_factor))
        return 0.5 * (((exponents - exponents.mean()) / SPREAD) ** 2).sum() - evidence

    optimiser = optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, STEPS), b1=0.7, b2=0.9)

    def step(carry: tuple, _: None) -> tuple[tuple, tuple[Exponents, Array]]:
        point, state = carry
        value, gradient = jax.value_and_grad(loss)(point)
        updates, state = optimiser.update(gradient, state)
        return (optax.apply_updates(point, updates), state), (point[0], value)

    start = exponents, jax.tree.map(jnp.zeros_like, params)
    _, (path, losses) = loops.scan(step, (start, optimiser.init(start)), length=STEPS)
    return path[jnp.nanargmin(losses)]
