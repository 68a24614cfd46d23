"""Rows as the format wants them, put aside until it is known which of them go."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from etl_feed.engine.model.texts import Array, Texts, pick, texts, texts_of, unpack
from etl_feed.engine.sync.buckets import Scratch

_MOST_BYTES_IN_MEMORY = 1 << 16
_BYTES_A_BLOCK = 1 << 19


class Block(NamedTuple):
    """In its file, the offsets of its rows and then their bytes."""

    file: Scratch
    rows: int
    offset: int
    size: int

    @classmethod
    def put(cls, file: Scratch, rows: Texts) -> "Block":
        content, offsets = unpack(rows)
        return cls(file, len(rows), *file.put(offsets, content))

    @property
    def offsets_size(self) -> int:
        return 4 * (self.rows + 1)

    def get(self) -> Texts:
        block = self.file.get(self.offset, self.size)
        return texts(memoryview(block)[self.offsets_size :], np.frombuffer(block, np.int32, self.rows + 1))


def only(rows: Texts, wanted: Array) -> Texts:
    return rows if wanted.all() else pick(rows, np.flatnonzero(wanted))


class Spool:
    """Rows are numbered as they come."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._few: Texts = None  # the first rows, for as long as they are all
        self._blocks: list[Block] = []
        self.count = 0

    def add(self, rows: Texts) -> Array:
        """Returns their numbers."""
        if self.count or rows.get_total_buffer_size() > _MOST_BYTES_IN_MEMORY:
            return self.add_block(Block.put(self._scratch, rows))
        self._few, self.count = rows, len(rows)
        return np.arange(self.count)

    def add_block(self, block: Block) -> Array:
        self._put_few_aside()
        self._blocks.append(block)
        self.count += block.rows
        return np.arange(self.count - block.rows, self.count)

    def blocks(self, wanted: Array) -> Iterator[Texts]:
        """The rows for which the mask is true, as they came."""
        if self._few is not None and wanted.any():
            yield only(self._few, wanted)
        first = 0
        for block in self._blocks:
            if (chosen := wanted[first : first + block.rows]).any():
                yield only(block.get(), chosen)
            first += block.rows

    def blocks_in_order(self, numbers: Array) -> Iterator[Texts]:
        self._put_few_aside()
        firsts = np.cumsum([0, *(block.rows for block in self._blocks)])
        starts, sizes = np.empty(self.count, np.int64), np.empty(self.count, np.int32)
        for first, block in zip(firsts, self._blocks, strict=False):
            offsets = np.frombuffer(block.file.get(block.offset, block.offsets_size), np.int32).astype(np.int64)
            starts[first : first + block.rows] = block.offset + block.offsets_size + offsets[:-1]
            sizes[first : first + block.rows] = np.diff(offsets)
        cuts = np.flatnonzero(np.diff(sizes[numbers].cumsum(dtype=np.int64) // _BYTES_A_BLOCK)) + 1
        for some in np.split(numbers, cuts) if len(numbers) else ():
            homes = np.searchsorted(firsts, some, "right") - 1
            places = zip(homes.tolist(), starts[some].tolist(), sizes[some].tolist(), strict=True)
            yield texts_of(self._blocks[home].file.get(start, size) for home, start, size in places)

    def _put_few_aside(self) -> None:
        if self._few is not None:
            self._blocks.append(Block.put(self._scratch, self._few))
            self._few = None
