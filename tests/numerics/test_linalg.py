import chex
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


@pytest.mark.parametrize(("size", "n_matrices"), [(3, 4), (3, 1), (13, 4)])
def test_the_log_determinant_less_the_quadratic_has_numpys_value_and_jaxs_curvature(
    size, n_matrices
):
    rng = np.random.default_rng(0)
    roots, b = rng.normal(size=(n_matrices, size, size + 2)), rng.normal(size=(4, size))
    direction = rng.normal(size=roots.shape), rng.normal(size=b.shape)

    def ours(roots, b):
        return linalg.log_det_less_quadratic(jnp.moveaxis(roots @ roots.mT, 0, -1), b.T).sum()

    def dense(roots, b, xp=jnp):
        A = xp.broadcast_to(roots @ roots.mT, (4, size, size))
        each = [
            xp.linalg.slogdet(a)[1] - x @ xp.linalg.solve(a, x) for a, x in zip(A, b, strict=True)
        ]
        return sum(each)

    def to_second_order(function):
        both = jax.value_and_grad(function, (0, 1))
        return hasty(lambda *point: jax.jvp(both, point, direction))(roots, b)

    found = to_second_order(ours)
    assert_allclose(found[0][0], dense(roots, b, np), rtol=1e-10)
    chex.assert_trees_all_close(found, to_second_order(dense), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("length", [40, 2**16, 2**16 + 1])
def test_a_sum_over_the_last_axis_is_numpys_at_any_size(length):
    terms = np.random.default_rng(0).random((3, length))
    assert_allclose(hasty(linalg.sum_last)(terms), terms.sum(1), rtol=1e-12)
