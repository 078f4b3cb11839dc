import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from prml_jax import gaussian, rvm
from prml_jax.gaussian import Gaussian, LinearGaussian
from tests.hasty import each
from tests.rvm import dense
from tests.rvm.dense import M, N

pytestmark = pytest.mark.usefixtures("x64")

NEW = np.random.default_rng(0).normal(size=(3, M))


def cases(intercept):
    return [(dense.parameters(i), *dense.problem(i), np.ones(N), intercept) for i in range(6)]


@each
def infer(params, design, targets, weights, intercept):
    data = rvm.prepare(design, targets, weights, fit_intercept=intercept)
    posterior = rvm.posterior(params, data)
    weights = Gaussian(posterior.mean, posterior.covariance)
    noise = jax.numpy.eye(len(NEW)) / params.beta
    return {
        "weights": weights,
        "intercept": posterior.intercept,
        "evidence": (posterior.log_evidence, rvm.log_evidence(params, data)),
        "predictive": rvm.predictive(posterior, NEW.copy()),
        "marginal": gaussian.marginal(weights, LinearGaussian(NEW.copy(), 0, noise)),
    }


@pytest.mark.parametrize("intercept", [False, True])
def test_the_evidence_is_the_density_of_the_targets_or_of_their_contrasts(intercept):
    for (params, *rows, _, _), result in zip(
        cases(intercept), infer(cases(intercept)), strict=True
    ):
        expected = dense.log_evidence(params, *(dense.contrasts(*rows) if intercept else rows))
        assert_allclose(result["evidence"], expected, rtol=1e-10)


@pytest.mark.parametrize("intercept", [False, True])
def test_posterior_and_predictions_are_dense_numpys_with_the_intercept_as_a_weight(intercept):
    for (params, design, t, *_), result in zip(
        cases(intercept), infer(cases(intercept)), strict=True
    ):
        alpha = np.append(params.alpha, 0 if intercept else np.inf)
        kept = np.isfinite(alpha)
        Phi, phi = np.c_[design, np.ones(N)], np.c_[NEW, np.ones(len(NEW))]
        Sigma = np.zeros((M + 1, M + 1))
        precision = np.diag(alpha[kept]) + params.beta * Phi[:, kept].T @ Phi[:, kept]
        Sigma[np.ix_(kept, kept)] = np.linalg.inv(precision)
        m = params.beta * Sigma @ Phi.T @ t
        chex.assert_trees_all_close(result["weights"], Gaussian(m[:M], Sigma[:M, :M]), rtol=1e-8)
        assert_allclose(result["intercept"], m[M])
        assert_allclose(
            result["predictive"], [phi @ m, 1 / params.beta + np.diag(phi @ Sigma @ phi.T)]
        )


def test_the_predictive_is_the_gaussian_marginal_and_what_sampled_weights_predict():
    random, n = np.random.default_rng(0), 50_000
    for (params, *_), result in zip(cases(False), infer(cases(False)), strict=True):
        (mean, variance), marginal = result["predictive"], result["marginal"]
        assert_allclose([mean, variance], [marginal.mean, np.diag(marginal.covariance)])
        draws = random.multivariate_normal(*result["weights"], n) @ NEW.T
        draws += random.normal(0, params.beta**-0.5, draws.shape)
        white = (draws - mean) / np.sqrt(variance)
        assert_allclose(white.mean(0), 0, atol=4 / n**0.5)
        assert_allclose(white.var(0), 1, atol=6 / n**0.5)


@pytest.mark.parametrize("intercept", [False, True])
def test_a_weight_repeats_a_row_and_zero_drops_whatever_it_holds(intercept):
    counts = np.resize([2, 0, 1, 0, 3, 0, 1, 1], N)
    weighted, repeated = [], []
    for params, design, t, ones, _ in cases(intercept):
        spoiled = np.where(counts[:, None] > 0, design, np.nan), np.where(counts > 0, t, np.inf)
        weighted.append((params, *spoiled, 1.0 * counts, intercept))
        repeated.append((params, design.repeat(counts, 0), t.repeat(counts), ones, intercept))
    chex.assert_trees_all_close(infer(weighted), infer(repeated), rtol=1e-8)


def test_prepare_wants_a_target_for_each_row():
    with pytest.raises(ValueError, match=r"\(4, 2\), \(3,\)"):
        rvm.prepare(np.ones((4, 2)), np.ones(3))
