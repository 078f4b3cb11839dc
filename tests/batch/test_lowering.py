"""Every program that the estimators run, lowered for accelerators that CI does not have."""

import re

import jax
import numpy as np
import pytest

import prml_jax
from prml_jax import fit_many
from prml_jax.batch.packing import pack, unpack
from prml_jax.batch.placement import Placement
from prml_jax.batch.programs import program

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

MODELS = [
    ("RVR", {}),
    ("RVR", {"solver": "mackay", "kernel": "matern"}),
    ("RVR", {"solver": "em", "kernel": "poly"}),
    ("RVR", {"gamma": "ard", "kernel": "laplacian", "max_candidates": 16}),
    ("ARDRegressor", {}),
    ("GPR", {}),
    ("RVC", {"gamma": "ard"}),
    ("PPCA", {}),
    ("PPCA", {"solver": "em", "standardize": True}),
    ("PPCA", {"n_components": "auto"}),
    ("FactorAnalysis", {"rotation": "promax"}),
    ("MixturePPCA", {}),
    ("PPCAImputer", {}),
]
ANSWERS = [
    "predict",
    "predict_interval",
    "predict_proba",
    "transform",
    "impute",
    "impute_interval",
    "score_samples",
    "diagnose",
]


def faults(text, dtype):
    products = re.findall(r"stablehlo\.dot_general.*", text)
    found = {
        "a host callback": "callback" in text,
        "float64": dtype == np.float32 and "f64" in text,
        "a rounded product": any("HIGHEST, HIGHEST" not in line for line in products),
    }
    return [fault for fault, present in found.items() if present]


def lower(function, platforms, *arguments):
    return jax.export.export(function, platforms=platforms)(*arguments).mlir_module()


@pytest.mark.parametrize(("name", "settings"), MODELS, ids=str)
@pytest.mark.parametrize(
    ("dtype", "platforms", "size"),
    [(np.float32, ["cuda", "tpu"], 4), (np.float64, ["cuda"], 256)],
    ids=["float32", "float64-regrouped"],
)
def test_programs_lower_cleanly(monkeypatch, name, settings, dtype, platforms, size):
    lowered = []

    def lower_in_place_of_running(self, function, chunk, shared, footprint, _=None, **options):
        run = program(function, tuple(options.items()), self.devices, True)
        n_members = len(jax.tree.leaves(chunk)[0])
        chunk = jax.tree.map(lambda x: self._cast(x)[np.zeros(size, int)], chunk)
        arguments = (np.array([size], np.int32), chunk, pack(jax.tree.map(self._cast, shared), np))
        with jax.enable_x64(dtype == np.float64):
            assert faults(lower(run, platforms, *arguments), dtype) == [], function
            shapes = run.eval_shape(*arguments)
        lowered.append(function)
        return unpack(jax.tree.map(lambda x: np.ones((n_members, *x.shape[1:]), x.dtype), shapes))

    monkeypatch.setattr(Placement, "map", lower_in_place_of_running)
    estimator, rng = getattr(prml_jax, name)(**settings), np.random.default_rng(0)
    cases = [(4, 0), (4, np.nan)] if estimator._make_family().allows_gaps else [(4, 0)]
    for D, gap in cases + [(1, 0)] * (name in ("GPR", "RVR") and not settings):
        X = rng.normal(size=(1, 30, D))
        X[0, 0, 0] = gap
        fits = fit_many(estimator, X, X[..., -1] > 0, dtype=dtype)
        for answer in ANSWERS:
            if hasattr(estimator, answer):
                getattr(fits, answer)(X)
    assert len(set(lowered)) >= 2


def test_each_fault_would_be_noticed():
    def careless(x):
        doubled = jax.numpy.asarray(x @ x, np.float64)
        return jax.pure_callback(abs, doubled, doubled)

    with jax.enable_x64(True):
        text = jax.jit(careless).lower(np.ones((2, 2), np.float32)).as_text()
    assert len(faults(text, np.float32)) == 3
