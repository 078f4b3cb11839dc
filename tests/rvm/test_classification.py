import chex
import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import make_classification, make_moons
from sklearn.metrics.pairwise import rbf_kernel

from prml_jax import RVC, check_fit, fit_many, rvm
from prml_jax.iterate import Status
from prml_jax.rvm.solver import tuning
from tests.hasty import hasty

pytestmark = pytest.mark.usefixtures("x64")
N = 40


def classifier(design, t, weights, intercept, max_iter):
    rows = rvm.Rows(design, t, weights)
    return rvm.fit_classifier(rows, fit_intercept=intercept, max_iter=max_iter, max_active=16)


compiled = hasty(classifier)


def fit(design, t, weights=1.0, intercept=True, max_iter=10_000):
    return compiled(design, t, weights * np.ones(N, t.dtype), intercept, max_iter)


def moons(seed, noise=0.3):
    X, t = make_moons(N, noise=noise, random_state=seed)
    return rbf_kernel(X, gamma=2), t.astype(float)


def assert_at_the_fixed_point(result, design, t, weights=1.0, intercept=True, nats=1e-4):
    """(7.110)-(7.113) and (7.100), in dense NumPy."""
    alpha, posterior, info = result
    assert info.status == Status.CONVERGED
    kept = np.isfinite(alpha)
    Phi = np.column_stack([design[:, kept], np.ones(N)][: 1 + intercept])
    A = np.append(alpha[kept], [0][:intercept])
    w = np.append(posterior.mean[kept], [posterior.intercept][:intercept])
    a = Phi @ w
    error, B = weights * np.where(t, expit(-a), -expit(a)), weights * expit(a) * expit(-a)
    Sigma = np.linalg.inv(Phi.T * B @ Phi + np.diag(A))
    slope = Phi.T @ error - A * w
    assert slope @ Sigma @ slope < 1e-16
    deviation, K = np.sqrt(Sigma.diagonal()[: kept.sum()]), kept.sum()
    difference = posterior.covariance[np.ix_(kept, kept)] - Sigma[:K, :K]
    assert np.abs(difference / np.outer(deviation, deviation)).max(initial=0) < 1e-5

    cross = design.T * B @ Phi
    s, q = B @ design**2 - ((cross @ Sigma) * cross).sum(1), error @ design
    s[kept], q[kept] = 1 / deviation**2 - A[:K], w[:K] / deviation**2
    s, q, variance = (x[s > 1e-12] for x in (s, q, 1 / alpha))  # the rest reach no row in doubt

    def worth(variance):
        return (q**2 * variance / (1 + variance * s) - np.log1p(variance * s)) / 2

    assert (worth(np.maximum(q**2 - s, 0) / s**2) - worth(variance)).max() < nats


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_the_fit_is_the_books_fixed_point(seed, intercept):
    result = fit(*moons(seed), intercept=intercept)
    assert 1 < np.isfinite(result.alpha).sum() < 9
    assert_at_the_fixed_point(result, *moons(seed), intercept=intercept)


def test_separable_and_rare_classes_converge_though_plain_rounds_would_cycle():
    rounds, cycling = [], 0
    for seed in range(40):
        design, t = moons(seed, noise=0.1)
        for targets, weights in [(t, 1.0), (t, 30.0), (1.0 * (np.arange(N) < 2), 5.0)]:
            result = fit(design, targets, weights)
            cycling += result.info.status == Status.ITERATION_LIMIT
            if result.info.status not in (Status.SLOTS_FULL, Status.ITERATION_LIMIT):
                assert_at_the_fixed_point(result, design, targets, weights, nats=1e-3)
                kept = np.isfinite(result.alpha)
                assert (result.alpha[kept] * result.posterior.mean[kept] ** 2 > 1e-12).all()
                rounds.append(result.info.n_iter)
    assert len(rounds) > 100
    assert cycling <= 1
    assert max(rounds) > tuning.STILL_CYCLING


