import re

import chex
import jax
import jax.numpy as jnp
import numpy as np

from prml_jax.check.programs import compiled
from prml_jax.numerics.lapack import CAN_DEADLOCK


def derivatives():
    def total(a):
        solved = jax.lax.cond(a.sum() > 0, jnp.linalg.inv, jnp.linalg.cholesky, a)
        spectra = jnp.linalg.eigvalsh(a) + jnp.linalg.svd(a, compute_uv=False)
        return jnp.sum(solved) + jnp.sum(spectra**2) + jnp.sum(jnp.linalg.qr(a).R ** 2)

    return jax.value_and_grad(total)


def test_no_batched_lapack_call_is_left_to_deadlock_and_results_are_the_same(x64):
    roots = np.random.default_rng(0).normal(size=(5, 7, 3, 6))
    matrices = roots @ roots.mT
    program = compiled(derivatives, like=(matrices,))
    calls = re.findall(r"= (.*) custom-call\(.*lapack", program.func.as_text())
    assert calls or jax.default_backend() != "cpu"
    batched = [results for results in calls if re.search(r"\[\d+,\d+,\d+", results)]
    assert not (batched and CAN_DEADLOCK)

    def total(a):
        return (
            np.linalg.inv(a).sum()
            + np.sum(a**2)
            + np.sum((np.linalg.eigvalsh(a) + np.linalg.svd(a, compute_uv=False)) ** 2)
        )

    value, gradient = program(matrices)
    slope = (total(matrices * (1 + 1e-6)) - total(matrices * (1 - 1e-6))) / 2e-6
    chex.assert_trees_all_close((value, jnp.sum(gradient * matrices)), (total(matrices), slope))
