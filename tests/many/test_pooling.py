import chex
import numpy as np
import pytest

from prml_jax import GPR, PPCA, RVR, ARDRegressor, check_fit, fit_many, load, save
from prml_jax.data import pages
from prml_jax.families import pooling

pytestmark = pytest.mark.usefixtures("hasty_programs")
MODELS = [GPR(), pytest.param(RVR(), marks=pytest.mark.slow)]
SITES = np.linspace(0, 6, 13)
GRID = np.linspace(0, 6, 25)[:, None]


def curve(x):
    return 10 + 2 * np.sin(1.5 * x)


def study(seed=0, n_groups=40, n_rows=4):
    """Groups with large offsets are seen late, which would tilt a curve fitted to the raw rows."""
    rng = np.random.default_rng(seed)
    offsets = 2 * rng.normal(size=(n_groups, 1))
    places = np.argsort(rng.normal(size=(n_groups, 13)) - 0.05 * offsets * SITES, axis=1)
    x = SITES[places]
    y = curve(x) + offsets + 0.2 * rng.normal(size=x.shape)
    return x[:, :n_rows, None], y[:, :n_rows], x[:, n_rows:, None], y[:, n_rows:], offsets


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_short_groups_borrow_the_curve_and_keep_their_offsets(model):
    figures = []
    for seed in range(4):
        X, y, new, truth, offsets = study(seed)
        fits = fit_many(model, X, y, pool=True)
        lower, upper = fits.predict_interval(new)
        figures.append(
            [np.mean((fits.predict(new) - truth) ** 2), np.mean((lower < truth) & (truth < upper))]
        )
        expected = curve(GRID[:, 0]) + offsets.mean()
        chex.assert_trees_all_close(fits.population.predict(GRID), expected, atol=0.25)
        chex.assert_trees_all_close(
            np.ptp(fits.population.predict_interval(GRID), axis=0).mean(),
            4 * offsets.std(),
            rtol=0.25,
        )
    error, covered = np.mean(figures, 0)
    assert error**0.5 < 0.3  # the noise alone gives 0.2
    assert 0.92 < covered < 0.98


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_group_of_one_row_or_none_gets_the_populations_curve(model, tmp_path):
    X, y, *_, offsets = study()
    X, y = dict(enumerate(X)) | {"one": [[3.0]]}, dict(enumerate(y)) | {"one": [curve(3.0) + 3]}
    fits = fit_many(model, X, y, pool=True)
    chex.assert_trees_all_close(fits["one"].predict(GRID), curve(GRID[:, 0]) + 3, atol=0.5)

    asked = {"one": GRID, "new": GRID}
    lower, upper = fits.predict_interval(asked)
    chex.assert_trees_all_close(fits.predict(asked)["new"], fits.population.predict(GRID))
    chex.assert_trees_all_close((upper["new"] - lower["new"]).mean(), 4 * offsets.std(), rtol=0.25)
    assert (upper["one"] - lower["one"]).max() < 2

    save(fits, tmp_path / "all.npz"), save(fits["one"], tmp_path / "one.npz")
    chex.assert_trees_all_equal(load(tmp_path / "all.npz").predict_interval(asked), (lower, upper))
    chex.assert_trees_all_close(load(tmp_path / "one.npz").predict_interval(GRID)[0], lower["one"])
    with pytest.raises(ValueError, match="no maximum to check"):
        check_fit(fits, X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_units_change_nothing_and_bad_groups_harm_no_other():
    X, y, new, *_ = study()
    expected = fit_many(GPR(), X, y, pool=True).predict(new)
    moved = fit_many(GPR(), 3600 * X + 1.7e9, 1e-9 * y, pool=True)
    chex.assert_trees_all_close(1e9 * moved.predict(3600 * new + 1.7e9), expected, atol=1e-3)
    y[0, 0], y[1, 1] = np.nan, -9999
    spoiled = fit_many(GPR(), X, y, pool=True)
    assert list(spoiled.failed) == [0]
    chex.assert_trees_all_close(spoiled.predict(new)[2:], expected[2:], atol=0.3)


def test_a_stream_with_a_checkpoint_gives_the_same_and_learns_once(tmp_path, monkeypatch):
    X, y, new, *_ = study()
    expected = fit_many(GPR(), X, y, pool=True).predict(new)
    monkeypatch.setattr(pages, "MOST_DATASETS", 16)
    for _ in range(2):
        fits = fit_many(GPR(), zip(X, y, strict=True), pool=True, checkpoint=tmp_path)
        chex.assert_trees_all_close(fits.predict(new), expected)
        monkeypatch.setattr(pooling, "learn", None)


@pytest.mark.slow
def test_draws_have_the_intervals_spread_and_a_new_groups_move_together():
    X, y, *_ = study()
    fits = fit_many(GPR(), X, y, pool=True)
    for model in (fits[0], fits.population):
        lower, upper = model.predict_interval(GRID, 0.6827)
        draws = model.sample_y(GRID, 4000, random_state=0)
        chex.assert_trees_all_close(draws.std(1), (upper - lower) / 2, rtol=0.15)
    assert np.corrcoef(draws[0], draws[-1])[0, 1] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_several_inputs_and_targets_each_have_their_own(rng, dtype):
    X = rng.uniform(0, 3, (40, 12, 2))
    surfaces = np.stack([np.sin(2 * X[..., 0]) + X[..., 1], 100 * X.prod(2)], -1)
    y = surfaces + [1, 100] * (rng.normal(size=(40, 1, 2)) + 0.1 * rng.normal(size=X.shape))
    fits = fit_many(RVR(dtype=dtype), X[:, :5], y[:, :5], pool=True)
    assert (np.std((fits.predict(X) - y)[:, 5:], axis=(0, 1)) < [0.2, 20]).all()


@pytest.mark.parametrize(
    ("model", "n_groups", "message"),
    [
        (PPCA(), 3, "only GPR and RVR"),
        (ARDRegressor(), 3, "only GPR and RVR"),
        (RVR(likelihood="poisson"), 3, "not for counts"),
        (RVR(gamma=1), 3, "learns the width"),
        (GPR(), 1, "two or more groups"),
    ],
)
def test_what_cannot_be_pooled_is_refused(model, n_groups, message):
    with pytest.raises(ValueError, match=message):
        fit_many(model, *study(n_groups=n_groups)[:2], pool=True)


def test_copies_and_an_outlier_leave_the_intervals_as_they_were():
    X, y, *_ = study(n_groups=20, n_rows=6)

    def widths(y, **options):
        fits = fit_many(GPR(), X, y, pool=True, **options)
        return [
            np.ptp(one.predict_interval(GRID), axis=0).mean() for one in (fits[3], fits.population)
        ]

    clean, spoiled = widths(y), y.copy()
    spoiled[3, 2] = -999
    chex.assert_trees_all_close(widths(y, sample_weight=np.full_like(y, 3)), clean, rtol=1e-3)
    chex.assert_trees_all_close(widths(spoiled), clean, rtol=0.7)


@pytest.mark.filterwarnings("ignore::prml_jax.NoiseWarning")
def test_a_fixed_noise_holds_everywhere_and_exact_targets_are_fitted():
    X, y, new, *_ = study()
    assert (
        np.ptp(fit_many(GPR(noise_variance=4), X, y, pool=True).predict_interval(new), axis=0).min()
        > 7.8
    )
    for exact in (lambda x: 5 + 0 * x, curve):
        fits = fit_many(GPR(), X, exact(X[..., 0]), pool=True)
        chex.assert_trees_all_close(fits.predict(new), exact(new[..., 0]), atol=0.01)
