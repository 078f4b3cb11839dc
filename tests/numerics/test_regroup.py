import jax
import jax.numpy as jnp
import numpy as np
import pytest

from prml_jax.numerics import regroup


@pytest.mark.parametrize(("size", "least_waste", "most_waste"), [(5, 0.5, 1), (300, 0, 0.35)])
def test_each_member_takes_its_own_steps_and_few_lanes_idle(size, least_waste, most_waste):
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
        return regroup.while_loop(lambda carry: carry[1] > 0, step, start)[0]

    rng = np.random.default_rng(0)
    bases = rng.uniform(0.1, 0.9, size).astype(np.float32)
    steps = 3 + rng.geometric(0.5, size)
    steps[:2] = 0, 40
    expected = bases**steps + (1 - bases**steps) / (1 - bases)
    np.testing.assert_allclose(jax.jit(jax.vmap(power))(bases, steps), expected, rtol=1e-5)
    wasted = 1 - steps.sum() / sum(lanes)
    assert least_waste <= wasted < most_waste


@pytest.mark.parametrize("idles", [False, True])
@pytest.mark.parametrize("share", [0.0, 0.01, 0.1, 0.5])
def test_only_the_slowest_are_left_running_and_can_be_resumed(share, idles):
    def count_down(carry, unfinished):
        def step(carry):
            left, total = carry
            return jnp.maximum(left - 1, 0), total + left

        return regroup.while_loop(
            lambda carry: carry[0] > 0, step, carry, unfinished=unfinished, idles=idles
        )

    steps = np.random.default_rng(0).permutation(300)
    batched = jax.jit(jax.vmap(count_down, (0, None)))
    left, total = batched((steps, 0 * steps), share)
    n_left = int(share * (steps > 1).sum())
    np.testing.assert_array_equal(left > 0, steps >= 300 - n_left)
    np.testing.assert_array_equal(batched((left, total), 0.0)[1], steps * (steps + 1) // 2)
    assert count_down((299, 0), share)[0] == 0  # alone, a member always finishes


@pytest.mark.parametrize("size", [None, 5, 300])
def test_the_first_accepted_attempt_is_kept_or_else_the_last(size):
    def halve_until_small(value):
        return regroup.first_accepted(lambda i: (value / 2**i < 1, value / 2**i), 4)

    values = np.linspace(0.13, 30, size or 7)
    each = jax.vmap(halve_until_small) if size else lambda x: jax.lax.map(halve_until_small, x)
    positions, results = jax.jit(each)(values)
    expected = np.clip(np.floor(np.log2(values)) + 1, 0, 3)
    np.testing.assert_array_equal(positions, expected)
    np.testing.assert_allclose(results, values / 2**expected, rtol=1e-6)
