"""Arguments and options that several commands share."""

import csv
import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option


def split(values: list[str] | None) -> list[str]:
    """Comma-separated names from a repeatable option. Double quotes protect a comma."""
    return [name for row in csv.reader(values or [], skipinitialspace=True) for name in row]


_names = functools.partial(Option, metavar="NAMES")

TABLE_HELP = "A CSV, TSV, Parquet or xlsx table, or - for standard input."
File = Annotated[str, Argument(metavar="FILE", help=TABLE_HELP)]
OptionalFile = Annotated[str | None, Argument(metavar="FILE", help=TABLE_HELP)]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A saved model.")]
Out = Annotated[
    str | None,
    Option(metavar="PATH", help="A .csv, .tsv, .parquet or .xlsx file. Default: standard output."),
]
Inputs = Annotated[
    list[str] | None,
    _names("--x", "--columns", help="Columns, separated by commas. Default: all numeric ones."),
]
Targets = Annotated[list[str], _names("--y", help="The column to predict.")]


@dataclasses.dataclass
class Reading:
    """The fields of `tables.ReadOptions`, which is too slow to import for `--help`."""

    separator: Annotated[
        str | None, Option(help="One character, tab, or spaces for runs of them.")
    ] = None
    decimal: Annotated[str | None, Option(help="The decimal mark: . or ,")] = None
    thousands: Annotated[str | None, Option(help="The thousands mark: . or ,")] = None
    day_first: Annotated[
        bool | None, Option("--day-first/--month-first", help="How to read 03/04/2024.")
    ] = None
    date_format: Annotated[str | None, Option(help="Such as '%d %b %y' or ISO8601.")] = None
    missing: Annotated[
        list[str] | None, Option(help="Another spelling of a gap. Repeat for more.")
    ] = None
    not_missing: Annotated[
        list[str] | None, Option(help="A number such as -999 that is data. Repeat for more.")
    ] = None
    encoding: Annotated[str, Option(help="Such as cp1252 or utf-16.")] = "utf-8"
    header_row: Annotated[int | None, Option(help="Counted from 1; 0 for no header.")] = None
    footer_rows: Annotated[
        int | None, Option(help="How many last rows, such as totals, are not data.")
    ] = None
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None


@dataclasses.dataclass
class Training:
    """What every `fit` takes."""

    file: File
    x: Inputs = None
    by: Annotated[
        list[str] | None, _names("--by", help="Fit one model for each label in these columns.")
    ] = None
    out: Annotated[
        Path | None, Option(metavar="PATH", help="Save the model to this .npz file.")
    ] = None
    weights: Annotated[
        str | None, Option(metavar="NAME", help="A column of how many times each row counts.")
    ] = None
    log: Annotated[
        list[str] | None,
        _names("--log", help="Fit these columns' logarithms. Answers are in the data's units."),
    ] = None
    tol: Annotated[float | None, Option(help="Stop at a smaller gain, in nats.")] = None
    max_iter: Annotated[int | None, Option(help="The most iterations.")] = None
    device: Annotated[str | None, Option(help="Such as cpu, gpu or gpu:1.")] = None
    dtype: Annotated[str | None, Option(help="float64 or float32.")] = None
    reading: Reading = dataclasses.field(default_factory=Reading)


@dataclasses.dataclass
class Matching:
    """How a table is matched to a saved model."""

    x: Annotated[
        list[str] | None,
        _names("--x", "--columns", help="Inputs, in the order of fitting, if not the saved ones."),
    ] = None
    y: Annotated[list[str] | None, _names("--y", help="The target, if not the saved one.")] = None
    by: Annotated[
        list[str] | None, _names("--by", help="Group columns, if not the saved ones.")
    ] = None
    allow_unseen: Annotated[
        bool, Option("--allow-unseen", help="Pass over groups that the model has not seen.")
    ] = False
    reading: Reading = dataclasses.field(default_factory=Reading)


def command(app: typer.Typer, *examples: str) -> Callable[[Callable], Callable]:
    """Register a command, in which a dataclass parameter stands for the options in its fields."""

    def register(function: Callable) -> Callable:
        @functools.wraps(function)
        def flat(**values: Any) -> Any:
            return _call(function, values)

        parameters = sorted(_flattened(function), key=lambda each: hasattr(Reading, each.name))
        flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return app.command(epilog=epilog(*examples))(flat)

    return register


def epilog(*examples: str) -> str:
    # \b keeps the lines from being wrapped, so that each can be copied.
    return "\b\nExamples:" + "".join(f"\n  prml-jax {example}" for example in examples)


def _flattened(function: Callable) -> list[inspect.Parameter]:
    flat = []
    for parameter in inspect.signature(function).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            flat += _flattened(parameter.annotation)  # type: ignore[arg-type]
        else:
            flat.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
    return flat


def _call(function: Any, values: dict[str, Any]) -> Any:
    kinds = {name: each.annotation for name, each in inspect.signature(function).parameters.items()}
    return function(
        **{
            name: _call(kind, values) if dataclasses.is_dataclass(kind) else values[name]
            for name, kind in kinds.items()
        }
    )
