import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from prml_jax import ppca
from prml_jax.iterate import Status
from tests.hasty import each, hasty
from tests.ppca import dense
from tests.ppca.dense import D, M, N

pytestmark = pytest.mark.usefixtures("x64")

BATCH = 8  # one size, so that one program serves every test


def case(X, weights=None, max_iter=500):
    return X, np.ones(N) if weights is None else weights, max_iter


@each
def fit_with_gaps(X, weights, max_iter):
    data = ppca.prepare(X, weights)
    params, info = ppca.fit(data, M, tol=1e-12, max_iter=max_iter, history=500)
    return params, info, jax.grad(ppca.log_likelihood)(params, data)


def assert_is_pca(params, X, tolerance):
    """scikit-learn divides the covariance by N − 1."""
    pca, shrink = PCA(M).fit(X), 1 - 1 / len(X)
    noise = (X.var(0).sum() - shrink * pca.explained_variance_.sum()) / (D - M)
    loadings = pca.components_.T * np.sqrt(shrink * pca.explained_variance_ - noise)
    chex.assert_trees_all_close(params, ppca.Params(pca.mean_, loadings, noise), atol=tolerance)


@pytest.mark.parametrize("n_rows", [N, D - 1], ids=["tall", "wide"])
def test_the_closed_form_is_scikit_learns_pca(n_rows):
    tables = [dense.table(seed)[:n_rows] for seed in range(4)]
    fits = each(lambda X: ppca.fit(ppca.prepare(X, complete=True), M))([(X,) for X in tables])
    for X, (params, info) in zip(tables, fits, strict=True):
        assert_is_pca(params, X, 1e-10)
        assert_allclose(info.objective, dense.log_densities(params, X).sum())
        assert Status(info.status).usable


def test_em_finds_the_closed_form_from_random_starts():
    @each
    def fit(X, start):
        return ppca.fit(ppca.prepare(X, complete=True), M, start, solver="em", tol=1e-12)

    cases = [(dense.table(seed), dense.parameters(seed)) for seed in range(BATCH)]
    for (X, _), (params, info) in zip(cases, fit(cases), strict=True):
        assert info.status == Status.CONVERGED
        assert_is_pca(params, X, 1e-5)


def test_with_gaps_the_likelihood_climbs_to_a_stationary_point():
    tables = [dense.table(seed, missing=0.25) for seed in range(BATCH)]
    fits = fit_with_gaps([case(X) for X in tables])
    for X, (params, info, slope) in zip(tables, fits, strict=True):
        assert info.status == Status.CONVERGED
        assert max(np.abs(leaf).max() for leaf in slope) < 1e-4
        assert_allclose(info.objective, dense.log_densities(params, X).sum())
        assert np.abs(params.mean - np.nanmean(X, 0)).max() > 0.01

        climb, unused = np.split(info.history, [info.n_iter])
        assert (np.diff(climb) >= 0).all()
        assert climb[0] < climb[-1] == info.objective
        assert np.isnan(unused).all()

        (first, overlap), (_, second) = params.loadings.T @ params.loadings
        assert first > second > 1e10 * abs(overlap)


def test_a_change_of_units_or_origin_only_carries_through():
    X = dense.table(0, missing=0.25)
    changes = [(1, 0), (1e-30, 0), (1e-7, 0), (1e7, 0), (1e30, 0), (1, 1e6), (1e-3, 1e3), (-1, 0)]
    fits = fit_with_gaps([case(unit * X + origin) for unit, origin in changes])
    for (unit, origin), ((mean, W, noise), _, _) in zip(changes, fits, strict=True):
        undone = ppca.Params((mean - origin) / unit, W / abs(unit), noise / unit**2)
        chex.assert_trees_all_close(undone, fits[0][0], atol=1e-4)


def test_each_dataset_gets_its_own_status_and_harms_no_other():
    X = dense.table(0, missing=0.25)
    rows, columns = np.arange(N), np.arange(D)
    cases = [
        (case(X), Status.CONVERGED),
        (case(X, max_iter=2), Status.ITERATION_LIMIT),
        (case(dense.table(0, missing=0.1, noise=0)), Status.NOISE_AT_FLOOR),
        (case(dense.table(0), 1.0 * (rows < 5)), Status.NOISE_UNDETERMINED),
        (case(X, 1.0 * (rows < M)), Status.TOO_FEW_ROWS),
        (case(np.where(columns == 3, np.nan, X)), Status.EMPTY_COLUMN),
        (case(np.where(rows[:, None] == 7, np.inf, X)), Status.NON_FINITE),
        (case(1e200 * X), Status.BREAKDOWN),
    ]
    fits = fit_with_gaps([arguments for arguments, _ in cases])
    assert [Status(info.status) for _, info, _ in fits] == [status for _, status in cases]
    chex.assert_trees_all_close(fits[0][0], fit_with_gaps([case(X)] * BATCH)[0][0], rtol=1e-12)


def test_float32_stays_float32_and_near_the_float64_fit():
    X = dense.table(0, missing=0.25)
    params, info = hasty(lambda X: ppca.fit(ppca.prepare(X), M))(X.astype(np.float32))
    assert {leaf.dtype for leaf in (*params, info.objective)} == {np.dtype("float32")}
    assert info.objective == pytest.approx(
        fit_with_gaps([case(X)] * BATCH)[0][1].objective, abs=0.02
    )


@pytest.mark.parametrize(
    ("n_components", "solver", "message"),
    [
        (0, "em", "from 1 to 4"),
        (D, "em", "from 1 to 4"),
        (M, "svd", "one of"),
        (M, "eigh", "complete"),
    ],
)
def test_bad_arguments_are_named(n_components, solver, message):
    data = jax.eval_shape(ppca.prepare, dense.table(0))
    with pytest.raises(ValueError, match=message):
        ppca.fit.eval_shape(data, n_components, solver=solver)
