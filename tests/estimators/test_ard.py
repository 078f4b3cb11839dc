import chex
import numpy as np
import pytest

from bench import scorers
from prml_jax import ARDRegressor, NoiseWarning, fit_many


def test_the_posterior_agrees_with_dense_numpy(linear):
    X, y = linear
    model = ARDRegressor().fit(X, y)
    design = np.column_stack([X[:, model.relevance_], np.ones(100)])
    covariance = np.linalg.inv(np.diag([*model.alpha_, 0]) + model.beta_ * design.T @ design)
    mean = model.beta_ * covariance @ design.T @ y
    chex.assert_trees_all_close(model.coef_[model.relevance_], mean[:-1], rtol=1e-8)
    chex.assert_trees_all_close(model.coef_std_[model.relevance_] ** 2, np.diag(covariance)[:-1])
    chex.assert_trees_all_close(model.predict(X), X @ model.coef_ + model.intercept_, atol=1e-9)
    chex.assert_trees_all_close(model.coef_, np.array([0, 3, 0, 0, -2, 0, 0, 0.0]), atol=0.1)
    assert 0 < (model.coef_ == 0).sum() == (model.coef_std_ == 0).sum()


def test_units_and_offsets_keep_the_same_columns(linear):
    X, y = linear
    units, offsets = 10.0 ** np.arange(-4, 4), np.arange(8) * 1e3
    plain, moved = ARDRegressor().fit(X, y), ARDRegressor().fit((X + offsets) * units, y)
    np.testing.assert_array_equal(moved.relevance_, plain.relevance_)
    chex.assert_trees_all_close(moved.coef_ * units, plain.coef_, rtol=1e-6)
    points = (np.vstack([X.mean(0), X]) + offsets) * units
    assert moved.predict(points, return_std=True)[1].argmin() == 0


def test_duplicate_collinear_and_constant_columns_are_not_kept_twice(linear):
    X, y = linear
    X = np.column_stack([X, X[:, 1], -2 * X[:, 4], np.ones(100), np.zeros(100)])
    kept = set(ARDRegressor().fit(X, y).relevance_)
    assert len(kept & {1, 8}) == len(kept & {4, 9}) == 1
    assert not kept & {10, 11}


def test_exact_targets_are_recovered(linear):
    X, _ = linear
    with pytest.warns(NoiseWarning, match="floor"):
        model = ARDRegressor().fit(X, 2 * X[:, 0] - X[:, 5] + 1)
    assert model.relevance_.tolist() == [0, 5]
    chex.assert_trees_all_close(model.dual_coef_, np.array([2.0, -1.0]), rtol=1e-9)


def test_a_fit_that_interpolates_still_gives_wide_intervals(rng):
    X = rng.normal(size=(100, 40, 8))
    y = 3 * X[..., 1] - 2 * X[..., 4] + 5 + 0.3 * rng.normal(size=(100, 40))
    with pytest.warns(NoiseWarning, match="undetermined"):
        fits = fit_many(ARDRegressor(), X[:, :6], y[:, :6])
    lower, upper = fits.predict_interval(X[:, 6:])
    assert ((lower < y[:, 6:]) & (y[:, 6:] < upper)).mean() > 0.92


@pytest.mark.slow
def test_slots_grow_when_more_columns_matter(rng):
    X, coef = rng.normal(size=(100, 45)), rng.choice([-1.0, 1.0], 45)
    model = ARDRegressor().fit(X, X @ coef + 0.01 * rng.normal(size=100))
    chex.assert_trees_all_close(model.coef_, coef, atol=0.01)


def test_few_spikes_among_many_columns_are_recovered_and_little_else_is_kept(rng):
    X = rng.normal(size=(12, 100, 512)) / 10
    w = rng.permuted((np.arange(512) < 20) * rng.choice([-1.0, 1.0], (12, 512)), axis=1)
    y = np.einsum("bnd,bd->bn", X, w) + 0.005 * rng.normal(size=(12, 100))
    for noise_variance in (None, 0.005**2):
        fits = fit_many(ARDRegressor(noise_variance=noise_variance), X, y)
        found = [at for at in fits if np.abs(fits[at].coef_ - w[at]).max() < 0.05]
        assert len(found) >= 10
        assert 20 <= fits.summary()["kept"][found].mean() <= 24
    model, at = fits[found[0]], found[0]
    contrasts = np.linalg.svd(np.ones((1, 100)))[2][1:]
    dense = contrasts @ X[at][:, model.relevance_], contrasts @ y[at], model.alpha_, model.beta_
    assert model.log_evidence_ == pytest.approx(scorers.log_evidence(*dense))
