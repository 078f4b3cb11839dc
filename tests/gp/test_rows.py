import numpy as np
import pytest

from prml_jax.gp.model import Dataset
from prml_jax.gp.rows import MOST_COMPARED, count_readings, in_order, roughness

pytestmark = pytest.mark.usefixtures("x64")


def readings(x, y, weights=1):
    rows = Dataset(x[:, None], y, np.ones(len(x)) * weights)
    return float(count_readings(in_order(rows, 0, 1)[0])[0])


def test_copies_count_once_and_replicates_in_full(rng):
    x, y = rng.normal(size=(2, 15))
    assert readings(x.repeat(4), y.repeat(4)) == 15
    assert readings(x.repeat(4), y.repeat(4), 10) == 15
    assert readings(x.repeat(4), rng.normal(size=60)) == 60


def test_a_held_reading_counts_about_once_and_a_step_in_full(rng):
    x = np.arange(15.0).repeat(4) + np.tile([0, 0.01, 0.02, 0.03], 15)
    assert readings(x, rng.normal(size=15).repeat(4)) == pytest.approx(15, abs=1)
    assert readings(np.arange(60.0), 1.0 * (np.arange(60) > 20)) == 60


def test_the_roughness_of_a_wave_on_a_slope_is_its_squared_frequency(rng):
    x = np.sort(rng.uniform(0, 10, 300)).repeat(2)
    assert roughness(x, np.sin(3 * x) + x) == pytest.approx(9, rel=0.1)


@pytest.mark.parametrize("n_rows", [40, MOST_COMPARED + 1])
def test_rows_are_ordered_by_input_then_target_then_number_with_the_unused_last(n_rows):
    rng = np.random.default_rng(0)
    x, y, used = rng.integers([[9], [3], [2]], size=(3, n_rows)).astype(np.float32)
    dataset = Dataset(x[:, None], np.where(used, y, np.nan), used)
    order = in_order(dataset, 0, 1)[1]
    np.testing.assert_array_equal(order, np.lexsort((y * used, x * used, 1 - used)))
    spoilt = Dataset(np.where(x == 4, np.nan, x)[:, None], np.where(y == 1, np.nan, y), used)
    assert sorted(in_order(spoilt, 0, 1)[1].tolist()) == list(range(n_rows))
