"""MySQL 8 and MariaDB 10.5 and later, with InnoDB tables, loaded by their client from standard input.

A timestamptz is stored as UTC. A value may have 7 MB, so that it fits the usual 16 MB packet in hex; a row with several
that large needs a higher max_allowed_packet.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import ClassVar

from etl_feed.engine.formats.base import BlockSink, Output, Pointers, Writer
from etl_feed.engine.formats.column_types import (
    Binary,
    Floating,
    Moment,
    ParsedJson,
    Text,
    Unit,
    decimal_digits,
    integer,
    large_binary,
    large_text,
)
from etl_feed.engine.formats.sql.dialect import CONTROL_CHARACTERS, USUAL_MAPPING, Dialect
from etl_feed.engine.formats.sql.literals import SAFE_UTF8, Escaping, utf8_hex
from etl_feed.engine.formats.sql.position import Notice, Number
from etl_feed.engine.formats.sql.script import LONGEST_WAIT, quoted
from etl_feed.engine.formats.sql.shapes import Shape
from etl_feed.engine.formats.sql.statements import StatementWriter
from etl_feed.engine.formats.type_names import TypeTable, decimal_types
from etl_feed.engine.model.columns import Column, Kind, Referrer, Target

_MAX_VALUE_BYTES = 7_000_000
_MAX_IN_PAGE_BYTES = 8000
_MAX_SCALE = 30
_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "integer": 32, "bigint": 64}
_EPOCH_DAYS = ("1970-01-02", "2038-01-18")


class MySql(Dialect):
    name = "mysql"
    types: ClassVar[TypeTable] = {
        "boolean": integer(8),
        **{name: integer(bits) for name, bits in _INTEGER_BITS.items()},
        **{f"{name} unsigned": integer(bits, signed=False) for name, bits in _INTEGER_BITS.items()},
        **decimal_types(65, _MAX_SCALE),
        "float": Floating(4),
        **dict.fromkeys(["double", "double precision"], Floating()),
        **dict.fromkeys(["varchar(16383)", "char(255)"], Text),
        "text": large_text(max_bytes=65_535),
        **dict.fromkeys(["mediumtext", "longtext"], large_text(max_bytes=_MAX_VALUE_BYTES)),
        "json": ParsedJson(),
        "varbinary(65532)": Binary,
        "blob": large_binary(65_535),
        **dict.fromkeys(["mediumblob", "longblob"], large_binary(_MAX_VALUE_BYTES)),
        "date": Moment(Kind.DATE),
        "time": Moment(Kind.TIME, 0),
        "time(6)": partial(Moment, Kind.TIME),
        "datetime": Moment(Kind.TIMESTAMP, 0),
        "datetime(6)": partial(Moment, Kind.TIMESTAMP),
        "timestamp": Moment(Kind.TIMESTAMP, 0, _EPOCH_DAYS),
        "timestamp(6)": partial(Moment, Kind.TIMESTAMP, days=_EPOCH_DAYS),
    }
    mapping: ClassVar[Mapping[Kind, str]] = {
        **USUAL_MAPPING,
        Kind.BOOLEAN: "boolean",
        **dict.fromkeys([Kind.REAL, Kind.DOUBLE], "double"),
        Kind.BYTES: "longblob",
        Kind.TIME: "time(6)",
        **dict.fromkeys([Kind.TIMESTAMP, Kind.TIMESTAMPTZ], "datetime(6)"),
    }
    max_digits = 65
    short_text = "varchar({})"
    short_text_unit = Unit.CHARACTER
    max_short_text = 768
    long_text = "longtext"

    escaping = Escaping(SAFE_UTF8, b"_utf8mb4 X'%s'", utf8_hex)

    max_name_bytes = 64
    unusable_in_names = CONTROL_CHARACTERS + r"|[\\\U00010000-\U0010ffff]| $"
    max_columns = 1017
    max_key_columns = 16
    max_key_bytes = 3072
    max_row_bytes = 65_000  # of 65,535, which also hold lengths and NULL flags

    def decimal_type(self, column: Column) -> str:
        precision, scale = decimal_digits(column) or (self.max_digits, _MAX_SCALE)
        kept = min(scale, _MAX_SCALE)
        return super().decimal_type(replace(column, precision=precision - scale + kept, scale=kept))

    def size_problems(self, target: Target, sizes: Mapping[Column, int]) -> Iterator[str]:
        yield from super().size_problems(target, sizes)
        # InnoDB can move a value out of the page only if it has over 40 bytes, and its column room for over 255.
        movable = {column for column, size in sizes.items() if size > 255 or not self.column_type(column).can_be_key}
        in_page = sum(41 if column in movable else size + 1 for column, size in sizes.items())
        if in_page > _MAX_IN_PAGE_BYTES:
            yield (
                f"a row may take {in_page:,} bytes of its page, and InnoDB allows {_MAX_IN_PAGE_BYTES:,}; "
                "declare some of its varchar columns as text in target_types, or leave some out with exclude"
            )

    def writer(self, output: Output) -> Writer:
        return MySqlWriter(self, output)


_SQL_MODE = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"


class MySqlWriter(StatementWriter):
    """A script has no IF, and cannot leave early. One that is skipped updates and deletes nothing, and rolls back."""

    quotes = ("`", "`")
    due_flag = "@etl_feed_due"
    same_bytes = "CONVERT({} USING utf8mb4) COLLATE utf8mb4_bin = {}"
    _points_to_itself: frozenset[str] = frozenset()  # the tables whose rows `detach` has left so
    _answers = 0

    def command(self) -> str:
        return "mysql --default-character-set=utf8mb4 DATABASE < FILE (not with source, which goes on after an error)"

    def settings(self) -> Iterator[str]:
        if self.delimiter != ";":
            yield f"DELIMITER {self.delimiter}\n"
        yield self.statement("SET NAMES utf8mb4")
        yield self.statement(f"SET time_zone = '+00:00', sql_mode = '{_SQL_MODE}'")
        if self.due:
            yield self.statement(f"SET {self.due} = 1, @etl_feed_checks = @@foreign_key_checks")
            yield self.statement(f"SET innodb_lock_wait_timeout = {LONGEST_WAIT}")
            yield self.statement("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def start_transaction(self) -> Iterator[str]:
        # Where a client goes on after losing its transaction, this keeps later rows from committing one by one.
        yield self.statement("SET autocommit = 0")
        yield self.statement("START TRANSACTION")

    def lock(self, positions: str) -> str:
        """LOCK TABLES would commit. Under REPEATABLE READ, this locks every row and the gaps between them."""
        return self.statement(f"UPDATE {positions} SET `sequence` = `sequence`")

    def commit(self) -> str:
        if not self.due:
            return super().commit()
        ending = ["ROLLBACK", "SET foreign_key_checks = @etl_feed_checks"]
        return self._execute_if("true", "COMMIT") + "".join(map(self.statement, ending))

    def sentence(self, *parts: str | Number) -> str:
        return f"concat({', '.join(part.sql if isinstance(part, Number) else self.text(part) for part in parts)})"

    def say(self, notice: Notice) -> str:
        return self.statement(f"{notice.query} AND {self.due or 'true'}")

    def refuse(self, notice: Notice) -> str:
        """SIGNAL cannot be conditional outside a routine. A setting's error quotes the value, up to its first comma."""
        return self._stop(notice) + self.statement("SET sql_mode = coalesce(replace(@etl_feed, ',', ''), @@sql_mode)")

    def skip(self, notice: Notice) -> str:
        return self._stop(notice) + self.statement(f"SET foreign_key_checks = IF({self.due}, @@foreign_key_checks, 0)")

    def _stop(self, notice: Notice) -> str:
        """It is read once, so that what is printed is what is done."""
        steps = [
            f"SET @etl_feed = (SELECT max({notice.text}) FROM {notice.source} WHERE {self.if_due(notice.condition)})",
            "SELECT @etl_feed AS etl_feed FROM dual WHERE @etl_feed IS NOT NULL",
            f"SET {self.due} = {self.due} AND @etl_feed IS NULL",
        ]
        return "".join(map(self.statement, steps))

    def create_schema(self, schema: str) -> str:
        absent = f"NOT EXISTS (SELECT 1 FROM information_schema.schemata WHERE schema_name = {quoted(schema)})"
        return self._execute_if(absent, f"CREATE DATABASE {self.name(schema)}")

    def create_table(self, target: Target) -> str:
        absent = f"NOT EXISTS (SELECT 1 FROM information_schema.tables WHERE {self._is_table(target.name)})"
        create = f"CREATE TABLE IF NOT EXISTS {self.table(target.name)} {self.table_body(target)} ENGINE = InnoDB"
        hint = Notice(self.text(f"Creating the table {target.name}, as create_tables asks."), "dual", absent)
        return self.say(hint) + self._execute_if(absent, create)

    def definition(self, column: Column) -> str:
        is_text = isinstance(self.dialect.column_type(column), Text)
        collation = " CHARACTER SET utf8mb4 COLLATE utf8mb4_bin" if is_text else ""
        nullable = "NOT NULL" if column.is_key else "NULL"
        return f"{self.name(column.name)} {self.dialect.receiver_type(column)}{collation} {nullable}"

    def add_column(self, target: Target, column: Column) -> str:
        present = (
            f"SELECT 1 FROM information_schema.columns WHERE {self._is_table(target.name)}"
            f" AND column_name = {quoted(column.name)}"
        )
        alter = f"ALTER TABLE {self.table(target.name)} ADD COLUMN {self.definition(column)}"
        return self._execute_if(f"NOT EXISTS ({present})", alter)

    def widen_column(self, target: Target, column: Column) -> str:
        alter = f"ALTER TABLE {self.table(target.name)} MODIFY COLUMN {self.definition(column)}"
        return self._execute_if("true", alter)

    def upsert(self, target: Target) -> Shape:
        """Any unique index makes a row an update. So the first assignment fails, by a cast, if it is another's row."""
        key = [self.name(column.name) for column in target.key]
        same_key = " AND ".join(f"{name} = VALUES({name})" for name in key)
        clash = self.sentence(
            f"A unique index of {target.name[:40]} takes the row ",
            Number(f"VALUES({key[0]})"),
            " for the row ",
            Number(key[0]),
        )
        guard = f"{key[0]} = IF({same_key} OR {self.due or 'true'} AND CAST({clash} AS SIGNED), {key[0]}, {key[0]})"
        changes = self.changes(
            target, f"{{0}} = IF({self.due}, VALUES({{0}}), {{0}})" if self.due else "{0} = VALUES({0})"
        )
        return replace(
            self.insert(target), tail=f"\nON DUPLICATE KEY UPDATE {', '.join(filter(None, [guard, changes]))}"
        )

    def enforces(self, parent: str, children: Sequence[str]) -> str:
        """The catalog is slow to read, so the answer is kept for all the statements that follow."""
        self._answers += 1
        keys = (
            f"SELECT 1 FROM information_schema.key_column_usage WHERE table_schema = {self._database}"
            f" AND referenced_table_name = {quoted(parent)} AND table_name IN ({', '.join(map(quoted, children))})"
        )
        self.write(self.statement(f"SET @etl_feed_{self._answers} = EXISTS ({keys})"))
        return f"@etl_feed_{self._answers}"

    def children(self, target: Target, referrer: Referrer, source: str | None = None) -> str:
        if referrer.table == target.name:  # a DELETE may read its own table only through a copy
            source = (
                f"(SELECT DISTINCT {self.names(child for child, _ in referrer.pairs)} FROM {self.table(target.name)})"
            )
        return super().children(target, referrer, source)

    def detach(self, target: Target, pointers: Pointers) -> AbstractContextManager[BlockSink]:
        if any(pointers.values()):
            self._points_to_itself |= {target.name}
        return super().detach(target, pointers)

    @contextmanager
    def deletes(self, target: Target) -> Iterator[BlockSink]:
        with self._unchecked(target.name in self._points_to_itself), super().deletes(target) as sink:
            yield sink

    def clear(self, target: Target) -> None:
        with self._unchecked(any(referrer.table == target.name for referrer in target.referrers)):
            super().clear(target)

    @contextmanager
    def _unchecked(self, wanted: bool) -> Iterator[None]:
        """InnoDB checks foreign keys row by row, and deletes no row that points to itself."""
        if wanted:
            self.write(self.statement("SET @etl_feed_checked = @@foreign_key_checks, foreign_key_checks = 0"))
        yield
        if wanted:
            self.write(self.statement("SET foreign_key_checks = @etl_feed_checked"))

    @property
    def _database(self) -> str:
        return quoted(self.schema) if self.schema else "DATABASE()"

    def _is_table(self, name: str) -> str:
        return f"table_schema = {self._database} AND table_name = {quoted(name)}"

    def _execute_if(self, condition: str, sql: str) -> str:
        """Also, the client runs a statement that is cut short, and `MODIFY c decimal` would round."""
        choice = f"SET @etl_feed = IF({self.if_due(condition)}, {quoted(sql)}, 'DO 0')"
        return "".join(map(self.statement, [choice, "PREPARE etl_feed FROM @etl_feed", "EXECUTE etl_feed"]))


FORMAT = MySql
