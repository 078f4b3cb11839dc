"""Reverse mode through `ppca.fit`, under jit and vmap."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest

from prml_jax import ppca
from prml_jax.iterate import Status
from tests.differences import assert_derivatives_match, with_jacobian
from tests.ppca import dense
from tests.ppca.dense import D, M, N

pytestmark = pytest.mark.usefixtures("x64")


def fitted(complete, point):
    params, info = ppca.fit(ppca.prepare(point["X"], point["weights"], complete=complete), M, tol=0)
    return params._asdict() | {"objective": info.objective}, info.status


PROGRAMS = {
    "complete": with_jacobian(functools.partial(fitted, True)),
    "gaps": with_jacobian(functools.partial(fitted, False)),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["X", "weights"])
@pytest.mark.parametrize("kind", PROGRAMS)
def test_parameters_and_likelihood_follow_the_data(kind, name, seed):
    random = np.random.default_rng(seed)
    X, weights = dense.table(seed, 0.2 * (kind == "gaps")), random.uniform(0.5, 2, N)
    X[-3:], weights[-3:] = np.nan, 0  # padding
    point = {"X": X, "weights": weights}
    direction = random.normal(size=(N, D)) if name == "X" else weights * random.normal(size=N)
    status = assert_derivatives_match(PROGRAMS[kind], point, name, direction, rtol=1e-3)
    assert status == Status.CONVERGED


def test_noiseless_data_still_have_derivatives():
    X = dense.table(0, noise=0)
    keeps_the_rank = X @ np.random.default_rng(0).normal(size=(D, D))
    point, outputs = {"X": X, "weights": np.ones(N)}, ["mean", "loadings"]
    status = assert_derivatives_match(
        PROGRAMS["complete"], point, "X", keeps_the_rank, outputs=outputs, rtol=1e-2
    )
    assert status == Status.NOISE_AT_FLOOR


def factors_of_rescaled_columns(point, X):
    data = ppca.prepare(jnp.nan_to_num(X) * point["scale"] + point["shift"], observed=~jnp.isnan(X))
    params, heywood, info = ppca.factors.fit(data, M, tol=0)
    return params._asdict() | {"objective": info.objective}, heywood


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scale", "shift"])
def test_factors_follow_a_computation_on_data_with_gaps(name):
    random = np.random.default_rng(0)
    X = random.normal(size=(200, M)) @ random.normal(size=(M, 8)) + random.normal(size=(200, 8))
    X[random.random(X.shape) < 0.2] = np.nan
    point = {"scale": random.uniform(0.5, 2, 8), "shift": np.zeros_like(X)}
    program, direction = (
        with_jacobian(factors_of_rescaled_columns),
        random.normal(size=point[name].shape),
    )
    assert not assert_derivatives_match(program, point, name, direction, X, rtol=1e-2).any()
