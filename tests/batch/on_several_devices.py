"""What test_devices.py runs in processes of their own: `python on_several_devices.py ...`."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

from bench.signals import SINC, low_rank, with_gaps
from prml_jax import PPCA, RVR, fit_many, ppca, rvm

rng = np.random.default_rng(0)
TABLES = with_gaps(rng, low_rank(rng, 71, 30, 6, 2), 0.2)
CURVES = SINC.draw(rng, 11, 30)
TALL = low_rank(rng, 1, 1501, 6, 2)[0]
TALL_WITH_GAPS = with_gaps(rng, TALL, 0.2)


def objectives(*arguments, **options):
    return fit_many(*arguments, **options).summary()["objective"].to_numpy()


def same_model(actual, expected):
    np.testing.assert_allclose(actual.log_likelihood_, expected.log_likelihood_, rtol=1e-9)
    np.testing.assert_allclose(actual.get_covariance(), expected.get_covariance(), atol=1e-4)
    np.testing.assert_allclose(actual.mean_, expected.mean_, atol=1e-4)


def devices_match_one(n_devices):
    jax.config.update("jax_num_cpu_devices", n_devices)
    devices = jax.devices()
    assert len(devices) == n_devices
    sharded, single = fit_many(PPCA(), TABLES, devices=devices), fit_many(PPCA(), TABLES)
    np.testing.assert_allclose(sharded.impute(TABLES), single.impute(TABLES), atol=1e-8)
    same_model(PPCA(device=devices).fit(TALL_WITH_GAPS), PPCA().fit(TALL_WITH_GAPS))
    if n_devices == 2:
        model = RVR(gamma=0.1)
        expected = objectives(model, *CURVES)
        np.testing.assert_allclose(objectives(model, *CURVES, devices=devices), expected)


def functions_run_on_a_mesh():
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)
    tables, mesh, split = TABLES[:4], jax.make_mesh((2,), ("d",)), jax.P("d")

    def curve(X):
        X = jnp.nan_to_num(X)
        return rvm.Kernel("rbf", 0.1)(X, X), X[:, 0]

    def fill(X):
        return ppca.impute(ppca.fit(ppca.prepare(X), 2).params, X)[0]

    def classify(X):
        design, t = curve(X)
        return rvm.fit_classifier(rvm.Rows(design, 1.0 * (t > 0), jnp.ones(len(t)))).info.objective

    functions = [
        fill,
        jax.grad(lambda X: (fill(X) ** 2).sum()),
        lambda X: ppca.fit_rank(ppca.prepare(X), 3).info.objective,
        lambda X: ppca.factors.fit(ppca.prepare(X), 1).info.objective,
        lambda X: ppca.fit_mixture(jax.random.key(0), ppca.prepare(X), 2, 1).info.objective,
        lambda X: rvm.fit(rvm.prepare(*curve(X))).info.objective,
        classify,
    ]
    sharded = jax.device_put(tables, jax.NamedSharding(mesh, split))
    for function in functions:
        each = jax.vmap(function)
        expected = jax.jit(each)(tables)
        by_shards = jax.shard_map(each, mesh=mesh, in_specs=split, out_specs=split)
        np.testing.assert_allclose(jax.jit(by_shards)(sharded), expected, rtol=1e-4, atol=1e-6)
        with jax.set_mesh(mesh):
            np.testing.assert_allclose(jax.jit(each)(sharded), expected, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(jax.vmap(fill)(sharded), jax.vmap(fill)(tables), atol=1e-6)
    by_rows = jax.device_put(tables[0], jax.NamedSharding(mesh, split))
    np.testing.assert_allclose(jax.jit(fill)(by_rows), fill(tables[0]), atol=1e-6)


def processes_match_one(port, process):
    address = f"127.0.0.1:{port}"
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(address, 2, process, coordinator_bind_address=address)
    own = objectives(PPCA(), TABLES[process::2], devices=jax.local_devices())
    np.testing.assert_allclose(own, objectives(PPCA(), TABLES)[process::2])
    for X in (TALL, TALL_WITH_GAPS):
        rows = np.split(X, [400])[process]
        same_model(PPCA(across_processes=True).fit(rows), PPCA().fit(X))
    jax.distributed.shutdown()


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
