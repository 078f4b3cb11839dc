"""Writing delimited text. Arrow's own writer would put quotes around every string."""

from collections.abc import Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from .cells import as_text

CELLS_AT_ONCE = 2**20


def write_text(
    stream: BinaryIO,
    header: Sequence[str],
    columns: Sequence[pa.ChunkedArray],
    separator: str,
    decimal: str,
) -> None:
    stream.write(lines([pa.chunked_array([[name]]) for name in header], separator))
    step = CELLS_AT_ONCE // len(columns) + 1
    for start in range(0, len(columns[0]), step):
        texts = [as_text(column.slice(start, step), decimal).fill_null("") for column in columns]
        stream.write(lines(texts, separator))


def lines(texts: Sequence[pa.ChunkedArray], separator: str) -> bytes:
    block, rows = joined(texts, separator), len(texts[0])
    # Counting in the finished block is much faster than searching each cell.
    expected = {separator: rows * (len(texts) - 1), "\n": rows, "\r": 0, '"': 0}
    if all(block.count(mark.encode()) == count for mark, count in expected.items()):
        return block
    return joined([quoted(text, separator) for text in texts], separator)


def joined(texts: Sequence[pa.ChunkedArray], separator: str) -> bytes:
    rows = pc.binary_join_element_wise(*texts, separator).combine_chunks()
    block = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")
    return block[0].as_buffer().to_pybytes() + b"\n"


def quoted(text: pa.ChunkedArray, separator: str) -> pa.ChunkedArray:
    needed = pc.match_substring_regex(text, rf'["\r\n\x{ord(separator):02x}]')
    wrapped = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needed, wrapped, text)
