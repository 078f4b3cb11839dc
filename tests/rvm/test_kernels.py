import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics import pairwise

from prml_jax.rvm import Kernel
from tests.hasty import hasty

pytestmark = pytest.mark.usefixtures("x64")

X = np.random.default_rng(0).normal(size=(6, 3))
Y = np.r_[X[:2], np.random.default_rng(1).normal(size=(3, 3))]  # some pairs at distance zero

# Each kernel, scikit-learn's at gamma = 1, and the power of gamma by which inputs are stretched.
KERNELS = {
    "rbf": (Kernel("rbf"), lambda x, y: pairwise.rbf_kernel(x, y, 1), 0.5),
    "laplacian": (Kernel("laplacian"), lambda x, y: pairwise.laplacian_kernel(x, y, 1), 1),
    "linear": (Kernel("linear"), pairwise.linear_kernel, 0.5),
    "poly": (
        Kernel("poly", coef0=0.7, degree=4),
        lambda x, y: pairwise.polynomial_kernel(x, y, 4, 1, 0.7),
        0.5,
    ),
    **{f"matern {nu}": (Kernel("matern", nu=nu), Matern(nu=nu), 0.5) for nu in (0.5, 1.5, 2.5)},
}


@pytest.mark.parametrize("name", KERNELS)
def test_values_and_slopes_in_gamma_are_scikit_learns(name):
    kernel, reference, power = KERNELS[name]
    gamma, step = np.array([0.3, 1.1, 0.6]), 1e-6 * np.array([1, -2, 3])

    def theirs(gamma):
        return reference(X * gamma**power, Y * gamma**power)

    @hasty
    def ours(gamma, x, y):
        def at(gamma):
            return kernel.with_gamma(gamma)(x, y)

        return at(gamma), at(gamma[0]), jax.jacrev(at)(gamma)

    by_column, shared, slopes = ours(gamma, X, Y)
    assert_allclose(by_column, theirs(gamma))
    assert_allclose(shared, theirs(gamma[0]))
    assert_allclose(slopes @ step, (theirs(gamma + step) - theirs(gamma - step)) / 2, atol=1e-12)


def test_a_large_offset_costs_no_more_digits_than_the_inputs_lost():
    assert_allclose(
        hasty(Kernel().__call__)(X + 1e8, Y + 1e8), pairwise.rbf_kernel(X, Y, 1), atol=1e-7
    )


@pytest.mark.parametrize(
    ("kernel", "message"),
    [(Kernel("sigmoid"), "kernel must be"), (Kernel("matern", nu=2), "nu must")],
)
def test_an_unknown_kernel_is_named(kernel, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(kernel.__call__, X, Y)
