import chex
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import PoissonRegressor

from prml_jax import RVR, check_fit, fit_many, load, save

pytestmark = pytest.mark.usefixtures("hasty_programs")


def counts(rng, scale, dispersion, n_sets=30):
    x = rng.uniform(0, 10, (n_sets, 200, 1))
    means = scale * np.exp(np.sin(x[..., 0]))
    return x, rng.poisson(rng.gamma(1 / dispersion, dispersion * means)), means


@pytest.mark.parametrize(("scale", "dispersion"), [(0.5, 1e-9), (5, 1e-9), (5, 0.3), (1e4, 0.05)])
def test_rates_are_found_and_intervals_cover_new_counts(rng, scale, dispersion):
    x, y, means = counts(rng, scale, dispersion)
    fits = fit_many(RVR(likelihood="poisson"), x[:, :100], y[:, :100])
    noise = np.sqrt(np.mean(means + dispersion * means**2))
    assert np.sqrt(np.mean((fits.predict(x) - means) ** 2)) < 0.4 * noise
    lower, upper = fits.predict_interval(x[:, 100:])
    assert 0.93 < np.mean((lower <= y[:, 100:]) & (y[:, 100:] <= upper)) < 0.995
    assert lower.min() >= 0
    assert fits.summary()["dispersion"].median() == pytest.approx(dispersion, rel=0.25, abs=0.02)


@pytest.mark.slow
def test_a_linear_kernel_with_an_exposure_is_poisson_regression(rng, tmp_path):
    X = pd.DataFrame({"a": rng.normal(size=100), "hours": rng.uniform(1e-3, 9e-3, 100)})
    y = rng.poisson(X["hours"] * np.exp(9 + 0.7 * X["a"]))
    model = RVR("linear", likelihood="poisson", exposure="hours").fit(X, y)
    peer = PoissonRegressor(alpha=0, tol=1e-9).fit(X[["a"]], y / X["hours"], X["hours"])
    chex.assert_trees_all_close(
        [*model.coef_, model.intercept_], [*peer.coef_, 0.0, peer.intercept_], atol=2e-3
    )
    chex.assert_trees_all_close(model.predict(X * [1, 3]), 3 * model.predict(X))
    assert check_fit(model, X, y).ok
    assert not check_fit(model, X, y[::-1]).ok

    draws = model.sample_y(X, 4000, random_state=0)
    moments = draws.mean(1), draws.std(1)
    chex.assert_trees_all_close(moments, model.predict(X, return_std=True), rtol=0.08)
    save(model, tmp_path / "counts.npz")
    chex.assert_trees_all_equal(
        load(tmp_path / "counts.npz").predict_interval(X), model.predict_interval(X)
    )


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, [1, -2, 3], "-2 at row 1, and a count cannot be negative"),
        ({}, [0, 0, 0], "every count is zero"),
        ({"exposure": 1}, [1, 2, 3], "column 1 holds 0 at row 2"),
        ({"exposure": 2}, [1, 2, 3], "X has 2 columns"),
        ({"exposure": "hours"}, [1, 2, 3], "not among X's columns"),
        ({"exposure": 1, "likelihood": "auto"}, [1, 2, 3], "exposure needs"),
    ],
)
def test_bad_counts_are_named(settings, y, message):
    with pytest.raises(ValueError, match=message):
        RVR(**{"likelihood": "poisson"} | settings).fit([[0, 1], [1, 1], [2, 0]], y)


@pytest.mark.slow
def test_zeros_huge_counts_and_distant_inputs_get_sane_answers(rng):
    x = np.arange(100.0)[:, None]
    rates = np.array(
        [50.0 * (x > 70), np.exp(x / 6), 1e9 + 0 * x, 0.03 + 0 * x, 5 * np.exp(np.sin(x / 8))]
    )
    y = rng.poisson(rates[..., 0].repeat(4, 0))
    y[:, 50] += ~y.any(1)
    fits = fit_many(RVR(likelihood="poisson"), [x] * len(y), y)
    lower, upper = np.array(fits.predict_interval([x] * len(y)))
    assert np.mean((lower <= y) & (y <= upper), axis=1).min() > 0.88
    assert max(fits[at].sample_y(x, 100, random_state=0).max() for at in range(12, 16)) < 20
    assert min(fits[at].predict_interval([[200.0]])[1] for at in range(16, 20)) >= 5
