"""Reading COPY's CSV into Arrow's types."""

import binascii
import json
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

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


def arrow_type(name: str) -> pa.DataType:
    """Of a type of `data_types`."""
    if name.endswith("[]"):
        return pa.list_(arrow_type(name.removesuffix("[]")))
    return _TYPES[name] if name in _TYPES else pa.decimal128(*map(int, re.findall(r"\d+", name)))


def read_columns(block: bytes, types: Sequence[pa.DataType]) -> list[pa.Array]:
    """Bytes come in hex, and a list as a JSON list of its elements' text."""
    names = [str(number) for number in range(len(types))]
    table = csv.read_csv(
        pa.BufferReader(b"\n" + block),  # at the very start, a value's U+FEFF would be dropped as a byte order mark
        csv.ReadOptions(column_names=names, skip_rows=1, block_size=len(block) + 1, use_threads=False),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types={n: pa.string() if _is_read_as_text(t) else t for n, t in zip(names, types, strict=True)},
            check_utf8=False,  # Postgres has
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            true_values=["t", "true"],
            false_values=["f", "false"],
        ),
    )
    return [
        _converted(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks(), wanted)
        for column, wanted in zip(table.columns, types, strict=True)
    ]


def _is_read_as_text(wanted: pa.DataType) -> bool:
    return pa.types.is_list(wanted) or wanted in (pa.binary(), pa.uuid(), pa.json_())


def _converted(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    if pa.types.is_list(wanted):
        return _lists(values, wanted)
    if wanted == pa.binary():
        return _unhexed(values, 1, 2)
    if wanted == pa.uuid():
        values = _unhexed(values, 16, 36).cast(wanted.storage_type)
    return pa.ExtensionArray.from_storage(wanted, values) if _is_read_as_text(wanted) else values


def _unhexed(texts: pa.Array, so_many_bytes: int, in_characters: int) -> pa.Array:
    validity, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1)
    content = binascii.unhexlify(data[: int(bounds[-1])].to_pybytes().translate(None, b"-"))
    buffers = [validity, pa.py_buffer(bounds // in_characters * so_many_bytes), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.binary(), len(texts), buffers, texts.null_count)


def _lists(texts: pa.Array, wanted: pa.DataType) -> pa.Array:
    lists = pa.array(json.loads(f"[{','.join(pc.fill_null(texts, 'null').to_pylist())}]"), pa.list_(pa.string()))
    elements = lists.values
    if not len(elements):
        elements = pa.nulls(0, wanted.value_type)
    elif wanted.value_type != pa.string():
        lines = ("\n" if each is None else '"{}"\n'.format(each.replace('"', '""')) for each in elements.to_pylist())
        [elements] = read_columns("".join(lines).encode(), [wanted.value_type])
    return pa.ListArray.from_arrays(lists.offsets, elements, wanted, mask=lists.is_null())
