"""What Bayesian PCA, factor analysis and mixtures all promise."""

import jax
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.utils import estimator_checks

from prml_jax import (
    PPCA,
    FactorAnalysis,
    MixturePPCA,
    NoiseWarning,
    check_fit,
    fit_many,
    load,
    save,
)
from tests.estimators.densities import (
    D,
    N,
    assert_near_the_conditional,
    close,
    clustered,
    conditioned,
    low_rank,
    with_gaps,
)

pytestmark = pytest.mark.usefixtures("hasty_programs")
quietly = pytest.mark.filterwarnings("ignore::prml_jax.NoiseWarning", "ignore:.*reached max_iter")

MODELS = {"auto": PPCA("auto"), "factors": FactorAnalysis(), "mixture": MixturePPCA()}


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param])


@pytest.fixture
def X(model, rng):
    if isinstance(model, MixturePPCA):
        return with_gaps(rng, clustered(rng)[0])
    # Every column loads alike, which keeps factor analysis clear of a Heywood case.
    W = 2 * np.array([np.cos(np.arange(D) / 2), np.sin(np.arange(D) / 2)])
    return with_gaps(rng, rng.normal(size=(N, 2)) @ W + rng.normal(size=(N, D)))


def test_answers_are_those_of_the_dense_gaussians(model, X):
    densities, _, mean, deviation = conditioned(model.fit(X), X)
    close(model.score_samples(X), densities)
    assert_near_the_conditional(model.impute(X, return_std=True), mean, deviation)
    assert model.log_likelihood_ == pytest.approx(densities.sum())


@pytest.mark.parametrize(("scale", "offset"), [(1e9, 0), (1e-9, 0), (1, 1e8)])
def test_units_offsets_and_row_order_change_nothing(model, X, scale, offset):
    plain, moved = clone(model).fit(X), model.fit(scale * X[::-1] + offset)
    close(moved.get_covariance() / scale**2, plain.get_covariance(), 1e-4)
    close((moved.mean_ - offset) / scale, plain.mean_, 1e-4)


def test_weights_repeat_rows_and_empty_rows_count_for_nothing(model, X, rng):
    counts = rng.permutation(np.arange(N) % 3)
    repeated = clone(model).fit(np.vstack([X.repeat(counts, 0), np.full((3, D), np.nan)]))
    close(model.fit(X, sample_weight=counts).get_covariance(), repeated.get_covariance(), 1e-6)


def test_a_dataset_gets_the_same_answer_in_a_batch_of_hopeless_ones(model, X, tmp_path):
    empty, infinite = X.copy(), X.copy()
    empty[:, 3], infinite[5, 1] = np.nan, np.inf
    lone = np.where(np.arange(N)[:, None] == 0, 1, np.nan * X)
    with pytest.warns(FitFailedWarning, match="3 of 4"):
        fits = fit_many(model, [empty, X, infinite, lone])
    causes = [cause.split(":")[0] for cause in fits.failed.values()]
    assert causes == ["empty column", "non finite", "too few rows"]
    close(fits[1].loadings_, model.fit(X).loadings_, 1e-12)
    save(fits, tmp_path / "fits.npz")
    scores = load(tmp_path / "fits.npz").score_samples([X] * 4)
    close(scores[1], model.score_samples(X))
    assert np.isnan(scores[0]).all()
    assert fits.summary().components[1] == 2


def test_the_iteration_limit_warns_once(model, X):
    with pytest.warns(ConvergenceWarning) as caught:
        model.set_params(max_iter=2).fit(X)
    assert (len(caught), model.converged_) == (1, False)


def test_noise_free_data_are_flagged_and_recovered(model, rng):
    truth = low_rank(rng, noise=0) + 1
    X = with_gaps(rng, truth)
    with pytest.warns(NoiseWarning, match="floor"):
        model.fit(X)
    close(model.impute(X), truth, 1e-3)


@quietly
def test_a_constant_column_is_fine(model, X):
    X[:, 2] = np.where(np.isnan(X[:, 2]), np.nan, 0.1)
    close(model.fit(X).impute(X)[:, 2], np.full(N, 0.1))


@pytest.mark.slow
@quietly
def test_no_finite_input_gives_nan(model, rng):
    shape = (20, N, D)
    X = np.concatenate([rng.integers(0, 2, shape), rng.standard_cauchy(shape) ** 3, np.ones(shape)])
    X *= 10.0 ** rng.integers(-30, 30, (60, 1, 1))
    X[:, 1:][rng.random((60, N - 1, D)) < 0.2] = np.nan
    model.set_params(max_iter=100)
    fits = fit_many(model, X, sample_weight=np.arange(N) < rng.choice([3, 8, N], (60, 1)))
    assert len(fits) == 60
    assert np.isfinite(fits.impute(X, return_std=True)).all()
    assert np.isfinite(fits.score(X)).all()


@pytest.mark.slow
def test_autodiff_finds_a_maximum_and_not_on_other_data(model, X):
    assert check_fit(model.fit(X), X).ok
    assert not check_fit(model, 1.05 * X).ok


@pytest.mark.slow
def test_float32_agrees_despite_an_offset(model, X):
    single = clone(model).set_params(dtype="float32").fit(X + 1e6)
    assert single.log_likelihood_ == pytest.approx(model.fit(X).log_likelihood_, abs=0.1)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(single._results[0].model)} <= {
        "float32",
        "int32",
        "bool",
    }


@pytest.mark.slow
@quietly
def test_scikit_learns_checks_pass(model):
    estimator_checks.check_estimator(model)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (PPCA("best"), "n_components must be .*'auto'"),
        (PPCA("auto", max_components=0), "max_components must be"),
        (FactorAnalysis(rotation="geomin"), "rotation must be .*'promax'"),
        (FactorAnalysis(D), "largest usable n_components is 5"),
        (MixturePPCA(0), "n_clusters must be"),
        (MixturePPCA(N + 1), "n_clusters = 101 is too many for n_samples = 100"),
        (MixturePPCA(random_state="a"), "random_state must be"),
    ],
)
def test_bad_parameters_are_named(rng, bad, message):
    with pytest.raises(ValueError, match=message):
        bad.fit(low_rank(rng))