@pytest.mark.parametrize("seed", range(3))
def test_weights_count_rows_and_swapping_the_classes_mirrors_the_fit(seed):
    design, t = moons(seed)
    counts = np.random.default_rng(seed).permutation(np.repeat([0, 1, 2], [10, 20, 10]))
    spoiled = np.where(counts[:, None] > 0, design, np.nan)
    weighted = fit(spoiled, t, counts * 1.0)
    repeated = fit(design.repeat(counts, 0), 1 - t.repeat(counts))
    chex.assert_trees_all_close(weighted.alpha, repeated.alpha, rtol=1e-6)
    chex.assert_trees_all_close(weighted.posterior.mean, -repeated.posterior.mean, rtol=1e-6)
    assert weighted.info.objective == pytest.approx(repeated.info.objective)


def test_a_row_far_on_the_wrong_side_keeps_its_slope():
    rows = rvm.Rows(np.eye(4), np.array([1.0, 0, 1, 0]), np.ones(4))
    activations = np.array([-800.0, 800, 800, 0])
    _, targets, weights = hasty(rvm.linearise)(activations, rows)
    np.testing.assert_allclose(weights * (targets - activations), [1, -1, 0, -0.5])


def test_each_failure_has_its_status():
    design, t = moons(0)
    results = [
        fit(design, t, max_iter=1),
        fit(design, 0 * t),
        fit(design, t, t),
        fit(np.where(np.eye(N), np.inf, design), t),
        fit(np.eye(N), t, 100.0),
    ]
    statuses = ["iteration limit", "too few rows", "too few rows", "non finite", "slots full"]
    assert [str(Status(result.info.status)) for result in results] == statuses


@pytest.mark.slow
def test_the_evidences_gradient_follows_the_mode():
    design, t = moons(0)

    def evidence(point):
        alpha = jax.numpy.exp(point[:3]) * np.array([1, np.inf, 1])
        rows = rvm.Rows(design[:, :3] ** point[3], t, np.arange(N) % 3 * 1.0)
        return rvm.laplace_posterior(alpha, rows, True).log_evidence

    both, point = hasty(jax.value_and_grad(evidence)), np.array([-2.0, 0, -1, 0.8])
    for at in (0, 2, 3):
        step = 1e-5 * np.eye(4)[at]
        difference = (both(point + step)[0] - both(point - step)[0]) / 2e-5
        assert both(point)[1][at] == pytest.approx(difference, rel=1e-6)


@pytest.mark.slow
def test_float32_under_vmap_agrees_and_lowers_for_accelerators_without_float64():
    problems = [moons(seed) for seed in range(8)]
    stacks = [np.float32(stack) for stack in zip(*problems, strict=True)]

    def log_odds(design, t):
        result = classifier(design, t, np.ones(N, np.float32), True, 10_000)
        return rvm.log_odds(result.posterior, design), result.info.status

    odds, statuses = hasty(jax.vmap(log_odds))(*stacks)
    assert odds.dtype == np.float32
    assert (statuses == Status.CONVERGED).all()
    exact = [rvm.log_odds(fit(*problem).posterior, problem[0]) for problem in problems]
    assert np.abs(expit(odds) - expit(exact)).mean() < 0.01

    with jax.enable_x64(False):
        export = jax.export.export(jax.jit(jax.vmap(log_odds)), platforms=["cuda", "tpu"])
        lines = export(*stacks).mlir_module().splitlines()
    assert not any("f64" in line for line in lines)
    assert {"HIGHEST" in line for line in lines if "stablehlo.dot_general" in line} == {True}


@pytest.mark.slow
def test_a_class_with_many_bases_converges_in_few_rounds_to_a_maximum_over_all_of_them():
    X, y = make_classification(760, n_informative=10, n_classes=10, random_state=0)
    Xs, ys = np.stack(2 * [X]), y == np.arange(2)[:, None]
    fits = fit_many(RVC(gamma="scale"), Xs, ys)
    assert fits.summary()["iterations"].max() < 100
    check_fit(fits, Xs, ys).assert_ok()
