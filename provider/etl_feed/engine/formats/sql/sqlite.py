"""SQLite 3.24 and later, in a UTF-8 database, loaded by the sqlite3 shell.

Decimals are stored as text, since SQLite would round them to doubles. Dates and times are ISO text. SQLite may misread
a double by its last bit. It has no ADD COLUMN IF NOT EXISTS, so a script that adds a column passes the statement
through a file, `etl_feed_*.tmp`, which it leaves empty in the working directory.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from etl_feed.engine.formats.base import Output, Writer
from etl_feed.engine.formats.column_types import MAX_VALUE_BYTES, Binary, Floating, Moment, Text, integer
from etl_feed.engine.formats.sql.dialect import CONTROL_CHARACTERS, Dialect
from etl_feed.engine.formats.sql.literals import SAFE_UTF8, Escaping, utf8_hex
from etl_feed.engine.formats.sql.position import Notice
from etl_feed.engine.formats.sql.script import LONGEST_WAIT, digest, quoted
from etl_feed.engine.formats.sql.shapes import Shape
from etl_feed.engine.formats.sql.statements import StatementWriter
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
    unusable_table_names = "(?i)^(?:sqlite_|etl_feed_state$)"
    max_columns = 2000

    def default_type(self, column: Column) -> str:
        return self.mapping.get(column.kind, "text")

    def writer(self, output: Output) -> Writer:
        return SqliteWriter(self, output)


class SqliteWriter(StatementWriter):
    """The shell cannot leave a script early, so each statement asks whether the file is due."""

    ddl_commits = False
    due_flag = "(SELECT due FROM temp.etl_feed_state)"
    keeping_apart = "Use a database for each tenant, and ask the sender for everything again."
    same_bytes = "{} COLLATE BINARY = {}"

    def command(self) -> str:
        return "sqlite3 DATABASE < FILE"

    def settings(self) -> list[str]:
        return [f".bail on\n.timeout {LONGEST_WAIT * 1000}\n"]

    def start_transaction(self) -> Iterator[str]:
        yield self.statement("BEGIN IMMEDIATE")
        yield self.statement("PRAGMA defer_foreign_keys = ON")
        if self.due:
            refusal = 'CONSTRAINT "the file is refused, for the reason printed above" CHECK (due IS NOT NULL)'
            yield self.statement(f"CREATE TEMP TABLE etl_feed_state (due int {refusal})")
            yield self.statement("INSERT INTO temp.etl_feed_state VALUES (1)")

    def lock(self, positions: str) -> str:
        return ""  # BEGIN IMMEDIATE has locked the database

    def seam(self, name: str) -> tuple[str, str]:
        ending, start = super().seam(name)
        return ending, "".join([*self.settings(), start])

    def commit(self) -> str:
        return (self.statement("DROP TABLE temp.etl_feed_state") if self.due else "") + super().commit()

    def say(self, notice: Notice) -> str:
        return self.statement(f"{notice.query} AND {self.due or 1}")

    def refuse(self, notice: Notice) -> str:
        return self.say(notice) + self.statement(
            f"UPDATE temp.etl_feed_state SET due = NULL WHERE due AND {notice.holds}"
        )

    def skip(self, notice: Notice) -> str:
        return self.say(notice) + self.statement(f"UPDATE temp.etl_feed_state SET due = 0 WHERE {notice.holds}")

    def create_table(self, target: Target) -> str:
        return self.statement(f"CREATE TABLE IF NOT EXISTS {self.table(target.name)} {self.table_body(target)}")

    def add_column(self, target: Target, column: Column) -> str:
        scratch = f"etl_feed_{digest(self.title)}.tmp"
        alter = f"ALTER TABLE {self.table(target.name)} ADD COLUMN {self.definition(column)};"
        present = f"SELECT 1 FROM pragma_table_info({quoted(target.name)}) WHERE name = {quoted(column.name)}"
        return (
            f".mode list\n.headers off\n.once {scratch}\n"
            + self.statement(f"SELECT {quoted(alter)} WHERE " + self.if_due(f"NOT EXISTS ({present} COLLATE NOCASE)"))
            + f".read {scratch}\n.once {scratch}\n"
            + self.statement("SELECT 1 WHERE 0")
        )

    def widen_column(self, target: Target, column: Column) -> str:
        return ""  # SQLite enforces no width

    def insert(self, target: Target) -> Shape:
        # OR ABORT overrules a table's own ON CONFLICT REPLACE or IGNORE, which would lose a row.
        # Under another name, a table called "excluded" would not hide the new row.
        into = f"INSERT OR ABORT INTO {self.table(target.name)} AS t ({self.names(target.columns)})"
        if self.due:
            return Shape.of_lists(target.columns, f"{into} SELECT * FROM (VALUES\n", f"\n) WHERE {self.due}")
        return Shape.of_lists(target.columns, f"{into} VALUES\n")

    def upsert(self, target: Target) -> Shape:
        changes, shape = self.changes(target, "{0} = excluded.{0}"), self.insert(target)
        action = f"UPDATE SET {changes}" if changes else "NOTHING"
        return replace(shape, tail=f"{shape.tail}\nON CONFLICT ({self.names(target.key)}) DO {action}")

    def enforces(self, parent: str, children: Sequence[str]) -> str:
        return (
            "EXISTS (SELECT 1 FROM pragma_foreign_keys, sqlite_master m, pragma_foreign_key_list(m.name) k"
            f' WHERE foreign_keys AND k."table" = {quoted(parent)} COLLATE NOCASE'
            f" AND m.name COLLATE NOCASE IN ({', '.join(map(quoted, children))}))"
        )


FORMAT = Sqlite
