import jax
import pytest


@pytest.fixture
def x64():
    """Float64 for tests of the functional core, which follows its input's dtype."""
    with jax.enable_x64(True):
        yield
