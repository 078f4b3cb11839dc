import re

import chex
import jax
import jaxlib.version
import numpy as np
import pytest
from scipy.stats import multivariate_normal

from prml_jax import gaussian
from prml_jax.gaussian import Gaussian, LinearGaussian
from tests.hasty import each, hasty, stack

pytestmark = pytest.mark.usefixtures("x64")


def draw(seed):
    random = np.random.default_rng(seed)
    unit = 10.0 ** random.integers(-6, 7)

    def normal(size):
        root = random.normal(size=(size, size + 2))
        return Gaussian(unit * random.normal(size=size), unit**2 * root @ root.T)

    return normal(3), LinearGaussian(random.normal(size=(4, 3)), *normal(4)), normal(4).mean


CASES = [draw(seed) for seed in range(20)]


@each
def solve(prior, likelihood, y):
    marginal = gaussian.marginal(prior, likelihood)
    return marginal, gaussian.posterior(prior, likelihood, y), gaussian.log_density(marginal, y)


def test_the_posterior_is_the_joints_conditional():
    for (prior, (A, b, noise), y), (_, posterior, _) in zip(CASES, solve(CASES), strict=True):
        cross = A @ prior.covariance
        gain = np.linalg.solve(cross @ A.T + noise, cross).T
        mean = prior.mean + gain @ (y - A @ prior.mean - b)
        expected = Gaussian(mean, prior.covariance - gain @ cross)
        chex.assert_trees_all_close(posterior, expected, rtol=1e-9)


def test_the_marginal_density_obeys_bayes_rule():
    for (prior, (A, b, noise), y), (_, posterior, density) in zip(CASES, solve(CASES), strict=True):
        x = prior.mean
        joint = multivariate_normal(*prior).logpdf(x)
        joint += multivariate_normal(A @ x + b, noise).logpdf(y)
        assert density == pytest.approx(joint - multivariate_normal(*posterior).logpdf(x))


def test_draws_have_the_right_moments_and_scipys_density():
    prior, n = CASES[0][0], 100_000

    @hasty
    def sample(key):
        draws = gaussian.sample(key, jax.tree.map(jax.numpy.array, prior), n)
        return draws, gaussian.log_density(prior, draws[:6].reshape(2, 3, 3))

    draws, densities = sample(jax.random.key(0))
    white = np.linalg.solve(np.linalg.cholesky(prior.covariance), (draws - prior.mean).T)
    np.testing.assert_allclose(white.mean(1), 0, atol=4 / n**0.5)
    np.testing.assert_allclose(np.cov(white), np.eye(3), atol=6 / n**0.5)
    np.testing.assert_allclose(
        densities, multivariate_normal(*prior).logpdf(draws[:6]).reshape(2, 3)
    )


def test_float32_stays_float32():
    single = jax.tree.map(np.float32, CASES[0])
    results = jax.eval_shape(gaussian.posterior, *single)
    assert {leaf.dtype for leaf in results} == {np.dtype("float32")}


@pytest.mark.skipif(jaxlib.version.__version_info__ >= (0, 11), reason="later ones do not hang")
def test_vmap_leaves_no_batched_lapack_call_to_deadlock():
    # The hang itself is a race, so the test looks for its cause.
    def function(prior, likelihood, y):
        posterior = gaussian.posterior(prior, likelihood, y)
        return gaussian.log_density(posterior, gaussian.sample(jax.random.key(0), prior, 1)[0])

    program = jax.jit(jax.vmap(jax.grad(function))).trace(*stack(CASES))
    text = program.lower(lowering_platforms=("cpu",)).as_text()
    operands = re.findall(r"@lapack_.*: \(tensor<(\w+)>", text)
    assert {shape.count("x") for shape in operands} == {2}
