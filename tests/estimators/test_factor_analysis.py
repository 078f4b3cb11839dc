import numpy as np
import pandas as pd
import pytest
from sklearn import decomposition
from sklearn.base import clone

from prml_jax import PPCA, FactorAnalysis, NoiseWarning, fit_many
from tests.estimators.densities import D, N, close, low_rank, with_gaps

pytestmark = pytest.mark.usefixtures("hasty_programs")

# R's datasets::ability.cov: six tests taken by 112 people.
ABILITY = np.array(
    [
        [24.641, 5.991, 33.520, 6.023, 20.755, 29.701],
        [5.991, 6.700, 18.137, 1.782, 4.936, 7.204],
        [33.520, 18.137, 149.831, 19.424, 31.430, 50.753],
        [6.023, 1.782, 19.424, 12.711, 4.757, 9.075],
        [20.755, 4.936, 31.430, 4.757, 52.604, 66.762],
        [29.701, 7.204, 50.753, 9.075, 66.762, 135.292],
    ]
)


def with_covariance(rng, S):
    draws = rng.normal(size=(N, D))
    return np.sqrt(N) * np.linalg.qr(draws - draws.mean(0))[0] @ np.linalg.cholesky(S).T


@pytest.mark.parametrize(
    ("n_components", "published"),
    [
        pytest.param(1, [0.535, 0.853, 0.748, 0.910, 0.232, 0.280], marks=pytest.mark.slow),
        (None, [0.455, 0.589, 0.218, 0.769, 0.052, 0.334]),
    ],
)
def test_uniquenesses_are_those_of_factanal(rng, n_components, published):
    model = FactorAnalysis(n_components).fit(with_covariance(rng, ABILITY))
    np.testing.assert_allclose(model.uniquenesses_, published, atol=0.001)
    close(model.noise_variance_, model.uniquenesses_ * np.diag(ABILITY), 1e-4)
    assert not model.heywood_.any()


@pytest.mark.filterwarnings("ignore::prml_jax.NoiseWarning")
def test_the_likelihood_is_no_lower_than_scikit_learns(rng):
    X = np.array([low_rank(rng, noise=rng.uniform(0.5, 1.5, D)) for _ in range(10)])
    theirs = [N * decomposition.FactorAnalysis(2).fit(x).score(x) for x in X]
    assert (fit_many(FactorAnalysis(), X).summary().objective >= theirs).all()


def test_a_heywood_case_names_its_column(rng):
    W = np.array([[1.05, 0.7, 0.7, 0.6, 0, 0], [0, 0.1, 0.2, 0.3, 0.8, 0.8]]).T
    S = W @ W.T + np.diag(1 - (W**2).sum(1))  # the first ψ is negative
    with pytest.warns(NoiseWarning, match="Heywood"):
        model = FactorAnalysis().fit(with_covariance(rng, S))
    assert model.heywood_.tolist() == [True] + [False] * 5
    assert model.n_iter_ < 100


@pytest.mark.parametrize("rotation", [None, pytest.param("promax", marks=pytest.mark.slow)])
def test_each_columns_units_carry_through(rng, rotation):
    X, units = with_gaps(rng, with_covariance(rng, ABILITY), 0.03), 10.0 ** np.arange(-9, 9, 3)
    plain, scaled = (FactorAnalysis(rotation=rotation).fit(x) for x in (X, X * units))
    close(scaled.loadings_ / units[:, None], plain.loadings_, 1e-4)
    close(scaled.noise_variance_ / units**2, plain.noise_variance_, 1e-4)
    close(scaled.transform(X * units), plain.transform(X), 1e-4)


@pytest.mark.slow
def test_a_rotation_changes_the_factors_and_not_the_model(rng):
    X = with_gaps(rng, with_covariance(rng, ABILITY), 0.03)
    plain, oblique = FactorAnalysis().fit(X), FactorAnalysis(rotation="promax").fit(X)
    W, correlation = oblique.loadings_, oblique.factor_correlation_
    assert correlation[0, 1] > 0.4
    close(W @ correlation @ W.T + np.diag(oblique.noise_variance_), plain.get_covariance())
    close(*(model.inverse_transform(model.transform(X)) for model in (oblique, plain)))
    assert oblique.explained_variance_ratio_.sum() == pytest.approx(1 - plain.uniquenesses_.mean())


@pytest.mark.slow
def test_rows_too_short_for_a_maximum_end_at_a_higher_floor(rng):
    X = with_gaps(rng, low_rank(rng, 3, 0.2, (200, 20)), 0.8)
    with pytest.warns(NoiseWarning, match="Heywood"):
        model = FactorAnalysis(3).fit(X)
    assert (model.noise_variance_ / np.nanvar(X, 0)).min() == pytest.approx(0.005)


@pytest.mark.slow
def test_a_warm_start_resumes(rng):
    X = with_covariance(rng, ABILITY)
    model = FactorAnalysis(warm_start=True).fit(X)
    steps, value = model.n_iter_, model.log_likelihood_
    assert model.fit(X).n_iter_ <= 4 < steps
    assert model.log_likelihood_ == pytest.approx(value)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::prml_jax.NoiseWarning")
def test_imputation_intervals_cover(rng):
    truth = np.array([low_rank(rng, noise=rng.uniform(0.5, 1.5, D)) for _ in range(100)])
    X = with_gaps(rng, truth)
    lower, upper = fit_many(FactorAnalysis(), X).impute_interval(X)
    assert 0.93 < ((lower < truth) & (truth < upper))[np.isnan(X)].mean() < 0.97


def test_a_covariance_and_its_count_give_the_fit_of_their_rows(rng):
    X = with_covariance(rng, ABILITY) + 5
    frame = pd.DataFrame(ABILITY, columns=list("abcdef"))
    for model in (FactorAnalysis(), PPCA()):
        expected = clone(model).fit(X)
        model.fit_covariance(frame, N, X.mean(0))
        for name in ("mean_", "loadings_", "noise_variance_", "log_likelihood_"):
            close(getattr(model, name), getattr(expected, name), 1e-3)
        assert list(model.feature_names_in_) == list("abcdef")
    for bad, message in [(np.tril(ABILITY), "symmetric"), (ABILITY - 9 * np.eye(D), "eigenvalue")]:
        with pytest.raises(ValueError, match=message):
            model.fit_covariance(bad, N)
