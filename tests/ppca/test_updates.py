"""One EM step from random, unconverged parameters, under jit and vmap."""

import functools
from types import SimpleNamespace

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from prml_jax import ppca
from tests.hasty import each, hasty
from tests.ppca import dense
from tests.ppca.dense import D, M, N

pytestmark = pytest.mark.usefixtures("x64")


def step(complete, old, X, weights):
    data = ppca.prepare(X, weights, complete=complete)
    stats = ppca.e_step(old, data)
    new = ppca.m_step(stats, data)
    nudged = [new._replace(**{name: 1.001 * leaf}) for name, leaf in new._asdict().items()]
    expanded = ppca.expand(new, stats, data)

    def at(points, function):
        return jax.vmap(function)(jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), *points))

    return {
        "new": new,
        "em_step": ppca.em_step(old, data),
        "slopes": at(
            [old, new, *nudged], jax.grad(lambda p: ppca.expected_log_likelihood(p, stats, data))
        ),
        "likelihoods": at(
            [old, new, expanded], jax.value_and_grad(lambda p: ppca.log_likelihood(p, data))
        ),
    }


@pytest.fixture(scope="module", params=["complete", "gaps"])
def run(request):
    complete = request.param == "complete"
    solve = each(functools.partial(step, complete))
    random = np.random.default_rng(0)
    cases = [
        (dense.parameters(seed), dense.table(seed, 0.3 * (not complete)), random.uniform(0.5, 2, N))
        for seed in range(12)
    ]
    with jax.enable_x64(True):
        return SimpleNamespace(solve=solve, cases=cases, results=solve(cases))


def test_the_gradient_vanishes_at_the_m_step_and_not_beside_it(run):
    for result in run.results:
        for position, slopes in enumerate(result["slopes"]):
            _, at_new, *nudged = (np.abs(slope).max() for slope in slopes)
            assert at_new < 1e-9
            assert nudged[position] > 1e-4
        chex.assert_trees_all_close(result["em_step"], result["new"], rtol=1e-12)


def test_the_expectation_touches_the_likelihood_at_the_old_parameters(run):
    for result in run.results:
        for expected, likelihood in zip(result["slopes"], result["likelihoods"][1], strict=True):
            assert_allclose(expected[0], likelihood[0], rtol=1e-8)


def test_the_m_step_raises_the_likelihood_and_expansion_raises_it_further(run):
    for result in run.results:
        old, new, expanded = result["likelihoods"][0]
        assert old < new < expanded


def test_the_likelihood_is_scipys(run):
    for (old, X, weights), result in zip(run.cases[:4], run.results, strict=False):
        assert_allclose(result["likelihoods"][0][0], weights @ dense.log_densities(old, X))


def test_a_weight_repeats_a_row_and_zero_drops_whatever_it_holds(run):
    counts = np.resize([2, 0, 1, 0, 3, 0, 1, 1], N)
    weighted, repeated = [], []
    for old, X, _ in run.cases:
        weighted.append((old, np.where(counts[:, None] > 0, X, np.inf), 1.0 * counts))
        repeated.append((old, X.repeat(counts, 0), np.ones(N)))
    chex.assert_trees_all_close(run.solve(weighted), run.solve(repeated), rtol=1e-8, atol=1e-8)


def test_standardize_uses_each_columns_observed_values_and_leaves_a_constant_alone():
    X = dense.table(0, missing=0.3) * [1e-6, 1, 1e6, 1, 0] + [0, 0, 0, 1e6, 0.1]
    data, scale = hasty(lambda X: ppca.standardize(ppca.prepare(X)))(X)
    assert_allclose(scale, [*(spread := np.nanstd(X, 0)[:-1]), spread.prod() ** 0.25])
    assert_allclose(data.sample_mean, np.nanmean(X, 0) / scale)
    assert_allclose(data.centred.T, np.nan_to_num((X - np.nanmean(X, 0)) / scale), atol=1e-8)


def test_init_follows_its_key_and_the_datas_units():
    draw = each(lambda seed, X: ppca.init(jax.random.key(seed), ppca.prepare(X), M))
    X = dense.table(0)
    first, scaled, other = draw([(0, X), (0, 1e3 * X), (1, X)])
    chex.assert_shape(list(first), [(D,), (D, M), ()])
    chex.assert_trees_all_close(scaled, ppca.Params(1e3 * first[0], 1e3 * first[1], 1e6 * first[2]))
    assert not np.allclose(first.loadings, other.loadings)


def test_prepare_wants_a_table():
    with pytest.raises(ValueError, match=r"\(N, D\) table"):
        ppca.prepare(np.ones(3))
