import numpy as np

from prml_jax.batch import results
from prml_jax.batch.results import Results


def test_parts_in_any_order_and_of_several_shapes_come_back_by_dataset(monkeypatch):
    monkeypatch.setattr(results, "BLOCK_BYTES", 200)
    pieces = np.split(np.random.default_rng(0).permutation(60), 15)
    collected = Results.collect(
        (ids, {"id": ids, "row": np.tile(ids[:, None], 1 + at % 2)})
        for at, ids in enumerate(pieces)
    )
    assert 2 < len(collected.blocks) < 15
    np.testing.assert_array_equal(collected.column(lambda block: block["id"]), np.arange(60))
    assert all((collected[at]["row"] == at).all() for at in range(60))
    subset = collected.subset(np.array([41, 3, 41]))
    assert subset.column(lambda block: block["row"][:, 0]).tolist() == [41, 3, 41]
