"""Running a command: each error and each warning is one line, and never a traceback."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from prml_jax.cli import startup
from prml_jax.cli.commands import app
from prml_jax.cli.messages import say

INTERRUPTED = 130


def main() -> None:
    """The `prml-jax` program: `run`, with settings that suit a process of its own."""
    startup.hasten()
    status = run(sys.argv[1:])
    if status == INTERRUPTED:
        # A compiled program may still be running, and tearing Python down under it can crash.
        sys.stdout.flush()
        os._exit(status)
    gc.freeze()  # spares a last collection
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command in this process, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # its encoding may lack a letter of some name
            stream.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            return app(list(arguments) or ["--help"], "prml-jax", standalone_mode=False) or 0
        except Exception as error:
            if os.environ.get("PRML_JAX_TRACEBACK"):
                raise
            say(f"error: {_cause(error)}")
            return getattr(error, "exit_code", 1)


def _cause(error: Exception) -> str:
    if isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        return error.format_message() + (f" (see {context.command_path} --help)" if context else "")
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | ImportError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error} (PRML_JAX_TRACEBACK=1 shows where)"


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"warning: {message}")
