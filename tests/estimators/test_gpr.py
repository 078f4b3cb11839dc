import chex
import numpy as np
import pytest
from scipy import stats

from prml_jax import GPR, RVR, NoiseWarning, check_fit, fit_many

GRID = np.linspace(-10, 10, 200)[:, None]
TRUTH = np.sinc(GRID[:, 0] / np.pi)
both = pytest.mark.parametrize("Model", [GPR, RVR])


def sincs(rng, n_sets=20):
    x = rng.uniform(-10, 10, (n_sets, 100, 1))
    return x, np.sinc(x[..., 0] / np.pi) + 0.1 * rng.normal(size=(n_sets, 100))


def error(fits):
    return np.sqrt(np.mean((fits.predict(np.tile(GRID, (len(fits), 1, 1))) - TRUTH) ** 2))


def coverage(fits, x, y):
    lower, upper = fits.predict_interval(x)
    return ((lower < y) & (y < upper)).mean()


def test_it_finds_the_curve_and_the_noise(rng):
    fits = fit_many(GPR(), *sincs(rng))
    assert error(fits) < 0.043
    assert fits.summary()["noise_std"].mean() == pytest.approx(0.1, rel=0.05)
    assert 0.93 < coverage(fits, *sincs(rng)) < 0.97


@both
@pytest.mark.parametrize(("start", "end"), [(3, 7), (10, 15)], ids=["hole", "ahead"])
def test_intervals_cover_where_there_are_no_rows(rng, Model, start, end):
    x = rng.uniform(0, 6, (20, 100, 1))
    x += 4 * (x > 3) if start == 3 else x * 2 / 3
    new = rng.uniform(start, end, (20, 100, 1))
    y, truth = np.sin([x[..., 0], new[..., 0]]) + 0.1 * rng.normal(size=(2, 20, 100))
    assert coverage(fit_many(Model(), x, y), new, truth) > 0.9


@both
def test_a_line_is_carried_on_unless_that_is_forbidden(sinc, Model):
    x, y = sinc
    assert Model().fit(x, y + x[:, 0]).predict([[100]]) == pytest.approx(100, rel=0.2)
    assert abs(Model(trend=False).fit(x, y + x[:, 0]).predict([[1e4]])) < 30


@both
@pytest.mark.parametrize(("n_bad", "size"), [(1, 100), (10, 3)])
def test_gross_outliers_are_named_and_cost_little(rng, Model, n_bad, size):
    x, y = sincs(rng)
    clean = fit_many(Model(), x, y)
    y[:, :n_bad] += size * rng.choice([-1, 1], (20, n_bad))
    fits = fit_many(Model(), x, y)
    assert error(fits) < 1.25 * error(clean)
    assert (clean.summary()["outliers"] == 0).all()
    assert fits[0].likelihood_ == "student"
    assert set(range(n_bad)) <= set(fits[0].outliers_)
    assert fits[0].outlier_weights_[:n_bad].max() < 0.02
    assert error(fit_many(Model(likelihood="gaussian"), x, y)) > 3 * error(clean)


@both
@pytest.mark.parametrize("fill", [1e20, 9.97e36])
def test_a_fill_value_is_an_outlier_like_any_other(rng, Model, fill):
    x, y = sincs(rng)
    y[:, 0] = fill
    assert error(fit_many(Model(), x, y)) < 0.05


@both
def test_students_noise_can_be_asked_for(sinc, Model):
    assert Model().fit(*sinc).likelihood_ == "gaussian"
    assert Model(likelihood="student").fit(*sinc).likelihood_ == "student"


@pytest.mark.parametrize("seed", range(3))
def test_units_order_copies_and_rows_of_no_weight_change_nothing(seed):
    rng = np.random.default_rng(seed)
    (x,), (y,) = sincs(rng, 1)
    expected = np.array(GPR().fit(x[:80], y[:80]).predict_interval(GRID))
    order, weights = rng.permutation(100), 3.0 * (np.arange(100) < 80)
    moved = 3600 * x + 1.7e9, np.where(weights > 0, 1e-6 * y + 5, np.nan), weights
    bounds = GPR().fit(*(one[order] for one in moved)).predict_interval(3600 * GRID + 1.7e9)
    chex.assert_trees_all_close((np.array(bounds) - 5) * 1e6, expected, atol=1e-5)


