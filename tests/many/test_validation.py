import chex
import numpy as np
import pytest
from sklearn.model_selection import LeaveOneOut, cross_val_predict, cross_val_score

from prml_jax import GPR, PPCA, RVC, cross_validate, fit_many

pytestmark = pytest.mark.usefixtures("hasty_programs")


def test_a_fold_for_each_row_is_scikit_learns_leave_one_out(rng):
    X = [rng.uniform(0, 5, (n, 1)) for n in (12, 9, 2)]
    y = [np.sin(x[:, 0]) + 0.1 * rng.normal(size=len(x)) for x in X]
    table = cross_validate(fit_many(GPR(), X, y), X, y, n_folds=12, units=np.exp)
    for x, t, rmse in zip(X[:2], y, table["rmse"], strict=False):
        errors = np.exp(cross_val_predict(GPR(), x, t, cv=LeaveOneOut())) - np.exp(t)
        chex.assert_trees_all_close(rmse, np.sqrt(np.mean(errors**2)))
    assert table.loc[2].isna().all()
    assert table["coverage"].min() > 0.7


def test_densities_and_classes_have_their_own_figures(table):
    held_out = cross_validate(fit_many(PPCA(), [table]), [table], n_folds=30)["log_density"]
    chex.assert_trees_all_close(
        held_out[0], cross_val_score(PPCA(), table, cv=LeaveOneOut()).mean()
    )
    x, labels = np.arange(30.0)[:, None], np.repeat(["low", "high"], 15)
    X, y = [x, x], [labels, np.random.default_rng(0).permutation(labels)]
    sharp, shuffled = cross_validate(fit_many(RVC(gamma=0.01), X, y), X, y)["error_rate"]
    assert sharp < 0.1 < 0.3 < shuffled


def test_groups_with_fewer_rows_than_folds_are_all_scored(rng):
    X, y = rng.normal(size=(7, 4, 1)), rng.normal(size=(7, 4))
    assert cross_validate(fit_many(GPR(), X, y), X, y).notna().all(axis=None)
