import numpy as np
import pytest
from scipy import stats

from prml_jax.gp import student

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("seed", range(3))
def test_the_scale_and_the_advantage_agree_with_scipy(seed):
    residuals, ones = 3 * np.random.default_rng(seed).standard_t(2, 200), np.ones(200)
    *_, scale = stats.t.fit(residuals, fdf=student.DEGREES, floc=0)
    assert student.best_scale(residuals**2, ones) == pytest.approx(scale**2, rel=0.03)

    heavy = stats.t.logpdf(residuals, student.DEGREES, scale=scale)
    normal = stats.norm.logpdf(residuals, scale=np.mean(residuals**2) ** 0.5)
    assert student.advantage(residuals**2, scale**2, ones) == pytest.approx((heavy - normal).sum())

    # With residuals that are known, the bound is tight.
    precisions = student.e_step(residuals**2, scale**2)
    given = stats.norm.logpdf(residuals, scale=scale / precisions**0.5) - np.log(precisions) / 2
    np.testing.assert_allclose(given + student.bound(precisions), heavy)
