import io
import shlex
import shutil
from typing import NamedTuple

import pandas as pd
import pytest

from prml_jax.cli import run
from tests.saved import CURVES, SENSORS, TABLE


class Result(NamedTuple):
    out: str
    err: str

    @property
    def table(self):
        return pd.read_csv(io.BytesIO(self.out.encode()), engine="pyarrow")  # exact to the last bit


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds curves.npz, sensors.npz and table.csv."""
    monkeypatch.chdir(tmp_path)
    for path in (CURVES, SENSORS, TABLE):
        shutil.copy(path, tmp_path)

    def cli(command, status=0):
        returned = run(shlex.split(command))
        result = Result(*capsys.readouterr())
        assert returned == status, result.err
        return result

    return cli
