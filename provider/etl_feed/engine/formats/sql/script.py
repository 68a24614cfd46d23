"""What every SQL script has: a header, DDL, and one transaction."""

import hashlib
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from etl_feed.engine.formats.base import Output, Pointers, Writer
from etl_feed.engine.formats.typed import TypedFormat
from etl_feed.engine.model.columns import Column, Target

FormatT = TypeVar("FormatT", bound=TypedFormat)


def digest(text: str) -> str:
    """A short stand-in for a name, which is the same in a resumed file."""
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def folded_up(name: str) -> str:
    """The name that standard SQL would make of it without quotes, if it is in plain lower case."""
    return name.upper() if re.fullmatch("[a-z][a-z0-9_]*", name) else name


class ScriptWriter(Writer, Generic[FormatT]):
    quotes: ClassVar[tuple[str, str]] = ('"', '"')

    def __init__(self, dialect: FormatT, output: Output, resume: Mapping[str, Any] | None) -> None:
        self.dialect = dialect
        self.output = output
        self.delimiter = dialect.feed.sql_end_delimiter
        self.step: int = resume["step"] if resume else 0  # counts batches, for the dialects that must

    @abstractmethod
    def command(self) -> str:
        """How a tenant loads the file."""

    @abstractmethod
    def opening(self, targets: Sequence[Target]) -> Iterable[str]:
        """Client settings, `ddl` and the start of the transaction, in the order that the dialect needs."""

    @abstractmethod
    def add_column(self, target: Target, column: Column) -> str:
        """Harmless where the column is already there."""

    @abstractmethod
    def widen_column(self, target: Target, column: Column) -> str: ...

    def create_table(self, target: Target) -> str:
        return self.statement(f"CREATE TABLE IF NOT EXISTS {self.name(target.name)} {self.table_body(target)}")

    def begin(self, targets: Sequence[Target], title: str) -> None:
        # Some clients act on $(x), &x, quotes and a closing delimiter even in a comment.
        self.title = re.sub(r"[^\w ,.:()\[\]+=-]", "?", title, flags=re.ASCII)
        self.write(f"-- {self.title}.\n-- Load with: {self.command()}\n", *self.opening(targets))

    def clear(self, target: Target) -> None:
        self.write(self.statement(f"DELETE FROM {self.name(target.name)}"))

    def end(self) -> None:
        self.write(self.statement("COMMIT"))

    def checkpoint(self) -> dict[str, Any]:
        return {"step": self.step}

    def ddl(self, targets: Sequence[Target]) -> Iterator[str]:
        for target in targets:
            if self.dialect.feed.create_tables:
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

    def listed(self, parts: Iterable[str], between: str = ", ") -> str:
        return between.join(parts)

    def names(self, columns: Iterable[Column], prefix: str = "") -> str:
        return self.listed(prefix + self.name(column.name) for column in columns)

    def same_key(self, target: Target, table: str = "t", rows: str = "s") -> str:
        """Matches a row of the receiver's table with one of the file's rows."""
        return self.listed((f"{table}.{self.name(c.name)} = {rows}.{self.name(c.name)}" for c in target.key), " AND ")

    def detachments(self, pointers: Pointers, prefix: str = "") -> str:
        values = {name: prefix + self.name(own) if own else "NULL" for name, own in pointers.items()}
        return self.listed(f"{self.name(name)} = {value}" for name, value in values.items())

    def ending(self) -> str:
        return ";\n" if self.delimiter == ";" else f"\n{self.delimiter}\n"

    def statement(self, sql: str) -> str:
        return sql + self.ending()

    def write(self, *text: str) -> None:
        self.output.write("".join(text).encode())
