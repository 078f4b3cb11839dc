"""Text to exactly rounded floats, with the decimal mark settled by evidence."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import as_text, is_number, matches, observed, refuse, spread
from .table import Table

OTHER = {".": ",", ",": "."}
SPACERS = " '’\u00a0\u202f\u2009"  # group digits, and are never a decimal mark
EITHER_WAY = r"^[-+−]?[1-9]\d{0,2}[.,]\d{3}$"
# Wide enough for 12%, $5, 3.5 kg and CHF 3.03, whose columns must be refused, not passed over.
NUMBER_LIKE = (
    rf"^[^\pL\d]{{0,3}}\d[\d.,{SPACERS}]*([eE][-+]?\d+)?[^\d]{{0,5}}$"
    rf"|^-?([A-Z]{{3}}|\pL{{1,2}}[.$]|kr)\pZ?-?\d[\d.,{SPACERS}]*[.,]\d\d$"
)
NOT_FINITE = r"(?i)^[-+−]?(inf|infinity|∞)$"
TOO_LARGE = "is infinite; correct it, or pass it to --missing"


def pattern(decimal: str, grouping: str = "") -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}{SPACERS}]\d{{2,3}})*[{grouping}{SPACERS}]\d{{3}})"
    return rf"^[-+−]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


def votes(text: pa.ChunkedArray) -> dict[str, int]:
    """How many cells make sense under one decimal mark only."""
    dot, comma = (matches(text, pattern(mark, OTHER[mark])) for mark in ".,")
    return {".": int((dot & ~comma).sum()), ",": int((comma & ~dot).sum())}


def file_decimal(table: Table) -> str | None:
    """The decimal mark that a sample of all text columns agrees on."""
    if table.options.stated_decimal:
        return table.options.stated_decimal
    samples = (as_text(spread(column)) for column in table.columns if not is_number(column.type))
    parts = [part for sample in samples for part in sample.chunks]
    counts = votes(observed(pa.chunked_array(parts, pa.string())))
    shown = [mark for mark in counts if counts[mark]]
    if not shown:  # only commas between the cells suggest that the mark is a point
        return "." if table.separator == "," and len(table.columns) > 1 else None
    return shown[0] if len(shown) == 1 else None


def parse_numbers(text: pa.ChunkedArray, table: Table) -> tuple[np.ndarray, str | None]:
    """The values, NaN where the text is null, and the column's decimal mark if it is known."""
    decimal, stated = table.decimal, table.options.stated_decimal
    if decimal == "," and table.separator == "," and not stated:
        decimal = None  # a quoted "1,234" between commas is too often a thousand
    if decimal == "." or not matches(text, r"\." if decimal else "[.,]").any():
        with suppress(pa.ArrowInvalid):  # plain numbers need no pattern matching
            return to_floats(text if decimal == "." else dotted(text), text), decimal

    either_way = matches(text, EITHER_WAY)
    if not stated and any((counts := votes(text)).values()):
        decimal = max(counts, key=counts.__getitem__)
    mark = decimal or "."
    other = OTHER[mark]
    if table.options.thousands != other:
        doubtful = either_way if decimal is None else either_way & matches(text, f"[{other}]")
        if doubtful.any() and not (matches(text, rf"[{other}]\d+[.,]\d") & ~either_way).any():
            seen = "," if "," in text[int(doubtful.argmax())].as_py() else "."
            refuse(text, doubtful, f"is ambiguous; pass --decimal '{seen}' or --thousands '{seen}'")

    unreadable = ~matches(text, pattern(mark, other))
    if unreadable.any():
        refuse(text, matches(text, NOT_FINITE), TOO_LARGE)
        clash = unreadable & matches(text, pattern(other, mark))
        refuse(text, clash, f"does not fit the decimal mark '{mark}'; correct it or set --decimal")
        advice = "correct it, or pass it to --missing (for dates, see --date-format)"
        refuse(text, unreadable, f"is not a number; {advice}")
    plain = pc.replace_substring_regex(text, f"[{other}{SPACERS}]", "")
    return to_floats(pc.replace_substring(dotted(plain), "−", "-"), text), decimal


def dotted(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring(text, ",", ".")


def to_floats(plain: pa.ChunkedArray, written: pa.ChunkedArray) -> np.ndarray:
    values = plain.cast(pa.float64()).to_numpy()
    refuse(written, np.isinf(values), TOO_LARGE)
    return values
