"""Python values as JSON, with their arrays set aside. What JSON lacks is {"type": tag, ...}."""

import dataclasses
import datetime
import decimal
import inspect
import math
import uuid
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from prml_jax.archive.file import lacking
from prml_jax.archive.records import FORMAT_1_TAGS, RECORDS, TAGS


class Codec(NamedTuple):
    """`build(*parts(value))` is `value` again."""

    type: type
    parts: Callable[[Any], list]
    build: Callable[..., Any]


def _as_text(kind: type, parse: Callable[[str], Any]) -> Codec:
    return Codec(kind, lambda value: [str(value)], parse)


def _index_parts(index: pd.Index) -> list:
    dtype = index.dtype
    if isinstance(dtype, pd.DatetimeTZDtype) and "(" in str(dtype.tz):  # dateutil's have no name
        dtype = pd.DatetimeTZDtype(dtype.unit, "UTC")
    return [index.tolist(), str(dtype), index.name]


def _index(values: list, dtype: str, name: Any) -> pd.Index:
    try:
        kind = pd.api.types.pandas_dtype(dtype)
    except (TypeError, NotImplementedError):  # pandas cannot read back some Arrow types' names
        kind = None
    return pd.Index(values, dtype=kind, name=name, tupleize_cols=False)


# A subclass comes before its base.
CODECS = {
    "float": _as_text(float, float),
    "tuple": Codec(tuple, list, lambda *items: items),
    "dict": Codec(dict, lambda d: [list(pair) for pair in d.items()], lambda *pairs: dict(pairs)),
    "bytes": Codec(bytes, lambda value: [value.hex()], bytes.fromhex),
    "decimal": _as_text(decimal.Decimal, decimal.Decimal),
    "uuid": _as_text(uuid.UUID, uuid.UUID),
    "timestamp": _as_text(pd.Timestamp, pd.Timestamp),
    "datetime": _as_text(datetime.datetime, datetime.datetime.fromisoformat),
    "date": _as_text(datetime.date, datetime.date.fromisoformat),
    "time": _as_text(datetime.time, datetime.time.fromisoformat),
    "timedelta": Codec(datetime.timedelta, lambda value: [str(pd.Timedelta(value))], pd.Timedelta),
    "period": Codec(
        pd.Period,
        lambda period: [period.ordinal, period.freqstr],
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    "interval": Codec(pd.Interval, lambda span: [span.left, span.right, span.closed], pd.Interval),
    "multiindex": Codec(
        pd.MultiIndex,
        lambda index: [list(index.levels), list(index.codes), list(index.names)],
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    "index": Codec(
        pd.Index,
        _index_parts,
        _index,
    ),
    "objects": Codec(
        np.ndarray, lambda array: array.tolist(), lambda *items: np.fromiter(items, object)
    ),
}


def construct(kind: type, fields: Mapping[str, Any]) -> Any:
    """By field name, so that a file older than a field takes its default."""
    for name in fields.keys() - inspect.signature(kind).parameters.keys():
        raise lacking(f"field {name!r} in {kind.__name__}")
    return kind(**fields)


def encode(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON. Its arrays go into `arrays`, each under its path from `name`."""

    def items(values: list) -> list:
        return [encode(item, f"{name}.{at}", arrays) for at, item in enumerate(values)]

    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Index([value])[0]
    elif isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, list):
        return items(value)
    if hasattr(value, "__array__") and not isinstance(value, pd.Index):
        value = np.asarray(value)
        if value.dtype != object:
            arrays[name] = value
            return {"type": "array", "name": name}
    if record := TAGS.get(type(value)):
        fields = vars(value) if dataclasses.is_dataclass(value) else value._asdict()
        encoded = {key: encode(item, f"{name}.{key}", arrays) for key, item in fields.items()}
        return {"type": record, "fields": encoded}
    for tag, codec in CODECS.items():
        if isinstance(value, codec.type):
            return {"type": tag, "parts": items(codec.parts(value))}
    raise ValueError(f"cannot save {value!r}: a model's file holds no {type(value).__name__}")


def decode(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    if node["type"] == "array":
        return arrays[node["name"]]
    if node["type"] in CODECS:
        return CODECS[node["type"]].build(*decode(node["parts"], arrays))
    tag: str = node["type"]
    if (kind := RECORDS.get(FORMAT_1_TAGS.get(tag, tag))) is None:
        raise lacking(f"type {tag!r}")
    return construct(kind, {key: decode(item, arrays) for key, item in node["fields"].items()})
