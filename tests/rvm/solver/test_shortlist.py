import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from prml_jax import rvm
from prml_jax.rvm.solver import tuning
from prml_jax.rvm.solver.problem import combination, normalise
from prml_jax.rvm.solver.shortlist import GramRows
from tests.hasty import hasty

pytestmark = pytest.mark.usefixtures("x64")
N, M, K = 12, 90, 2 * tuning.GRAM_ROWS_A_PASS + 3


@hasty
def after_each(design, choices, others):
    problem = normalise(rvm.prepare(design, design[:, 0]), None)._replace(gram=None)

    def step(known, basis):
        known = known.updated(problem, basis)
        return known, (known.rows, known.gram_with(problem, others))

    return jax.lax.scan(step, GramRows.first(problem, K), choices)[1]


@pytest.mark.parametrize("seed", range(3))
def test_the_rows_follow_the_slots_whether_none_one_or_all_change(seed):
    rng = np.random.default_rng(seed)
    design, others = rng.normal(size=(N, M)), rng.integers(M, size=5)
    choices = np.repeat(rng.integers(M, size=(2, K), dtype=np.int32), 2, axis=0)
    choices[0], choices[3, -1] = 0, M - 1
    unit = design / np.linalg.norm(design, axis=0)
    gram = unit.T @ unit
    for basis, rows, block in zip(choices, *after_each(design, choices, others), strict=True):
        both = np.concatenate([basis, others])
        assert_allclose(rows, gram[basis], atol=1e-14)
        assert_allclose(block, gram[np.ix_(both, both)], atol=1e-14)


@pytest.mark.parametrize("n_rows", [4, 40])
def test_a_combination_counts_a_repeated_row_each_time(n_rows):
    rng = np.random.default_rng(0)
    weights, index, rows = rng.normal(size=4), np.array([3, 0, 3, 1]), rng.normal(size=(n_rows, 5))
    assert_allclose(hasty(combination)(weights, index, rows), weights @ rows[index])
