import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from prml_jax import MixturePPCA, NoiseWarning, fit_many
from tests.estimators.densities import (
    D,
    N,
    assert_near_the_conditional,
    close,
    clustered,
    conditioned,
    with_gaps,
)

pytestmark = pytest.mark.usefixtures("hasty_programs")


def test_separate_clusters_are_found_heaviest_first(rng):
    tables, labels = zip(*(clustered(rng) for _ in range(10)), strict=True)
    X = with_gaps(rng, np.array(tables))
    fits = fit_many(MixturePPCA(), X)
    assert (fits.predict(X) == labels).mean() > 0.99
    assert fits[0].predict(X[0]).dtype.kind == "i"


def test_overlapping_clusters_share_rows_by_bayes_theorem(rng):
    X = with_gaps(rng, clustered(rng, distance=0)[0])
    model = MixturePPCA().fit(X)
    _, shares, mean, deviation = conditioned(model, X)
    assert (shares.max(1) < 0.9).any()
    close(model.predict_proba(X), shares)
    close(model.weights_, shares.mean(0), 1e-3)
    assert_near_the_conditional(model.impute(X, return_std=True), mean, deviation)
    close(model.predict_proba(np.full((1, D), np.nan))[0], model.weights_)


def test_samples_have_each_clusters_moments(rng):
    model = MixturePPCA().fit(with_gaps(rng, clustered(rng)[0]))
    rows, clusters = model.sample(50_000, random_state=0, return_clusters=True)
    close(np.bincount(clusters) / 50_000, model.weights_, 0.02)
    for k, covariance in enumerate(model.get_covariance()):
        close(rows[clusters == k].mean(0), model.mean_[k], 0.01)
        close(np.cov(rows[clusters == k].T), covariance, 0.04)


def test_a_collapse_loses_to_a_sound_fit_and_is_flagged_if_there_is_none(rng):
    X = with_gaps(rng, clustered(rng)[0])
    X[:3] = np.nanmean(X, 0) + 12
    assert not MixturePPCA().fit(X).collapsed_.any()
    X[:30] = 1000
    with pytest.warns(NoiseWarning, match="collapsed"):
        model = MixturePPCA().fit(X)
    assert model.collapsed_.tolist() == [False, True]
    assert np.isfinite(model.score(X))


def test_a_column_that_one_cluster_never_observes_is_fine(rng):
    X, labels = clustered(rng, distance=100)
    X[labels == 1, 0] = np.nan
    model = MixturePPCA().fit(X)
    assert (model.predict(X) == labels).all()
    assert np.isfinite(model.impute(X, return_std=True)).all()


@pytest.mark.slow
def test_starts_compared_on_a_sample_serve_a_column_that_it_lacks(rng):
    X, labels = clustered(rng, sizes=(3000, 1000))
    X[2:, 0] = np.nan
    assert (MixturePPCA(n_init=2, tol=0.01).fit(X).predict(X) == labels).mean() > 0.99


@pytest.mark.slow
def test_at_full_rank_it_is_a_gaussian_mixture(rng):
    X = clustered(rng)[0]
    ours = MixturePPCA(2, D - 1, standardize=True, warm_start=True).fit(X)
    theirs = GaussianMixture(2, reg_covar=0, random_state=0).fit(X)
    close(ours.get_covariance(), theirs.covariances_[np.argsort(-theirs.weights_)], 1e-4)
    assert ours.bic(X) == pytest.approx(theirs.bic(X))
    assert ours.fit(X).log_likelihood_ == pytest.approx(N * theirs.score(X))
    assert ours.n_iter_ <= 3


@pytest.mark.parametrize(("dtype", "distance"), [("float64", 1e8), ("float32", 1e4)])
def test_clusters_far_apart_keep_their_own_noise(rng, dtype, distance):
    X = rng.normal(size=(30, 6)) + distance * (np.arange(30) < 18)[:, None] * np.eye(6)[0]
    model = MixturePPCA(2, 1, dtype=dtype).fit(X)
    alone = [np.linalg.eigvalsh(np.cov(rows.T, ddof=0))[:-1].mean() for rows in (X[:18], X[18:])]
    assert model.status_ == "converged"
    np.testing.assert_allclose(model.noise_variance_, alone, rtol=0.01)
