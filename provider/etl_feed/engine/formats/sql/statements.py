"""Packs rows of literals into statements that stay within a dialect's limits."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from etl_feed.engine.formats.base import BlockSink, Pointers, occurrences
from etl_feed.engine.formats.sql.dialect import Dialect
from etl_feed.engine.formats.sql.literals import NULL, Plain, Spelled
from etl_feed.engine.formats.sql.script import ScriptWriter
from etl_feed.engine.model.columns import Column, Target

# A block is worked on in slices that stay in the processor's cache.
_SLICE_BYTES = 100_000

ROW_COUNT = "\0"  # in a shape's tail, stands for the number of rows in the statement

# A row with a long value: for each column, the literals that make up its value.
LongRow = list[list[str]]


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


class StatementWriter(ScriptWriter[Dialect]):
    max_rows: ClassVar[int] = 500
    max_keys: ClassVar[int] = 200  # in one WHERE clause
    max_statement: ClassVar[int] = 500_000  # bytes of rows
    max_line: ClassVar[int | None] = None  # bytes of values
    max_literal: ClassVar[int] = 32_000  # a row with a longer one gets a statement to itself
    cuts_literals: ClassVar[bool] = False  # whether a longer one must then be cut in pieces

    @abstractmethod
    def upsert(self, target: Target) -> Shape: ...

    def insert(self, target: Target) -> Shape:
        head = f"INSERT INTO {self.name(target.name)} ({self.names(target.columns)}) VALUES\n"
        return Shape.of_lists(target.columns, head)

    def concatenate(self, column: Column, pieces: list[str]) -> str:
        """One expression for a value that `cuts_literals` has cut."""
        raise NotImplementedError

    def long_row(self, target: Target, shape: Shape, row: LongRow) -> str:
        """The finished statements that upsert a row with a long value."""
        return self.single_row(shape, row)

    def single_row(self, shape: Shape, row: LongRow) -> str:
        values = zip(shape.columns, row, strict=True)
        return self.step_of(shape.with_row(self.concatenate(c, p) if len(p) > 1 else p[0] for c, p in values))

    def frame(self) -> tuple[str, str]:
        """What stands before and after the next statement of the transaction."""
        return "", self.ending()

    def step_of(self, sql: str) -> str:
        before, after = self.frame()
        return before + sql + after

    def merge_actions(self, target: Target) -> str:
        """The end of a standard MERGE of rows `s` into `t`."""
        changes = self.changes(target, "{0} = s.{0}")
        return (
            f"\nON ({self.same_key(target)})"
            + (f"\nWHEN MATCHED THEN UPDATE SET {changes}" if changes else "")
            + f"\nWHEN NOT MATCHED THEN INSERT ({self.names(target.columns)})"
            + f"\nVALUES ({self.names(target.columns, 's.')})"
        )

    def merge_values(self, target: Target) -> Shape:
        head = f"MERGE INTO {self.name(target.name)} AS t USING (VALUES\n"
        tail = f"\n) AS s ({self.names(target.columns)}){self.merge_actions(target)}"
        return Shape.of_lists(target.columns, head, tail)

    def changes(self, target: Target, assignment: str) -> str:
        return self.listed(assignment.format(self.name(c.name)) for c in target.columns if not c.is_key)

    def clear(self, target: Target) -> None:
        self.write(self.step_of(f"DELETE FROM {self.name(target.name)}"))

    def rows(self, target: Target) -> AbstractContextManager[BlockSink]:
        shape = self.upsert(target) if target.key else self.insert(target)
        return self._sink(shape, self.max_rows, partial(self.long_row, target, shape))

    def detach(self, target: Target, pointers: Pointers) -> AbstractContextManager[BlockSink]:
        return self._by_key(target, f"UPDATE {self.name(target.name)} SET {self.detachments(pointers)}")

    def deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        return self._by_key(target, f"DELETE FROM {self.name(target.name)}")

    def _by_key(self, target: Target, action: str) -> AbstractContextManager[BlockSink]:
        first, *others = (self.name(column.name) for column in target.key)
        if others:
            leads = [f"({first} = ", *(f" AND {name} = " for name in others)]
            shape = Shape(target.key, f"{action} WHERE\n", leads, ")", " OR\n")
        else:
            shape = Shape(target.key, f"{action} WHERE {first} IN (\n", ["("], ")", ",\n", "\n)")
        return self._sink(shape, self.max_keys, partial(self.single_row, shape))

    def _sink(
        self, shape: Shape, max_rows: int, long_row: Callable[[LongRow], str]
    ) -> AbstractContextManager[BlockSink]:
        packer = _Packer(self, shape, max_rows, long_row)
        return nullcontext(lambda block: self.output.write(b"".join(packer.statements(block))))


class _Packer:
    """Turns blocks of COPY text into statements of one shape."""

    def __init__(self, writer: StatementWriter, shape: Shape, max_rows: int, long_row: Callable[[LongRow], str]):
        self._writer = writer
        self._shape = shape
        self._max_rows = max_rows
        self._long_row = long_row
        self._spellers = [writer.dialect.literals(column) for column in shape.columns]
        self._nulls_met = [0] * len(shape.columns)

    def statements(self, block: bytes) -> Iterator[bytes]:
        start = 0
        while start < len(block):
            end = block.find(b"\n", start + _SLICE_BYTES) + 1 or len(block)
            yield from self._slice(block[start : end - 1])
            start = end

    def _slice(self, text: bytes) -> Iterator[bytes]:
        across = len(self._spellers)
        cells = text.replace(b"\n", b"\t").split(b"\t")
        columns = self._spell(cells, occurrences(NULL, text))
        long_rows = sorted({row for column in columns for row in self._long_rows(column)})
        lines = text.split(b"\n") if long_rows else []

        row_form, row_width = self._row_form(columns)
        per_statement = max(1, min(self._max_rows, self._writer.max_statement // row_width))
        start = 0
        for row in long_rows:
            # Rows keep their order, since one may refer to an earlier one.
            yield from self._packed(row_form, cells, range(start, row, per_statement))
            spelled = cells[row * across : (row + 1) * across]
            values = zip(self._spellers, columns, spelled, lines[row].split(b"\t"), strict=True)
            yield self._long_row([self._pieces(s, c.form % cell, raw) for s, c, cell, raw in values]).encode()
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
        must_cut = self._writer.cuts_literals and len(literal) > limit
        return [piece.decode() for piece in (speller.pieces(value, limit) if must_cut else [literal])]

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
            yield (before + shape.head).encode()
            form = (row_form + shape.between.encode()) * (rows - 1) + row_form
            yield form % tuple(cells[first * across : (first + rows) * across])
            yield (shape.tail.replace(ROW_COUNT, str(rows)) + after).encode()
