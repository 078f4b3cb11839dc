import functools

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bench.signals import WEATHER
from prml_jax import rvm
from prml_jax.iterate import Status
from tests.hasty import each, hasty
from tests.rvm import dense
from tests.rvm.dense import M, N

pytestmark = pytest.mark.usefixtures("x64")

BATCH = 8  # one size, so that one program serves each solver
# EM crawls where a basis is barely worth keeping.
TOLERANCES = {"sequential": 1e-9, "mackay": 1e-9, "em": 1e-5}
SOLVERS = list(TOLERANCES)
HISTORY = 2000


def case(design, targets, weights=None, intercept=False, noise=np.nan, max_iter=HISTORY):
    return design, targets, np.ones(N) if weights is None else weights, intercept, noise, max_iter


@functools.cache
def fitter(solver):
    @each
    def fit(design, targets, weights, intercept, noise, max_iter):
        data = rvm.prepare(design, targets, weights, fit_intercept=intercept)
        options = {"noise_variance": noise, "max_iter": max_iter, "history": HISTORY}
        return rvm.fit(data, solver=solver, tol=TOLERANCES[solver], **options)

    return fit


def assert_at_a_maximum(fit, design, targets, solver, learned_noise=True):
    params, info = fit
    tolerance = 10 * TOLERANCES[solver] ** 0.5  # a gain is quadratic in the slope
    assert info.status == Status.CONVERGED
    assert_allclose(info.objective, dense.log_evidence(params, design, targets), rtol=1e-8)
    in_prior, in_noise, wish_to_enter = dense.slopes(params, design, targets)
    assert np.abs(in_prior).max() < tolerance
    assert (abs(in_noise) < tolerance) == learned_noise
    assert wish_to_enter[np.isinf(params.alpha)].max() < 1 + tolerance


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("draw", [dense.problem, dense.sinc])
@pytest.mark.parametrize("solver", SOLVERS)
def test_each_solver_ends_stationary_with_no_pruned_basis_wanting_in(solver, draw, intercept):
    problems = [draw(seed) for seed in range(BATCH)]
    fits = fitter(solver)([case(*rows, intercept=intercept) for rows in problems])
    for rows, fit in zip(problems, fits, strict=True):
        assert_at_a_maximum(fit, *(dense.contrasts(*rows) if intercept else rows), solver)


@pytest.mark.parametrize("solver", ["sequential", "em"])
def test_the_history_never_falls_and_ends_at_the_evidence(solver):
    fits = fitter(solver)([case(*dense.sinc(seed)) for seed in range(BATCH)])
    for _, info in fits:
        climb, unused = np.split(info.history, [info.n_iter])
        assert np.diff(climb).min() > -1e-9
        assert np.isnan(unused).all()
        assert climb[-1] == info.objective


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_fixed_noise_is_kept_and_the_rest_maximised(solver):
    problems = [dense.problem(seed) for seed in range(BATCH)]
    fits = fitter(solver)([case(*rows, noise=0.5) for rows in problems])
    for rows, fit in zip(problems, fits, strict=True):
        assert fit.params.beta == pytest.approx(2)
        assert_at_a_maximum(fit, *rows, solver, learned_noise=False)


def test_the_relevant_bases_are_found_in_any_units():
    design, t = dense.problem(0)
    units = [(1, 1), (1e-30, 1), (1, 1e-30), (1e30, 1e30), (1e7, 1e-7), (-1, 1), (1, -1)]
    units.append((10.0 ** np.arange(-6, 6), 1))
    fits = fitter("sequential")([case(design * a, t * b) for a, b in units])
    assert np.isfinite(fits[0].params.alpha[::3]).all()
    for (a, b), ((alpha, beta), _) in zip(units, fits, strict=True):
        undone = rvm.Params(alpha * (b / a) ** 2, beta * b**2)
        chex.assert_trees_all_close(undone, fits[0].params, rtol=1e-4)


