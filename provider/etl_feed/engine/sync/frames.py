"""Many keys, each with a few numbers, handled as arrays so that no Python runs for a row."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_feed.engine.model.texts import Array, Texts, pick, texts, texts_of, unpack
from etl_feed.engine.source.keys import HASH_LENGTH, HASH_MARK

Fields: TypeAlias = np.dtype[np.void]

_SIZES = struct.Struct("<II")
_MIX = np.uint64(0x9E3779B97F4A7C15)
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], "<u8")
_NO_KEYS = texts_of(())


def positions(keys: Texts, among: Texts) -> Array:
    """Where each key first stands among the others, or -1."""
    if not (len(keys) and len(among)):
        return np.full(len(keys), -1, np.int32)
    found = pc.index_in(keys, value_set=among)
    validity, numbers = found.buffers()
    places = np.frombuffer(numbers, np.int32, len(found))
    if not found.null_count:
        return places
    return np.where(np.unpackbits(np.frombuffer(validity, np.uint8), count=len(found), bitorder="little"), places, -1)


def is_among(keys: Texts, among: Texts) -> Array:
    return positions(keys, among) >= 0


def slots_of(keys: Texts) -> Array:
    """A byte for each key that spreads them evenly. Records are stored by it, so it must never change."""
    content, offsets = unpack(keys)
    padded = np.concatenate([content, np.zeros(8, np.uint8)])
    words = np.ndarray(len(content) + 1, "<u8", padded, strides=(1,))
    starts, left = offsets[:-1], np.diff(offsets)
    if len(content) and content[0] == HASH_MARK[0]:  # equal rows stay together, whatever their numbers
        left = np.minimum(left, HASH_LENGTH)
    hashes = np.zeros(len(keys), np.uint64)
    unfinished: Any = slice(None)
    while len(left):
        mixed = (hashes[unfinished] ^ words[starts] & _FIRST_BYTES[np.minimum(left, 8)]) * _MIX
        hashes[unfinished] = (mixed ^ mixed >> np.uint64(29)) * _MIX
        starts, left = starts + 8, left - 8
        if left.min() <= 0:
            longer = np.flatnonzero(left > 0)
            unfinished = longer if isinstance(unfinished, slice) else unfinished[longer]
            starts, left = starts[longer], left[longer]
    return (hashes >> np.uint64(56)).astype(np.uint8)


@dataclass(frozen=True, slots=True)
class Frame:
    keys: Texts
    data: Array  # a record of numbers for each key

    @classmethod
    def of(cls, fields: Fields, keys: Texts = None, **columns: object) -> Self:
        """Fields that are not given are zero."""
        keys = _NO_KEYS if keys is None else keys
        data = np.zeros(len(keys), fields)
        for name, column in columns.items():
            data[name] = column
        return cls(keys, data)

    @classmethod
    def joined(cls, fields: Fields, frames: Iterable[Self]) -> Self:
        filled = [frame for frame in frames if len(frame)]
        if len(filled) < 2:
            return filled[0] if filled else cls.of(fields)
        data = np.concatenate([frame.data.view(np.uint8) for frame in filled]).view(fields)
        return cls(pa.concat_arrays([frame.keys for frame in filled]), data)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, field: str) -> Array:
        return self.data[field]

    def take(self, indices: Array) -> Self:
        return type(self)(pick(self.keys, indices), self.data.take(indices))

    def where(self, mask: Array) -> Self:
        chosen = np.count_nonzero(mask)
        if chosen == len(mask):
            return self
        return self.take(np.flatnonzero(mask)) if chosen else self.of(self.data.dtype)

    def part(self, start: int, stop: int) -> Self:
        return type(self)(self.keys.slice(start, stop - start), self.data[start:stop])

    def changed(self, **columns: object) -> Self:
        data = self.data.view(np.uint8).copy().view(self.data.dtype)
        for name, column in columns.items():
            data[name] = column
        return type(self)(self.keys, data)

    def at(self, places: Array) -> Array:
        """The data at `positions`, and zeros at -1."""
        padded = np.concatenate([self.data.view(np.uint8), np.zeros(self.data.itemsize, np.uint8)])
        return padded.view(self.data.dtype).take(places)

    def without(self, keys: Texts) -> Self:
        return self.where(~is_among(self.keys, keys)) if len(keys) else self

    def key_list(self) -> list[bytes]:
        return list(self.keys.to_numpy(zero_copy_only=False))

    @property
    def size(self) -> int:
        return int(self.data.nbytes + self.keys.get_total_buffer_size())

    def dump(self) -> Sequence[Any]:
        """Buffers for a scratch file, to be read back by `load`."""
        content, offsets = unpack(self.keys)
        return _SIZES.pack(len(self), len(content)), offsets, self.data.view(np.uint8), content

    @classmethod
    def load(cls, fields: Fields, dumped: bytes) -> Self:
        count, _ = _SIZES.unpack_from(dumped)
        offsets = np.frombuffer(dumped, np.int32, count + 1, _SIZES.size)
        data = np.frombuffer(dumped, fields, count, _SIZES.size + offsets.nbytes)
        return cls(texts(memoryview(dumped)[_SIZES.size + offsets.nbytes + data.nbytes :], offsets), data)
