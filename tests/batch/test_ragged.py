import numpy as np
import pytest

from prml_jax.batch.ragged import Ragged


@pytest.mark.parametrize("seed", range(10))
def test_every_view_of_the_groups_agrees_with_a_mask(seed):
    rng = np.random.default_rng(seed)
    codes = rng.choice([0, 2, 3, 5], 50)
    codes = np.sort(codes) if seed % 2 else codes
    values = rng.normal(size=50)
    ragged = Ragged.grouped(codes, 7)
    np.testing.assert_array_equal(ragged.owners(), codes)
    np.testing.assert_allclose(ragged.sums(values), np.bincount(codes, values, 7))

    rows, real = ragged.padded(np.arange(7), 64)
    tiles, owner = ragged.tiles(4)
    tile_rows, tile_real = tiles.padded(np.arange(len(owner)), 4)
    for group in range(7):
        expected = np.flatnonzero(codes == group)
        np.testing.assert_array_equal(rows[group][real[group]], expected)
        own = owner == group
        np.testing.assert_array_equal(tile_rows[own][tile_real[own]], expected)
