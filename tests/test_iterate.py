import jax.numpy as jnp
import numpy as np
import pytest

from prml_jax.iterate import Status, first_status, iterate
from tests.hasty import each

HISTORY = 5


@each
def count_down(start, status, max_iter):
    """Subtract one until zero is met. A start that is no whole number passes it, into NaN."""

    def step(x):
        return x - 1, jnp.sqrt(x - 1), first_status((x <= 1, Status.CONVERGED))

    return iterate(step, start, status=status, objective=start, max_iter=max_iter, history=HISTORY)


ENDINGS = {
    "converges": ((3.0, Status.RUNNING, 9), Status.CONVERGED, 3),
    "outlasts its history": ((8.0, Status.RUNNING, 9), Status.CONVERGED, 8),
    "converges on its last step": ((4.0, Status.RUNNING, 4), Status.CONVERGED, 4),
    "runs out": ((4.0, Status.RUNNING, 2), Status.ITERATION_LIMIT, 2),
    "claims convergence at NaN": ((1.5, Status.RUNNING, 9), Status.BREAKDOWN, 2),
    "has already failed": ((3.0, Status.TOO_FEW_ROWS, 9), Status.TOO_FEW_ROWS, 0),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_each_member_of_a_batch_has_its_own_ending(name):
    cases = [(x, np.int32(status), limit) for (x, status, limit), _, _ in ENDINGS.values()]
    state, info = dict(zip(ENDINGS, count_down(cases), strict=True))[name]
    (start, _, _), status, n_iter = ENDINGS[name]
    assert (info.status, info.n_iter, state) == (status, n_iter, start - n_iter)
    steps = np.arange(1, HISTORY + 1)
    visited = np.where((steps <= n_iter) & (steps <= start), start - steps, np.nan)
    np.testing.assert_allclose(info.history, np.sqrt(visited), rtol=1e-6)


def test_the_first_condition_that_holds_decides():
    cases = (False, Status.BREAKDOWN), (True, Status.EMPTY_COLUMN), (True, Status.NON_FINITE)
    assert first_status(*cases) == Status.EMPTY_COLUMN
    assert first_status(cases[0], otherwise=Status.CONVERGED) == Status.CONVERGED


def test_usable_statuses_in_words():
    usable = {str(status) for status in Status if status.usable}
    assert usable == {"converged", "iteration limit", "noise at floor", "noise undetermined"}
