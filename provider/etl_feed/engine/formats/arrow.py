"""From Postgres's binary values to Arrow's."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from etl_feed.engine.formats.binary import Cursor, offsets_in
from etl_feed.engine.model.texts import Array, unpack

_TYPES = {
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    **dict.fromkeys(["int", "integer"], pa.int32()),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double": pa.float64(),
    "text": pa.string(),
    "blob": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "uuid": pa.uuid(),
    "json": pa.json_(),
}
_DAYS_TO_2000 = 10_957  # Postgres counts time from then, and Arrow from 1970
_MICROSECONDS_A_DAY = 86_400_000_000


def arrow_type(name: str) -> pa.DataType:
    """Of a type of `data_types`."""
    if name.endswith("[]"):
        return pa.list_(arrow_type(name.removesuffix("[]")))
    return _TYPES[name] if name in _TYPES else pa.decimal128(*map(int, re.findall(r"\d+", name)))


def read_columns(block: bytes, types: Sequence[pa.DataType]) -> list[pa.Array]:
    """The values come as `Parquet.select` has cast them."""
    cursor = Cursor(block, offsets_in(block)[:-1])
    return [_next_column(cursor, wanted) for wanted in types]


def _next_column(cursor: Cursor, wanted: pa.DataType) -> pa.Array:
    if pa.types.is_list(wanted):
        elements, offsets, is_there = cursor.arrays()
        return _array(wanted, is_there, offsets, children=[_next_column(elements, wanted.value_type)])
    if pa.types.is_primitive(wanted) or isinstance(wanted, pa.UuidType):
        values, is_there = cursor.fixed(_form(wanted))
        return _array(wanted, is_there, _as_in_arrow(values, wanted))
    texts, is_there = cursor.texts()
    content, offsets = unpack(texts)
    if pa.types.is_decimal(wanted):
        return _array(pa.string(), is_there, offsets, content).cast(wanted)
    return _array(wanted, is_there, offsets, content)


def _form(wanted: pa.DataType) -> str:
    """A float is read as an integer, since only the order of its bytes has to change."""
    if pa.types.is_boolean(wanted):
        return "?"
    if isinstance(wanted, pa.UuidType):
        return "V16"
    return ">i8" if pa.types.is_integer(wanted) else f">i{wanted.byte_width}"


def _as_in_arrow(values: Array, wanted: pa.DataType) -> Array:
    if pa.types.is_boolean(wanted):
        return _bits(values)
    if isinstance(wanted, pa.UuidType):
        return values.copy()
    numbers = values.astype(f"i{wanted.byte_width}")
    if pa.types.is_date(wanted):
        numbers += _DAYS_TO_2000
    elif pa.types.is_timestamp(wanted):
        numbers += _DAYS_TO_2000 * _MICROSECONDS_A_DAY
    return numbers


def _array(
    of_type: pa.DataType, is_there: Array, *buffers: Array, children: Sequence[pa.Array] | None = None
) -> pa.Array:
    nulls = len(is_there) - np.count_nonzero(is_there)
    validity = pa.py_buffer(_bits(is_there)) if nulls else None
    return pa.Array.from_buffers(of_type, len(is_there), [validity, *map(pa.py_buffer, buffers)], nulls, 0, children)


def _bits(flags: Array) -> Array:
    return np.packbits(flags, bitorder="little")
