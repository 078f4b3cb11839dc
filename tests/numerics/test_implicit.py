import jax
import jax.numpy as jnp
import numpy as np
import pytest

from prml_jax.numerics.implicit import follow_optimum
from tests.hasty import hasty

pytestmark = pytest.mark.usefixtures("x64")


def logarithm(y):
    """ln y maximises xy − eˣ, where the objective is y ln y − y."""
    x = jnp.log(jax.lax.stop_gradient(y))
    return follow_optimum(lambda x, y: (x * y - jnp.exp(x)).sum(), x, x @ jnp.exp(x) - y.sum(), y)


def test_first_and_second_derivatives_in_both_modes():
    y = np.array([0.01, 1.0, 300.0])
    derivatives = jax.jacfwd(logarithm), jax.jacrev(logarithm), jax.hessian(logarithm)
    forward, reverse, second = hasty(lambda y: [f(y) for f in derivatives])(y)
    for of_optimum, of_value in (forward, reverse):
        np.testing.assert_allclose(of_optimum, np.diag(1 / y), atol=1e-12)
        np.testing.assert_allclose(of_value, np.log(y), atol=1e-12)
    np.testing.assert_allclose(np.einsum("iii->i", second[0]), -1 / y**2)
    np.testing.assert_allclose(second[1], np.diag(1 / y), atol=1e-12)


def test_a_maximum_that_is_not_strict_has_nan_for_a_derivative():
    def first(y):
        return follow_optimum(lambda x, y: -((x.sum() - y) ** 2), jnp.zeros(2), 0 * y, y)[0][0]

    assert np.isnan(hasty(jax.grad(first))(0.0))
