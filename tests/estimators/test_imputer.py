import chex
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from prml_jax import PPCA, FactorAnalysis, MixturePPCA, PPCAImputer, fit_many, ppca

N, D = 200, 8
NOISES = np.geomspace(0.1, 1, D)


def tables(rng, n_sets=1, n_rows=N):
    """Rank 2 with a noise for each column, the same with gaps, and the true covariances."""
    W = rng.normal(size=(n_sets, 2, D))
    full = rng.normal(size=(n_sets, n_rows, 2)) @ W + NOISES * rng.normal(size=(n_sets, n_rows, D))
    return full, np.where(rng.random(full.shape) < 0.2, np.nan, full), W.mT @ W + np.diag(NOISES**2)


def rmse(filled, full, X):
    return np.sqrt(np.mean((filled - full)[np.isnan(X)] ** 2))


def best_fills(X, C):
    filled = X.copy()
    for row, gap in zip(filled, np.isnan(X), strict=True):
        row[gap] = C[gap][:, ~gap] @ np.linalg.solve(C[~gap][:, ~gap], row[~gap])
    return filled


def test_it_keeps_few_components_and_fills_almost_as_well_as_the_true_model(rng):
    full, X, C = tables(rng, 10)
    fits = fit_many(PPCAImputer(), X)
    assert 2 <= fits.summary()["components"].median() <= 4
    best = np.array(list(map(best_fills, X, C)))
    assert rmse(fits.transform(X), full, X) < 1.04 * rmse(best, full, X)


@pytest.mark.parametrize("model", [PPCAImputer(), PPCA(2)], ids=repr)
def test_each_column_is_covered_by_its_own_error(rng, model):
    full, X, _ = tables(rng, 30)
    lower, upper = fit_many(model, X).impute_interval(X)
    covered = ((lower < full) & (full < upper)).sum((0, 1)) / np.isnan(X).sum((0, 1))
    assert 0.92 < covered.min() < covered.max() < 0.995


def test_a_fit_to_complete_rows_knows_each_columns_error_too(rng):
    (full,), _, _ = tables(rng)
    model = PPCA(2).fit(full)
    for column in range(D):
        X = np.where(np.arange(D) == column, np.nan, full)
        filled, deviation = model.impute(X, return_std=True)
        assert 0.9 < deviation[:, column].mean() / rmse(filled, full, X) < 1.5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::prml_jax.NoiseWarning")
@pytest.mark.parametrize(
    "model", [PPCAImputer(), PPCA(2), PPCA("auto"), FactorAnalysis(2), MixturePPCA(2, 2)], ids=repr
)
def test_columns_that_were_seldom_seen_do_not_lose_to_their_means(rng, model):
    full = 0.3 * (rng.normal(size=(20, 2)) @ rng.normal(size=(2, 200)) + rng.normal(size=(20, 200)))
    X = full.copy()
    X[3:, :50] = np.nan
    assert rmse(model.fit(X).impute(X), full, X) < rmse(np.nanmean(X, 0), full, X)
    lower, upper = model.impute_interval(X)
    assert ((lower < full) & (full < upper))[3:, :50].mean() > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_units_order_and_rows_of_no_weight_change_nothing(seed):
    rng = np.random.default_rng(seed)
    _, (X,), _ = tables(rng)
    units, order, used = 10.0 ** rng.integers(-6, 6, D), rng.permutation(N), np.arange(N) < 190
    plain, moved = PPCAImputer().fit(X[used]), (X + 100) * units
    other = PPCAImputer().fit(np.where(used[:, None], moved, 1e30)[order], None, used[order])
    chex.assert_trees_all_close(other.impute(moved) / units - 100, plain.impute(X), atol=1e-6)
    pd.testing.assert_frame_equal(other.diagnose(moved), plain.diagnose(X), atol=1e-6)


def test_gross_cells_spoil_no_fill_and_are_kept_and_blamed(rng):
    (full,), (X,), _ = tables(rng)
    spoiled, rows = X.copy(), np.flatnonzero(~np.isnan(X[:, 2]))[:4]
    spoiled[rows, 2] = 9999
    model = PPCAImputer().fit(spoiled)
    assert model.n_gross_ == 4
    assert rmse(model.impute(spoiled), full, X) < 1.05 * rmse(
        PPCAImputer().fit_transform(X), full, X
    )
    assert (model.impute(spoiled)[rows, 2] == 9999).all()
    assert (model.diagnose(spoiled).loc[rows, "worst_column"] == 2).all()


