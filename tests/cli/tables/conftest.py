from pathlib import Path

import numpy as np
import pytest

from prml_jax.cli.tables import ReadOptions, read_table

WEATHER = Path(__file__).parents[3] / "examples" / "nyc_weather_2013.csv"


@pytest.fixture
def weather():
    """The header and 40 rows of the example, some with gaps, as lists of strings."""
    return [line.split(",") for line in WEATHER.read_text().splitlines()[:41]]


@pytest.fixture
def truth(weather):
    values = np.array([[float(cell or "nan") for cell in row[1:]] for row in weather[1:]])
    assert np.isnan(values).any()
    return values


@pytest.fixture
def read(tmp_path):
    """Read text, bytes or rows of cells as a file."""

    def read(content, **options):
        if isinstance(content, list):
            content = "".join(",".join(row) + "\n" for row in content)
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))

    return read
