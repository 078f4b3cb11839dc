"""Constrained optima, inside and on the boundary, against independent solutions."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

from prml_jax.check import bounds, check_maxima, positive, positive_definite, simplex

MEMBERS = 12


def blamed(reports):
    return {report.blamed for report in reports}


def least_squares(weights, data):
    design, targets = data
    return -jnp.sum((targets - design @ weights) ** 2)


@pytest.mark.parametrize(("lower", "upper"), [(0.0, np.inf), (-0.1, [0.1, 0.2, 0.3, 9.0])])
def test_bounded_least_squares_agrees_with_scipy(lower, upper):
    random = np.random.default_rng(0)
    design = random.normal(size=(MEMBERS, 20, 4)) + random.normal(size=(MEMBERS, 20, 1))
    targets = random.normal(size=(MEMBERS, 20))
    problems = list(zip(design, targets, strict=True))
    right = np.stack(
        [scipy.optimize.lsq_linear(*both, (lower, upper), "bvls").x for both in problems]
    )
    data, box = (design, targets), bounds(lower, upper)
    check_maxima(least_squares, right, data, constraints=box).assert_ok()
    assert not check_maxima(least_squares, right, data).ok

    # Clipping the free solution is the usual slip, and is right only by luck.
    clipped = np.clip([np.linalg.lstsq(*both)[0] for both in problems], lower, upper)
    reports = check_maxima(least_squares, clipped, data, constraints=box)
    np.testing.assert_array_equal(reports.passed, np.isclose(clipped, right).all(axis=1))
    assert not reports.ok
    np.testing.assert_allclose([report.optimum for report in reports], right, atol=1e-8)


def evidence(variances, t):
    """PRML (7.85) for orthonormal bases and unit noise. Its maximiser is max(t² - 1, 0)."""
    covariance = jnp.eye(len(t)) + jnp.diag(variances)
    return -0.5 * (jnp.linalg.slogdet(covariance)[1] + t @ jnp.linalg.solve(covariance, t))


def test_pruned_variances_are_judged_by_the_sign_of_their_gradient():
    t = np.random.default_rng(1).normal(size=(MEMBERS, 6))
    t[:, 0], t[:, 1] = 1.001, 0.3
    right = np.maximum(t**2 - 1, 0)

    def passed(column, value):
        variances = right.copy()
        variances[:, column] = value
        return check_maxima(evidence, variances, t, constraints=positive).passed

    assert passed(1, 0.0).all()
    assert passed(1, 1e-20).all()  # α = 1e20 is as good as pruned
    assert not passed(1, 1e-6).any()
    assert not passed(0, 0.0).any()  # a basis that should return
    assert not passed(1, -1e-3).any()


def nearest(point, target):
    return -jnp.sum((point - target) ** 2)


def test_projection_onto_the_simplex():
    target = np.random.default_rng(2).normal(size=(MEMBERS, 2, 4))
    descending = -np.sort(-target)
    threshold = ((descending.cumsum(axis=-1) - 1) / np.arange(1, 5)).max(axis=-1, keepdims=True)
    right = np.maximum(target - threshold, 0)
    assert (right == 0).any()
    check_maxima(nearest, right, target, constraints=simplex).assert_ok()

    reports = check_maxima(nearest, right * (1 - 1e-6) + 1e-6 / 4, target, constraints=simplex)
    assert set(reports.failures) == {"not stationary"}
    np.testing.assert_allclose([report.optimum for report in reports], right, atol=1e-9)
    unnormalised = check_maxima(nearest, right * (1 + 1e-6), target, constraints=simplex)
    assert set(unnormalised.failures) == {"infeasible"}


def gaussian(params, x):
    deviations = x - params["mean"]
    whitened = jnp.linalg.solve(params["covariance"], deviations.T)
    return -0.5 * (
        len(x) * jnp.linalg.slogdet(params["covariance"])[1] + jnp.sum(deviations.T * whitened)
    )


def test_a_covariance_whose_columns_have_different_units():
    random = np.random.default_rng(3)
    x = random.normal(size=(MEMBERS, 50, 3)) @ random.normal(size=(MEMBERS, 3, 3)) * [1e-7, 1, 1e7]
    deviations = x - x.mean(axis=1, keepdims=True)
    covariance = deviations.mT @ deviations / 50

    def check(covariance):
        params = {"mean": x.mean(axis=1), "covariance": covariance}
        constraints = {"mean": None, "covariance": positive_definite}
        return check_maxima(gaussian, params, x, constraints=constraints)

    check(covariance).assert_ok()
    assert blamed(check(covariance * (1 + 1e-6))) == {("covariance",)}
    assert blamed(check(covariance * np.eye(3))) == {("covariance",)}
    assert set(check(covariance * (1 + 1e-3 * np.tri(3, k=-1))).failures) == {"infeasible"}
    assert set(check(-covariance).failures) == {"infeasible"}


def test_a_singular_optimum_of_the_semidefinite_cone():
    rotation = np.linalg.qr(np.random.default_rng(4).normal(size=(MEMBERS, 3, 3)))[0]

    def check(eigenvalues):
        candidate, target = (rotation * x @ rotation.mT for x in (eigenvalues, [2.0, 1.0, -1.0]))
        return check_maxima(nearest, candidate, target, constraints=positive_definite)

    check([2.0, 1.0, 0.0]).assert_ok()
    assert not check([2.0, 0.0, 0.0]).passed.any()
    assert not check([2.0, 1.0, 1e-6]).passed.any()
    assert set(check([2.0, 1.0, -1.0]).failures) == {"infeasible"}


def test_upward_curvature_that_leads_only_out_of_bounds_is_no_saddle():
    def objective(p, sign):
        return sign * 4 * p[0] * p[1] - p @ p

    reports = check_maxima(objective, np.zeros((2, 2)), np.array([-1.0, 1.0]), constraints=positive)
    assert reports.failures == (None, "saddle")
