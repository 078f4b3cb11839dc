"""Single steps from random, unconverged hyperparameters, under jit and vmap."""

import functools
import itertools

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from prml_jax import rvm
from tests.hasty import each
from tests.rvm import dense
from tests.rvm.dense import M

pytestmark = pytest.mark.usefixtures("x64")

CASES = [
    (dense.parameters(seed), *draw(seed), intercept)
    for seed, (draw, intercept) in enumerate(
        2 * list(itertools.product([dense.problem, dense.sinc], [False, True]))
    )
]


def rows(case):
    _, design, targets, intercept = case
    return dense.contrasts(design, targets) if intercept else (design, targets)


@functools.cache
def repeated(step, n_steps=25):
    @each
    def run(params, design, targets, intercept):
        data = rvm.prepare(design, targets, fit_intercept=intercept)
        return jax.lax.scan(lambda old, _: (step(old, data), old), params, length=n_steps + 1)[1]

    return [list(map(rvm.Params, *path)) for path in run(CASES)]


def test_the_gradient_vanishes_at_the_m_step_and_not_beside_it():
    @each
    def slopes(old, design, targets, intercept):
        data = rvm.prepare(design, targets, fit_intercept=intercept)
        stats = rvm.e_step(old, data)
        alpha, beta = new = rvm.m_step(stats, data)
        slope = jax.grad(lambda params: rvm.expected_log_likelihood(params, stats, data))
        return new, slope(old), slope(new), slope(rvm.Params(1.001 * alpha, 1.001 * beta))

    for case, (new, at_old, at_new, beside) in zip(CASES, slopes(CASES), strict=True):
        old = case[0]
        kept = np.isfinite(old.alpha)
        assert (np.isfinite(new.alpha) == kept).all()

        def in_logs(slope, params, kept=kept):
            return np.append(slope.alpha[kept] * params.alpha[kept], slope.beta * params.beta)

        assert np.abs(in_logs(at_new, new)).max() < 1e-10
        assert np.abs(in_logs(beside, new)).min() > 1e-4
        in_prior, in_noise, _ = dense.slopes(old, *rows(case))
        assert_allclose(in_logs(at_old, old), -np.append(in_prior[kept], in_noise))  # Fisher


@pytest.mark.parametrize("step", [rvm.em_step, rvm.sequential_step])
def test_no_step_lowers_the_evidence(step):
    for case, path in zip(CASES, repeated(step), strict=True):
        gains = np.diff([dense.log_evidence(params, *rows(case)) for params in path])
        assert gains.min() > -1e-9
        assert gains[:5].min() > 1e-6


def test_mackays_fixed_points_are_stationary():
    for case, path in zip(CASES, repeated(rvm.mackay_step, 1000), strict=True):
        in_prior, in_noise, _ = dense.slopes(path[-1], *rows(case))
        assert np.abs(np.append(in_prior, in_noise)).max() < 1e-4


def test_a_sequential_step_gains_as_much_as_any_search_over_one_basis_and_the_noise():
    for case, (old, new, *_) in zip(CASES[:4], repeated(rvm.sequential_step), strict=False):
        design, t = rows(case)

        def loss(ratio, basis, old=old, design=design, t=t):
            ratios = np.where(np.arange(M) == basis, ratio, old.beta / old.alpha)
            C = np.eye(len(t)) + (design * ratios) @ design.T
            misfit = 2 * np.pi * np.e * t @ np.linalg.solve(C, t) / len(t)
            return (len(t) * np.log(misfit) + np.linalg.slogdet(C)[1]) / 2

        searches = [minimize(loss, [1.0], args=(i,), bounds=[(0, None)]).fun for i in range(M)]
        assert dense.log_evidence(new, design, t) > -min(searches) - 1e-9
        # A swap changes two ratios, and every other move one.
        assert np.sum(~np.isclose(new.beta / new.alpha, old.beta / old.alpha)) in (1, 2)


def test_init_keeps_every_basis_and_follows_its_key_and_the_datas_units():
    draw = each(lambda seed, *rows: rvm.init(jax.random.key(seed), rvm.prepare(*rows)))
    design, t = dense.problem(0)
    first, scaled, other = draw([(0, design, t), (0, 10 * design, 1e3 * t), (1, design, t)])
    chex.assert_tree_all_finite(first)
    chex.assert_trees_all_close(scaled, rvm.Params(first.alpha / 1e4, first.beta / 1e6))
    assert not np.allclose(first.alpha, other.alpha)
