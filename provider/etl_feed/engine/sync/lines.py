"""Taking COPY's output apart. Each line starts with a few cells for us, and goes on with the row for the receiver."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from etl_feed.engine.formats.binary import Cursor, offsets_in
from etl_feed.engine.formats.row_ends import row_ends
from etl_feed.engine.model.texts import Array, Texts, between, texts

_NUMBER_OF_VALUES = 2  # the bytes with which a binary row starts


def split_lines(block: bytes, cells: int, *, is_csv: bool = False, has_row: bool = True) -> Sequence[Texts]:
    """The leading cells, which in CSV must be quoted, and then the rest of each line if it has a row."""
    ends = np.concatenate([found + (part.start + 1) for part, found in row_ends(block, is_csv=is_csv)])
    margin, closing = (1, b'"') if is_csv else (0, b"\t")
    starts, found = np.concatenate([[0], ends[:-1]]), []
    for number in range(1, cells + 1):
        starts = starts + margin
        if has_row or number < cells:
            stops = starts + pc.find_substring(texts(block, np.append(starts, len(block))), closing).to_numpy()
        else:
            stops = ends - 1
        found.append(between(block, starts, stops))
        starts = stops + margin + 1
    return [*found, between(block, starts, ends)] if has_row else found


def split_binary(block: bytes, forms: Sequence[str | None]) -> Sequence[Texts | Array]:
    """The leading cells, each a number of that form or else text, and then the rest of each row."""
    offsets = offsets_in(block)
    cursor = Cursor(block, offsets[:-1] + _NUMBER_OF_VALUES)
    cells = [cursor.fixed(form)[0].astype(np.int64) if form else cursor.texts()[0] for form in forms]
    return [*cells, between(block, cursor.places, offsets[1:])]


def numbers(cells: Texts) -> Array:
    found: Array = pc.cast(cells, pa.int64()).to_numpy()
    return found


def digests(rows: Texts) -> Array:
    return np.frombuffer(b"".join(map(xxh3_64_digest, rows.to_numpy(zero_copy_only=False).tolist())), ">u8")


def digest_of(*facts: object) -> np.uint64:
    return np.uint64(xxh3_64_intdigest(repr(facts).encode()))
