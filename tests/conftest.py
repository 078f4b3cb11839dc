"""Shared datasets. Few shapes are used, because each costs a compilation."""

import os

import jax
import numpy as np
import pytest

from prml_jax.numerics import compiler

# Tests patch the package, which the key of a stored program cannot see.
os.environ["PRML_JAX_CACHE"] = "off"


@pytest.fixture
def x64():
    """Float64 for tests of the functional core, which follows its input's dtype."""
    with jax.enable_x64(True):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def sinc(rng):
    x = rng.uniform(-10, 10, (100, 1))
    return x, np.sinc(x[:, 0] / np.pi) + 0.1 * rng.normal(size=100)


@pytest.fixture
def surface(rng):
    X = rng.uniform(-2, 2, (100, 3))
    return X, np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.1 * rng.normal(size=100)


@pytest.fixture
def linear(rng):
    X = rng.normal(size=(100, 8))
    return X, 3 * X[:, 1] - 2 * X[:, 4] + 5 + 0.3 * rng.normal(size=100)


@pytest.fixture
def table(rng):
    """30 rows of rank 2 in 6 columns."""
    signal = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 6))
    return signal + 0.3 * rng.normal(size=(30, 6)) + np.arange(6)


@pytest.fixture
def gappy(table, rng):
    return np.where(rng.random(table.shape) < 0.2, np.nan, table)


@pytest.fixture
def hasty_programs(monkeypatch):
    """Compile without optimising, which takes a quarter of the time."""
    monkeypatch.setattr(compiler, "TUNED", compiler.HASTY)
