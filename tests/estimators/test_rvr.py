import warnings

import chex
import numpy as np
import pytest
from scipy import linalg, stats
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from prml_jax import RVR, NoiseWarning, check_fit, fit_many

GRID = np.linspace(-10, 10, 200)[:, None]
TRUTH = np.sinc(GRID[:, 0] / np.pi)


def close(actual, expected, tolerance=1e-6):
    scale = np.abs(expected).max()
    chex.assert_trees_all_close(actual, expected, rtol=0, atol=tolerance * scale)


def dense_posterior(model, x, y):
    """(7.82)-(7.83) from the public attributes, with a flat prior on the intercept."""
    design = rbf_kernel(x, model.relevance_vectors_, gamma=model.gamma_)
    alpha = model.alpha_
    if model.fit_intercept:
        design, alpha = np.column_stack([design, np.ones(len(x))]), np.append(alpha, 0)
    covariance = np.linalg.inv(np.diag(alpha) + model.beta_ * design.T @ design)
    return model.beta_ * covariance @ design.T @ y, covariance


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_attributes_and_predictions_agree_with_dense_numpy(sinc, fit_intercept):
    x, y = sinc
    model = RVR(fit_intercept=fit_intercept).fit(x, y)
    mean, covariance = dense_posterior(model, x, y)
    close(np.append(model.dual_coef_, [model.intercept_][:fit_intercept]), mean)
    close(model.covariance_, covariance)
    np.testing.assert_array_equal(model.relevance_vectors_, x[model.relevance_])

    phi = rbf_kernel(GRID, model.relevance_vectors_, gamma=model.gamma_)
    phi = np.column_stack([phi, np.ones(200)])[:, : len(mean)]
    prediction, deviation = model.predict(GRID, return_std=True)
    close(prediction, phi @ mean)
    close(deviation**2, 1 / model.beta_ + ((phi @ covariance) * phi).sum(1))

    design = rbf_kernel(x, model.relevance_vectors_, gamma=model.gamma_)
    C = np.eye(100) / model.beta_ + design / model.alpha_ @ design.T
    contrasts = linalg.null_space(np.ones((1, 100))) if fit_intercept else np.eye(100)
    evidence = stats.multivariate_normal(cov=contrasts.T @ C @ contrasts).logpdf(contrasts.T @ y)
    assert model.log_evidence_ == pytest.approx(evidence, abs=1e-6)
    assert model.score(x, y) == pytest.approx(r2_score(y, model.predict(x)))


def test_the_default_fits_noisy_sinc_sparsely(rng):
    x = np.tile(np.linspace(-10, 10, 100)[:, None], (40, 1, 1))
    fits = fit_many(RVR(), x, np.sinc(x[..., 0] / np.pi) + 0.1 * rng.normal(size=(40, 100)))
    errors = fits.predict(np.tile(GRID, (40, 1, 1))) - TRUTH
    assert np.sqrt((errors**2).mean(1)).mean() < 0.04
    assert fits.summary()["kept"].mean() < 8


@pytest.mark.parametrize(("scale", "offset"), [(1e9, 0), (1e-9, 0), (1, 1e8), (3600, 1.7e9)])
def test_units_and_offsets_change_nothing(sinc, scale, offset):
    x, y = sinc
    plain, moved = RVR().fit(x, y), RVR().fit(scale * x + offset, scale * y + offset)
    np.testing.assert_array_equal(moved.relevance_, plain.relevance_)
    mean, deviation = moved.predict(scale * GRID + offset, return_std=True)
    close(((mean - offset) / scale), plain.predict(GRID), 1e-5)
    close(deviation / scale, plain.predict(GRID, return_std=True)[1], 1e-5)
    assert moved.gamma_ == pytest.approx(plain.gamma_ / scale**2)


