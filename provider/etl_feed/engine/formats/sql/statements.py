"""The statements of the dialects that spell values as literals."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import cache, partial
from typing import ClassVar

from etl_feed.engine.formats.base import BlockSink, Pointers
from etl_feed.engine.formats.column_types import Text, prints_plainly
from etl_feed.engine.formats.sql.dialect import Dialect
from etl_feed.engine.formats.sql.position import TIME
from etl_feed.engine.formats.sql.script import ScriptWriter, in_utc
from etl_feed.engine.formats.sql.shapes import LongRow, Shape
from etl_feed.engine.model.columns import INTEGER_KINDS, Column, Kind, Referrer, Target


class StatementWriter(ScriptWriter[Dialect]):
    max_rows: ClassVar[int] = 500
    max_keys: ClassVar[int] = 200  # in one WHERE clause
    max_statement: ClassVar[int] = 500_000  # bytes of rows
    max_line: ClassVar[int | None] = None  # bytes of values
    max_literal: ClassVar[int] = 32_000  # a row with a longer one gets a statement to itself
    cuts_literals: ClassVar[bool] = False  # whether a longer one must then be cut in pieces
    # Compares a text column with a value by their bytes, whatever the column's collation.
    same_bytes: ClassVar[str]
    # Whether an upsert may write the key. That gives it its new spelling, where a receiver takes `a` for `A`.
    # If not, the upsert matches keys by their bytes, and such a receiver refuses the row while it holds the old one.
    respells_keys: ClassVar[bool] = True

    @abstractmethod
    def enforces(self, parent: str, children: Sequence[str]) -> str:
        """The condition that the receiver has a foreign key to `parent` from any of these tables."""

    @abstractmethod
    def upsert(self, target: Target) -> Shape: ...

    def insert(self, target: Target) -> Shape:
        head = f"INSERT INTO {self.table(target.name)} ({self.names(target.columns)}) VALUES\n"
        return Shape.of_lists(target.columns, head)

    def concatenate(self, column: Column, pieces: list[str]) -> str:
        """One expression for a value that `cuts_literals` has cut."""
        raise NotImplementedError

    def long_row(self, target: Target, shape: Shape, row: LongRow) -> str:
        """The finished statements that upsert a row with a long value."""
        return self.single_row(shape, row)

    def single_row(self, shape: Shape, row: LongRow) -> str:
        values = zip(shape.columns, row.values, strict=True)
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
        head = f"MERGE INTO {self.table(target.name)} AS t USING (VALUES\n"
        tail = f"\n) AS s ({self.names(target.columns)}){self.merge_actions(target)}"
        return Shape.of_lists(target.columns, head, tail)

    def same_key(self, target: Target, table: str = "t", rows: str = "s") -> str:
        """Matches a row of the receiver's table with one of the file's rows."""
        tests = []
        for column in target.key:
            pair = f"{table}.{self.name(column.name)}", f"{rows}.{self.name(column.name)}"
            tests.append(" = ".join(pair))
            if not (self._is_text(column) and self.respells_keys):
                tests += (form.format(*pair) for form in self.exact_tests(column))
        return self.listed(tests, " AND ")

    def exact_tests(self, column: Column) -> list[str]:
        """What tells two keys apart that the receiver's = may take for one."""
        return [self.same_bytes] * self._is_text(column)

    def changes(self, target: Target, assignment: str) -> str:
        written = (c for c in target.columns if not c.is_key or (self.respells_keys and self._is_text(c)))
        return self.listed(assignment.format(self.name(column.name)) for column in written)

    def moment(self, time: datetime) -> str:
        return self.dialect.literals(TIME).form.decode() % in_utc(time)

    def rows(self, target: Target) -> AbstractContextManager[BlockSink]:
        shape = self.upsert(target) if target.key else self.insert(target)
        return self._sink(shape, self.max_rows, partial(self.long_row, target, shape))

    def detach(self, target: Target, pointers: Pointers) -> AbstractContextManager[BlockSink]:
        return self._by_key(target, f"UPDATE {self.table(target.name)} SET {self.detachments(pointers)}")

    def early_deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        """The catalog is asked first: without a foreign key, a child has no index by which to look for its parent."""
        known = [referrer for referrer in target.referrers if all(self._can_join(*pair) for pair in referrer.pairs)]
        unknown = {referrer.table for referrer in target.referrers if referrer not in known}
        followed = {referrer.table for referrer in known} - unknown
        free = [
            f"(NOT {self.enforces(target.name, [referrer.table])} OR NOT EXISTS ({self.children(target, referrer)}))"
            for referrer in known
        ]
        if others := [table.name for table in self.targets if table.name not in followed]:
            free.append(f"NOT {self.enforces(target.name, others)}")
        return self._by_key(target, f"DELETE FROM {self.table(target.name)}", *free)

    def deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        return self._by_key(target, f"DELETE FROM {self.table(target.name)}")

    def children(self, target: Target, referrer: Referrer, source: str | None = None) -> str:
        """A query for the rows that point to the row of `target` that is about to go."""
        tests = (
            f"{self.joinable(child, f'etl_feed_c.{self.name(child.name)}')} = "
            f"{self.table(target.name)}.{self.name(parent.name)}"
            for child, parent in referrer.pairs
        )
        return f"SELECT 1 FROM {source or self.table(referrer.table)} etl_feed_c WHERE {self.listed(tests, ' AND ')}"

    def joinable(self, column: Column, sql: str) -> str:
        return sql

    def around_change(self) -> tuple[str, str]:
        """What keeps a statement that finds no row from showing in the client's exit status."""
        return "", ""

    def change(self, sql: str) -> str:
        return self.step_of(sql.join(self.around_change()))

    def _can_join(self, child: Column, parent: Column) -> bool:
        alike = child.kind is parent.kind or {child.kind, parent.kind} <= {*INTEGER_KINDS}
        return alike and self.dialect.can_join(child) and self.dialect.can_join(parent)

    def _is_text(self, column: Column) -> bool:
        is_spelled_one_way = prints_plainly(column) or column.kind is Kind.DECIMAL
        return not is_spelled_one_way and isinstance(self.dialect.column_type(column), Text)

    def _by_key(self, target: Target, action: str, *conditions: str) -> AbstractContextManager[BlockSink]:
        """A text key is given twice: as the receiver compares it, for its index, and by its bytes."""
        before, after = self.around_change()
        tail = "\n)" + "".join(f"\nAND {test}" for test in (*conditions, self.due) if test) + after
        picks, tests = [], []
        for position, column in enumerate(target.key):
            for form in ["{} = {}", *self.exact_tests(column)]:
                picks.append(position)
                tests.append(form.format(self.name(column.name), "\0"))
        if len(picks) == 1:
            head = f"{before}{action} WHERE {self.name(target.key[0].name)} IN (\n"
            shape = Shape(target.key, head, ["("], ")", ",\n", tail)
        else:
            *leads, row_end = f"({' AND '.join(tests)})".split("\0")
            shape = Shape([target.key[p] for p in picks], f"{before}{action} WHERE (\n", leads, row_end, " OR\n", tail)
        return self._sink(shape, self.max_keys, partial(self.single_row, shape), picks)

    def _sink(
        self, shape: Shape, max_rows: int, long_row: Callable[[LongRow], str], picks: Sequence[int] = ()
    ) -> AbstractContextManager[BlockSink]:
        """`picks` says which of a row's values each of the shape's columns takes, if one is taken twice."""
        from etl_feed.engine.formats.sql.packer import Packer  # Arrow is slow to load, and checks need none

        packer = cache(partial(Packer, self, shape, max_rows, long_row))  # most tables have no change

        def write(block: bytes) -> None:
            if len(set(picks)) < len(picks):
                rows = (line.split(b"\t") for line in block.split(b"\n")[:-1])
                block = b"".join(b"\t".join([row[pick] for pick in picks]) + b"\n" for row in rows)
            for statement in packer().statements(block):
                self.put(statement)

        return nullcontext(write)
