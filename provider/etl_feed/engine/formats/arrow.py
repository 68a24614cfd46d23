"""From Postgres's binary values to Arrow's."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from etl_feed.engine.formats.binary import Values, columns_from
from etl_feed.engine.model.texts import Array, from_indexed, unpack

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
    content, offsets = unpack(from_indexed(block))
    columns = columns_from(content, offsets[:-1].astype(np.intp))
    return [_converted(next(columns), wanted) for wanted in types]


def _converted(values: Values, wanted: pa.DataType) -> pa.Array:
    def array(of_type: pa.DataType, *buffers: object, children: list[pa.Array] | None = None) -> pa.Array:
        every_buffer = [pa.py_buffer(each) for each in (_bits(values.is_there), *buffers)]
        return pa.Array.from_buffers(of_type, len(values.starts), every_buffer, children=children)

    if pa.types.is_list(wanted):
        elements, offsets = values.elements()
        return array(wanted, offsets, children=[_converted(elements, wanted.value_type)])
    if pa.types.is_integer(wanted):
        return array(pa.int64(), values.fixed(">i8")).cast(wanted)
    if pa.types.is_primitive(wanted):
        return array(wanted, _numbers(values, wanted))
    if isinstance(wanted, pa.UuidType):
        return array(wanted, values.fixed("V16"))
    content, offsets = unpack(values.texts())
    if pa.types.is_decimal(wanted):
        return array(pa.string(), offsets, content).cast(wanted)
    return array(wanted, offsets, content)


def _numbers(values: Values, wanted: pa.DataType) -> Array:
    if pa.types.is_boolean(wanted):
        return _bits(values.fixed("u1"))
    if pa.types.is_date(wanted):
        return values.fixed(">i4") + _DAYS_TO_2000
    if pa.types.is_timestamp(wanted):
        return values.fixed(">i8") + _DAYS_TO_2000 * _MICROSECONDS_A_DAY
    return values.fixed(f">i{wanted.byte_width}")  # a time of day or a float, whose bits are the same in both


def _bits(flags: Array) -> Array:
    return np.packbits(flags, bitorder="little")