def test_columns_may_differ_in_units_offsets_and_order(surface):
    X, y = surface
    moved = (X * [1e6, 1, 1e-3] + [0, 1e9, 0])[:, ::-1]
    close(RVR().fit(moved, y).predict(moved), RVR().fit(X, y).predict(X), 1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_row_order_repeats_and_rows_of_no_weight_change_nothing(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-10, 10, (70, 1))
    y = np.sinc(x[:, 0] / np.pi) + 0.1 * rng.normal(size=70)
    counts = rng.permutation(np.repeat([0, 1, 2, 3], [10, 35, 20, 5]))
    order = rng.permutation(counts.sum())
    repeated = RVR().fit(x.repeat(counts, 0)[order], y.repeat(counts)[order])
    weighted = RVR().fit(x, np.where(counts > 0, y, 1e30), sample_weight=counts)
    close(weighted.predict(GRID), repeated.predict(GRID))
    close(weighted.predict_interval(GRID)[1], repeated.predict_interval(GRID)[1])
    assert weighted.log_evidence_ == pytest.approx(repeated.log_evidence_)
    assert len(np.unique(repeated.relevance_vectors_)) == len(repeated.relevance_)


@pytest.mark.parametrize("level", [0, 7.5, 1e12])
def test_constant_targets_predict_the_intercept(sinc, level):
    with pytest.warns(NoiseWarning, match="floor"):
        model = RVR().fit(sinc[0], np.full(100, level))
    mean, deviation = model.predict(GRID, return_std=True)
    assert (mean == level).all()
    assert len(model.relevance_) == 0
    assert np.isfinite([deviation, *model.predict_interval(GRID)]).all()


def test_pure_noise_is_not_fitted(rng):
    fits = fit_many(RVR(), rng.uniform(-10, 10, (20, 100, 1)), 3 + rng.normal(size=(20, 100)))
    assert np.sqrt(((fits.predict(np.tile(GRID, (20, 1, 1))) - 3) ** 2).mean()) < 0.3
    assert fits.summary()["noise_std"].min() > 0.75


@pytest.mark.slow
def test_noise_free_targets_are_fitted_closely(sinc):
    x, _ = sinc
    y = rbf_kernel(x, x[[3, 40, 77]], gamma=0.2) @ [1.0, -2.0, 0.5]
    with pytest.warns(NoiseWarning, match="floor"):
        model = RVR(gamma=0.2).fit(x, y)
    close(model.predict(x), y, 1e-8)
    assert model.relevance_.tolist() == [3, 40, 77]
    smooth = np.sinc(x[:, 0] / np.pi)
    with warnings.catch_warnings(action="ignore", category=NoiseWarning):
        close(RVR().fit(x, smooth).predict(x), smooth, 1e-4)


@pytest.mark.parametrize("n_rows", [2, 3, 10])
def test_a_few_rows_give_a_fit_that_says_its_noise_is_undetermined(sinc, n_rows):
    with pytest.warns(NoiseWarning, match="undetermined"):
        model = RVR().fit(sinc[0][:n_rows], sinc[1][:n_rows])
    assert (model.status_, model.converged_) == ("noise undetermined", True)
    assert np.isfinite(model.predict_interval(GRID)).all()


@pytest.mark.slow
def test_a_kernel_that_interpolates_is_flagged(sinc):
    with pytest.warns(NoiseWarning):
        model = RVR(gamma=1e8).fit(sinc[0][:30], sinc[1][:30])
    assert model.status_ == "noise undetermined"


def test_fixed_noise_is_kept_and_gives_normal_intervals(sinc):
    model = RVR(gamma=1 / 9, noise_variance=0.02).fit(*sinc)
    assert model.beta_ == pytest.approx(50)
    half, most = model.predict_interval([[0.5]], [0.5, 0.99])[1][0] - model.predict([[0.5]])
    assert most / half == pytest.approx(stats.norm.ppf(0.995) / stats.norm.ppf(0.75))
    assert 1 < half / stats.norm.ppf(0.75) / 0.02**0.5 < 1.2


def test_precomputed_and_callable_kernels_equal_the_named_one(sinc):
    x, y = sinc
    expected = RVR(gamma=0.1).fit(x, y).predict(GRID, return_std=True)
    function = RVR(lambda a, b: rbf_kernel(a, b, gamma=0.1)).fit(x, y)
    matrix = RVR("precomputed").fit(rbf_kernel(x, gamma=0.1), y)
    close(np.array(function.predict(GRID, return_std=True)), np.array(expected))
    close(np.array(matrix.predict(rbf_kernel(GRID, x, gamma=0.1), True)), np.array(expected))
    np.testing.assert_array_equal(function.relevance_vectors_, x[function.relevance_])

    sizes = (100, 70)
    kernels = [rbf_kernel(x[:n], gamma=0.1) for n in sizes]
    fits = fit_many(RVR("precomputed"), kernels, [y[:n] for n in sizes])
    alone = RVR(gamma=0.1).fit(x[:70], y[:70]).predict(x[:70])
    close(fits.predict(kernels)[1], alone)
    close(fits[1].predict(kernels[1]), alone)
    with pytest.raises(ValueError, match="dataset 1 has 100 columns"):
        fits.predict([kernels[0], kernels[0]])
    with pytest.raises(ValueError, match=r"must return a matrix of shape \(100, 100\)"):
        RVR(lambda a, b: 1.0).fit(x, y)


@pytest.mark.slow
def test_linear_and_polynomial_kernels_survive_low_rank(surface):
    X, y = surface
    X = np.column_stack([X, X[:, 0]])
    linear = RVR("linear").fit(X + 1e6, y)
    assert len(linear.relevance_) <= 3
    least_squares = np.polynomial.polynomial.polyvander(X, 1).reshape(100, -1)
    close(linear.predict(X + 1e6), least_squares @ np.linalg.lstsq(least_squares, y)[0], 0.02)
    cubic = RVR("poly", gamma=0.5).fit(X, y)
    design = polynomial_kernel(X, cubic.relevance_vectors_, gamma=0.5)
    close(cubic.predict(X), design @ cubic.dual_coef_ + cubic.intercept_)


def test_several_targets_equal_separate_fits(sinc):
    x, y = sinc
    Y = np.column_stack([y, np.cos(x[:, 0]) + y])
    both = RVR().fit(x, Y)
    chex.assert_shape([*both.predict(GRID, True), *both.predict_interval(GRID)], (200, 2))
    chex.assert_shape(both.sample_y(GRID, 3), (200, 2, 3))
    for target in range(2):
        alone = RVR().fit(x, Y[:, target])
        close(both.predict(GRID)[:, target], alone.predict(GRID))
        np.testing.assert_array_equal(both.relevance_[target], alone.relevance_)
        assert both.beta_[target] == pytest.approx(alone.beta_)
    fits = fit_many(RVR(), np.stack([x, x]), np.stack([Y[:, ::-1], Y]))
    close(fits.predict(np.stack([GRID, GRID]))[1], both.predict(GRID))
    close(fits[0].predict(GRID)[:, ::-1], both.predict(GRID))


def test_a_warm_start_resumes_at_the_optimum_in_any_row_order(sinc):
    x, y = sinc
    model = RVR(gamma=0.1, warm_start=True).fit(x, y)
    cold_rounds, evidence = model.n_iter_, model.log_evidence_
    model.fit(x[::-1], y[::-1])
    assert model.n_iter_ < cold_rounds
    assert model.log_evidence_ == pytest.approx(evidence)

    first = fit_many(RVR(gamma=0.1), {"a": x}, {"a": y})
    second = fit_many(RVR(gamma=0.1), {"new": x, "a": x}, {"new": y, "a": y}, start=first)
    assert second["a"].n_iter_ < second["new"].n_iter_ == cold_rounds


@pytest.mark.parametrize("gamma", ["evidence", 0.1])
def test_draws_have_the_models_mean_and_the_intervals_quantiles(sinc, gamma):
    model, points = RVR(gamma=gamma).fit(*sinc), np.array([[-3.0], [-2.5], [11.0]])
    draws = model.sample_y(points, 40_000, random_state=0)
    close(draws.mean(1), model.predict(points), 0.03)
    close(np.quantile(draws, [0.1, 0.9], 1), np.array(model.predict_interval(points, 0.8)), 0.02)


def test_without_a_twin_curves_are_drawn_from_the_weights_posterior(sinc):
    x, y = sinc
    model, new = RVR("precomputed").fit(rbf_kernel(x, gamma=0.1), y), rbf_kernel(GRID[:3], x, 0.1)
    phi = np.column_stack([new[:, model.relevance_], np.ones(3)])
    curves = model.sample_y(new, 20_000, random_state=0, noise=False)
    close(np.cov(curves), phi @ model.covariance_ @ phi.T, 0.05)


def test_a_trend_is_a_line_beside_the_kernels(sinc):
    x, y = sinc
    model = RVR().fit(x, y + 0.5 * x[:, 0])
    kernels = rbf_kernel(GRID, model.relevance_vectors_, gamma=model.gamma_)
    close(model.predict(GRID), kernels @ model.dual_coef_ + GRID @ model.trend_ + model.intercept_)
    assert 0.3 < model.trend_ < 0.7  # the kernels can carry a part of the slope


def test_a_given_width_is_the_books_model_whatever_the_data_hold(sinc):
    x, y = sinc
    y = y + 0.5 * x[:, 0] + 30 * (np.arange(100) == 7)
    model = RVR(gamma=0.1).fit(x, y)
    assert (model.trend_, model.likelihood_) == (0, "gaussian")
    close(np.append(model.dual_coef_, model.intercept_), dense_posterior(model, x, y)[0])


@pytest.mark.filterwarnings("ignore::prml_jax.NoiseWarning")
@pytest.mark.parametrize(("n_rows", "n_sets"), [(10, 300), (24, 150), (100, 30)])
def test_intervals_cover_new_points(rng, n_rows, n_sets):
    x = rng.uniform(-10, 10, (n_sets, n_rows + 100, 1))
    y = np.sinc(x[..., 0] / np.pi) + 0.1 * rng.normal(size=x.shape[:2])
    lower, upper = fit_many(RVR(), x[:, :n_rows], y[:, :n_rows]).predict_interval(x[:, n_rows:])
    assert 0.92 < ((lower < y[:, n_rows:]) & (y[:, n_rows:] < upper)).mean() < 0.98


def test_intervals_widen_away_from_the_data_where_the_deviation_does_not(sinc):
    x, y = sinc
    model = RVR(gamma=1 / 9, fit_intercept=False).fit(x, y)
    points = np.array([[0.0], [50.0]])
    near, far = model.predict(points, return_std=True)[1]
    assert far < near
    near, far = np.diff(model.predict_interval(points), axis=0)[0]
    assert far > 2 * 1.96 * y.std() > 2 * near


@pytest.mark.slow
def test_learned_widths_ignore_an_irrelevant_column(surface, rng):
    X, y = surface
    new = rng.uniform(-2, 2, (500, 3))
    truth = np.sin(new[:, 0]) + 0.5 * new[:, 1]
    learned, shared = RVR(gamma="ard").fit(X, y), RVR(gamma="scale").fit(X, y)
    assert learned.gamma_[2] < learned.gamma_[0] / 10
    assert learned.score(new, truth) > shared.score(new, truth)


@pytest.mark.filterwarnings("ignore::prml_jax.NoiseWarning")
def test_no_finite_input_gives_nan(rng):
    shape = (200, 24)
    makers = [
        lambda: rng.normal(size=shape),
        lambda: rng.integers(0, 2, shape),
        lambda: rng.standard_cauchy(shape) ** 3,
        lambda: np.ones(shape),
        lambda: np.arange(24.0) + np.zeros(shape),
    ]

    def draw():
        kinds = rng.integers(0, len(makers), (200, 1))
        values = np.choose(kinds, [make() for make in makers])
        return values * 10.0 ** rng.integers(-30, 30, (200, 1))

    x, y = draw()[..., None], draw()
    fits = fit_many(RVR(), x, y)
    assert len(fits) == 200
    assert np.isfinite([*fits.predict(x, return_std=True), *fits.predict_interval(x)]).all()
    assert np.isfinite(fits.summary()["objective"]).all()


@pytest.mark.parametrize(("far", "height"), [(100, 5), (1e4, 0), (1e9, 0)])
def test_one_far_row_does_not_set_the_width(rng, far, height):
    x = rng.uniform(-10, 10, (20, 100, 1))
    y = np.sinc(x[..., 0] / np.pi) + 0.1 * rng.normal(size=(20, 100))
    x[:, 0], y[:, 0] = far, height
    errors = fit_many(RVR(), x, y).predict(np.tile(GRID, (20, 1, 1))) - TRUTH
    assert np.sqrt((errors**2).mean(1)).max() < 0.1


@pytest.mark.parametrize("trend", [0, 3])
@pytest.mark.slow
def test_fine_structure_is_found_beyond_widths_that_show_none(rng, trend):
    x = rng.random((5, 200, 1))
    y = trend * x[..., 0] + np.sin(200 * x[..., 0]) + 0.2 * rng.normal(size=(5, 200))
    assert fit_many(RVR(), x, y).summary()["noise_std"].max() < 0.3


def test_an_outlier_does_not_hide_its_column(surface):
    X, y = surface
    spoiled = X.copy()
    spoiled[0, 0] = 999
    assert RVR().fit(spoiled, y).score(X[1:], y[1:]) > 0.9


def test_rows_that_are_nearly_copies_count_as_copies(sinc, rng):
    x, y = (values[:25].repeat(4, 0) for values in sinc)
    model = RVR().fit(x + 1e-4 * rng.normal(size=x.shape), y + 1e-4 * rng.normal(size=100))
    assert model.beta_**-0.5 > 0.05


def test_copies_of_rows_are_not_taken_for_an_absence_of_noise(sinc):
    assert RVR().fit(*sinc, sample_weight=20).beta_ ** -0.5 > 0.08
    with pytest.warns(NoiseWarning, match="undetermined"):
        RVR(gamma=100).fit(sinc[0][:30].repeat(3, 0), sinc[1][:30].repeat(3))


@pytest.mark.parametrize("jitter", [0.01, 0.1])
def test_bursts_of_a_held_reading_leave_the_kernel_wide_and_the_intervals_honest(rng, jitter):
    sites = rng.uniform(-10, 10, (20, 25, 1))
    readings = np.sinc(sites[..., 0] / np.pi) + 0.1 * rng.normal(size=(20, 25))
    x = sites.repeat(4, 1) + jitter * rng.normal(size=(20, 100, 1))
    fits, new = fit_many(RVR(), x, readings.repeat(4, 1)), np.tile(GRID, (20, 1, 1))
    assert np.median(np.sqrt(((fits.predict(new) - TRUTH) ** 2).mean(1))) < 0.13
    lower, upper = fits.predict_interval(new)
    y = TRUTH + 0.1 * rng.normal(size=(20, 200))
    assert ((lower < y) & (y < upper)).mean() > 0.87


def test_a_warm_start_chooses_the_width_again(sinc, rng):
    x, y = sinc
    model = RVR(warm_start=True).fit(x, rng.normal(size=100)).fit(x, y)
    assert np.sqrt(((model.predict(GRID) - TRUTH) ** 2).mean()) < 0.06
    assert model.fit(x, y).n_iter_ == 1


def test_a_score_ignores_a_missing_target_of_no_weight(sinc):
    x, y = sinc
    model, used = RVR().fit(x, y), np.arange(100) > 0
    assert model.score(x, np.where(used, y, np.nan), used) == pytest.approx(
        model.score(x[1:], y[1:])
    )


@pytest.mark.slow
def test_no_fit_stops_on_a_plateau(rng):
    x = np.tile(np.linspace(-10, 10, 100)[:, None], (500, 1, 1))
    y = np.sinc(x[..., 0] / np.pi) + 0.1 * rng.normal(size=(500, 100))
    check_fit(fit_many(RVR(gamma=1 / 9, fit_intercept=False), x, y), x, y).assert_ok()


@pytest.mark.parametrize("gamma", ["evidence", 0.5])
def test_a_linear_kernel_has_slopes_in_the_datas_units(rng, gamma):
    X = rng.normal(size=(100, 2)) * [3, 0.5] + [5, 1]
    model = RVR("linear", gamma).fit(X, X @ [2, -0.3] + 7 + 0.01 * rng.normal(size=100))
    np.testing.assert_allclose(model.coef_, [2, -0.3], atol=0.01)
    np.testing.assert_allclose(X @ model.coef_ + model.intercept_, model.predict(X))