def test_the_deviation_and_the_draws_agree_with_the_intervals(sinc):
    model, points = GPR().fit(*sinc), np.array([[-3.0], [-2.9], [14.0]])
    (mean, deviation), bounds = model.predict(points, True), model.predict_interval(points, 0.8)
    draws = model.sample_y(points, 40_000, random_state=0)
    chex.assert_trees_all_close(draws.std(1), deviation, rtol=0.02)
    chex.assert_trees_all_close(np.quantile(draws, [0.1, 0.9], axis=1), np.array(bounds), atol=0.02)
    curves = model.sample_y(points, 40_000, random_state=0, noise=False)
    chex.assert_trees_all_close(curves.mean(1), mean, atol=0.01)
    assert np.corrcoef(curves)[0, 1] > 0.9 > 0.3 > np.corrcoef(draws)[0, 1]
    chex.assert_trees_all_close(
        draws.var(1) - curves.var(1), np.full(3, model.noise_variance_), rtol=0.15
    )


def test_a_distant_point_leaves_the_other_draws_their_spread(sinc):
    model = GPR(trend=True).fit(*sinc)
    alone, beside = (
        model.sample_y(X, 2000, 0, noise=False)[:200].std(1) for X in (GRID, [*GRID, [1e7]])
    )
    chex.assert_trees_all_close(beside, alone, rtol=0.15)


def test_fixed_noise_is_kept_and_gives_normal_intervals(sinc):
    model = GPR(noise_variance=0.02).fit(*sinc)
    assert model.noise_variance_ == pytest.approx(0.02)
    mean, deviation = model.predict(GRID, return_std=True)
    lower, upper = model.predict_interval(GRID, [0.5, 0.9])
    chex.assert_trees_all_close(
        upper, stats.norm.ppf([0.75, 0.95], mean[:, None], deviation[:, None]), atol=1e-6
    )
    assert (lower[:, 1] < lower[:, 0]).all()


@pytest.mark.slow
def test_each_column_gets_a_width_where_the_evidence_supports_it(surface, rng):
    model, new = GPR().fit(*surface), rng.uniform(-2, 2, (100, 3))
    assert model.gamma_[2] < model.gamma_[0] / 10
    assert model.score(new, np.sin(new[:, 0]) + 0.5 * new[:, 1]) > 0.995


@pytest.mark.slow
@pytest.mark.parametrize(("N", "D"), [(30_000, 1), (3000, 2)])
def test_every_one_of_many_rows_counts(rng, N, D):
    X, new = rng.uniform(-2, 2, (N, D)), rng.uniform(-2, 2, (2000, D))
    y, truth = np.sin(2 * X).sum(1) + 0.3 * rng.normal(size=N), np.sin(2 * new).sum(1)
    model, part = GPR().fit(X, y), GPR().fit(X[:500], y[:500])
    assert np.std(model.predict(new) - truth) < 0.6 * np.std(part.predict(new) - truth)
    (lower, upper), fresh = model.predict_interval(new), truth + 0.3 * rng.normal(size=2000)
    assert 0.93 < ((lower < fresh) & (fresh < upper)).mean() < 0.97


def test_constant_targets_are_predicted_and_flagged(sinc):
    with pytest.warns(NoiseWarning, match="floor"):
        model = GPR().fit(sinc[0], np.full(100, 7.5))
    chex.assert_trees_all_close(np.array(model.predict_interval(GRID)), np.full((2, 200), 7.5))


@both
def test_a_scale_that_collapses_onto_tied_targets_is_flagged(sinc, Model):
    mostly_zero = np.arange(100) % 20 == 7
    with pytest.warns(NoiseWarning, match="floor"):
        model = Model().fit(sinc[0], mostly_zero * 1.0)
    assert model.outliers_.tolist() == np.flatnonzero(mostly_zero).tolist()


def test_targets_that_are_mostly_zero_keep_their_spread(sinc, rng):
    model = GPR().fit(sinc[0], (np.arange(100) % 8 == 0) * rng.exponential(size=100))
    assert model.likelihood_ == "gaussian"


def test_a_dataset_that_cannot_be_fitted_is_named_and_spoils_no_other(rng):
    x, y = sincs(rng)
    y[3, 7] = np.nan
    with pytest.warns(Warning, match="could not be fitted"):
        fits = fit_many(GPR(), x, y)
    assert list(fits.failed) == [3]
    assert "row 7" in fits.failed[3]
    chex.assert_trees_all_close(fits[4].predict(GRID), GPR().fit(x[4], y[4]).predict(GRID))


def test_there_is_no_maximum_to_check(sinc):
    with pytest.raises(ValueError, match="averages over its hyperparameters"):
        check_fit(GPR().fit(*sinc), *sinc)
