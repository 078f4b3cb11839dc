import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from prml_jax.rvm.model import Dataset
from prml_jax.rvm.repeats import distinct_rows, gather_bursts


@pytest.mark.parametrize("seed", range(5))
def test_the_count_agrees_with_grouping_by_input(seed, x64):
    rng = np.random.default_rng(seed)
    inputs, targets, weights = (rng.integers(0, 4, size) * 1.0 for size in [(30, 2), 30, 30])
    table = pd.DataFrame({"a": inputs[:, 0], "b": inputs[:, 1], "t": targets, "w": weights})
    sites = table[weights > 0].groupby(["a", "b"])
    expected = sites["w"].sum().where(sites["t"].nunique() > 1, 1).sum()
    assert distinct_rows(Dataset(inputs, targets, weights)) == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bursts_are_gathered_in_any_order_and_units_and_despite_padding(dtype, x64):
    rng = np.random.default_rng(0)
    inputs = (rng.uniform(0, 20, (30, 2)).repeat(4, 0) + 0.02 * rng.random((120, 2))) * [1, 1e6]
    inputs = np.column_stack([inputs, np.zeros(120)])
    targets, weights = rng.normal(size=30).repeat(4), 1.0 * (np.arange(120) >= 8)
    order = rng.permutation(120)
    rows = Dataset(*(jnp.asarray(column[order], dtype) for column in (inputs, targets, weights)))
    gathered = gather_bursts(rows, rows.inputs.std(0))
    assert gathered.inputs.dtype == dtype
    assert (distinct_rows(rows), distinct_rows(gathered)) == (112, 28)


@pytest.mark.parametrize("even", [True, False])
@pytest.mark.parametrize(
    "signal",
    [np.sin, np.sign, np.floor, lambda x: np.round(3 * np.sin(x / 2))],
    ids=["smooth", "step", "stairs", "rounded"],
)
def test_steps_and_rounding_are_no_bursts(signal, even, x64):
    x = np.linspace(-10, 10, 120) if even else np.random.default_rng(0).uniform(-10, 10, 120)
    rows = Dataset(*map(jnp.asarray, (x[:, None], signal(x), np.ones(120))))
    np.testing.assert_array_equal(gather_bursts(rows, rows.inputs.std(0)).inputs, rows.inputs)
