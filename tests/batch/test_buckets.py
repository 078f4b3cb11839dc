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


def test_a_border_is_never_crossed_and_costs_the_others_nothing():
    sizes = np.repeat([20, 100, 150, 700], [1, 1, 1000, 1000])
    lengths = row_buckets(sizes, lambda N: 1e-8 * N**2, borders=(128,))
    assert lengths[[0, 1, 2, -1]].tolist() == [104, 104, 160, 768]
