import datetime

import chex
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit, softmax
from scipy.stats import multivariate_t
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.utils import estimator_checks

from prml_jax import RVC, check_fit, fit_many, load, save

NEW, TRUTH = make_moons(200, noise=0.2, random_state=1)


def close(actual, expected, tolerance=1e-6):
    chex.assert_trees_all_close(np.asarray(actual), np.asarray(expected), rtol=0, atol=tolerance)


@pytest.fixture
def moons():
    return make_moons(100, noise=0.2, random_state=0)


def blobs(seed, labels):
    """96 rows, in overlapping clusters around a circle."""
    codes = np.arange(96) % len(labels)
    centres = np.column_stack([np.cos(1.5 * codes), np.sin(1.5 * codes)])
    return centres + 0.5 * np.random.default_rng(seed).normal(size=(96, 2)), np.array(labels)[codes]


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_attributes_and_probabilities_agree_with_dense_numpy(moons, fit_intercept):
    X, t = moons
    model = RVC(fit_intercept=fit_intercept).fit(X, t)
    w = np.append(model.dual_coef_, [model.intercept_][:fit_intercept])
    alpha = np.append(model.alpha_, [0][:fit_intercept])

    def design(X):
        kernel = np.exp(-((X[:, None] - model.relevance_vectors_) ** 2) @ model.gamma_)
        return np.column_stack([kernel, np.ones(len(X))])[:, : len(w)]

    Phi, a = design(X), design(X) @ w
    close(Phi.T @ (t - expit(a)), alpha * w)
    covariance = np.linalg.inv(Phi.T * expit(a) * expit(-a) @ Phi + np.diag(alpha))
    chex.assert_trees_all_close(model.covariance_, covariance, rtol=1e-5)
    prior = np.log(model.alpha_ / (2 * np.pi)).sum() - alpha @ w**2
    volume = np.linalg.slogdet(2 * np.pi * covariance)[1]
    close(model.log_evidence_, log_expit((2 * t - 1) * a).sum() + (prior + volume) / 2)
    np.testing.assert_array_equal(model.relevance_vectors_, X[model.relevance_])

    # The exact posterior, by importance sampling from a Student's t about the mode.
    proposal = multivariate_t(w, 2 * covariance, df=4, seed=0)
    draws = proposal.rvs(40_000)
    joint = log_expit((2 * t - 1) * (draws @ Phi.T)).sum(1) - draws**2 @ alpha / 2
    exact = softmax(joint - proposal.logpdf(draws)) @ expit(draws @ design(NEW).T)
    odds = model.decision_function(NEW)
    close(expit(odds), exact, 0.08)
    assert np.abs(expit(odds) - exact).mean() < 0.015
    close(model.predict_proba(NEW), expit(np.column_stack([-odds, odds])))
    np.testing.assert_array_equal(model.predict(NEW), odds > 0)
    assert model.score(NEW, TRUTH) == accuracy_score(TRUTH, odds > 0) > 0.92


def test_many_classes_are_each_against_the_rest_scaled_to_one():
    X, y = blobs(0, ["d", "a", "c", "b"])
    model = RVC().fit(X, y)
    assert model.classes_.tolist() == ["a", "b", "c", "d"]
    shares = np.column_stack([RVC().fit(X, y == c).predict_proba(NEW)[:, 1] for c in "abcd"])
    close(model.predict_proba(NEW), shares / shares.sum(1, keepdims=True))
    close(expit(model.decision_function(NEW)), model.predict_proba(NEW), 1e-12)
    np.testing.assert_array_equal(model.predict(NEW), model.classes_[shares.argmax(1)])
    unseen, weights = np.where(y == "a", "z", y), np.arange(96) % 3
    expected = accuracy_score(unseen, model.predict(X), sample_weight=weights)
    assert model.score(X, unseen, weights) == pytest.approx(expected)


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        ["no", "yes"],
        [-1.0, 7.0],
        [2**62, 2**62 + 1],
        pd.Series(["1", 2]),
        pd.Series(["no", "yes"], dtype="category"),
        pd.Series([3, 4], dtype="Int64"),
        pd.Series([(1, 2), (1, 3)]),
        pd.Series(pd.to_datetime(["2020-01-01", "2021-01-01"])),
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
    ],
    ids=lambda labels: repr(labels[0]),
)
def test_labels_of_any_type_come_back_as_they_went_in(moons, labels):
    X, t = moons
    y = [labels[code] for code in t] if isinstance(labels, list) else labels[t]
    model, plain = RVC().fit(X, y), RVC().fit(X, t)
    assert list(model.predict(NEW)) == [labels[code] for code in plain.predict(NEW)]
    assert model.score(X, y) == plain.score(X, t)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: ["a"] * 100, "only one class, 'a'"),
        (lambda t: np.where(np.arange(100) == 7, np.nan, t), "no label at row 7"),
        (lambda t: [*"ab" * 49, "a", np.nan], "no label at row 99"),
        (lambda t: [None] * 100, "no label at row 0"),
        (lambda t: t + 0.5, "continuous"),
        (lambda t: np.column_stack([t, t]), "one label a row"),
        (lambda t: t[1:], "unequal lengths"),
    ],
)
def test_bad_labels_are_named(moons, spoil, message):
    with pytest.raises(ValueError, match=message):
        RVC().fit(moons[0], spoil(moons[1]))


