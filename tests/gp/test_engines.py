"""Both ways to apply C⁻¹, against dense NumPy."""

import chex
import jax
import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern

from prml_jax.gp import dense, kalman
from prml_jax.gp.model import Components

pytestmark = pytest.mark.usefixtures("x64")


def problem(rng, N, D, orders, gamma):
    inputs = np.sort(rng.normal(size=(N, D)), axis=0) if D == 1 else rng.normal(size=(N, D))
    inputs[3] = inputs[2]
    weights = rng.uniform(0.5, 2, N) * (np.arange(N) < N - 2)
    columns = np.column_stack([np.ones(N), inputs, np.sin(inputs.sum(1))])
    C = len(orders)
    gammas = gamma * rng.uniform(0.5, 2, (D, C))
    components = Components(np.array(orders), gammas, rng.uniform(1, 100, C), np.zeros(C))
    return components, inputs, columns, weights, 1.5 * rng.normal(size=(9, D))


def by_numpy(components, inputs, columns, weights, new):
    inputs, columns, weights = (x[weights > 0] for x in (inputs, columns, weights))
    for nu, gamma, ratio in zip(components.nu, components.gamma.T, components.ratio, strict=True):
        kernel = Matern((2 * gamma) ** -0.5, nu=nu)
        C, k = ratio * kernel(inputs) + np.diag(1 / weights), ratio * kernel(new, inputs)
        yield (
            columns.T @ np.linalg.solve(C, columns),
            np.linalg.slogdet(C * weights)[1],
            k @ np.linalg.solve(C, columns),
            ratio - np.diag(k @ np.linalg.solve(C, k.T)),
        )


def compare(engine, arguments, tolerance):
    expected = [np.stack(parts, -1) for parts in zip(*by_numpy(*arguments), strict=True)]
    actual = jax.tree.leaves(jax.jit(engine.smooth)(*arguments))
    chex.assert_trees_all_close(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("engine", "D", "orders"), [(kalman, 1, [0.5, 1.5, 2.5]), (dense, 3, [1.5, 2.5, np.inf])]
)
def test_the_sums_and_the_posterior_are_exact(seed, engine, D, orders):
    compare(engine, problem(np.random.default_rng(seed), 20, D, orders, 10.0 ** (seed - 2)), 1e-8)


def test_inducing_points_are_close_for_a_smooth_kernel(rng, monkeypatch):
    monkeypatch.setattr(dense, "MOST_ROWS", 100)
    compare(dense, problem(rng, 300, 2, [np.inf], 0.05), 1e-3)
