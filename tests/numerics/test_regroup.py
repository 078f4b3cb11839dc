import jax
import jax.numpy as jnp
import numpy as np
import pytest

from prml_jax.numerics import regroup


@pytest.mark.parametrize(
    ("size", "stages", "least_waste", "most_waste"),
    [
        (5, regroup.long_steps, 0.5, 1),
        (300, regroup.long_steps, 0, 0.35),
        (2400, regroup.short_steps, 0, 0.6),
    ],
)
def test_each_member_takes_its_own_steps_and_few_lanes_idle(size, stages, least_waste, most_waste):
    lanes = []

    def counted(value):
        lanes.append(value.size)
        return value

    def power(base, n_steps):
        def step(carry):
            value, left = carry
            value = jax.pure_callback(counted, value, value, vmap_method="expand_dims")
            return value * base + jnp.arange(2.0).sum(), left - 1

        start = jnp.ones(()), n_steps
        return regroup.while_loop(lambda carry: carry[1] > 0, step, start, stages)[0]

    rng = np.random.default_rng(0)
    bases = rng.uniform(0.1, 0.9, size).astype(np.float32)
    steps = 3 + rng.geometric(0.5, size)
    steps[:2] = 0, 40
    expected = bases**steps + (1 - bases**steps) / (1 - bases)
    np.testing.assert_allclose(jax.jit(jax.vmap(power))(bases, steps), expected, rtol=1e-5)
    wasted = 1 - steps.sum() / sum(lanes)
    assert least_waste <= wasted < most_waste
