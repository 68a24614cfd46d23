"""Rows of COPY text as rows of literals.

Most values stand in their literals as COPY wrote them, so rows are put together from pieces that are there already.
Only the odd values, which are NULL or need escaping, pass through Python, and each different one only once.
"""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa

from etl_feed.engine.formats.sql.literals import Plain
from etl_feed.engine.model.texts import Array, pick, texts, texts_of, unpack

_TAB, _NEWLINE = b"\t\n"
# What stands between two values lacks the first one's closing quote, or the second's opening one, if that is odd.
_BEFORE_ODD, _AFTER_ODD, _VARIANTS = 1, 2, 4


class Grid:
    def __init__(self, text: bytes, spellers: Sequence[Plain]) -> None:
        self._spellers, across = spellers, len(spellers)
        ends, is_odd = _find_values(text, _marks(frozenset(speller.safe for speller in spellers)))
        bounds = np.zeros(2 * len(ends) + 1, np.int32)
        bounds[1::2], bounds[2::2] = ends, ends + 1
        self._pieces = [texts(text, bounds)]  # each value, and the tab or line break after it
        quotes = np.array([len(speller.form % b"") for speller in spellers], np.int32)
        # Of each literal, by row and column.
        self.sizes = np.asfortranarray((bounds[1::2] - bounds[:-1:2]).reshape(-1, across)) + quotes
        self._odd: list[tuple[int, Array, Array]] = []  # a column, its odd rows, and the pieces that spell them
        for column, is_odd_here in enumerate(np.ascontiguousarray(is_odd.reshape(-1, across).T)):
            if len(rows := is_odd_here.nonzero()[0]):
                self._spell(column, rows)

    def values_of(self, row: int) -> list[bytes]:
        across = len(self._spellers)
        return list(self._pieces[0].slice(2 * row * across, 2 * across).to_pylist()[::2])

    def joined(self, leads: Sequence[bytes], row_end: bytes) -> tuple[Array, Array]:
        """The bytes of all rows, with a lead before each literal, and the rows' offsets into them."""
        rows, across = self.sizes.shape
        openings, closings = zip(*(speller.form.split(b"%s") for speller in self._spellers), strict=True)
        joints = texts_of(
            closing + between + opening
            for before, between, after in zip([b"", *closings], [*leads, row_end], [*openings, b""], strict=True)
            for closing in (before, b"")
            for opening in (after, b"")
        )
        order = _usual_order(across, 1 << rows.bit_length())[:rows].copy()
        for column, odd_rows, literals in self._odd:
            order[:, 2 * column][odd_rows] += _BEFORE_ODD
            order[:, 2 * column + 1][odd_rows] = len(joints) + literals
            order[:, 2 * column + 2][odd_rows] += _AFTER_ODD
        content, offsets = unpack(pick(pa.concat_arrays([joints, *self._pieces]), order.ravel()))
        return content, offsets[:: order.shape[1]]

    def _spell(self, column: int, rows: Array) -> None:
        encoded = pick(self._pieces[0], 2 * (rows * len(self._spellers) + column)).dictionary_encode()
        numbers = np.frombuffer(encoded.indices.buffers()[1], np.int32, len(rows))
        literals = texts_of(self._spellers[column].spell(encoded.dictionary.to_pylist()))
        self.sizes[:, column][rows] = np.diff(unpack(literals)[1])[numbers]
        self._odd.append((column, rows, sum(map(len, self._pieces)) + numbers))
        self._pieces.append(literals)


def _find_values(text: bytes, marks: bytes) -> tuple[Array, Array]:
    """Where each ends, and whether it is odd."""
    marked = np.frombuffer(text.translate(marks), bool).nonzero()[0]
    found = np.frombuffer(text, np.uint8).take(marked)
    is_end = (found == _TAB) | (found == _NEWLINE)
    ends = is_end.nonzero()[0]
    # The mark before a value's end is the end of the one before, unless the value has marks of its own.
    return marked.take(ends).astype(np.int32), ~is_end.take(ends - 1)


@cache
def _marks(safe: frozenset[bytes]) -> bytes:
    """For `translate`: 1 for a byte that ends a value, or makes one odd in some column."""
    return bytes(any(byte not in each for each in safe) for byte in range(256))


@lru_cache(8)
def _usual_order(across: int, rows: int) -> Array:
    """The pieces of rows with no odd value: joint, value, joint, ..., joint."""
    order = np.empty((rows, 2 * across + 1), np.int32)
    order[:, 0::2] = _VARIANTS * np.arange(across + 1)
    order[:, 1::2] = _VARIANTS * (across + 1) + 2 * np.arange(rows * across).reshape(rows, across)
    return order
