"""Lines for the user, on standard error."""

import sys
from collections.abc import Hashable, Sequence

NAMED = 5


def printable(line: str) -> str:
    """With control characters escaped, so that a table's text cannot command the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)


def say(text: str) -> None:
    if sys.stderr is not None:  # or `print` would use standard output, where the table goes
        print(printable(" ".join(text.split())), file=sys.stderr)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def label_parts(label: Hashable) -> tuple:
    return label if isinstance(label, tuple) else (label,)


def label_text(label: Hashable) -> str:
    """As `--group` takes it."""
    return ",".join(map(str, label_parts(label)))


def some_labels(labels: Sequence[Hashable]) -> str:
    rest = f" and {len(labels) - NAMED:,} more" if len(labels) > NAMED else ""
    return "; ".join(map(label_text, labels[:NAMED])) + rest