def test_weights_give_the_fit_of_repeated_rows():
    counts, cases = np.resize([2, 0, 1, 0, 3, 0, 1, 1], N), []
    for seed in range(BATCH // 2):
        design, t = dense.problem(seed)
        cases.append(case(design, t, 1.0 * counts, intercept=True))
        cases.append(case(design.repeat(counts, 0), t.repeat(counts), intercept=True))
    params = [fit.params for fit in fitter("sequential")(cases)]
    chex.assert_trees_all_close(params[::2], params[1::2], rtol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_each_dataset_gets_its_own_status_and_harms_no_other(solver):
    (design, t), rows = dense.problem(0), np.arange(N)
    cases = [
        (case(design, t), Status.CONVERGED),
        (case(design, t, max_iter=1), Status.ITERATION_LIMIT),
        (case(*dense.problem(0, noise=0)), Status.NOISE_AT_FLOOR),
        (case(design, 0 * t + 7, intercept=True), Status.NOISE_AT_FLOOR),
        (case(design, t, 1.0 * (rows < 6)), Status.NOISE_UNDETERMINED),
        (case(design, t, 1.0 * (rows < 1), intercept=True), Status.TOO_FEW_ROWS),
        (case(design, np.where(rows == 3, np.nan, t)), Status.NON_FINITE),
        (case(np.where(rows[:, None] == 3, np.inf, design), t), Status.NON_FINITE),
    ]
    fits = fitter(solver)([arguments for arguments, _ in cases])
    assert [Status(fit.info.status) for fit in fits] == [status for _, status in cases]
    alone = fitter(solver)([case(design, t)] * BATCH)[0]
    chex.assert_trees_all_close(fits[0].params, alone.params, rtol=1e-12)


def test_duplicate_and_empty_bases_are_never_kept_twice():
    problems = [dense.problem(seed) for seed in range(BATCH)]
    for design, _ in problems:
        design[:, 1], design[:, 2] = -2 * design[:, 0], 0
    fits = fitter("sequential")([case(*rows) for rows in problems])
    for params, info in fits:
        assert info.status == Status.CONVERGED
        assert np.isfinite(params.alpha[:2]).sum() == 1
        assert np.isinf(params.alpha[2])


def test_a_start_is_resumed_and_too_few_slots_are_reported():
    @hasty
    def resume(start, design, targets):
        return rvm.fit(rvm.prepare(design, targets), start, max_active=8)

    rows = dense.problem(0)
    cold = fitter("sequential")([case(*rows)] * BATCH)[0]
    warm = resume(cold.params, *rows)
    assert_at_a_maximum(warm, *rows, "sequential")
    assert warm.info.n_iter == 1 < cold.info.n_iter
    needs_every_basis = rows[0] @ (1 / rows[0].std(0))
    assert resume(cold.params, rows[0], needs_every_basis).info.status == Status.SLOTS_FULL


def test_float32_stays_float32():
    rows = (np.ones((N, M), np.float32), np.ones(N, np.float32))
    params, info = jax.eval_shape(lambda *rows: rvm.fit(rvm.prepare(*rows)), *rows)
    assert {leaf.dtype for leaf in (*params, info.objective)} == {np.dtype("float32")}


def test_an_unknown_solver_is_named():
    with pytest.raises(ValueError, match="solver must be one of"):
        rvm.fit.eval_shape(jax.eval_shape(rvm.prepare, *dense.problem(0)), solver="newton")


def test_weight_slides_between_like_bases_in_a_few_rounds():
    x = np.linspace(-10, 10, 100)
    targets = np.sinc(x / np.pi) + 0.1 * np.random.default_rng(0).normal(size=(400, 100))
    design = np.exp(-((x[:, None] - x) ** 2) / 9)
    fit = hasty(lambda t: rvm.fit(rvm.prepare(design, t), max_active=16).info)
    infos = [fit(t) for t in targets]
    assert {int(info.status) for info in infos} == {Status.CONVERGED}
    assert max(info.n_iter for info in infos) <= 25


@pytest.mark.slow
def test_a_long_real_series_with_many_close_bases_converges_in_a_few_rounds():
    table = pd.read_csv(WEATHER)
    hours, temperatures = np.arange(1000), table["temp"].dropna().to_numpy()
    design = np.exp(-0.018 * (hours[:, None] - hours) ** 2)

    @hasty
    def fit(targets):
        data = rvm.prepare(design, targets, fit_intercept=True)
        return rvm.fit(data, max_active=144, max_iter=80)

    for start in (3000, 4000, 5000):
        params, info = fit(temperatures[start + hours])
        assert info.status == Status.CONVERGED
        assert np.isfinite(params.alpha).sum() > 50
