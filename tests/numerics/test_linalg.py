import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from prml_jax.numerics import linalg
from tests.hasty import hasty

pytestmark = pytest.mark.usefixtures("x64")


def positive_definite(*shape):
    roots = np.random.default_rng(0).normal(size=(*shape, shape[-1] + 2))
    return roots @ roots.mT


def assert_inverse_roots(roots, log_dets, matrices):
    assert_allclose(roots, np.linalg.inv(np.linalg.cholesky(matrices)), atol=1e-11)
    assert_allclose(log_dets, np.linalg.slogdet(matrices)[1], atol=1e-11)


def test_inverse_root_alone_and_under_nested_vmaps_on_any_axis():
    matrices = positive_definite(2, 3, 4)
    assert_inverse_roots(*linalg.inverse_root(matrices[0, 0]), matrices[0, 0])
    nested = hasty(jax.vmap(jax.vmap(linalg.inverse_root, in_axes=2)))
    assert_inverse_roots(*nested(np.moveaxis(matrices, 1, -1)), matrices)


def test_second_derivatives_of_inverse_root_inside_a_loop():
    def through(inverse_root):
        def function(x):
            roots, log_dets = jax.lax.map(inverse_root, positive_definite(2, 3) + jnp.outer(x, x))
            return jnp.sin(roots).sum() + log_dets.sum()

        return hasty(jax.jacrev(jax.grad(function)))(np.array([0.3, -1.0, 0.5]))

    def plain(matrix):
        return jnp.linalg.inv(jnp.linalg.cholesky(matrix)), jnp.linalg.slogdet(matrix)[1]

    assert_allclose(through(linalg.inverse_root), through(plain), rtol=1e-9)


@pytest.mark.parametrize("size", [1, 3, linalg.ELEMENTWISE_LIMIT, linalg.ELEMENTWISE_LIMIT + 1])
def test_many_roots_solve_their_systems_and_an_indefinite_one_spoils_only_itself(size):
    matrices, b = positive_definite(6, size), np.random.default_rng(1).normal(size=(size, 6))
    matrices[-1, -1, -1] = -1

    @hasty
    def solve(matrices, b):
        roots, log_dets = linalg.inverse_roots(matrices.T)
        return roots, log_dets, linalg.solve_roots(roots, b), linalg.solve_roots(roots[..., :1], b)

    roots, log_dets, own, shared = solve(matrices, b)
    assert_inverse_roots(np.moveaxis(roots, -1, 0)[:-1], log_dets[:-1], matrices[:-1])
    assert_allclose(own.T[:-1], np.linalg.solve(matrices, b.T[..., None])[:-1, :, 0])
    assert_allclose(shared, np.linalg.solve(matrices[0], b))
    assert np.isnan(log_dets[-1])
