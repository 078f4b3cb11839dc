import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from prml_jax import PPCA, RVR, fit_many
from prml_jax.batch import progress


@pytest.fixture
def curves(rng):
    xs = [rng.uniform(-10, 10, (size, 1)) for size in (100, 24, 70, 31, 88)]
    return xs, [np.sinc(x[:, 0] / np.pi) + 0.1 * rng.normal(size=len(x)) for x in xs]


@pytest.fixture
def long(curves, rng):
    """The curves as one shuffled table, with two label columns."""
    parts = [
        pd.DataFrame({"site": "ab"[at % 2], "day": at, "x": x[:, 0], "y": y})
        for at, (x, y) in enumerate(zip(*curves, strict=True))
    ]
    return pd.concat(parts).sample(frac=1, random_state=0)


def test_a_dataset_gets_the_same_answer_alone_and_in_any_layout(curves, long):
    xs, ys = curves
    listed = fit_many(RVR(), xs, ys)
    grouped = fit_many(RVR(), long[["x"]], long["y"], long[["site", "day"]])
    mean, deviation = grouped.predict(long[["x"]], long[["site", "day"]], return_std=True)
    scores = grouped.score(long[["x"]], long["y"], long[["site", "day"]])
    assert set(grouped) == {("a", 0), ("b", 1), ("a", 2), ("b", 3), ("a", 4)}
    for at, (x, y) in enumerate(zip(xs, ys, strict=True)):
        alone, label, rows = RVR().fit(x, y), ("ab"[at % 2], at), long["day"].to_numpy() == at
        np.testing.assert_array_equal(listed[at].relevance_, alone.relevance_)
        np.testing.assert_allclose(listed.predict(xs)[at], alone.predict(x), atol=1e-8)
        expected = alone.predict(long[["x"]].to_numpy()[rows], return_std=True)
        np.testing.assert_allclose((mean[rows], deviation[rows]), expected, atol=1e-8)
        assert scores[label] == pytest.approx(alone.score(x, y))
        assert grouped.summary().loc[label, "objective"] == pytest.approx(alone.log_evidence_)
        assert grouped[label].feature_names_in_.tolist() == ["x"]


def test_stacks_and_mappings_keep_their_layout(table, gappy):
    stack = np.stack([table, gappy] * 40)
    fits = fit_many(PPCA(), stack)
    named = fit_many(PPCA(), {"full": table, "gappy": gappy})
    for at, label in enumerate(named):
        alone = PPCA().fit(stack[at])
        np.testing.assert_allclose(fits[78 + at].loadings_, alone.loadings_)
        np.testing.assert_allclose(fits.transform(stack)[at], alone.transform(stack[at]))
        np.testing.assert_allclose(named.impute({label: gappy})[label], alone.impute(gappy))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fits)).score(stack), fits.score(stack))


def test_hopeless_datasets_say_why_and_harm_no_other(curves):
    xs, ys = curves
    x, y = xs[0], ys[0]
    xs = [x, x[:1], x[:0], np.where(x == x[5], np.inf, x), x, x]
    ys = [y, y[:1], y[:0], y, np.where(y == y[9], np.nan, y), y * 1e200]
    with pytest.warns(FitFailedWarning, match="5 of 6 datasets") as caught:
        fits = fit_many(RVR(), xs, ys)
    assert (len(caught), list(fits), 1 in fits) == (1, [0], False)
    causes = ["too few rows", "too few rows", "infinity at row 5", "NaN at row 9", "overflow"]
    assert fits.summary()["status"].tolist()[3:5] == ["non finite"] * 2
    for at, cause in enumerate(causes, 1):
        assert cause in fits.failed[at]
        with pytest.raises(KeyError, match=cause):
            fits[at]
    predictions = fits.predict(xs)
    np.testing.assert_allclose(predictions[0], RVR().fit(x, y).predict(x), rtol=1e-6, atol=1e-9)
    assert np.isnan(np.concatenate(predictions[1:])).all()
    assert fits.summary()["objective"].isna().tolist() == [False] + [True] * 5
    assert fits.score(xs, ys).isna().tolist() == [False] + [True] * 5


