import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import FitFailedWarning

from prml_jax import PPCA, cross_validate_rank, fit_many, ppca
from prml_jax.data.parameters import generator
from prml_jax.many.rank import cell_folds
from tests.estimators.densities import D, N, close, low_rank, with_gaps

pytestmark = pytest.mark.usefixtures("hasty_programs")


def test_each_dataset_finds_its_own_rank(rng):
    ranks = np.arange(60) % 4
    X = with_gaps(rng, np.array([low_rank(rng, rank) for rank in ranks]), 0.2)
    fits = fit_many(PPCA("auto"), X)
    found = fits.summary().components.to_numpy()
    assert (found == np.maximum(ranks, 1)).mean() >= 0.95
    assert ((fits.transform(X) != 0).any(1).sum(1) == found).all()
    close(fits[2].loadings_, PPCA(2).fit(X[2]).loadings_, 1e-3)


@pytest.mark.slow
def test_the_search_widens_unless_it_is_bounded(rng):
    # The first set's components are so many and so alike that a narrow search keeps none.
    X = [low_rank(rng, rank, shape=(200, 20)) for rank in (17, 3, 10)]
    fits = fit_many(PPCA("auto"), X)
    assert fits.summary().components.tolist() == [17, 3, 10]
    assert [latents.shape for latents in fits.transform(X)] == [(200, 17)] * 3
    with pytest.warns(UserWarning, match="2 of 3 fits kept all of max_components = 5"):
        fits = fit_many(PPCA("auto", max_components=5), X)
    assert fits.summary().components.tolist() == [5, 3, 5]


def test_held_out_scores_are_those_of_separate_fits(rng):
    X = with_gaps(rng, low_rank(rng))
    table = cross_validate_rank(X, [3, 1, 2])
    assert table.best.to_dict() == {1: False, 2: True, 3: False}
    assert table.std_error[2] == 0 < 3 * table.std_error[1] < table.log_density.diff()[2]

    folds, density, squares = cell_folds(N, D, 5, generator(0).integers(2**31)), 0, 0
    for fold in range(5):
        shown = np.where(folds == fold, np.nan, X)
        model = PPCA(2).fit(shown)
        density += model.score_samples(X).sum() - model.score_samples(shown).sum()
        params = ppca.Params(model.mean_, model.loadings_, model.noise_variance_)
        squares += np.nansum((np.asarray(ppca.impute(params, shown)[0]) - X) ** 2)
    expected = np.array([density, squares]) / np.isfinite(X).sum()
    close(np.array([table.log_density[2], table.rmse[2] ** 2]), expected, 1e-4)


def test_groups_are_scored_as_they_are_alone(rng):
    tables = [with_gaps(rng, low_rank(rng, rank)) for rank in (1, 2, 3)]
    tables[1][:, 0] = np.nan
    groups = pd.DataFrame({"site": np.repeat(list("abc"), N), "year": 2013})
    with pytest.warns(FitFailedWarning, match="3 of 9"):
        table = cross_validate_rank(np.vstack(tables), range(1, 4), groups)
    assert table.index.names == ["site", "year", "rank"]
    assert table.index[table.best].tolist() == [("a", 2013, 1), ("c", 2013, 3)]
    assert (table.loc["b"].status == "empty column").all()
    pd.testing.assert_frame_equal(table.loc["c", 2013], cross_validate_rank(tables[2], [1, 2, 3]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": 3}, "ranks must hold integers"),
        ({"ranks": [0, 1]}, "ranks must hold integers"),
        ({"ranks": [D]}, "largest usable n_components is 5"),
        ({"ranks": [1], "n_folds": 1}, "n_folds must be"),
    ],
)
def test_bad_arguments_are_named(rng, options, message):
    with pytest.raises(ValueError, match=message):
        cross_validate_rank(low_rank(rng), **options)
