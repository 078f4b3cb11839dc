import jax.numpy as jnp
import numpy as np
import pytest

from prml_jax import PPCA, check_fit, fit_many
from prml_jax.check import positive
from prml_jax.check.layout import flatten
from prml_jax.check.screen import is_strict_maximum
from prml_jax.many import checking


@pytest.mark.parametrize(
    ("objective", "point", "passes"),
    [
        (lambda x, _: -((x - 1) ** 2).sum(), [1.0, 1.01], True),
        (lambda x, _: -((x - 1) ** 2).sum(), [1.0, 1.04], False),  # 0.0016 is left to gain
        (lambda x, _: -((x[0] - 1) ** 2) - x[1], [1.0, 0.0], True),  # against its bound
        (lambda x, _: -((x[0] - 1) ** 2) + x[1], [1.0, 0.0], False),
        (lambda x, _: -((x[0] - 1) ** 2), [1.0, 3.0], True),  # padding
        (lambda x, _: (x - 1).prod() - ((x - 1) ** 2).sum() / 4, [1.0, 1.0], False),  # a saddle
        (lambda x, _: jnp.log(-1.0) - ((x - 1) ** 2).sum(), [1.0, 1.0], False),
    ],
)
def test_only_a_strict_maximum_within_the_gap_passes(x64, objective, point, passes):
    layout, points, lower, upper, *_ = flatten(np.array([point]), positive, None, 1e-7)
    options = {"objective": objective, "gauge": None, "layout": layout}
    assert is_strict_maximum(points[0], lower[0], upper[0], None, 1e-3, **options) == passes


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_verdicts_are_those_of_the_full_check(rng, monkeypatch):
    X = rng.normal(size=(16, 30, 2)) @ rng.normal(size=(16, 2, 6)) + rng.normal(size=(16, 30, 6))
    X[rng.random(X.shape) < 0.2] = np.nan
    fits = fit_many(PPCA(max_iter=7), X)
    screened = check_fit(fits, X)
    assert 0 < len(screened.failures) < 16
    assert [report.ok for report in screened.values()] == [
        at not in screened.failures for at in fits
    ]
    monkeypatch.setattr(checking, "LARGEST_SCREEN", 0)
    assert check_fit(fits, X).failures == screened.failures
