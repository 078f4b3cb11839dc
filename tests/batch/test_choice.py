"""The choice of device, on a machine with a simulated GPU and 16 cores."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from prml_jax import GPR, PPCA, RVC, RVR, fit_many, load, save
from prml_jax.batch import choice
from prml_jax.batch.buckets import row_buckets


@pytest.fixture
def accelerator(monkeypatch):
    card, cpus = SimpleNamespace(platform="gpu"), jax.local_devices()
    monkeypatch.setattr(jax, "local_devices", lambda backend: cpus if backend == "cpu" else [card])
    monkeypatch.setattr(jax, "default_backend", lambda: card.platform)
    monkeypatch.setattr(choice, "cores", lambda: 16)
    return card


def chosen(model, sizes, n_columns, device=None, dtype=None):
    cost = model._checked_family().cost(np.array(sizes), n_columns)
    return choice.choose(device, dtype, None, cost).devices[0].platform


@pytest.mark.parametrize(
    ("model", "sizes", "n_columns", "platform"),
    [
        (RVR(), [100], 1, "cpu"),
        (RVR(), [24] * 1092, 1, "cpu"),
        (RVR(gamma=1), [*range(12, 400)] * 13, 1, "cpu"),
        (RVR(gamma=1), [6000], 4, "cpu"),
        (RVC(gamma=1), [120] * 20_000, 2, "cpu"),
        (GPR(), [10**6], 1, "cpu"),
        (PPCA(10), [300_000], 100, "cpu"),
        (RVR(gamma=1), [120] * 10**5, 1, "gpu"),
        (PPCA(3), [200] * 10**5, 20, "gpu"),
    ],
)
def test_only_large_parallel_jobs_go_to_the_gpu(accelerator, model, sizes, n_columns, platform):
    assert chosen(model, sizes, n_columns) == platform


def test_the_users_choice_stands(accelerator):
    assert chosen(PPCA(), [30], 6, device="gpu") == "gpu"
    with jax.default_device("cpu"):
        assert chosen(PPCA(), [200] * 10**6, 20) == "cpu"


def test_float64_stays_off_a_tpu(accelerator):
    accelerator.platform = "tpu"
    assert chosen(PPCA(), [200] * 10**6, 20) == "tpu"
    assert chosen(PPCA(), [200] * 10**6, 20, dtype="float64") == "cpu"


def test_a_result_says_where_it_ran(table, tmp_path):
    model, fits = PPCA().fit(table), fit_many(PPCA(), [table] * 2)
    assert (model.device_, fits.device, fits[1].device_) == ("cpu:0",) * 3
    save(fits, tmp_path / "fits.npz")
    assert load(tmp_path / "fits.npz").device is None


def test_an_accelerator_pads_to_fewer_shapes_unless_that_is_dear():
    def lengths(sizes, vectorised):
        return set(row_buckets(np.array(sizes), lambda N: 2e-8 * N**2, (128, 768), vectorised))

    ragged = [*range(12, 400)] * 13
    assert lengths(ragged, True) == {104, 520}
    assert len(lengths(ragged, False)) > 2
    assert lengths([150], True) == lengths([300], True) == {520}
    assert lengths([150] * 10**5, True) == {160}
