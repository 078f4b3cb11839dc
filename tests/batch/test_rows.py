import numpy as np

from prml_jax.batch import rows
from prml_jax.batch.placement import place


def test_a_large_table_is_copied_whole_by_several_threads(monkeypatch):
    monkeypatch.setattr(rows, "COPIED_BY_A_THREAD", 64)
    monkeypatch.setattr(rows, "cores", lambda: 3)
    rng = np.random.default_rng(0)
    table, numbers = rng.random((50, 3)), rng.integers(50, size=(2, 31))
    np.testing.assert_array_equal(rows.take_rows(table, numbers, place()), table[numbers])
