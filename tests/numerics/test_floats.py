import numpy as np
import pytest

from prml_jax.numerics import floats
from tests.hasty import hasty

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(("size", "dtype"), [(1, "f8"), (16, "f4"), (17, "f8"), (1000, "f4")])
def test_argmax_nonnegative_is_numpys_with_ties_zeros_and_negatives(size, dtype):
    random = np.random.default_rng(size)
    values = random.integers(-20, 20, (200, size)) * 10.0 ** random.integers(-20, 20, (200, 1))
    values[:, -1], values[0] = np.abs(values[:, -1]), 0
    values = values.astype(dtype)
    np.testing.assert_array_equal(hasty(floats.argmax_nonnegative)(values), values.argmax(1))
