import importlib
import sys

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from prml_jax import check_maximum, cross_validate, load, plot
from prml_jax.iterate import Info
from tests.saved import CURVES, GROUPS, READINGS, SENSORS, X, Y

BAD_TEX = r"$\nonsense{$"


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def renamed(model, names):
    return model._adopt(model._results, model._schema._replace(names=names))


def test_a_fit_shows_the_models_curve_band_and_vectors():
    model = load(CURVES)["north", 1]
    given = plt.subplots()[1]
    assert plot.fit(model, X[:20], Y[:20], coverage=0.8, ax=given) is given
    x, mean = given.lines[0].get_data()
    grid = pd.DataFrame({"x": x})
    np.testing.assert_allclose(mean, model.predict(grid))
    band, dots, rings = given.collections
    assert band.get_paths()[0].vertices[:, 1].max() == model.predict_interval(grid, 0.8)[1].max()
    np.testing.assert_array_equal(dots.get_offsets(), np.c_[X[:20], Y[:20]])
    np.testing.assert_array_equal(rings.get_offsets()[:, :1], model.relevance_vectors_)
    assert (given.get_xlabel(), given.get_ylabel()) == ("x", "y")


def test_new_rows_are_not_ringed_as_relevance_vectors():
    ax = plot.fit(load(CURVES)["north", 1], X[20:40], Y[20:40])
    assert "relevance vector" not in [text.get_text() for text in ax.get_legend().get_texts()]


def test_dates_stay_dates():
    when = pd.DataFrame({"x": pd.to_datetime(X["x"][:20], unit="s")})
    ax = plot.fit(load(CURVES)["north", 1], when, Y[:20])
    np.testing.assert_allclose(
        ax.collections[1].get_offsets()[:, 0] * 86400, X["x"][:20], atol=1e-5
    )
    ax.figure.canvas.draw()
    assert "1970" in ax.xaxis.get_offset_text().get_text()


def test_groups_are_ranked_by_held_out_error_and_none_is_drawn_twice():
    fits = load(CURVES)
    errors = cross_validate(fits, X, Y, GROUPS)["rmse"].dropna().sort_values(ascending=False)
    ranked = [f"site {a}, day {b}" for a, b in errors.index]
    axes = plot.groups(fits, X, Y, GROUPS, n=4)
    titles = [[ax.get_title("left").split("\n")[0] for ax in row] for row in axes]
    assert titles == [ranked[:1:-1], [*ranked[:2], ""]]
    assert axes[0, 0].get_title("left").endswith(f"RMSE {errors.min():.3g}\nconverged")


def test_latent_pictures_show_the_models_numbers():
    model = load(SENSORS)
    points = plot.latent(model, READINGS).collections[0].get_offsets()
    np.testing.assert_array_equal(points, model.transform(READINGS))
    np.testing.assert_array_equal(plot.loadings(model).images[0].get_array(), model.loadings_)
    heights = [bar.get_height() for bar in plot.explained_variance(model).patches]
    np.testing.assert_array_equal(heights, model.explained_variance_ratio_)


def test_colours_follow_their_rows_and_a_wild_row_is_marked_at_the_edge():
    model, rows = load(SENSORS), pd.concat([READINGS] * 12, ignore_index=True)
    rows.loc[7] *= 1e4
    first = model.transform(rows)[:, 0]
    ax = plot.latent(model, rows, color=first)
    drawn = ax.collections[0]
    assert (drawn.get_offsets()[:, 0] != drawn.get_array()).sum() == 1
    assert np.ptp(ax.get_xlim()) < 20
    assert "1 far outside" in ax.get_title("right")


def test_a_dollar_in_the_users_text_is_drawn_as_one():
    curve, sensors = renamed(load(CURVES)["north", 1], [BAD_TEX]), load(SENSORS)
    color = pd.Series([BAD_TEX, "_hidden"] * 10, name=BAD_TEX)
    scatter = plot.latent(sensors, READINGS, color=color)
    assert len(scatter.get_legend().get_texts()) == 2
    for ax in (
        scatter,
        plot.fit(curve, X[:20].set_axis([BAD_TEX], axis=1), Y[:20].rename(BAD_TEX)),
        plot.loadings(renamed(sensors, [BAD_TEX, *"bcd"])),
    ):
        ax.figure.canvas.draw()  # raises on bad mathematics


def test_convergence_drops_the_padding_and_measures_from_the_best():
    info = Info(0, 3, -1.0, np.array([-5, -2, -1, np.nan]))
    first, second = plot.convergence({"a": info, "b": [-3.0, 0.0]}).lines
    np.testing.assert_array_equal(first.get_data(), [[1, 2, 3], [5, 2, 1]])
    np.testing.assert_array_equal(second.get_ydata(), [3, 0])
    with pytest.raises(ValueError, match="history="):
        plot.convergence(info._replace(history=np.zeros(0)))


def objective(params):
    return -jnp.sum((params["w"] - jnp.array([1.0, -2.0])) ** 2)


def test_a_slice_through_a_maximum_has_a_flat_tangent():
    curve, tangent, _ = plot.objective_slice(objective, {"w": np.array([1.0, -2.0])}).lines
    np.testing.assert_allclose(curve.get_ydata(), -0.05 * curve.get_xdata() ** 2, atol=1e-12)
    assert not tangent.get_ydata().any()


@pytest.mark.slow
def test_a_slice_runs_to_the_optimum_of_a_failed_check():
    wrong = {"w": np.array([1.0, 1.0])}
    ax = plot.objective_slice(objective, wrong, check_maximum(objective, wrong))
    np.testing.assert_allclose(ax.lines[3].get_xydata(), [[1, 9]])
    np.testing.assert_allclose(ax.lines[1].get_ydata(), 18 * ax.lines[1].get_xdata())


def test_the_wrong_kind_of_model_is_refused():
    with pytest.raises(ValueError, match="regressor or classifier, not PPCA"):
        plot.fit(load(SENSORS), READINGS, Y[:20])
    with pytest.raises(ValueError, match="one fitted model with loadings_"):
        plot.loadings(load(CURVES))


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"pip install .*\[plot\]"):
        importlib.reload(plot)
