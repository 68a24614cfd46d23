"""SQLite 3.24 and later, in a UTF-8 database, loaded by the sqlite3 shell.

Decimals are stored as text, since SQLite would round them to doubles. Dates and times are ISO text. SQLite may misread
a double by its last bit. It has no ADD COLUMN IF NOT EXISTS, so a script that adds a column passes the statement
through a file, `etl_feed_*.tmp`, which it leaves empty in the working directory.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from etl_feed.engine.formats.base import Output, Writer
from etl_feed.engine.formats.column_types import MAX_VALUE_BYTES, Binary, Floating, Moment, Text, integer
from etl_feed.engine.formats.sql.dialect import CONTROL_CHARACTERS, Dialect
from etl_feed.engine.formats.sql.literals import SAFE_UTF8, Escaping, utf8_hex
from etl_feed.engine.formats.sql.script import digest, quoted
from etl_feed.engine.formats.sql.statements import Shape, StatementWriter
from etl_feed.engine.formats.type_names import TypeTable, decimal_types
from etl_feed.engine.model.columns import INTEGER_KINDS, Column, Kind, Target


class Sqlite(Dialect):
    name = "sqlite"
    types: ClassVar[TypeTable] = {
        "boolean": integer(1, signed=False),
        "smallint": integer(16),
        "int": integer(32),
        **dict.fromkeys(["integer", "bigint"], integer(64)),
        **decimal_types(15),  # stored as doubles, which keep 15 digits
        **dict.fromkeys(["real", "double", "double precision"], Floating()),
        "text": Text(max_bytes=MAX_VALUE_BYTES),
        **dict.fromkeys(["varchar(1000000)", "nvarchar(1000000)", "char(1000000)"], Text),
        "blob": Binary(MAX_VALUE_BYTES),
        "date": Moment(Kind.DATE),
        "time": Moment(Kind.TIME),
        **dict.fromkeys(["datetime", "timestamp"], Moment(Kind.TIMESTAMP)),
        "timestamptz": Moment(Kind.TIMESTAMPTZ),
    }
    mapping: ClassVar[Mapping[Kind, str]] = {
        Kind.BOOLEAN: "boolean",
        **dict.fromkeys(INTEGER_KINDS, "integer"),
        **dict.fromkeys([Kind.REAL, Kind.DOUBLE], "real"),
        Kind.BYTES: "blob",
        Kind.DATE: "date",
        Kind.TIME: "time",
        Kind.TIMESTAMP: "timestamp",
        Kind.TIMESTAMPTZ: "timestamptz",
    }
    ignores_trailing_blanks = False

    escaping = Escaping(SAFE_UTF8, b"CAST(X'%s' AS TEXT)", utf8_hex)

    unusable_in_names = CONTROL_CHARACTERS
    unusable_table_names = "(?i)^sqlite_"
    max_columns = 2000

    def default_type(self, column: Column) -> str:
        return self.mapping.get(column.kind, "text")

    def writer(self, output: Output, resume: Mapping[str, Any] | None = None) -> Writer:
        return SqliteWriter(self, output, resume)


class SqliteWriter(StatementWriter):
    def command(self) -> str:
        return "sqlite3 DATABASE < FILE"

    def opening(self, targets: Sequence[Target]) -> Iterator[str]:
        yield ".bail on\n"
        yield self.statement("BEGIN IMMEDIATE")
        yield self.statement("PRAGMA defer_foreign_keys = ON")
        yield from self.ddl(targets)

    def add_column(self, target: Target, column: Column) -> str:
        scratch = f"etl_feed_{digest(self.title)}.tmp"
        alter = f"ALTER TABLE {self.name(target.name)} ADD COLUMN {self.definition(column)};"
        present = f"SELECT 1 FROM pragma_table_info({quoted(target.name)}) WHERE name = {quoted(column.name)}"
        return (
            f".mode list\n.headers off\n.once {scratch}\n"
            + self.statement(f"SELECT {quoted(alter)} WHERE NOT EXISTS ({present} COLLATE NOCASE)")
            + f".read {scratch}\n.once {scratch}\n"
            + self.statement("SELECT 1 WHERE 0")
        )

    def widen_column(self, target: Target, column: Column) -> str:
        return ""  # SQLite enforces no width

    def upsert(self, target: Target) -> Shape:
        changes = self.changes(target, "{0} = excluded.{0}")
        action = f"UPDATE SET {changes}" if changes else "NOTHING"
        # Under another name, a table called "excluded" would not hide the new row.
        head = f"INSERT INTO {self.name(target.name)} AS t ({self.names(target.columns)}) VALUES\n"
        return replace(self.insert(target), head=head, tail=f"\nON CONFLICT ({self.names(target.key)}) DO {action}")


FORMAT = Sqlite
