import chex
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from bench.signals import SINC
from prml_jax import RVR, check_fit, fit_many
from prml_jax.rvm.kernels import Kernel
from prml_jax.rvm.reduction import kernel_root
from tests.hasty import hasty


@hasty
def root_of(gamma, x, used):
    return kernel_root(Kernel("rbf", gamma), x, used, 64)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("gamma", [1e-9, 1e-3, 0.1, 0.4, 5.0])
def test_the_root_gives_the_matrix_to_rounding_or_says_that_it_fell_short(gamma):
    rng = np.random.default_rng(0)
    x, used = rng.uniform(-10, 10, (300, 1)).round(1), rng.random(300) < 0.9
    root, short = root_of(gamma, x, used)
    error = np.abs(root.T @ root - np.exp(-gamma * (x - x.T) ** 2) * np.outer(used, used)).max()
    assert short == (gamma > 1) == (error > 1e-14)


@pytest.mark.slow
def test_long_curves_get_the_fits_of_the_whole_matrix_at_either_capacity():
    rng = np.random.default_rng(0)
    x, y = SINC.draw(rng, 3, 256)
    x[1] *= 6  # too rough for the root
    x[2, 0] = np.nan
    weights = rng.integers(0, 3, y.shape)
    weights[2, 0] = 0
    fits = fit_many(RVR(gamma=0.1), x, y, sample_weight=weights)
    assert check_fit(fits, x, y, sample_weight=weights).ok
    for at, inputs in enumerate(np.nan_to_num(x)):
        matrix = rbf_kernel(inputs, gamma=0.1)
        whole = RVR("precomputed").fit(matrix, y[at], weights[at])
        assert fits[at].log_evidence_ == pytest.approx(whole.log_evidence_, abs=1e-6)
        chex.assert_trees_all_close(
            fits[at].predict(inputs, return_std=True),
            whole.predict(matrix, return_std=True),
            atol=1e-5,
        )


@pytest.mark.slow
def test_a_search_that_outgrows_the_root_still_finds_a_lone_narrow_peak():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 500)[:, None]
    truth = np.exp(-(((x[:, 0] - 0.4) / 0.006) ** 2))
    model = RVR().fit(x, truth + 0.03 * rng.normal(size=500))
    assert np.abs(model.predict(x) - truth).max() < 0.15
