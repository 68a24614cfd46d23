"""Postgres's binary form of rows. Each value is its size in four bytes, or -1 for NULL, and then its bytes."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from etl_feed.engine.model.texts import Array, Texts, between

_SIZE = struct.Struct(">i")
_LIST_HEADER = 12  # the number of dimensions, a flag and the elements' type
_DIMENSION = 8  # its length and its first index


@dataclass(frozen=True)
class Values:
    """Those of one column, where they lie in a block."""

    content: Array
    starts: Array
    ends: Array
    is_there: Array  # false for NULL

    @classmethod
    def at(cls, content: Array, places: Array) -> "Values":
        sizes, starts = _gather(content, places, ">i4"), places + _SIZE.size
        return cls(content, starts, starts + np.maximum(sizes, 0), sizes >= 0)

    def texts(self) -> Texts:
        """Empty for NULL."""
        return between(self.content, self.starts, self.ends)

    def fixed(self, form: str) -> Array:
        """Values of one size, in this machine's byte order. Anything for NULL."""
        if not self.is_there.any():
            return np.zeros(len(self.starts), np.dtype(form).newbyteorder("="))
        return _gather(self.content, self.starts * self.is_there, form)

    def elements(self) -> tuple["Values", Array]:
        """Of arrays with one dimension or none: all their elements, and the offsets into those."""
        content, places, offsets = self.content.data, [], [0]
        for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True):
            place = start + _LIST_HEADER + _DIMENSION
            while place < end:
                places.append(place)
                place += _SIZE.size + max(_SIZE.unpack_from(content, place)[0], 0)
            offsets.append(len(places))
        return Values.at(self.content, np.array(places, np.intp)), np.array(offsets, np.int32)


def columns_from(content: Array, places: Array) -> Iterator[Values]:
    """The values at these places, then those that follow them, for as long as the caller asks."""
    while True:
        yield (values := Values.at(content, places))
        places = values.ends


def _gather(content: Array, places: Array, form: str) -> Array:
    wanted = np.dtype(form)
    at_every_byte = np.ndarray(len(content) - wanted.itemsize + 1, wanted, content, strides=(1,))
    found: Array = at_every_byte[places].astype(wanted.newbyteorder("="), copy=False)
    return found
