"""The choices that settle an ambiguous file, and the error that asks for them."""

from collections.abc import Sequence
from dataclasses import dataclass


class TableError(ValueError):
    """A one-line message for the user."""


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the flag of the same name. None leaves the choice to the file's contents."""

    separator: str | None = None  # one character, "tab" or "spaces"
    decimal: str | None = None
    thousands: str | None = None
    day_first: bool | None = None  # False is --month-first
    date_format: str | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    encoding: str = "utf-8"
    header_row: int | None = None  # counted from 1; 0 when there is no header
    footer_rows: int | None = None  # 0 says that the last row is data, whatever it looks like
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        mark = "," if self.separator in (None, "spaces") else str(self.separator)
        if len(mark) != 1 or not mark.isascii() or mark in '"\r\n':
            raise TableError(f"--separator must be one character, tab or spaces, not {mark!r}")
        if self.decimal not in (None, ".", ","):
            raise TableError(f"--decimal must be '.' or ',', not {self.decimal!r}")
        if self.thousands not in (None, ".", ",", " ", "'"):
            raise TableError(f"--thousands must be '.' or ',', not {self.thousands!r}")
        if self.decimal and self.decimal == self.thousands:
            raise TableError("--decimal and --thousands must differ")
        if self.date_format not in (None, "ISO8601") and "%" not in str(self.date_format):
            raise TableError("--date-format must be ISO8601, or have codes as in '%d %b %y'")
        if self.header_row is not None and self.header_row < 0:
            raise TableError("--header-row counts from 1, and 0 means no header")
        if (self.footer_rows or 0) < 0:
            raise TableError("--footer-rows must not be negative")

    @property
    def stated_decimal(self) -> str | None:
        """The decimal mark, given outright or implied by the thousands mark."""
        return self.decimal or {".": ",", ",": "."}.get(self.thousands or "")
