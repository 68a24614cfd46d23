"""Rows in Postgres's binary form, where each value is its size in four bytes, or -1 for NULL, and then its bytes.

Nothing marks the end of such a row, so a block of them ends with an index: the offset of each, their end, and their
number, in eight bytes each.
"""

import struct
from dataclasses import dataclass

import numpy as np

from etl_feed.engine.model.texts import Array, Texts, between, unpack

_SIZE = struct.Struct(">i")
_NULL = -1
_ARRAY_HEADER = 20  # the number of dimensions, a flag, the elements' type, and a dimension's length and first index


def with_index(rows: Texts) -> bytes:
    content, offsets = unpack(rows)
    return b"".join([content.data, np.append(offsets, np.int64(len(rows))).astype(np.int64).data])


def offsets_in(block: bytes) -> Array:
    [count] = struct.unpack_from("q", block, -8)
    return np.frombuffer(block, np.int64, count + 1, len(block) - 8 * (count + 2))


@dataclass
class Cursor:
    """Has a place in each of a block's rows. A call reads the value there, and whether it is not NULL, and moves on."""

    block: bytes
    places: Array

    def fixed(self, form: str) -> tuple[Array, Array]:
        """For NULL this reads what follows, which after the last row is the index."""
        found = self._read(np.dtype([("size", "i4"), ("value", form)]))
        is_there = found["size"] != _NULL
        self.places = self.places + np.where(is_there, found.itemsize, _SIZE.size)
        return found["value"], is_there

    def texts(self) -> tuple[Texts, Array]:
        starts, is_there = self._skip()
        return between(self.block, starts, self.places), is_there

    def arrays(self) -> tuple["Cursor", Array, Array]:
        """Of one dimension or none: a cursor at all their elements, and the offsets into those."""
        (starts, is_there), places, offsets = self._skip(), [], [0]
        for place, end in zip((starts + _ARRAY_HEADER).tolist(), self.places.tolist(), strict=True):
            while place < end:
                places.append(place)
                place += _SIZE.size + max(_SIZE.unpack_from(self.block, place)[0], 0)
            offsets.append(len(places))
        return Cursor(self.block, np.array(places, np.int64)), np.array(offsets, np.int32), is_there

    def _skip(self) -> tuple[Array, Array]:
        sizes, starts = self._read(np.dtype(">i4")).astype(np.int64), self.places + _SIZE.size
        self.places = starts + np.maximum(sizes, 0)
        return starts, sizes != _NULL

    def _read(self, form: np.dtype[np.generic]) -> Array:
        at_every_byte = np.ndarray(len(self.block) - form.itemsize + 1, f"V{form.itemsize}", self.block, strides=(1,))
        found: Array = at_every_byte[self.places].view(form)
        return found
