"""Finding the row of column names below any title."""

import re
from collections import Counter
from collections.abc import Sequence

from .cells import MISSING
from .options import TableError

SAMPLE_ROWS = 200
VALUE = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ TZeE]*")  # a number, date or time


def usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells in a row that is not empty, and how many rows have it."""
    widths = Counter(len(row) for row in rows if "".join(row).strip())
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def find_header(rows: Sequence[Sequence[str]], stated: int | None) -> tuple[int, list[str]]:
    """The header's row number (0 for none) and its names, given the first rows of a file."""
    width, _ = usual_width(rows)
    if not width:
        raise TableError("the table is empty")
    # Some programs end every row with a separator, except the header.
    if not any(row[-1].strip() for row in rows if len(row) == width):
        rows = [[*row, ""] if len(row) == width - 1 else row for row in rows]
    if stated == 0:
        return 0, [f"column{position + 1}" for position in range(width)]
    if stated is not None:
        if stated > len(rows) or not "".join(rows[stated - 1]).strip():
            raise TableError(f"row {stated} is empty, so it cannot be the --header-row")
        return stated, list(rows[stated - 1])

    filled = {
        number: {position for position, cell in enumerate(row) if cell.strip()}
        for number, row in enumerate(rows, 1)
        if len(row) == width and "".join(row).strip()
    }
    # A header names every column in use, though pandas and R leave the first one blank.
    uses = Counter(position for row in filled.values() for position in row)
    needed = {position for position, count in uses.items() if position and count > 1}
    candidates = [number for number in filled if needed <= filled[number]] or [min(filled)]

    def is_data(number: int) -> bool:
        return looks_like_data(rows[number - 1], [rows[at - 1] for at in filled if at > number])

    # A comment is the header only if data follow it directly, as NumPy writes them.
    while rows[candidates[0] - 1][0].startswith("# ") and candidates[1:]:
        if is_data(candidates[1]):
            break
        del candidates[0]
    number = candidates[0]
    if is_data(number) and (above := [at for at in filled if at < number and len(filled[at]) > 1]):
        number = above[-1]  # a header that leaves some column unnamed
    if is_data(number):
        raise TableError(
            f"row {number} looks like data, not column names; pass --header-row with the row "
            "that has the names, or 0 if none does (and check --separator)"
        )
    return number, list(rows[number - 1])


def looks_like_data(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the row has values, and no word, wherever the rows below have values."""
    above_values = [
        cell.strip()
        for position, cell in enumerate(row)
        if cell.strip().lower() not in MISSING
        and any(VALUE.fullmatch(other[position].strip()) for other in below)
    ]
    return bool(above_values) and all(map(VALUE.fullmatch, above_values))
