import jax.numpy as jnp
import numpy as np
import pytest

from prml_jax.iterate import Status, first_status
from prml_jax.ppca.anderson import Step, ascend
from tests.hasty import hasty

pytestmark = pytest.mark.usefixtures("x64")


def test_a_saddle_is_left_in_tens_of_steps_where_plain_ones_take_a_thousand():
    def update(point):
        """A gradient step on a function with a saddle at 0 and maxima at (±1, 0)."""
        x, y = point
        value = 0.01 * (x**2 / 2 - x**4 / 4) - y**2 / 4
        return Step(value, jnp.zeros(()), point + jnp.stack([0.01 * (x - x**3), -y / 2]))

    run = hasty(lambda first: ascend(update, first, first_status(), 1e-15, 10_000))
    best, info = run(np.array([1e-4, 1.0]))
    np.testing.assert_allclose(np.abs(best), [1, 0], atol=1e-5)
    assert info.status == Status.CONVERGED
    assert info.n_iter < 80
