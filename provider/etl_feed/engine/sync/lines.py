"""Taking COPY's output apart. Each line starts with a few cells for us, and goes on with the row for the receiver."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from etl_feed.engine.model.texts import Array, Texts, pick, texts

_NEWLINE, _QUOTE = ord("\n"), ord('"')
_SLICE_BYTES = 4_000_000  # a huge value has more line breaks and quotes than we want to list at once


def split_lines(block: bytes, cells: int, *, is_csv: bool = False, has_row: bool = True) -> Sequence[Texts]:
    """The leading cells, which in CSV must be quoted, and then the rest of each line if it has a row."""
    ends = _line_ends(block, is_csv=is_csv)
    margin, closing = (1, b'"') if is_csv else (0, b"\t")
    starts, found = np.concatenate([[0], ends[:-1]]), []
    for number in range(1, cells + 1):
        starts = starts + margin
        if has_row or number < cells:
            stops = starts + pc.find_substring(texts(block, np.append(starts, len(block))), closing).to_numpy()
        else:
            stops = ends - 1
        found.append(_between(block, starts, stops))
        starts = stops + margin + 1
    return [*found, _between(block, starts, ends)] if has_row else found


def _line_ends(block: bytes, *, is_csv: bool) -> Array:
    found, quotes_before = [np.zeros(0, np.int64)], 0
    for start in range(0, len(block), _SLICE_BYTES):
        content = np.frombuffer(block, np.uint8)[start : start + _SLICE_BYTES]
        ends = np.flatnonzero(content == _NEWLINE) + 1
        if is_csv:  # a line break between quotes is part of a value
            quotes = np.flatnonzero(content == _QUOTE)
            ends = ends[(quotes_before + np.searchsorted(quotes, ends)) & 1 == 0]
            quotes_before += len(quotes)
        found.append(ends + start)
    return np.concatenate(found)


def _between(block: bytes, starts: Array, stops: Array) -> Texts:
    bounds = np.empty(2 * len(starts), np.int32)
    bounds[0::2], bounds[1::2] = starts, stops
    return pick(texts(block, bounds), np.arange(0, len(bounds), 2))


def numbers(cells: Texts) -> Array:
    found: Array = pc.cast(cells, pa.int64()).to_numpy()
    return found


def digests(rows: Texts) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, rows.to_numpy(zero_copy_only=False)), np.uint64, len(rows))


def digest_of(*facts: object) -> np.uint64:
    return np.uint64(xxh3_64_intdigest(repr(facts).encode()))
