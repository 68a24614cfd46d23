"""Gathering COPY's output, which psycopg2 writes a row at a time, into blocks of whole rows."""

import io
from array import array
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from types import SimpleNamespace
from typing import Any

BLOCK_SIZE = 1 << 19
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
    """Nothing marks the end of a binary row, so these blocks list the ends, as `texts.from_indexed` reads them."""
    with closing(_gather(sink)) as gatherer:  # resuming a generator is quicker than calling a function
        next(gatherer)
        yield SimpleNamespace(write=gatherer.send)


def _gather(sink: Sink) -> Generator[None, bytes, None]:
    row = (yield).removeprefix(BINARY_OPENING)
    while row != BINARY_CLOSING:
        content, ends = io.BytesIO(), [0]
        write, size = content.write, 0
        while size < BLOCK_SIZE and row != BINARY_CLOSING:
            size += write(row)
            ends.append(size)
            row = yield
        content.write(array("i", [*ends, len(ends) - 1]))
        sink(content.getvalue())
    yield
