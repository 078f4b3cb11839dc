import numpy as np
import pandas as pd
import pytest

from prml_jax.rvm.model import Rows
from prml_jax.rvm.repeats import distinct_rows


@pytest.mark.parametrize("seed", range(5))
def test_the_count_agrees_with_grouping_by_input(seed, x64):
    rng = np.random.default_rng(seed)
    inputs, targets, weights = (rng.integers(0, 4, size) * 1.0 for size in [(30, 2), 30, 30])
    table = pd.DataFrame({"a": inputs[:, 0], "b": inputs[:, 1], "t": targets, "w": weights})
    sites = table[weights > 0].groupby(["a", "b"])
    expected = sites["w"].sum().where(sites["t"].nunique() > 1, 1).sum()
    assert distinct_rows(Rows(inputs, targets, weights)) == expected