def test_a_dataset_gets_what_it_would_alone_whichever_classes_it_has(tmp_path):
    kinds = ["abcd", "abd", "db", "c", "ab"]
    X, y = map(list, zip(*(blobs(s, list(kind)) for s, kind in enumerate(kinds)), strict=True))
    X[4][5, 1] = np.nan
    with pytest.warns(FitFailedWarning, match="2 of 5"):
        save(fit_many(RVC(), X, y), tmp_path / "fits.npz")
    fits, new = load(tmp_path / "fits.npz"), [NEW] * 5
    assert "only one class, 'c'" in fits.failed[3]
    assert "NaN at row 5" in fits.failed[4]
    assert fits.estimator.classes_.tolist() == list("abcd")
    shares, labels, summary = fits.predict_proba(new), fits.predict(new), fits.summary()
    for key in range(3):
        alone, own = RVC().fit(X[key], y[key]), np.isin(list("abcd"), y[key])
        assert fits[key].classes_.tolist() == alone.classes_.tolist() == sorted(kinds[key])
        close(fits[key].decision_function(NEW), alone.decision_function(NEW), 1e-12)
        close(shares[key][:, own], alone.predict_proba(NEW), 1e-12)
        assert (shares[key][:, ~own] == 0).all()
        np.testing.assert_array_equal(labels[key], alone.predict(NEW))
        assert summary["objective"][key] == pytest.approx(np.sum(alone.log_evidence_))
        assert fits.score(X, y)[key] == alone.score(X[key], y[key])
    assert np.isnan(shares[3]).all()
    assert pd.isna(labels[3]).all()


def test_a_failed_dataset_predicts_nan_among_numbers(moons):
    X, t = moons
    with pytest.warns(FitFailedWarning, match="only one class"):
        fits = fit_many(RVC(), np.stack([X, X]), np.stack([t, 0 * t]))
    good, failed = fits.predict(np.stack([NEW, NEW]))
    np.testing.assert_array_equal(good, RVC().fit(X, t).predict(NEW))
    assert np.isnan(failed).all()
    with pytest.raises(ValueError, match="no deviation"):
        fits.predict(np.stack([X, X]), return_std=True)


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_programs")
def test_a_warm_start_resumes_and_takes_up_a_class_that_was_absent():
    (X, y), (_, fewer) = blobs(0, list("abc")), blobs(0, list("abb"))
    first = fit_many(RVC(), [X, X], [y, fewer])
    second = fit_many(RVC(), [X, X], [y, y], start=first)
    assert second[0].n_iter_.sum() < first[0].n_iter_.sum() / 2
    close(second[1].log_evidence_[2], first[0].log_evidence_[2])


def test_units_offsets_and_row_order_change_nothing(moons):
    X, t = moons
    scale, offset = np.array([1e-9, 3600]), np.array([0, 1.7e9])
    moved = RVC().fit((X * scale + offset)[::-1], t[::-1])
    close(moved.predict_proba(NEW * scale + offset), RVC().fit(X, t).predict_proba(NEW), 1e-4)


def test_weights_repeat_rows_and_a_class_of_no_weight_is_no_class(rng):
    X, y = blobs(0, list("abcd"))
    counts = rng.integers(0, 3, 96) * (y != "c")
    weighted = RVC().fit(X, y, sample_weight=counts)
    repeated = RVC().fit(X.repeat(counts, 0), y.repeat(counts))
    assert weighted.classes_.tolist() == list("abd")
    close(weighted.predict_proba(NEW), repeated.predict_proba(NEW))


def test_the_iteration_limit_warns(moons):
    with pytest.warns(ConvergenceWarning):
        assert not RVC(max_iter=2).fit(*moons).converged_


@pytest.mark.slow
def test_any_finite_input_gives_probabilities_and_separable_classes_are_separated(rng):
    def draw(kind, n_rows):
        X, y = rng.normal(size=(n_rows, 2)), np.arange(n_rows) % 3
        apart = X + 100 * y[:, None]
        return [X, X > 0, rng.standard_cauchy(X.shape) ** 3, 0 * X, apart][kind], y

    cases = [(kind, n_rows) for kind in range(5) for n_rows in (2, 3, 10, 100)]
    X, y = map(list, zip(*(draw(*case) for case in cases), strict=True))
    fits = fit_many(RVC(), [x * 10.0 ** rng.integers(-30, 30) for x in X[:-1]] + X[-1:], y)
    assert set(fits.summary()["status"]) == {"converged"}
    close(np.sum(fits.predict_proba([NEW] * 20), 2), np.ones((20, 200)), 1e-12)
    assert fits[19].score(X[19], y[19]) == 1
    close(fits[15].predict_proba(NEW[:1])[0], [0.34, 0.33, 0.33], 1e-3)


