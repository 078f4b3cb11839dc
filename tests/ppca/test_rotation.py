import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.decomposition._factor_analysis import _ortho_rotation

from prml_jax.ppca.rotation import rotate
from tests.hasty import each

pytestmark = pytest.mark.usefixtures("x64")


def in_order(L):
    L = L[:, np.argsort(-(L**2).sum(0))]
    return L * np.sign(L.max(0) + L.min(0))


def test_rotations_agree_with_the_svd_iteration_and_least_squares():
    random = np.random.default_rng(0)
    simple = np.eye(3).repeat(3, 0) + 0.25 * random.normal(size=(6, 9, 3))
    cases = [(L @ np.linalg.qr(random.normal(size=(3, 3)))[0],) for L in simple]
    cases.append((cases[0][0] * [1, 1, 0],))
    both = each(lambda L: (rotate(L, "varimax"), rotate(L, "promax")))(cases)
    for (L,), (orthogonal, oblique) in zip(cases, both, strict=True):
        used, lengths = L.any(0), np.linalg.norm(L, axis=1, keepdims=True)
        varimax = lengths * _ortho_rotation(L[:, used] / lengths, tol=0, max_iter=500).T
        assert_allclose((L @ orthogonal.T)[:, used], in_order(varimax), atol=1e-6)

        U = np.linalg.lstsq(varimax, varimax**3 * np.abs(varimax))[0]
        promax = varimax @ U * np.sqrt(np.diag(np.linalg.inv(U.T @ U)))
        assert_allclose((L @ np.linalg.inv(oblique))[:, used], in_order(promax), atol=1e-6)


@pytest.mark.parametrize("normalize", [False, True])
def test_quartimax_and_oblimin_reach_the_optima_that_other_methods_do(normalize):
    random = np.random.default_rng(1)
    L = (np.eye(3).repeat(3, 0) + 0.3 * random.random((9, 3))) * random.uniform(0.3, 1, (9, 1))
    L = L @ np.linalg.qr(random.normal(size=(3, 3)))[0]
    rotations = each(lambda L: [rotate(L, name, normalize) for name in ("quartimax", "oblimin")])
    ((orthogonal, oblique),) = rotations([(L,)])
    lengths = np.linalg.norm(L, axis=1, keepdims=True) ** normalize
    quartimax = lengths * _ortho_rotation(L / lengths, "quartimax", tol=0, max_iter=500).T
    assert_allclose(L @ orthogonal.T, in_order(quartimax), atol=1e-6)

    def pattern(entries):
        A = entries.reshape(3, 3)
        return L / lengths @ np.linalg.inv(A / np.linalg.norm(A, axis=1, keepdims=True))

    def cross_products(entries):
        return np.triu((pattern(entries) ** 2).T @ pattern(entries) ** 2, 1).sum()

    best = optimize.minimize(cross_products, np.eye(3).ravel(), tol=1e-10).x
    assert_allclose(L @ np.linalg.inv(oblique), in_order(lengths * pattern(best)), atol=1e-4)
