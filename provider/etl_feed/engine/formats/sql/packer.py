"""Packs rows of literals into statements that stay within a dialect's limits."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from etl_feed.engine.formats.sql.grid import Grid
from etl_feed.engine.formats.sql.literals import Part, Plain
from etl_feed.engine.formats.sql.shapes import ROW_COUNT, LongRow, Shape
from etl_feed.engine.model.texts import Array

if TYPE_CHECKING:
    from etl_feed.engine.formats.sql.statements import StatementWriter

# A block is worked on in slices that stay in the processor's cache.
_SLICE_BYTES = 300_000
_HUGE_ROW_BYTES, _HUGE_VALUE_BYTES = 500_000, 100_000


class Packer:
    """Turns blocks of COPY text into statements of one shape."""

    def __init__(self, writer: "StatementWriter", shape: Shape, max_rows: int, long_row: Callable[[LongRow], str]):
        self._writer = writer
        self._shape = shape
        self._max_rows = max_rows
        self._long_row = long_row
        self._spellers = [writer.dialect.literals(column) for column in shape.columns]
        self._part_size = writer.output.part_size
        self._max_statement = min(
            writer.max_statement, self._part_size // 8 if self._part_size else writer.max_statement
        )

    def statements(self, block: bytes) -> Iterator[bytes]:
        """Each piece is whole statements, but that of a huge row in a script that is not cut into parts."""
        start = 0
        while start < len(block):
            end = block.find(b"\n", start + _SLICE_BYTES) + 1 or len(block)
            last_row = block.rfind(b"\n", start, end - 1) + 1 or start
            if end - last_row <= _HUGE_ROW_BYTES:
                yield from self._slice(block[start:end])
            else:
                yield from self._slice(block[start:last_row]) if last_row > start else ()
                pieces = self._huge_row(memoryview(block)[last_row : end - 1])
                yield from [b"".join(pieces)] if self._part_size else pieces
            start = end

    def _huge_row(self, line: memoryview) -> Iterator[bytes]:
        tabs = [-1, *(tab.start() for tab in re.finditer(b"\t", line)), len(line)]
        values: list[list[str]] = []
        marked: list[Sequence[Part]] = []
        for speller, (tab, end) in zip(self._spellers, pairwise(tabs), strict=True):
            value = line[tab + 1 : end]
            if len(value) <= _HUGE_VALUE_BYTES:
                values.append(self._pieces(speller, bytes(value)))
                continue
            literals = [speller.parts(value)]
            if self._writer.cuts_literals:
                literals = [[piece] for piece in speller.pieces(value, self._writer.max_literal)]
            values.append([f"\b{len(marked) + number}\b" for number in range(len(literals))])
            marked += literals
        for position, text in enumerate(self._long_row(LongRow(values, marked)).split("\b")):
            yield from (part() for part in marked[int(text)]) if position % 2 else [text.encode()]

    def _slice(self, text: bytes) -> Iterator[bytes]:
        shape, max_literal = self._shape, self._writer.max_literal
        grid = Grid(text, self._spellers)
        widths = grid.sizes.max(axis=0).tolist()
        leads, row_width = self._leads(widths)
        content, offsets = grid.joined(leads, (shape.row_end + shape.between).encode())
        per_statement, start = max(1, min(self._max_rows, self._max_statement // row_width)), 0
        long_rows = np.flatnonzero((grid.sizes > max_literal).any(axis=1)).tolist() if max(widths) > max_literal else []
        for row in long_rows:
            # Rows keep their order, since one may refer to an earlier one.
            yield from self._packed(content, offsets, range(start, row, per_statement))
            yield self._long_row(LongRow(list(map(self._pieces, self._spellers, grid.values_of(row))))).encode()
            start = row + 1
        yield from self._packed(content, offsets, range(start, len(grid.sizes), per_statement))

    def _pieces(self, speller: Plain, value: bytes) -> list[str]:
        limit, [literal] = self._writer.max_literal, speller.spell([value])
        if self._writer.cuts_literals and len(literal) > limit:
            return [piece().decode() for piece in speller.pieces(value, limit)]
        return [literal.decode()]

    def _leads(self, widths: list[int]) -> tuple[list[bytes], int]:
        """What stands before each literal of a row, and the most bytes that the row can come to."""
        leads, row_width, line = list[bytes](), len(self._shape.row_end + self._shape.between), 0
        for lead, width in zip(self._shape.leads, widths, strict=True):
            needed, line_break = len(lead) + min(width, self._writer.max_literal), ""
            if leads and self._writer.max_line and line + needed > self._writer.max_line:
                line_break, line = "\n", 0
            leads.append((line_break + lead).encode())
            row_width, line = row_width + needed, line + needed
        return leads, row_width

    def _packed(self, content: Array, offsets: Array, first_rows: range) -> Iterator[bytes]:
        shape = self._shape
        for first in first_rows:
            rows = min(first_rows.step, first_rows.stop - first)
            before, after = self._writer.frame()
            values = content[offsets[first] : offsets[first + rows] - len(shape.between.encode())]
            tail = shape.tail.replace(ROW_COUNT, str(rows)) + after
            yield b"".join([(before + shape.head).encode(), values.data, tail.encode()])