@pytest.mark.slow
def test_check_fit_passes_a_fit_and_no_other(moons):
    X, t = moons
    model = RVC().fit(X, t)
    assert check_fit(model, X, t).ok
    assert "weights" in check_fit(model, X, np.append(1 - t[:5], t[5:]))[0].blamed
    with pytest.warns(ConvergenceWarning):
        early = RVC(max_iter=2).fit(X, t)
    assert check_fit(early, X, t)[0].blamed == ("prior_variance",)

    X, y = map(list, zip(blobs(0, list("abc")), blobs(1, list("ac")), strict=True))
    reports = check_fit(fit_many(RVC(), X, y), X, y)
    assert reports.ok
    assert set(reports) == {(0, 0), (0, 1), (0, 2), (1, 2)}


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_programs")
def test_precomputed_and_callable_kernels_equal_the_named_one(moons):
    X, t = moons
    expected = RVC(gamma=2).fit(X, t).predict_proba(NEW)
    close(RVC(lambda a, b: rbf_kernel(a, b, gamma=2)).fit(X, t).predict_proba(NEW), expected)
    matrix = RVC("precomputed").fit(rbf_kernel(X, gamma=2), t)
    close(matrix.predict_proba(rbf_kernel(NEW, X, gamma=2)), expected)
    close(
        cross_val_score(RVC("precomputed"), rbf_kernel(X, gamma=2), t, scoring="neg_log_loss"),
        cross_val_score(RVC(gamma=2), X, t, scoring="neg_log_loss"),
    )


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_programs")
def test_ripleys_data_give_the_published_error():
    from bench.classification import figures, ripley, rvc

    splits = ripley()
    error, _, vectors = figures(rvc(splits, 4), splits).mean(0)
    assert error == pytest.approx(0.093, abs=0.015)
    assert vectors <= 6


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_programs")
def test_learned_widths_ignore_irrelevant_columns(moons, rng):
    X, new = (np.column_stack([x, rng.normal(size=x.shape)]) for x in (moons[0], NEW))
    learned = RVC(gamma="ard").fit(X, moons[1])
    assert learned.gamma_[2:].max() < learned.gamma_[:2].min() / 5
    assert learned.score(new, TRUTH) > RVC().fit(X, moons[1]).score(new, TRUTH)


@pytest.mark.slow
@pytest.mark.usefixtures("hasty_programs")
def test_scikit_learns_checks_pass():
    estimator_checks.check_estimator(RVC())
    estimator_checks.check_dataframe_column_names_consistency("", RVC())


@pytest.mark.slow
def test_copies_do_not_narrow_the_kernel_and_a_rule_on_few_inputs_is_learned(rng):
    x = rng.uniform(0, 10, (10, 40, 1))
    y = rng.random((10, 40)) < 1 / (1 + np.exp(-2 * np.sin(x[..., 0])))
    assert fit_many(RVC(), x, y, sample_weight=5).summary()["gamma"].median() < 2
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    assert RVC().fit(corners, [0, 1, 1, 0], sample_weight=100).score(corners, [0, 1, 1, 0]) == 1


def test_copies_do_not_bend_a_straight_boundary(rng):
    X = rng.normal(size=(10, 600, 2))
    y = rng.random((10, 600)) < expit(1.5 * X.sum(2))
    fits = fit_many(RVC(), X[:, :100], y[:, :100], sample_weight=10)
    shares = fits.predict_proba(X[:, 100:])
    assert -np.log(np.where(y[:, 100:], shares[..., 1], shares[..., 0])).mean() < 0.5


@pytest.mark.slow
def test_a_rare_class_is_given_its_rate():
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(4, 1000, 2)), rng.normal(size=(4, 20_000, 2))
    shares = fit_many(RVC(), X, X[..., 0] > 2.33).predict_proba(new)[..., 1]
    np.testing.assert_array_less(np.abs(np.log(shares.mean(1) / 0.0099)), np.log(1.5))
    linear = [LogisticRegression().fit(x, x[:, 0] > 2.33) for x in X]
    theirs = np.hstack([model.predict_proba(x)[:, 1] for model, x in zip(linear, new, strict=True)])
    truth = (new[..., 0] > 2.33).ravel()
    assert log_loss(truth, shares.ravel()) < 1.5 * log_loss(truth, theirs)
