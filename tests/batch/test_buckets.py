import numpy as np
import pytest

from prml_jax.batch.buckets import column_bucket, row_buckets


@pytest.mark.parametrize("largest", [510, 5_000, 10**6])
@pytest.mark.parametrize("unit_seconds", [1e-12, 1e-8, 1.0])
def test_500_sizes_take_at_most_eight_buckets(largest, unit_seconds):
    sizes = np.random.default_rng(0).choice(largest, 500, replace=False)
    lengths = row_buckets(sizes, lambda N: unit_seconds * N**2)
    assert len(set(lengths)) <= 8
    assert (lengths >= sizes).all()


def test_buckets_merge_only_where_padding_is_cheap():
    def buckets(n_small):
        return set(row_buckets(np.array([20] * n_small + [100]), lambda N: 1e-7 * N**2))

    assert buckets(3) == {104}
    assert buckets(10_000) == {32, 104}


def test_columns_are_padded_by_a_bounded_share():
    for n_columns in range(1, 3000):
        assert n_columns <= column_bucket(n_columns) <= max(n_columns + 15, 1.25 * n_columns)
