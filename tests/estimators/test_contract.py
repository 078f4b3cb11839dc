import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from prml_jax import GPR, PPCA, RVR, ARDRegressor, PPCAImputer
from prml_jax.rvm import machines

pytestmark = pytest.mark.filterwarnings("ignore::prml_jax.NoiseWarning")


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator", [PPCA(), RVR(), ARDRegressor(), GPR(), PPCAImputer()], ids=repr
)
def test_scikit_learns_checks_pass(estimator):
    estimator_checks.check_estimator(estimator)
    estimator_checks.check_dataframe_column_names_consistency("", estimator)


def test_a_pipeline_keeps_frames_and_survives_pickling(gappy, table):
    frame = pd.DataFrame(gappy, columns=list("abcdef"), index=range(100, 130))
    pipeline = make_pipeline(PPCA(device=jax.devices()[0]), ARDRegressor())
    pipeline = clone(pipeline.set_output(transform="pandas")).fit(frame, table[:, 0])
    latents = pipeline[0].transform(frame)
    assert (list(latents), latents.index[0]) == (["ppca0", "ppca1"], 100)
    copy = pickle.loads(pickle.dumps(pipeline))
    np.testing.assert_array_equal(copy.predict(frame), pipeline.predict(frame))


def test_cross_validation_slices_a_precomputed_kernel(sinc):
    x, y = sinc
    np.testing.assert_allclose(
        cross_val_score(RVR("precomputed"), rbf_kernel(x, gamma=0.1), y),
        cross_val_score(RVR(gamma=0.1), x, y),
    )


def test_widths_tolerances_and_folds_share_one_trace(sinc, monkeypatch):
    traces = []
    finished = machines._finished
    monkeypatch.setattr(machines, "_finished", lambda *args: traces.append(1) or finished(*args))
    grid = {"gamma": [0.02, 0.1, np.float32(0.2), "scale"], "tol": [1e-3, 1e-6, 0]}
    # No other test uses this kernel, so it must be traced here, and once.
    search = GridSearchCV(RVR("matern", nu=2.5), grid, cv=3).fit(*sinc)
    RVR("matern", 1, False, nu=2.5, max_iter=50, noise_variance=1).fit(*sinc)
    assert len(traces) == 1
    assert search.best_score_ > 0.8
