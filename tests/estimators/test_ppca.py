import chex
import numpy as np
import pytest
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

from prml_jax import PPCA, NoiseWarning, fit_many


def close(actual, expected, tolerance=1e-8):
    scale = np.abs(expected).max()
    chex.assert_trees_all_close(actual, expected, rtol=0, atol=tolerance * scale)


def test_complete_data_agree_with_scikit_learn(table):
    model, reference = PPCA().fit(table), PCA(2).fit(table)
    assert model.noise_variance_ == pytest.approx(reference.noise_variance_ * 29 / 30)
    close(model.explained_variance_, reference.explained_variance_ * 29 / 30)
    close(model.explained_variance_ratio_, reference.explained_variance_ratio_)
    close(model.components_, reference.components_)
    close(model.get_covariance(), reference.get_covariance() * 29 / 30)
    close(model.inverse_transform(np.eye(2)), model.loadings_.T + table.mean(0))


@pytest.mark.parametrize("standardize", [False, True])
def test_rows_with_gaps_are_conditioned_on_what_they_observe(gappy, standardize):
    X = gappy * [1, 2, 3, 4, 5, 6]
    model = PPCA(standardize=standardize).fit(X)
    C, W, mean = model.get_covariance(), model.loadings_ * model.scale_[:, None], model.mean_
    latents, densities = model.transform(X), model.score_samples(X)
    filled, deviation = model.impute(X, return_std=True)
    for n, x in enumerate(X):
        seen = ~np.isnan(x)
        inverse = np.linalg.inv(C[np.ix_(seen, seen)])
        pull, reach = inverse @ (x - mean)[seen], C[:, seen]
        close(latents[n], W[seen].T @ pull)
        variance = np.diag(C - reach @ inverse @ reach.T)
        assert (np.abs(filled[n] - mean - reach @ pull) < 0.5 * deviation[n])[~seen].all()
        assert (np.abs(np.log2(deviation[n] ** 2 / variance)[~seen]) < 2).all()
        np.testing.assert_array_equal(filled[n, seen], x[seen])
        density = stats.multivariate_normal(mean[seen], C[np.ix_(seen, seen)]).logpdf(x[seen])
        assert densities[n] == pytest.approx(density)
    assert model.log_likelihood_ == pytest.approx(densities.sum())
    assert model.score(X) == pytest.approx(densities.mean())


@pytest.mark.parametrize("data", ["table", "gappy"])
@pytest.mark.parametrize(("scale", "offset"), [(1e9, 0), (1e-9, 0), (1, 1e8)])
def test_units_offsets_and_order_change_nothing(request, rng, data, scale, offset):
    X = request.getfixturevalue(data)
    columns = rng.permutation(6)
    plain, moved = PPCA().fit(X), PPCA().fit(scale * X[::-1, columns] + offset)
    close(moved.loadings_ / scale, plain.loadings_[columns], 1e-5)
    close((moved.mean_ - offset) / scale, plain.mean_[columns], 1e-5)
    assert moved.noise_variance_ / scale**2 == pytest.approx(plain.noise_variance_, rel=1e-5)


@pytest.mark.parametrize("data", ["table", "gappy"])
def test_integer_weights_repeat_rows(request, rng, data):
    X, counts = request.getfixturevalue(data)[:16], rng.permutation(np.arange(16) % 4)
    weighted, repeated = PPCA().fit(X, sample_weight=counts), PPCA().fit(X.repeat(counts, 0))
    close(weighted.get_covariance(), repeated.get_covariance(), 1e-6)
    assert weighted.score(X, sample_weight=counts) == pytest.approx(repeated.log_likelihood_ / 24)


@pytest.mark.parametrize("rank", [0, 1, 2])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_data_of_exact_rank_are_flagged_and_recovered(rng, rank, missing):
    truth = rng.normal(size=(30, rank)) @ rng.normal(size=(rank, 6)) + 1
    X = np.where(rng.random(truth.shape) < missing, np.nan, truth)
    with pytest.warns(NoiseWarning, match="floor"):
        model = PPCA(2).fit(X)
    close(model.impute(X), truth, 1e-4)
    close(model.components_ @ model.components_.T, np.eye(2))
    assert np.isfinite(model.score(X))


@pytest.mark.filterwarnings("ignore::prml_jax.NoiseWarning")
def test_awkward_shapes_and_ties_give_a_finite_score(table):
    tied = np.vstack([np.eye(6), -np.eye(6)])
    for rank, X in [(2, table[:3]), (2, tied), (1, table), (5, table)]:
        assert np.isfinite(PPCA(rank).fit(X).score(table))
    assert PPCA().fit(table[:2]).n_components_ == 1
    fits = fit_many(PPCA(), [table[:2], table])
    assert [model.n_components_ for model in fits.values()] == [1, 2]
    assert (fits.transform([table, table])[0][:, 1] == 0).all()


