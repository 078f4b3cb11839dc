"""Group and class labels, as text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import RECALCULATE, UNCALCULATED, as_text
from .table import Table

DATE, CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d"
# Applied in turn, these bring each program's timestamps to the form 2024-04-03 02:00:00+02:00.
TIMESTAMP_SPELLINGS = {
    rf"^({DATE})T({CLOCK})": r"\1 \2",
    rf"^({DATE} {CLOCK})(?:\.0+|(\.\d*[1-9])0+)($|[ Z+-])": r"\1\2\3",
    rf"^({DATE} {CLOCK}[.\d]*)(Z| UTC)$": r"\1+00:00",
    rf"^({DATE} {CLOCK}[.\d]*) ?([+-]\d\d):?(\d\d)$": r"\1\2:\3",
    rf"^({DATE}) 00:00:00$": r"\1",
}


class Labels(NamedTuple):
    codes: np.ndarray  # (rows,) positions in `keys`
    keys: list[tuple[str, ...]]  # one text for each column, in order of first appearance
    names: list[str]


def labels(table: Table, names: Sequence[str], allow_blank: bool = False) -> Labels:
    """Each row's label. A blank is an error, or "" under `allow_blank`. No names is one group."""
    names = table.resolve(names)
    codes = np.zeros(len(table), np.int64)
    keys: list[tuple[str, ...]] = [()]
    for position in map(table.position, names):
        inner, words = column_labels(table.columns[position])
        if UNCALCULATED in words:
            raise table.error(
                inner.tolist().index(words.index(UNCALCULATED)), position, RECALCULATE
            )
        if not allow_blank and "" in words:
            index = int((inner == words.index("")).argmax())
            problem = "the label is blank; fill it in, or leave the column out of --by"
            raise table.error(index, position, problem)
        codes, pairs = factorize(pa.array(codes * len(words) + inner))
        keys = [(*keys[pair // len(words)], words[pair % len(words)]) for pair in pairs.to_pylist()]
    return Labels(codes, keys, names)


def column_labels(column: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    codes, written = factorize(as_text(column).fill_null(""))
    words = pc.utf8_normalize(pc.utf8_trim_whitespace(written), "NFC")
    if pa.types.is_decimal(column.type):
        words = pc.replace_substring_regex(words, r"\.0+$", "")
    # Formats disagree on how to spell a truth value.
    truths = pc.match_substring_regex(words, "^(True|TRUE|False|FALSE)$")
    words = pc.if_else(truths, pc.ascii_lower(words), words)
    for spelling, usual in TIMESTAMP_SPELLINGS.items():
        words = pc.replace_substring_regex(words, spelling, usual)
    merged, words = factorize(words)
    return merged[codes], words.to_pylist()


def factorize(values: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    distinct = pc.unique(values)
    return pc.index_in(values, distinct).to_numpy().astype(np.int64), distinct
