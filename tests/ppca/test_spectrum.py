import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from prml_jax import ppca
from prml_jax.numerics import subspace
from prml_jax.ppca import fitting, spectrum
from tests.hasty import hasty

pytestmark = pytest.mark.usefixtures("x64")
leading = hasty(lambda S: subspace.leading(S, 3, 0))
SPECTRA = {
    "a wide gap": [9, 5, 3] + [0.1] * 21,
    "a narrow gap": [9, 5, 3] + [2.9] * 21,
    "ties": [5, 5, 5, 5] + [1] * 20,
    "one that dwarfs the rest": [1e9, 5, 3] + [0.1] * 21,
    "too low a rank": [4] + [0] * 23,
    "nothing": [0] * 24,
}


def covariance(values, seed):
    axes = np.linalg.qr(np.random.default_rng(seed).normal(size=(24, 24)))[0]
    return axes * values @ axes.T


@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
@pytest.mark.parametrize("name", SPECTRA)
def test_the_leading_eigenpairs_are_exact_whatever_the_spectrum(name, scale):
    expected = np.array(SPECTRA[name], float)
    for seed in range(5):
        S, error = covariance(expected, seed), 1e-13 * expected.sum()
        values, axes = leading(scale * S)
        assert_allclose(values / scale, expected[:3], rtol=0, atol=error)
        assert_allclose(S @ axes, axes * values / scale, rtol=0, atol=error)
        assert_allclose(axes.T @ axes, np.eye(3), atol=1e-13)


def test_they_map_and_differentiate():
    stack = np.stack([covariance(np.geomspace(9, last, 24), 0) for last in (1e-9, 1)])
    slopes = hasty(jax.vmap(jax.grad(lambda S: subspace.leading(S, 3, 0)[0][0])))(stack)
    first = np.linalg.eigh(stack)[1][..., -1]
    assert_allclose(slopes, first[:, :, None] * first[:, None], atol=1e-10)


@pytest.mark.parametrize("signal", [30, 0.2])
def test_a_table_too_large_for_eigh_reaches_the_same_maximum(monkeypatch, signal):
    monkeypatch.setattr(fitting, "EIGH_LIMIT_FOR_FIT", 10)
    rng = np.random.default_rng(0)
    X = signal * rng.normal(size=(41, 2)) @ rng.normal(size=(2, 90)) + rng.normal(size=(41, 90))
    data = ppca.prepare(X, complete=True)
    _, info = hasty(lambda data: ppca.fit(data, 2))(data)
    values = np.linalg.eigvalsh(np.cov(X.T, bias=True))
    log_det = np.log(values[-2:]).sum() + 88 * np.log(values[:-2].mean())
    assert info.objective == pytest.approx(-41 / 2 * (90 * np.log(2 * np.pi * np.e) + log_det))
    assert (
        (info.n_iter == 1) == hasty(lambda data: spectrum.sketch(data, 2)[1])(data) == (signal > 1)
    )


def test_float32_finds_the_small_axes_beside_a_huge_one():
    S = covariance([1e6, 20, 10] + [0.3] * 21, 0).astype(np.float32)
    assert_allclose(leading(S)[0], [1e6, 20, 10], rtol=0.03)


@pytest.mark.parametrize("rank", [None, 2])
def test_the_start_with_gaps_is_near_the_complete_tables_fit(rank):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 2)) @ rng.normal(size=(2, 8)) + rng.normal(size=(40_000, 8))
    data = ppca.prepare(np.where(rng.random(X.shape) < 0.4, np.nan, X))
    start = hasty(lambda data: spectrum.guess_with_gaps(data, 3 if rank else 2, rank))(data)
    assert_allclose(ppca.covariance(start), np.cov(X.T), atol=0.15, rtol=0.05)
    assert not start.loadings[:, 2:].any()
