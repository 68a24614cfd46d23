"""What every SQL script has: a header, the check of its position, DDL, one transaction, and the count of rows."""

import hashlib
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import ClassVar, Generic, TypeVar

from etl_feed.engine.formats.base import Output, Pointers, Writer
from etl_feed.engine.formats.sql.position import DIFFERENCE, POSITION, Bookkeeper, Notice, Number, counted, differs
from etl_feed.engine.formats.typed import TypedFormat
from etl_feed.engine.model.columns import Column, Target
from etl_feed.engine.model.turn import Turn

FormatT = TypeVar("FormatT", bound=TypedFormat)

LONGEST_WAIT = 86_400  # seconds for a lock, where the database would soon give up


def digest(text: str) -> str:
    """A short stand-in for a name."""
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def in_utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}"


def folded_up(name: str) -> str:
    """The name that standard SQL would make of it without quotes, if it is in plain lower case."""
    return name.upper() if re.fullmatch("[a-z][a-z0-9_]*", name) else name


class ScriptWriter(Writer, Generic[FormatT]):
    quotes: ClassVar[tuple[str, str]] = ('"', '"')
    ddl_commits: ClassVar[bool] = True  # if so, it comes before the transaction
    count_rows: ClassVar[str] = "count(*)"
    keeping_apart: ClassVar[str] = "Ask the sender for a target_schema for each tenant, and then for everything again."
    # Where a client cannot leave a script early: the condition that is false once the script is to be skipped.
    due_flag: ClassVar[str | None] = None

    def __init__(self, dialect: FormatT, output: Output) -> None:
        self.dialect = dialect
        self.output = output
        self.delimiter = dialect.options.sql_end_delimiter
        self.schema = dialect.options.receiver_schema
        self.targets: Sequence[Target] = ()
        self.books: Bookkeeper | None = None
        self.due: str | None = None
        self._parts = 1

    @abstractmethod
    def command(self) -> str:
        """How a tenant loads the file."""

    @abstractmethod
    def settings(self) -> Iterable[str]:
        """What comes first: the client's settings and the session's."""

    @abstractmethod
    def start_transaction(self) -> Iterable[str]: ...

    @abstractmethod
    def create_table(self, target: Target) -> str:
        """Needs no right to create one, where the table is already there."""

    def create_schema(self, schema: str) -> str:
        return ""  # it is a user, or comes with its first table

    @abstractmethod
    def add_column(self, target: Target, column: Column) -> str:
        """Harmless where the column is already there."""

    @abstractmethod
    def widen_column(self, target: Target, column: Column) -> str: ...

    @abstractmethod
    def moment(self, time: datetime) -> str:
        """A literal for the position's time."""

    @abstractmethod
    def say(self, notice: Notice) -> str:
        """Print it if it holds."""

    @abstractmethod
    def refuse(self, notice: Notice) -> str:
        """If it holds, print it and fail."""

    @abstractmethod
    def skip(self, notice: Notice) -> str:
        """If it holds, print it, and let the rest of the script change nothing."""

    def lock(self, positions: str) -> str:
        """A second load waits here, before it has read anything, and then sees what the first has left.

        The whole table is locked, since a tenant's first file has no row in it yet.
        """
        return self.step_of(f"LOCK TABLE {positions} IN EXCLUSIVE MODE")

    def commit(self) -> str:
        return self.statement("COMMIT")

    def begin(self, targets: Sequence[Target], title: str, turn: Turn | None = None) -> None:
        # Some clients act on $(x), &x, quotes and a closing delimiter even in a comment.
        self.title = re.sub(r"[^\w ,.:()\[\]+=-]", "?", title, flags=re.ASCII)
        self.targets = targets
        if turn:
            self.books, self.due = Bookkeeper(self, turn), self.due_flag
        self.write(f"-- {self.title}.\n-- Load with: {self.command()}\n", *self.settings(), *self._opening())

    def clear(self, target: Target) -> None:
        if self.books and not target.shared:
            self.write(self.refuse(self.books.would_empty_another(target)))
        self.write(self.change(f"DELETE FROM {self.table(target.name)}" + (f" WHERE {self.due}" if self.due else "")))

    def end(self, totals: Mapping[str, int] | None = None) -> None:
        books = self.books
        if books:
            self.write(self.change(books.forget_differences()))
        for table, total in (totals or {}).items():
            if books:
                self.write(self.change(books.record_difference(table, total)), self.say(books.difference(table, total)))
            else:
                self.write(self.say(differs(self, table, total, counted(self, table), f"n <> {total}")))
        # Last, so that a script that is cut short has not moved the position, even if someone commits it.
        self.write(self.step_of(books.move()) if books else "", self.commit())

    def _opening(self) -> Iterator[str]:
        books = self.books
        if not self.ddl_commits:
            yield from self.start_transaction()
        if self.schema and (books or self.dialect.options.create_tables):
            yield self.create_schema(self.schema)
        if books:
            yield from map(self.create_table, (POSITION, DIFFERENCE))
        if self.ddl_commits:
            if books:  # a file that may not load must not alter tables either
                yield from map(self.refuse, [books.foreign(), *books.early()])
                yield self.skip(books.old())
            yield from self._ddl()
            yield from self.start_transaction()
        if books:
            yield self.lock(self.table(POSITION.name))
            yield self.refuse(books.foreign())
            yield self.change(books.register())
            yield from map(self.refuse, books.early())
            yield self.skip(books.old())
        if not self.ddl_commits:
            yield from self._ddl()

    def _ddl(self) -> Iterator[str]:
        for target in self.targets:
            if self.dialect.options.create_tables:
                yield self.create_table(target)
            for column in target.columns:
                if column.name in target.added:
                    yield self.add_column(target, column)
                if column.name in target.widened:
                    yield self.widen_column(target, column)

    def table_body(self, target: Target) -> str:
        parts = [self.definition(column) for column in target.columns]
        if target.key:
            parts.append(f"{self.primary_key(target)} ({self.names(target.key)})")
        return "(\n  " + ",\n  ".join(parts) + "\n)"

    def primary_key(self, target: Target) -> str:
        return "PRIMARY KEY"

    def definition(self, column: Column) -> str:
        return f"{self.name(column.name)} {self.dialect.receiver_type(column)}{' NOT NULL' if column.is_key else ''}"

    def name(self, name: str) -> str:
        opening, closing = self.quotes
        return opening + name.replace(closing, closing * 2) + closing

    def table(self, name: str) -> str:
        return f"{self.name(self.schema)}.{self.name(name)}" if self.schema else self.name(name)

    def text(self, text: str) -> str:
        """A literal for our own words, ids, and names that the dialect has accepted."""
        return quoted(text)

    def sentence(self, *parts: str | Number) -> str:
        return " || ".join(part.sql if isinstance(part, Number) else self.text(part) for part in parts)

    def if_due(self, condition: str) -> str:
        return f"{condition} AND {self.due}" if self.due else condition

    def listed(self, parts: Iterable[str], between: str = ", ") -> str:
        return between.join(parts)

    def names(self, columns: Iterable[Column], prefix: str = "") -> str:
        return self.listed(prefix + self.name(column.name) for column in columns)

    def detachments(self, pointers: Pointers, prefix: str = "") -> str:
        values = {name: prefix + self.name(own) if own else "NULL" for name, own in pointers.items()}
        return self.listed(f"{self.name(name)} = {value}" for name, value in values.items())

    def ending(self) -> str:
        return ";\n" if self.delimiter == ";" else f"\n{self.delimiter}\n"

    def statement(self, sql: str) -> str:
        return sql + self.ending()

    def step_of(self, sql: str) -> str:
        """A statement of the transaction."""
        return self.statement(sql)

    def change(self, sql: str) -> str:
        """The same, for one that may find no row."""
        return self.step_of(sql)

    def write(self, *text: str) -> None:
        self.put("".join(text).encode())

    def put(self, whole: bytes) -> None:
        """Write whole statements, before which the script may go on in its next part."""
        if whole and not self.output.has_room(len(whole)):
            self._parts += 1
            ending, start = self.seam(f"etl_feed_{digest(self.title)}_part_{self._parts}")
            self.output.write(ending.encode())
            self.output.next_part()
            self.output.write(
                f"-- Part {self._parts}. Join all parts in order, and load them as one.\n{start}".encode()
            )
        self.output.write(whole)

    def seam(self, name: str) -> tuple[str, str]:
        """How a part ends and the next starts: with a savepoint, which that one finds only if it comes right after."""
        return self.statement(f"SAVEPOINT {name}"), self.statement(f"RELEASE SAVEPOINT {name}")
