"""The shell examples of the docs and of the help."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import typer

from prml_jax.cli.commands import app

ROOT = Path(__file__).parents[2]
WEATHER = "examples/nyc_weather_2013.csv"


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from leaves(inner, (*path, name))


def test_each_commands_help_has_examples_that_parse(cli):
    for path, command in leaves(typer.main.get_command(app)):
        name = " ".join(path)
        examples = re.findall(rf"^ +prml-jax {name}(.*)", cli(f"{name} --help").out, re.MULTILINE)
        assert examples, name
        for example in examples:
            command.make_context(name, shlex.split(example))


@pytest.mark.slow
@pytest.mark.parametrize("page", ["command-line.md", "plots.md"])
def test_the_docs_commands_run(cli, page):
    for folder in ("examples", "docs"):
        Path(folder).mkdir()
    # One day, so that each group has a shape that other tests compile.
    pd.read_csv(ROOT / WEATHER).query("month == 7 and day == 4").to_csv(WEATHER, index=False)
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    script = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    lines = script.replace(f"weather={WEATHER}\n", "").replace("$weather", WEATHER).splitlines()
    assert lines
    for line in lines:
        cli(line.removeprefix("prml-jax "))
