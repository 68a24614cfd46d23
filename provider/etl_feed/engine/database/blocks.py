"""Gathering COPY's output, which psycopg2 writes a row at a time, into blocks of whole rows."""

import io
import struct
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from types import SimpleNamespace
from typing import Any

BLOCK_SIZE = 1 << 19
# A binary block costs a few calls for every column, so it grows with their number.
_LEAST_BINARY_BLOCK, _BYTES_FOR_A_COLUMN = 1 << 20, 1 << 13
_ROOM_FOR_INDEX = 1 << 17  # most often enough, which spares growing the buffer
BINARY_OPENING, BINARY_CLOSING = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"

Sink = Callable[[bytes], object]


@contextmanager
def line_blocks(sink: Sink) -> Iterator[object]:
    """The buffer never splits a write, and no Python runs for a row."""
    with _Blocks(sink) as blocks:
        buffer = io.BufferedWriter(blocks, BLOCK_SIZE)
        yield buffer
        buffer.flush()


class _Blocks(io.RawIOBase):
    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def writable(self) -> bool:
        return True

    def write(self, block: Any) -> int:
        self._sink(bytes(block))
        return len(block)


@contextmanager
def indexed_blocks(sink: Sink) -> Iterator[object]:
    """For binary rows, with the index that `formats.binary` describes."""
    with closing(_gather(sink)) as gatherer:  # resuming a generator is quicker than calling a function
        next(gatherer)
        yield SimpleNamespace(write=gatherer.send)
        next(gatherer, None)  # fails if it still waits for a row, and so holds some back


def _gather(sink: Sink) -> Generator[None, bytes, None]:
    row = (yield).removeprefix(BINARY_OPENING)
    full = max(_LEAST_BINARY_BLOCK, int.from_bytes(row[:2], signed=True) * _BYTES_FOR_A_COLUMN)
    while row != BINARY_CLOSING:
        content = io.BytesIO(bytes(full + _ROOM_FOR_INDEX))
        write, size, ends = content.write, 0, []
        while size < full and row != BINARY_CLOSING:
            size += write(row)
            ends.append(size)
            row = yield
        write(struct.pack(f"{len(ends) + 2}q", 0, *ends, len(ends)))
        content.truncate()
        sink(content.getvalue())
    yield
