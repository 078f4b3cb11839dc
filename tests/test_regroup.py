import jax
import jax.numpy as jnp
import numpy as np
import pytest

from prml_jax import regroup


@pytest.mark.parametrize("size", [5, 300])
def test_each_member_takes_its_own_steps_and_few_lanes_idle(size):
    lanes = []

    def counted(value):
        lanes.append(value.size)
        return value

    def power(base, n_steps):
        def step(carry):
            value, left = carry
            value = jax.pure_callback(counted, value, value, vmap_method="expand_dims")
            return value * base + jnp.arange(2.0).sum(), left - 1

        return regroup.while_loop(lambda carry: carry[1] > 0, step, (jnp.ones(()), n_steps))[0]

    rng = np.random.default_rng(0)
    bases = rng.uniform(0.1, 0.9, size).astype(np.float32)
    steps = 3 + rng.geometric(0.5, size)
    steps[:2] = 0, 40
    expected = bases**steps + (1 - bases**steps) / (1 - bases)
    np.testing.assert_allclose(jax.jit(jax.vmap(power))(bases, steps), expected, rtol=1e-5)
    wasted = 1 - steps.sum() / sum(lanes)
    assert wasted < 0.3 if size >= regroup.SMALLEST_BATCH else wasted > 0.5