def test_too_many_components_name_the_largest_usable(table):
    with pytest.raises(ValueError, match="largest usable n_components is 5"):
        PPCA(6).fit(table)
    with pytest.raises(ValueError, match="largest usable n_components is 5"):
        fit_many(PPCA(6), [table])
    with pytest.raises(ValueError, match="largest usable n_components is 2"):
        PPCA(3).fit(table[:3])


def test_a_constant_column_is_fine_also_when_standardised(gappy):
    gappy[:, 2] = np.where(np.isnan(gappy[:, 2]), np.nan, 0.1)
    for standardize in (False, True):
        close(PPCA(standardize=standardize).fit(gappy).impute(gappy)[:, 2], np.full(30, 0.1))


def test_an_empty_row_is_ignored_and_imputed_from_the_prior(gappy):
    X = np.vstack([gappy, np.full(6, np.nan)])
    model = PPCA().fit(X)
    close(model.loadings_, PPCA().fit(gappy).loadings_)
    filled, deviation = model.impute(X, return_std=True)
    close(filled[-1], model.mean_, 0.01)
    np.testing.assert_allclose(deviation[-1] ** 2, np.diag(model.get_covariance()), rtol=0.4)


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["scattered", "blocks"])
def test_mostly_missing_data_converge(rng, pattern):
    X = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 20)) + 0.3 * rng.normal(size=(200, 20))
    rows, columns = np.indices(X.shape)
    gaps = (
        rng.random(X.shape) < 0.8 if pattern == "scattered" else (columns + rows // 20 * 2) % 20 > 7
    )
    model = PPCA(3).fit(np.where(gaps, np.nan, X))
    assert model.converged_
    assert 0.9 < model.explained_variance_ratio_.sum() <= 1


def test_the_iteration_limit_warns_and_a_warm_start_resumes(gappy):
    with pytest.warns(ConvergenceWarning) as caught:
        model = PPCA(max_iter=2, warm_start=True).fit(gappy)
    assert (len(caught), model.converged_, model.n_iter_) == (1, False, 2)
    best = PPCA().fit(gappy)
    model.set_params(max_iter=100).fit(gappy).fit(gappy)
    assert model.log_likelihood_ == pytest.approx(best.log_likelihood_)
    assert model.n_iter_ <= 3 < best.n_iter_


def test_samples_have_the_models_moments(table):
    model = PPCA(standardize=True).fit(np.where(np.eye(30, 6), np.nan, table))
    draws = model.sample(50_000, random_state=0)
    close(draws.mean(0), model.mean_, 0.01)
    close(np.cov(draws.T), model.get_covariance(), 0.03)


@pytest.mark.parametrize("n_rows", [10, 24])
def test_imputation_intervals_cover(rng, n_rows):
    truth = rng.normal(size=(300, n_rows, 2)) @ rng.normal(size=(300, 2, 6))
    truth += 0.5 * rng.normal(size=truth.shape)
    gaps = rng.random(truth.shape) < 0.1
    X = np.where(gaps, np.nan, truth)
    lower, upper = fit_many(PPCA(2), X).impute_interval(X)
    assert 0.92 < ((lower < truth) & (truth < upper))[gaps].mean() < 0.98


@pytest.mark.filterwarnings("ignore::prml_jax.NoiseWarning", "ignore:.*reached max_iter")
def test_no_finite_input_gives_nan(rng):
    shape = (60, 12, 6)
    X = np.concatenate([rng.integers(0, 2, shape), rng.standard_cauchy(shape) ** 3, np.ones(shape)])
    X *= 10.0 ** rng.integers(-30, 30, (180, 1, 1))
    X[::2, 1:][rng.random((90, 11, 6)) < 0.2] = np.nan
    fits = fit_many(PPCA(), X)
    assert len(fits) == 180
    assert np.isfinite(fits.impute(X, return_std=True)).all()
    assert np.isfinite(fits.score(X)).all()


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.5, 0.8, 0.95])
def test_a_share_of_the_variance_gives_scikit_learns_rank_even_with_gaps(rng, share):
    X = (
        rng.normal(size=(1000, 12))
        * 0.7 ** np.arange(12)
        @ np.linalg.qr(rng.normal(size=(12, 12)))[0]
    )
    tables = [X, np.where(rng.random(X.shape) < 0.1, np.nan, X)]
    ranks = fit_many(PPCA(share), tables).summary()["components"]
    assert (abs(ranks - PCA(share).fit(X).n_components_) <= [0, 1]).all()
