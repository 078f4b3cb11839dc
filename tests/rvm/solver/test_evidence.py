import numpy as np
import pytest

from prml_jax import rvm
from prml_jax.rvm.solver.evidence import least_squares_start
from prml_jax.rvm.solver.problem import normalise
from tests.hasty import hasty

pytestmark = pytest.mark.usefixtures("x64")


@hasty
def kept(design, targets, weights):
    slots = least_squares_start(normalise(rvm.prepare(design, targets, weights), None), 8)
    return slots.basis, slots.ratio > 0


@pytest.mark.parametrize("seed", range(5))
def test_the_start_keeps_the_columns_whose_t_statistic_exceeds_one(seed):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(40, 8)) * rng.uniform(0.1, 10, 8)
    targets = design[:, 0] + rng.normal(size=40)
    fitted, (squares,), *_ = np.linalg.lstsq(design, targets)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / 32)
    basis, active = kept(design, targets, np.ones(40))
    assert set(basis[active]) == set(np.flatnonzero(np.abs(fitted) > errors))
    assert not kept(design, targets, 1.0 * (np.arange(40) < 15))[1].any()


def test_the_start_leaves_out_duplicates_which_least_squares_cannot_tell_apart():
    design = np.random.default_rng(0).normal(size=(40, 8))
    design[:, 1] = -2 * design[:, 0]
    basis, active = kept(design, design[:, 0] + design[:, 3], np.ones(40))
    assert {0, 1, 3} & set(basis[active]) == {3}