def test_a_noisy_table_of_more_columns_than_components_is_filled_nearly_at_best(rng):
    W = 0.4 * rng.normal(size=(5, 28))
    full = rng.normal(size=(600, 5)) @ W + rng.normal(size=(600, 28))
    X = np.where(rng.random(full.shape) < 0.2, np.nan, full)
    C, best = W.T @ W + np.eye(28), X.copy()
    for row, gaps in zip(best, np.isnan(X), strict=True):
        row[gaps] = C[gaps][:, ~gaps] @ np.linalg.solve(C[~gaps][:, ~gaps], row[~gaps])
    assert rmse(PPCAImputer().fit_transform(X), full, X) < 1.04 * rmse(best, full, X)


def test_empty_and_constant_columns_pass_through_a_frame(rng):
    _, (X,), _ = tables(rng)
    frame = pd.DataFrame(X, range(5, N + 5), list("abcdefgh")).assign(a=np.nan)
    frame["b"] = frame["b"] * 0 + 7
    with pytest.warns(UserWarning, match="gaps stay in column 'a'"):
        filled = PPCAImputer().fit_transform(frame)
    assert filled.index.equals(frame.index)
    assert filled.isna().sum().to_dict() == dict.fromkeys("bcdefgh", 0) | {"a": N}
    chex.assert_trees_all_close(filled["b"].to_numpy(), np.full(N, 7.0), rtol=1e-12)


