"""MySQL 8 and MariaDB 10.5 and later, with InnoDB tables, loaded by their client from standard input.

A timestamptz is stored as UTC. A value may have 7 MB, so that it fits the usual 16 MB packet in hex; a row with several
that large needs a higher max_allowed_packet. Any unique index at the receiver, not only the key, makes a row an update.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from etl_feed.engine.formats.base import BlockSink, Output, Pointers, Writer
from etl_feed.engine.formats.column_types import (
    Binary,
    Floating,
    Moment,
    Native,
    Text,
    Unit,
    decimal_digits,
    integer,
    large_binary,
    large_text,
)
from etl_feed.engine.formats.sql.dialect import CONTROL_CHARACTERS, USUAL_MAPPING, Dialect
from etl_feed.engine.formats.sql.literals import SAFE_UTF8, Escaping, utf8_hex
from etl_feed.engine.formats.sql.script import quoted
from etl_feed.engine.formats.sql.statements import Shape, StatementWriter
from etl_feed.engine.formats.type_names import TypeTable, decimal_types
from etl_feed.engine.model.columns import Column, Kind, Target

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
        "json": Native(Kind.JSON),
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

    def writer(self, output: Output, resume: Mapping[str, Any] | None = None) -> Writer:
        return MySqlWriter(self, output, resume)


class MySqlWriter(StatementWriter):
    quotes = ("`", "`")
    _points_to_itself: str | None = None  # a table whose rows `detach` has left so

    def command(self) -> str:
        return "mysql --default-character-set=utf8mb4 DATABASE < FILE (not with source, which goes on after an error)"

    def opening(self, targets: Sequence[Target]) -> Iterator[str]:
        if self.delimiter != ";":
            yield f"DELIMITER {self.delimiter}\n"
        yield self.statement("SET NAMES utf8mb4")
        yield self.statement(
            "SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'"
        )
        yield from self.ddl(targets)  # before the transaction, since DDL commits
        # Where a client goes on after losing its transaction, this keeps later rows from committing one by one.
        yield self.statement("SET autocommit = 0")
        yield self.statement("START TRANSACTION")

    def create_table(self, target: Target) -> str:
        return self.statement(
            f"CREATE TABLE IF NOT EXISTS {self.name(target.name)} {self.table_body(target)} ENGINE = InnoDB"
        )

    def definition(self, column: Column) -> str:
        is_text = isinstance(self.dialect.column_type(column), Text)
        collation = " CHARACTER SET utf8mb4 COLLATE utf8mb4_bin" if is_text else ""
        nullable = "NOT NULL" if column.is_key else "NULL"
        return f"{self.name(column.name)} {self.dialect.receiver_type(column)}{collation} {nullable}"

    def add_column(self, target: Target, column: Column) -> str:
        present = (
            "SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()"
            f" AND table_name = {quoted(target.name)} AND column_name = {quoted(column.name)}"
        )
        alter = f"ALTER TABLE {self.name(target.name)} ADD COLUMN {self.definition(column)}"
        return self._execute(f"IF(EXISTS ({present}), 'DO 0', {quoted(alter)})")

    def widen_column(self, target: Target, column: Column) -> str:
        return self._execute(quoted(f"ALTER TABLE {self.name(target.name)} MODIFY COLUMN {self.definition(column)}"))

    def upsert(self, target: Target) -> Shape:
        changes = self.changes(target, "{0} = VALUES({0})") or "{0} = {0}".format(self.name(target.key[0].name))
        return replace(self.insert(target), tail=f"\nON DUPLICATE KEY UPDATE {changes}")

    def detach(self, target: Target, pointers: Pointers) -> AbstractContextManager[BlockSink]:
        self._points_to_itself = target.name if any(pointers.values()) else None
        return super().detach(target, pointers)

    @contextmanager
    def deletes(self, target: Target) -> Iterator[BlockSink]:
        unchecked = target.name == self._points_to_itself  # InnoDB deletes no row that points to itself
        if unchecked:
            self.write(self.statement("SET @etl_feed = @@foreign_key_checks, foreign_key_checks = 0"))
        with super().deletes(target) as sink:
            yield sink
        if unchecked:
            self.write(self.statement("SET foreign_key_checks = @etl_feed"))

    def _execute(self, sql: str) -> str:
        """The client runs a statement that is cut short, and `MODIFY c decimal` without its digits would round."""
        steps = [f"SET @etl_feed = {sql}", "PREPARE etl_feed FROM @etl_feed", "EXECUTE etl_feed"]
        return "".join(map(self.statement, steps))


FORMAT = MySql