def test_an_empty_column_is_that_datasets_status_and_its_cells_survive(gappy):
    broken = pd.DataFrame(gappy, columns=list("abcdef")).assign(d=np.nan)
    tables = [broken.assign(d=1.0), broken]
    with pytest.warns(FitFailedWarning):
        fits = fit_many(PPCA(), tables)
    assert fits.failed == {1: "empty column: column 'd' has no observed value"}
    np.testing.assert_array_equal(fits.impute(tables)[1], broken)


def test_the_iteration_limit_gives_one_warning_with_a_count(table, gappy):
    with pytest.warns(ConvergenceWarning, match="2 of 3 fits") as caught:
        fits = fit_many(PPCA(max_iter=2), [gappy, table, gappy])
    assert len(caught) == 1
    assert [model.converged_ for model in fits.values()] == [False, True, False]


def test_missing_and_unseen_labels_are_named(long):
    days = long["day"].to_numpy()
    with pytest.raises(ValueError, match="label in column 'day' is missing at row 3"):
        fit_many(RVR(), long["x"], long["y"], long["day"].mask(np.arange(len(long)) == 3))
    fits = fit_many(RVR(), long["x"], long["y"], days)
    with pytest.raises(ValueError, match="group 5 was not seen"):
        fits.predict(long["x"], days + 1)
    with pytest.raises(ValueError, match="X of dataset 2 holds NaN at row 1"):
        fits.predict([0.0, np.nan], [1, 2])


def test_labels_keep_their_type(table):
    labels = ["007", 7, ("a", 1)]
    assert list(fit_many(PPCA(), table, groups=labels * 10)) == labels


@pytest.mark.parametrize(
    ("X", "y", "groups", "message"),
    [
        (np.ones((4, 3)), np.ones(4), None, "one table with groups"),
        ([np.ones((4, 1)), np.ones((5, 1))], [np.ones(4)] * 2, None, "dataset 1 has 5 rows"),
        ([np.ones((4, 1)), np.ones((4, 2))], [np.ones(4)] * 2, None, "dataset 1 has columns 2"),
        ([np.ones((4, 1))], [np.ones(4)] * 2, None, "1 datasets, but y has 2"),
        (np.ones((2, 4, 1)), np.ones((4, 2)), None, r"must start with \(2, 4\)"),
        (np.ones((4, 1)), np.ones(4), [1, 2], "4 rows, but groups has 2"),
        (np.ones((4, 1)), None, [1] * 4, "requires y"),
        ([], [], None, "no datasets"),
    ],
)
def test_a_layout_that_does_not_add_up_is_refused(X, y, groups, message):
    with pytest.raises(ValueError, match=message):
        fit_many(RVR(), X, y, groups)


def test_normalised_weights_in_one_dataset_are_refused(table):
    with pytest.raises(ValueError, match="sums to 1 in dataset 1, but weights count rows"):
        fit_many(PPCA(), [table, table], sample_weight=[np.ones(30), np.full(30, 1 / 30)])


def test_results_are_float64_and_jax_is_left_as_it_was(table):
    assert fit_many(PPCA(), [table] * 70)[69].transform(table).dtype == np.float64
    assert not jax.config.jax_enable_x64


def test_only_long_work_shows_progress(table, capsys, monkeypatch):
    fit_many(PPCA(), [table] * 100)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    fit_many(PPCA(), [table] * 100)
    assert "100/100" in capsys.readouterr().err
    RVR(gamma=0.1).fit(table[:, :1], table[:, 1])
    assert "fitting for 00:0" in (said := capsys.readouterr().err)
    assert "with room for 16 bases" in said


def test_a_process_without_stderr_can_fit(table, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr", None)
    assert len(fit_many(PPCA(), [table] * 3)) == 3
