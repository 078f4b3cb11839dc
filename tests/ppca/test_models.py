"""The pure functions behind Bayesian PCA, factor analysis and mixtures."""

import re

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from prml_jax import ppca
from prml_jax.families import factors, mixture
from prml_jax.families.ppca import fit_table_and_rank
from prml_jax.many.rank import score_fold
from prml_jax.ppca.data import compress
from prml_jax.ppca.mixture import representatives
from tests.hasty import each, hasty
from tests.ppca import dense
from tests.ppca.dense import D, M, N

pytestmark = pytest.mark.usefixtures("x64")

COMMON = {"tol": 1e-6, "max_iter": 100, "width": M}
FITS = {
    "auto": lambda X, w: fit_table_and_rank(
        X, w, M, solver="auto", complete=False, standardized=True, **COMMON
    ),
    "factors": lambda X, w: factors.fit_table(
        X, w, M, None, rotation="promax", complete=True, **COMMON
    ),
    "mixture": lambda X, w: mixture.fit_table(
        X, w, M, None, seed=0, n_clusters=2, n_init=2, complete=False, standardized=False, **COMMON
    ),
    "held out": lambda X, w: score_fold(
        X, w, M, 0, np.eye(N, D, dtype=np.int32), standardized=False, **COMMON
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FITS)
def test_a_float32_batch_lowers_for_accelerators_at_full_precision(name):
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(3, N, D), (3, N)]]
    with jax.enable_x64(False):
        lower = jax.export.export(jax.jit(jax.vmap(FITS[name])), platforms=["cuda", "tpu"])
        text = lower(*shapes).mlir_module()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)
    assert "f64" not in text
    # Where float64 is allowed, nothing is promoted to it.
    assert all(
        leaf.dtype != np.float64
        for leaf in jax.tree.leaves(jax.eval_shape(jax.vmap(FITS[name]), *shapes))
    )


def test_compressed_data_keep_their_count_mean_and_covariance():
    X, weights = dense.table(0), np.arange(N) % 3 * 1.0
    rows, _, shares, mean = hasty(lambda X, w: compress(ppca.prepare(X, w, complete=True)))(
        X, weights
    )
    chex.assert_shape(rows, (D, D + 1))
    assert_allclose(shares.sum(), weights.sum())
    assert_allclose(mean + rows.mean(1), np.average(X, 0, weights))
    assert_allclose(np.cov(rows, bias=True), np.cov(X.T, fweights=weights, bias=True))


def test_representatives_follow_the_weights_and_ignore_padding():
    X = np.outer(np.arange(N), np.ones(D))
    heavy, few = np.where(np.arange(N) < 4, 100.0, 0.01), 1.5 * (np.arange(N) % 8 == 0)
    spaced, kept = each(lambda w: representatives(ppca.prepare(X, w), 8))([(heavy,), (few,)])
    assert_allclose(
        np.sort(spaced.centred[0] + spaced.sample_mean[0]), np.arange(8) // 2, atol=1e-9
    )
    rows = (kept.centred[0] + kept.sample_mean[0])[kept.weights == 1.5]
    assert_allclose(np.sort(rows), np.arange(0, N, 8), atol=1e-9)


def test_the_chosen_rank_comes_with_loadings_near_the_likeliest():
    cases = [(dense.table(seed),) for seed in range(4)]
    found = each(lambda X: ppca.choose_rank(ppca.prepare(X, complete=True), D - 1))(cases)
    for (X,), ((_, W, _), rank, _) in zip(cases, found, strict=True):
        assert rank == M
        assert not W[:, M:].any()
        axes = np.linalg.eigh(np.cov(X.T))[1][:, ::-1][:, :M]
        assert_allclose(
            np.abs(axes.T @ W[:, :M]) / np.linalg.norm(W[:, :M], axis=0), np.eye(M), atol=0.02
        )
