"""Dates and times to seconds: since 1970 for a date, since midnight for a time of day."""

import re
from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import matches, present, refuse, spread
from .options import ReadOptions, TableError

TimeKind = Literal["datetime", "zoned datetime", "time"]

YEAR_FIRST = r"^\d{4}[-/.]\d\d?[-/.]\d\d?(T| |$)"
YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})(?:,? +|T|$)"
CLOCK = r"^\d\d?:\d\d"
ZONE = r"(:\d\d|T\d+)(\.\d+)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)$"
DATE_LIKE = rf"{YEAR_FIRST}|{CLOCK}|^\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?\b"
TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
HALF_DAY = 12 * 3600


def typed_seconds(column: pa.ChunkedArray) -> tuple[np.ndarray, TimeKind]:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    kind = column.type
    ticks = column.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).fill_null(0).to_numpy()
    whole, part = np.divmod(ticks, TICKS[kind.unit])  # nanoseconds overflow a float's 53 bits
    seconds = np.where(present(column), whole + part / TICKS[kind.unit], np.nan)
    if not pa.types.is_timestamp(kind):
        return seconds, "time"
    return seconds, "zoned datetime" if kind.tz else "datetime"


def looks_temporal(text: pa.ChunkedArray, options: ReadOptions) -> bool:
    sample = spread(text.drop_null())
    temporal = matches(sample, DATE_LIKE)
    if options.date_format:
        temporal = temporal | ~np.isnan(formatted_seconds(sample, options.date_format))
    return 2 * temporal.sum() > len(sample)


def parse_times(text: pa.ChunkedArray, options: ReadOptions) -> tuple[np.ndarray, TimeKind]:
    if (layout := options.date_format) and not np.isnan(
        seconds := formatted_seconds(text, layout)
    ).all():
        refuse(text, np.isnan(seconds), f"does not fit --date-format {layout!r}")
        codes = set(re.findall("%(.)", layout))
        if codes and codes <= set("HIMSfpXzZ%"):
            return seconds % (2 * HALF_DAY), "time"
        is_zoned = bool(codes & set("zZ")) if codes else has_zone(text)
        return seconds, "zoned datetime" if is_zoned else "datetime"
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):  # strict ISO 8601 needs no rewriting
            text.drop_null()[:1].cast(iso := pa.timestamp("us", zone))  # failing in bulk is slow
            return typed_seconds(text.cast(iso))

    is_clock = 2 * matches(text, CLOCK).sum() > present(text).sum()
    if is_clock:
        iso = pc.binary_join_element_wise("1970-01-01", text, " ")
    else:
        iso = year_first(text, options.day_first)
    iso = pc.replace_substring_regex(iso, r"(?i)\pZ?[ap]m$", "")
    seconds = formatted_seconds(pc.replace_substring_regex(iso, " ?UTC$", "Z"), "ISO8601")
    problem = "is not a date or time like the others; see --date-format, --day-first and --missing"
    refuse(text, np.isnan(seconds) | ~matches(iso, YEAR_FIRST), problem)
    is_zoned = has_zone(text)
    # On a twelve-hour clock, 12 comes before 1.
    seconds += HALF_DAY * matches(text, r"(?i)(^|[ T])(0?\d|1[01]):[\d:.]+\pZ?pm$")
    seconds -= HALF_DAY * matches(text, r"(?i)(^|[ T])12:[\d:.]+\pZ?am$")
    return seconds, "time" if is_clock else "zoned datetime" if is_zoned else "datetime"


def has_zone(text: pa.ChunkedArray) -> bool:
    zoned = matches(text, ZONE)
    most = bool(2 * zoned.sum() > present(text).sum())
    refuse(text, zoned != most, "differs from the others in having a time zone; correct it")
    return most


def year_first(text: pa.ChunkedArray, day_first: bool | None) -> pa.ChunkedArray:
    """Rewrite 13/04/2024 or 04/13/2024 as 2024-04-13, with one order for the whole column."""
    by_day, by_month = (
        pc.utf8_rtrim_whitespace(pc.replace_substring_regex(text, YEAR_LAST, order))
        for order in (r"\3-\2-\1 ", r"\3-\1-\2 ")
    )
    if day_first is None:
        over_twelve = r"(1[3-9]|[23]\d)[-/.]"
        day_first = bool(matches(text, f"^{over_twelve}").any())
        if not day_first and not matches(text, rf"^\d\d?[-/.]{over_twelve}").any():
            differ = pc.not_equal(by_day, by_month).fill_null(False).to_numpy()
            refuse(text, differ, "is ambiguous; pass --day-first or --month-first")
    return by_day if day_first else by_month


def formatted_seconds(text: pa.ChunkedArray, layout: str) -> np.ndarray:
    """NaN where the text does not fit. Arrow's own strptime would take 30 February as March."""
    import pandas as pd

    # pandas takes these for dates, and in ISO 8601 even 1012.3, as March of the year 1012.
    not_dates = r"^(now|today|-?\d{4}(\.\d*)?)$" if layout == "ISO8601" else "^(now|today)$"
    text = pc.if_else(pc.match_substring_regex(text, not_dates), None, text)
    seconds = [np.empty(0)]
    for chunk in text.chunks:
        try:
            stamps = pd.to_datetime(chunk.to_pandas(), format=layout, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise TableError(f"--date-format {layout!r} is not valid: {error}") from None
        seconds.append(typed_seconds(pa.chunked_array([pa.array(stamps)]))[0])
    return np.concatenate(seconds)
