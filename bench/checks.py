"""The cost of the checks, as the table in docs/checking.md: `python -m bench.checks`.

Each case runs in a fresh process, so that its first call pays for all of its compilation.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import multivariate_normal, norm

from prml_jax import check
from prml_jax.check.report import Printable

Check = Callable[[], Printable]


def gaussians(n_models: int, n_rows: int) -> Check:
    x = np.random.default_rng(0).normal(3, 2, (n_models, n_rows))

    def log_likelihood(params: dict, x: jax.Array) -> jax.Array:
        return norm.logpdf(x, params["mean"], jnp.sqrt(params["var"])).sum()

    return lambda: check.check_maxima(log_likelihood, {"mean": x.mean(1), "var": x.var(1)}, x)


def chain(size: int) -> Check:
    optimum = np.random.default_rng(0).uniform(1, 2, (1, size))

    def objective(params: jax.Array, optimum: jax.Array) -> jax.Array:
        error = params - optimum
        return -jnp.sqrt(1 + error**2).sum() - (jnp.diff(error) ** 2).sum() / 8

    return lambda: check.check_maxima(objective, optimum, optimum)


def mixture() -> Check:
    """The model of docs/check-your-own-model.md."""

    def log_joint(params: tuple, X: jax.Array) -> jax.Array:
        weights, means, covariances = params
        densities = jax.vmap(multivariate_normal.logpdf, (None, 0, 0))(X, means, covariances)
        return jnp.log(weights)[:, None] + densities

    def m_step(responsibilities: jax.Array, X: jax.Array) -> tuple:
        counts = responsibilities.sum(1)
        means = responsibilities @ X / counts[:, None]
        deviations = X - means[:, None]
        scatter = jnp.einsum("kn,kni,knj->kij", responsibilities, deviations, deviations)
        return counts / len(X), means, scatter / counts[:, None, None]

    def problem(key: jax.Array) -> tuple:
        weights, means, roots, X = jnp.split(jax.random.normal(key, (68, 2)), [1, 3, 7])
        roots = roots.reshape(2, 2, 2)
        return (jax.nn.softmax(weights[0]), means, roots @ roots.mT + jnp.eye(2)), 2 * X

    functions = (
        lambda params, X: jax.nn.logsumexp(log_joint(params, X), 0).sum(),
        lambda new, responsibilities, X: (responsibilities * log_joint(new, X)).sum(),
        lambda params, X: jax.nn.softmax(log_joint(params, X), 0),
        m_step,
        problem,
    )
    constraints = (check.simplex, None, check.positive_definite)
    return lambda: check.check_em_step(*functions, constraints=constraints)


CASES: dict[str, Callable[[], Check]] = {
    "a Gaussian's mean and variance, N = 100,000": lambda: gaussians(1, 100_000),
    "1,000 such models, N = 200": lambda: gaussians(1000, 200),
    "100,000 coupled parameters": lambda: chain(100_000),
    "the Gaussian mixture's EM step, 16 problems": mixture,
}


def cpu_seconds(run: Check) -> float:
    start = time.process_time()
    run().assert_ok()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, help="time one case, in this process")
    if case := parser.parse_args().case:
        run = CASES[case]()
        print(f"| {case} | {cpu_seconds(run):.1f} s | {cpu_seconds(run):.2f} s |")
        return
    print(f"CPU seconds, JAX {jax.__version__}\n")
    print("| check | first call | same objective again |\n|---|---|---|", flush=True)
    for case in CASES:
        subprocess.run([sys.executable, "-m", "bench.checks", "--case", case], check=True)


if __name__ == "__main__":
    main()
