"""Reverse mode through a kernel, `rvm.fit` and the predictions, under jit and vmap."""

import jax.numpy as jnp
import numpy as np
import pytest

from prml_jax import rvm
from prml_jax.iterate import Status
from tests.differences import assert_derivatives_match, with_jacobian

pytestmark = pytest.mark.usefixtures("x64")

N, SLOTS = 36, 20


@with_jacobian
def fitted(point, intercept):
    design = rvm.Kernel("rbf", point["gamma"])(point["inputs"], point["inputs"])
    data = rvm.prepare(design, point["targets"], point["weights"], fit_intercept=intercept)
    params, info = rvm.fit(data, noise_variance=point["noise"], tol=0, max_active=SLOTS)
    mean, variance = rvm.predictive(rvm.posterior(params, data), design[:3])
    outputs = {"prior": 1 / params.alpha, "beta": params.beta, "evidence": info.objective}
    return outputs | {"mean": mean, "variance": variance}, (info.status, jnp.isfinite(params.alpha))


def draw(seed, noise=np.nan):
    random = np.random.default_rng(seed)
    inputs, weights = random.uniform(-3, 3, (N, 2)), random.uniform(0.5, 2, N)
    targets = np.sin(inputs[:, 0]) + inputs[:, 1] / 4 + 1 + 0.2 * random.normal(size=N)
    targets[-2:], weights[-2:] = np.nan, 0  # padding
    point = {"inputs": inputs, "targets": targets, "weights": weights}
    return point | {"gamma": np.array([0.4, 0.1]), "noise": np.float64(noise)}


def check(point, name, intercept, **options):
    change = np.random.default_rng(0).normal(size=np.shape(point[name]))
    direction = change * np.nan_to_num(point[name])
    return assert_derivatives_match(fitted, point, name, direction, intercept, **options)


@pytest.mark.parametrize("noise", [np.nan, 0.05], ids=["learned", "fixed"])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("name", ["gamma", "inputs", "targets", "weights"])
def test_the_fit_follows_its_kernel_and_its_data(name, intercept, noise):
    # Differences need a fit whose kept bases do not change within a step.
    for seed in (1, 2):
        status, kept = check(draw(seed, noise), name, intercept, rtol=1e-3)
        assert status == Status.CONVERGED
        assert 1 < kept.sum() < SLOTS


def test_the_fit_follows_a_fixed_noise():
    check(draw(0, noise=0.05), "noise", True)


def test_a_model_with_no_basis_still_follows_its_targets():
    _, kept = check(draw(0, noise=1e3), "targets", True)
    assert not kept.any()


def test_constant_targets_still_have_derivatives():
    point = draw(0) | {"targets": np.ones(N)}
    status, _ = assert_derivatives_match(
        fitted, point, "targets", np.ones(N), True, outputs=["mean"]
    )
    assert status == Status.NOISE_AT_FLOOR
    _, jacobian, _ = fitted([(point, True)] * 3)[0]
    assert not jacobian["beta"]["targets"].any()
    assert np.isfinite(jacobian["variance"]["targets"]).all()
