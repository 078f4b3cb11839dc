import os
import subprocess
import sys
from pathlib import Path

import pytest

from prml_jax.cli import cache
from tests.saved import SENSORS, TABLE


def python(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if "JAX_COMPILATION" not in name}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    return tmp_path / "prml-jax"


def test_help_imports_nothing_heavy(tmp_path):
    result = python("-Ximporttime", "-mprml_jax", "fit", "rvr", "-h", XDG_CACHE_HOME=str(tmp_path))
    assert result.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "jax", "pandas", "pyarrow", "sklearn", "matplotlib"}


def test_a_deferred_module_loads_when_it_is_used():
    script = """
import sys
from prml_jax.cli.startup import Deferred
sys.modules["xml.dom"] = Deferred("xml.dom")
import xml.dom
assert "xml.dom.domreg" not in sys.modules
from xml.dom import Node, minidom
assert xml.dom.Node is Node and issubclass(minidom.Node, Node)
"""
    assert python("-c", script).stderr == ""


def test_the_cache_is_private(folder):
    cache.enable()
    assert os.environ[cache.VARIABLE] == str(folder)
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("fault", ["open", "link", "open parent", "another owner"])
def test_a_folder_that_others_could_write_is_not_used(folder, fault, monkeypatch, capsys):
    folder.mkdir(0o700)
    match fault:
        case "open":
            folder.chmod(0o770)
        case "link":
            folder.symlink_to(folder.rename(folder.with_name("elsewhere")))
        case "open parent":
            folder.parent.chmod(0o777)
        case "another owner":
            monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    cache.enable()
    assert cache.VARIABLE not in os.environ
    assert capsys.readouterr().err.startswith("warning: compiled programs will not be kept")


@pytest.mark.slow
def test_a_truncated_cache_entry_is_replaced_in_silence(tmp_path):
    def transform():
        return python("-mprml_jax", "transform", SENSORS, TABLE, XDG_CACHE_HOME=str(tmp_path))

    first = transform()
    entries = list(Path(tmp_path, "prml-jax").glob("*-cache"))
    assert entries
    for entry in entries:
        os.truncate(entry, 100)
    second = transform()
    assert (second.returncode, second.stdout, second.stderr) == (0, first.stdout, "")
    assert all(entry.stat().st_size > 100 for entry in entries)
