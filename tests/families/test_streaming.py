import numpy as np
import pytest
from scipy import stats
from sklearn.exceptions import FitFailedWarning

from bench.signals import low_rank, with_gaps
from prml_jax import PPCA, fit_many
from prml_jax.batch import placement
from prml_jax.families import ppca, streaming

pytestmark = pytest.mark.slow


@pytest.fixture(params=[0, 0.2], ids=["complete", "gaps"])
def rows(request, rng):
    X = low_rank(rng, 1, 3000, 6, 2)[0] * [1, 1, 2, 2, 3, 0] + 1e8
    return with_gaps(rng, X, request.param)


def go_by_tiles(monkeypatch):
    """Small limits, and a record of the datasets that then took the tiled path."""
    tiled = []
    monkeypatch.setattr(placement, "HOST_BYTES", 2**19)
    monkeypatch.setattr(streaming, "TILE_CELLS", 1)
    monkeypatch.setattr(streaming, "SAMPLE_CELLS", 1)
    monkeypatch.setattr(
        ppca, "fit_in_tiles", lambda *a: tiled.append(a[2]) or streaming.fit_in_tiles(*a)
    )
    return tiled


@pytest.mark.parametrize("standardize", [False, True])
def test_a_table_read_by_tiles_gets_the_fit_of_one_in_memory(rows, rng, monkeypatch, standardize):
    weights = rng.integers(0, 3, 3000)
    expected = PPCA(standardize=standardize).fit(rows, sample_weight=weights)
    tiled = go_by_tiles(monkeypatch)
    model = PPCA(standardize=standardize).fit(rows, sample_weight=weights)
    assert (tiled, model.status_) == ([0], "converged")
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=1e-3)
    np.testing.assert_allclose(model.loadings_, expected.loadings_, atol=1e-3)
    (filled, scale), (own, wanted) = (
        one.impute(rows, return_std=True) for one in (model, expected)
    )
    np.testing.assert_allclose(filled, own, rtol=0, atol=0.1)
    # With gaps, the errors are measured on the sample, which is small here.
    np.testing.assert_allclose(scale.mean(0), wanted.mean(0), rtol=0.35, atol=0.01)


def test_tall_datasets_share_a_batch_and_fail_alone(rows, table, monkeypatch):
    infinite, empty = rows.copy(), rows.copy()
    infinite[2500, 1], empty[:, 3] = np.inf, np.nan
    tiled = go_by_tiles(monkeypatch)
    with pytest.warns(FitFailedWarning):
        fits = fit_many(PPCA(), [table, rows, infinite, empty])
    assert (sorted(tiled), list(fits)) == ([1, 2, 3], [0, 1])
    assert "infinity at row 2500, column 1" in fits.failed[2]
    assert "column 3 has no observed value" in fits.failed[3]
    assert fits.score([table, rows, rows, rows])[1] * 3000 == pytest.approx(fits[1].log_likelihood_)


@pytest.mark.parametrize("standardize", [False, True])
def test_partial_fits_reach_the_fit_of_all_rows_in_bounded_memory(rows, monkeypatch, standardize):
    monkeypatch.setattr(streaming, "KEPT_ROWS", 100)
    whole, model = PPCA(standardize=standardize).fit(rows), PPCA(standardize=standardize)
    for batch in np.split(rows, 60):
        assert len(model.partial_fit(batch)._seen.X) <= 100
    # Settled gaps shift the columns' deviations a little, and with them a standardised model.
    allowed = (0.02 if standardize else 0.005) if np.isnan(rows).any() else 1e-7
    assert model.score(rows) == pytest.approx(whole.score(rows), abs=allowed)
    assert model.scale_[5] == pytest.approx(stats.gmean(model.scale_[:5]))


def test_a_partial_fit_goes_on_from_a_fit_and_a_fit_starts_afresh(table):
    model = PPCA().fit(table[:20]).partial_fit(table[20:])
    np.testing.assert_allclose(model.mean_, table.mean(0))
    np.testing.assert_allclose(
        model.get_covariance(), PPCA().fit(table).get_covariance(), atol=0.05
    )
    np.testing.assert_allclose(model.fit(table[:9]).partial_fit(table[:9]).mean_, table[:9].mean(0))
