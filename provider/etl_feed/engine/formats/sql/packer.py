"""Packs rows of literals into statements that stay within a dialect's limits."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from etl_feed.engine.formats.base import occurrences
from etl_feed.engine.formats.sql.literals import NULL, Part, Plain, Spelled
from etl_feed.engine.model.columns import Column

if TYPE_CHECKING:
    from etl_feed.engine.formats.sql.statements import StatementWriter

# A block is worked on in slices that stay in the processor's cache.
_SLICE_BYTES = 100_000
_HUGE_ROW_BYTES = 500_000

ROW_COUNT = "\0"  # in a shape's tail, stands for the number of rows in the statement


@dataclass(frozen=True)
class LongRow:
    """A row with a long value. In a huge one, short marks stand for the literals until they are written."""

    values: list[list[str]]  # for each column, the literals that make up its value
    marked: Sequence[Sequence[Part]] = ()

    def size(self) -> int:
        written = sum(len(piece) for pieces in self.values for piece in pieces)
        return written + sum(len(part()) for parts in self.marked for part in parts)


@dataclass(frozen=True)
class Shape:
    """A statement over many rows: head, row, between, row, ..., tail. A row has a lead before each value."""

    columns: Sequence[Column]
    head: str
    leads: Sequence[str]
    row_end: str
    between: str
    tail: str = ""

    @classmethod
    def of_lists(
        cls,
        columns: Sequence[Column],
        head: str,
        tail: str = "",
        *,
        around: tuple[str, str] = ("(", ")"),
        between: str = ",\n",
    ) -> "Shape":
        return cls(columns, head, [around[0], *[","] * (len(columns) - 1)], around[1], between, tail)

    def with_row(self, values: Iterable[str]) -> str:
        row = "\n".join(lead + value for lead, value in zip(self.leads, values, strict=True))
        return self.head + row + self.row_end + self.tail.replace(ROW_COUNT, "1")


class Packer:
    """Turns blocks of COPY text into statements of one shape."""

    def __init__(self, writer: "StatementWriter", shape: Shape, max_rows: int, long_row: Callable[[LongRow], str]):
        self._writer = writer
        self._shape = shape
        self._max_rows = max_rows
        self._long_row = long_row
        self._spellers = [writer.dialect.literals(column) for column in shape.columns]
        self._nulls_met = [0] * len(shape.columns)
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
                yield from self._slice(block[start : end - 1])
            else:
                yield from self._slice(block[start : last_row - 1]) if last_row > start else ()
                pieces = self._huge_row(memoryview(block)[last_row : end - 1])
                yield from [b"".join(pieces)] if self._part_size else pieces
            start = end

    def _huge_row(self, line: memoryview) -> Iterator[bytes]:
        tabs = [-1, *(tab.start() for tab in re.finditer(b"\t", line)), len(line)]
        values: list[list[str]] = []
        marked: list[Sequence[Part]] = []
        for speller, (tab, end) in zip(self._spellers, pairwise(tabs), strict=True):
            value = line[tab + 1 : end]
            if len(value) <= _SLICE_BYTES:
                spelled = speller.spell([bytes(value)])
                values.append(self._pieces(speller, spelled.form % spelled.values[0], bytes(value)))
                continue
            literals = [speller.parts(value)]
            if self._writer.cuts_literals:
                literals = [[piece] for piece in speller.pieces(value, self._writer.max_literal)]
            values.append([f"\b{len(marked) + number}\b" for number in range(len(literals))])
            marked += literals
        for position, text in enumerate(self._long_row(LongRow(values, marked)).split("\b")):
            yield from (part() for part in marked[int(text)]) if position % 2 else [text.encode()]

    def _slice(self, text: bytes) -> Iterator[bytes]:
        across = len(self._spellers)
        cells = text.replace(b"\n", b"\t").split(b"\t")
        columns = self._spell(cells, occurrences(NULL, text))
        long_rows = sorted({row for column in columns for row in self._long_rows(column)})
        lines = text.split(b"\n") if long_rows else []

        row_form, row_width = self._row_form(columns)
        per_statement = max(1, min(self._max_rows, self._max_statement // row_width))
        start = 0
        for row in long_rows:
            # Rows keep their order, since one may refer to an earlier one.
            yield from self._packed(row_form, cells, range(start, row, per_statement))
            spelled = cells[row * across : (row + 1) * across]
            values = zip(self._spellers, columns, spelled, lines[row].split(b"\t"), strict=True)
            pieces = [self._pieces(s, c.form % cell, raw) for s, c, cell, raw in values]
            yield self._long_row(LongRow(pieces)).encode()
            start = row + 1
        yield from self._packed(row_form, cells, range(start, len(cells) // across, per_statement))

    def _spell(self, cells: list[bytes], nulls: int) -> list[Spelled]:
        """Changes `cells`. Columns that have had NULLs go first: once all are found, short plain ones need no look."""
        across = len(self._spellers)
        columns = {}
        for position in sorted(range(across), key=self._nulls_met.__getitem__, reverse=True):
            speller = self._spellers[position]
            values = cells[position::across] if nulls or not speller.width else []
            columns[position] = column = speller.spell(values)
            if column.values is not values:
                cells[position::across] = column.values
            nulls -= column.nulls
            self._nulls_met[position] += column.nulls
        return [columns[position] for position in range(across)]

    def _long_rows(self, column: Spelled) -> list[int]:
        if column.width <= self._writer.max_literal:
            return []
        room = self._writer.max_literal - len(column.form % b"")
        return [row for row, value in enumerate(column.values) if len(value) > room]

    def _pieces(self, speller: Plain, literal: bytes, value: bytes) -> list[str]:
        limit = self._writer.max_literal
        if self._writer.cuts_literals and len(literal) > limit:
            return [piece().decode() for piece in speller.pieces(value, limit)]
        return [literal.decode()]

    def _row_form(self, columns: list[Spelled]) -> tuple[bytes, int]:
        """A row with %s for each value, and the most bytes that it can come to."""
        form, width, line = b"", len(self._shape.row_end + self._shape.between), 0
        for lead, column in zip(self._shape.leads, columns, strict=True):
            needed = len(lead) + min(column.width, self._writer.max_literal)
            if form and self._writer.max_line and line + needed > self._writer.max_line:
                form, line = form + b"\n", 0
            form += lead.replace("%", "%%").encode() + column.form
            width, line = width + needed, line + needed
        return form + self._shape.row_end.encode(), width

    def _packed(self, row_form: bytes, cells: list[bytes], first_rows: range) -> Iterator[bytes]:
        shape, across = self._shape, len(self._spellers)
        for first in first_rows:
            rows = min(first_rows.step, first_rows.stop - first)
            before, after = self._writer.frame()
            form = (row_form + shape.between.encode()) * (rows - 1) + row_form
            values = form % tuple(cells[first * across : (first + rows) * across])
            tail = shape.tail.replace(ROW_COUNT, str(rows)) + after
            yield b"".join([(before + shape.head).encode(), values, tail.encode()])
