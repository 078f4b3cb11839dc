import chex
import numpy as np
import pytest

from prml_jax import PPCA
from prml_jax.batch.moments import moments


@pytest.mark.parametrize("n_rows", [700, 200_001])
@pytest.mark.parametrize("weighted", [False, True])
def test_they_are_numpys_despite_an_offset(rng, n_rows, weighted):
    X = np.asfortranarray(rng.normal(size=(n_rows, 6)) * [1, 2, 3, 4, 1e-3, 0] + 1e8)
    weights = rng.integers(3, size=n_rows) if weighted else None
    mean, covariance = moments(X, weights)
    chex.assert_trees_all_close(mean - 1e8, np.average(X - 1e8, 0, weights), atol=1e-7)
    expected = np.cov(X.T - 1e8, bias=True, fweights=weights)
    chex.assert_trees_all_close(covariance, expected, rtol=1e-9, atol=0)


def test_a_tall_table_has_the_closed_form_and_one_gap_is_not_missed(rng):
    X = rng.normal(size=(12_000, 6)) * np.arange(1, 7) + 50
    values = np.linalg.eigvalsh(np.cov(X.T, bias=True))
    model = PPCA(2).fit(X)
    chex.assert_trees_all_close(
        (model.noise_variance_, model.mean_), (values[:4].mean(), X.mean(0))
    )
    chex.assert_trees_all_close(model.log_likelihood_, model.score_samples(X).sum())
    X[11_999, 3] = np.nan
    assert moments(X, None) is None
