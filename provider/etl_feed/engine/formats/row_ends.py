"""The line breaks that end the rows in a block of COPY's output."""

from collections.abc import Iterator

import numpy as np

from etl_feed.engine.model.texts import Array

_NEWLINE, _QUOTE = b'\n"'
_SLICE_BYTES = 1 << 20  # a huge value has more line breaks than we want to list at once


def row_ends(block: bytes, *, is_csv: bool) -> Iterator[tuple[slice, Array]]:
    """The block in slices, each with the places in it of the line breaks that end a row."""
    starts_in_quotes = False
    for start in range(0, len(block), _SLICE_BYTES):
        part = slice(start, start + _SLICE_BYTES)
        content = np.frombuffer(block, np.uint8)[part]
        ends = (content == _NEWLINE).nonzero()[0]
        if is_csv:  # a line break between quotes is part of a value
            has_odd_quotes = np.bitwise_xor.reduceat((content == _QUOTE).view(np.uint8), np.append(0, ends))
            ends_in_quotes = np.bitwise_xor.accumulate(has_odd_quotes).view(bool) ^ starts_in_quotes
            ends, starts_in_quotes = ends[~ends_in_quotes[:-1]], ends_in_quotes[-1]
        yield part, ends


def with_crlf(block: bytes) -> Iterator[bytes]:
    """Ends records with CR LF, and leaves the line breaks inside quotes as they are."""
    for part, ends in row_ends(block, is_csv=True):
        marked = bytearray(memoryview(block)[part])
        np.frombuffer(marked, np.uint8)[ends] = 0  # Postgres text cannot hold NUL
        yield bytes(marked).replace(b"\0", b"\r\n")
