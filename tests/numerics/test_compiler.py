import gc
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from prml_jax import PPCA
from prml_jax.numerics import compiler


@pytest.fixture(autouse=True)
def own_cache(monkeypatch):
    monkeypatch.setattr(compiler, "_entries", type(compiler._entries)())


def n_alive():
    gc.collect()
    return len(jax.devices()[0].client.live_executables())


def test_programs_for_ever_more_shapes_are_released(monkeypatch):
    monkeypatch.setattr(compiler, "MOST_KERNELS", 3 * compiler.KERNELS_A_PROGRAM)
    X, before = np.random.default_rng(0).normal(size=(20, 11)), n_alive()
    for width in range(5, 11):
        PPCA().fit(X[:, :width])
    assert 1 <= n_alive() - before <= 3


def test_threads_share_one_compilation_and_a_failure_is_not_kept():
    attempts = []

    def compile():
        attempts.append(1)
        if len(attempts) == 1:
            raise KeyboardInterrupt
        return compiler.Program.of(jax.jit(lambda x: 5 - x).lower(1.0).compile())

    with pytest.raises(KeyboardInterrupt):
        compiler.cached("key", compile)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: compiler.cached("key", compile)(x), [1.0, 2.0, 3.0, 4.0]))
    assert (results, len(attempts)) == ([4, 3, 2, 1], 2)
