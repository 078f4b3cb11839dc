import os
import subprocess
import sys


def python(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if "JAX_COMPILATION" not in name}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True)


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
