import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from prml_jax import ppca
from tests.hasty import each, hasty
from tests.ppca import dense
from tests.ppca.dense import D, M, N

pytestmark = pytest.mark.usefixtures("x64")

CASES = [(dense.parameters(seed), dense.table(seed, missing=0.2 * seed)) for seed in range(5)]


@each
def infer(params, X):
    return ppca.latent_posterior(params, X), ppca.impute(params, X), ppca.log_density(params, X)


def test_latents_gaps_and_densities_agree_with_dense_conditioning():
    assert np.isnan(CASES[-1][1]).all(1).any(), "a row with nothing observed must be among them"
    for (params, X), (latent, (filled, deviation), density) in zip(
        CASES, infer(CASES), strict=True
    ):
        means, covariances = map(
            np.array, zip(*(dense.conditional(params, x) for x in X), strict=True)
        )
        assert_allclose(latent.mean, means[:, :M], atol=1e-10)
        assert_allclose(latent.covariance, covariances[:, :M, :M], atol=1e-10)
        assert_allclose(filled, means[:, M:], atol=1e-10)
        assert_allclose(deviation**2, np.einsum("nii->ni", covariances)[:, M:], atol=1e-10)
        assert_allclose(density, dense.log_densities(params, X), atol=1e-10)
        observed = ~np.isnan(X)
        assert (filled[observed] == X[observed]).all()
        assert not deviation[observed].any()


def test_the_shortcut_for_complete_rows_changes_nothing():
    @hasty
    def shortcut(*case):
        return ppca.latent_posterior(*case, complete=True), ppca.log_density(*case, complete=True)

    (latent, density), (general, _, general_density) = shortcut(*CASES[0]), infer(CASES)[0]
    assert latent.covariance.shape == (N, M, M)
    jax.tree.map(assert_allclose, (latent, density), (general, general_density))


def test_samples_have_the_models_moments():
    params, n = dense.parameters(0), 100_000
    draw = hasty(lambda key, params: (ppca.sample(key, params, n), ppca.covariance(params)))
    draws, covariance = draw(jax.random.key(0), params)
    assert_allclose(covariance, dense.covariance(params))
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - params.mean).T)
    assert_allclose(white.mean(1), 0, atol=4 / n**0.5)
    assert_allclose(np.cov(white), np.eye(D), atol=6 / n**0.5)