def test_a_table_with_nothing_that_varies_is_filled_with_its_constants(rng):
    _, (X,), _ = tables(rng)
    X = X * 0 + [np.nan, *range(1, D)]
    filled = fit_many(PPCAImputer(), [X]).impute([X])[0]
    chex.assert_trees_all_close(filled[:, 1:], np.tile(np.arange(1.0, D), (N, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [2, D, 2 * D, 2 * D + 1])
def test_short_tables_are_fitted(rng, n_rows):
    full, X, _ = tables(rng, 5, n_rows)
    assert np.isfinite(fit_many(PPCAImputer(), full).impute_interval(X)).all()


def test_bounds_hold_for_all_that_is_filled_and_nothing_that_was_observed(rng):
    _, (X,), _ = tables(rng)
    model, gaps = PPCAImputer((0, [None] * 7 + [1])).fit(X), np.isnan(X)
    for table in (model.impute(X), *model.impute_interval(X), *model.sample_imputations(X, 1)):
        assert table[gaps].min() == 0
        assert table[gaps[:, 7], 7].max() <= 1 < table[gaps].max()
        np.testing.assert_array_equal(table[~gaps], X[~gaps])
    with pytest.raises(ValueError, match="lower ≤ upper"):
        PPCAImputer((1, 0)).fit(X)
    with pytest.raises(ValueError, match="one for each of 8 columns"):
        PPCAImputer(([0, 0], None)).fit(X)


def test_it_works_in_a_pipeline_and_other_models_honour_set_output(rng):
    (full,), (X,), _ = tables(rng)
    frame = pd.DataFrame(X, range(5, N + 5), list("abcdefgh"))
    pipeline = make_pipeline(PPCAImputer(), LinearRegression()).fit(frame, full[:, 0])
    assert pipeline.score(frame, full[:, 0]) > 0.9
    model = PPCA(2).fit(frame)
    expected = pd.DataFrame(model.impute(frame), frame.index, frame.columns)
    assert isinstance(model.impute(frame), np.ndarray)
    pd.testing.assert_frame_equal(model.set_output(transform="pandas").impute(frame), expected)


def test_rubins_rules_cover_a_regression(rng):
    _, X, C = tables(rng, 150)
    draws = np.array(fit_many(PPCAImputer(), X).sample_imputations(X, 10, random_state=0))
    x, y = np.moveaxis((draws - draws.mean(2, keepdims=True))[..., -2:], -1, 0)
    slopes = (x * y).sum(2) / (x**2).sum(2)
    within = (((y - slopes[..., None] * x) ** 2).sum(2) / (N - 2) / (x**2).sum(2)).mean(0)
    between = 1.1 * slopes.var(0, ddof=1)
    half = stats.t.ppf(0.975, 9 * (1 + within / between) ** 2) * np.sqrt(within + between)
    assert 0.91 < (np.abs(slopes.mean(0) - C[:, -1, -2] / C[:, -2, -2]) < half).mean() < 0.99


@pytest.mark.parametrize("model", [PPCAImputer(), MixturePPCA(2, 1)], ids=repr)
def test_draws_have_the_fills_moments_and_follow_their_seed(rng, model):
    _, (X,), _ = tables(rng)
    (mean, deviation), gaps = model.fit(X).impute(X, return_std=True), np.isnan(X)
    draws = np.array(model.sample_imputations(X, 50, 0))
    scores = (draws - mean)[:, gaps] / deviation[gaps]
    assert abs(scores.mean()) < 0.05
    assert 0.97 < scores.std() < 1.1
    np.testing.assert_array_equal(model.sample_imputations(X, 1, 0)[0], draws[0])


@pytest.mark.parametrize("model", [PPCAImputer(), PPCA(2)], ids=repr)
def test_about_one_new_row_in_a_hundred_is_flagged_however_many_cells_it_has(rng, model):
    _, X, _ = tables(rng, 20, 6 * N)
    found = pd.concat(fit_many(model, X[:, :N]).diagnose(X[:, N:]))
    n_gaps = np.isnan(X[:, N:]).sum(2).ravel()
    assert 0.005 < (found["p_value"] < 0.01).mean() < 0.02
    for some in (n_gaps == 0, n_gaps > 2):
        assert 0.0033 < (found["p_value"][some] < 0.01).mean() < 0.02


def test_t2_and_q_split_the_mahalanobis_distance(rng):
    full = rng.normal(size=(20_000, 2)) @ rng.normal(size=(2, D)) + rng.normal(size=(20_000, D))
    model, rows = PPCA(2).fit(full), full[:N].copy()
    rows[0], rows[1, 2:] = np.nan, np.nan
    found, x = model.diagnose(rows), rows[2:] - model.mean_
    t2 = ((x @ model.components_.T) ** 2 / model.explained_variance_).sum(1)
    distance = (x * np.linalg.solve(model.get_covariance(), x.T).T).sum(1)
    np.testing.assert_allclose(found["t2"][2:], t2, rtol=0.02, atol=0.02)
    np.testing.assert_allclose((found["t2"] + found["q"])[2:], distance, rtol=0.03)
    assert found.loc[0].isna().all()
    assert found.loc[1, "q"] < 1e-4


def in_two_blocks(rng, n_shared, n_sets=8):
    """Each half of the rows observes ten columns of its own, and the shared ones."""
    W = rng.normal(size=(n_sets, 2, 20 + n_shared))
    full = rng.normal(size=(n_sets, N, 2)) @ W + 0.3 * rng.normal(size=(n_sets, N, 20 + n_shared))
    X = full.copy()
    X[:, : N // 2, :10] = X[:, N // 2 :, -10:] = np.nan
    return full, X


@pytest.mark.slow
@pytest.mark.parametrize("model", [PPCAImputer(), PPCA(2), FactorAnalysis(2)], ids=repr)
def test_blocks_that_share_one_column_are_filled_only_along_it(rng, model):
    full, X = in_two_blocks(rng, 1)
    fits = fit_many(model, X)
    filled, (lower, upper) = fits.impute(X), fits.impute_interval(X)
    for fill, truth, x in zip(filled, full, X, strict=True):
        assert rmse(fill, truth, x) < 1.02 * rmse(np.nanmean(x, 0), truth, x)
    assert 0.92 < ((lower < full) & (full < upper))[np.isnan(X)].mean() < 0.995
    draws = np.array(fits.sample_imputations(X, 30, random_state=0))
    assert 0.6 < rmse(draws.std(0), 0, X) / rmse(filled, full, X) < 1.6


@pytest.mark.slow
def test_a_table_that_is_mostly_gaps_reaches_the_maximum_near_the_truth(rng, x64):
    W = rng.normal(size=(8, 2, 50))
    X = rng.normal(size=(8, 300, 2)) @ W + 0.3 * rng.normal(size=(8, 300, 50))
    X[rng.random(X.shape) < 0.95] = np.nan
    near_truth = [
        ppca.fit(ppca.prepare(x), 2, ppca.Params(0 * w[0], w.T, np.float64(0.09))).info.objective
        for x, w in zip(X, W, strict=True)
    ]
    assert np.median(near_truth - fit_many(PPCA(2), X).summary()["objective"]) < 1
