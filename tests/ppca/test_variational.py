import numpy as np
import pytest

from prml_jax import ppca
from prml_jax.ppca import spectrum, variational


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shared", [True, False])
def test_the_bound_never_falls_and_spare_components_are_pruned(x64, seed, shared):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 9)) + 0.3 * rng.normal(size=(60, 9))
    data = ppca.prepare(np.where(rng.random(X.shape) < 0.2, np.nan, X))
    start = spectrum.first_guess(data, 5)
    q, info = variational.fit(data, start, shared=shared, tol=0, max_iter=40, history=40)
    assert np.diff(info.history).min() > 0
    assert variational.supported(q, data) == 2
    assert np.mean(q.noise_variance) == pytest.approx(0.09, rel=0.25)
