"""Db2 11.5 and later for Linux, Unix and Windows, in a UTF-8 database, loaded by the command line processor.

A timestamptz is stored as UTC, and a time of day as text, since TIME has no fraction. A name in plain lower case is
written in upper case, so that it needs no quotes at the receiver. Wide tables and keys need pages larger than 4 KB.
Closing the connection commits, so the tenant must run `db2 rollback` after the script, whole or not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from etl_feed.engine.formats.base import Output, Writer
from etl_feed.engine.formats.column_types import Binary, Floating, Moment, Text, Unit, large_binary, large_text
from etl_feed.engine.formats.sql.dialect import NOT_PRINTABLE_ASCII, USUAL_MAPPING, Dialect, Forms
from etl_feed.engine.formats.sql.literals import SAFE_ASCII, Escaping, unicode_escapes
from etl_feed.engine.formats.sql.position import Notice
from etl_feed.engine.formats.sql.script import folded_up, quoted
from etl_feed.engine.formats.sql.shapes import LongRow, Shape
from etl_feed.engine.formats.sql.statements import StatementWriter
from etl_feed.engine.formats.type_names import INTEGER_TYPES, TypeTable, decimal_types
from etl_feed.engine.model.columns import Column, Kind, Target
from etl_feed.engine.model.errors import PermanentError

_MAX_STATEMENT_BYTES = 2_000_000
_PIECES_PER_UPDATE = 30


class Db2(Dialect):
    name = "db2"
    types: ClassVar[TypeTable] = {
        **INTEGER_TYPES,
        **decimal_types(31, 30),
        "real": Floating(4),
        **dict.fromkeys(["double", "double precision"], Floating(holds_subnormal=False)),
        **dict.fromkeys(["varchar(32672)", "char(255)"], partial(Text, unit=Unit.UTF8)),
        "vargraphic(16336)": partial(Text, unit=Unit.UTF16),
        "clob": large_text(max_bytes=1 << 20),
        "clob(2047m)": lambda megabytes: large_text(max_bytes=megabytes << 20),
        "varbinary(32672)": Binary,
        "blob": large_binary(1 << 20),
        "blob(2047m)": lambda megabytes: large_binary(megabytes << 20),
        "date": Moment(Kind.DATE),
        "time": Moment(Kind.TIME, 0),
        "timestamp": Moment(Kind.TIMESTAMP),
        "timestamp(12)": partial(Moment, Kind.TIMESTAMP),
    }
    mapping: ClassVar[Mapping[Kind, str]] = {
        **USUAL_MAPPING,
        Kind.BOOLEAN: "smallint",
        **dict.fromkeys([Kind.REAL, Kind.DOUBLE], "double"),
        Kind.BYTES: "blob(32m)",
        Kind.TIME: "varchar(15)",
        **dict.fromkeys([Kind.TIMESTAMP, Kind.TIMESTAMPTZ], "timestamp(6)"),
    }
    max_digits = 31
    short_text = "varchar({})"
    short_text_unit = Unit.UTF8
    max_short_text = 4000
    long_text = "clob(32m)"

    forms: ClassVar[Forms] = {
        Kind.DECIMAL: ("%s", "smallint"),
        Kind.DOUBLE: ("CAST(%s AS double)", "double"),
        Kind.TEXT: ("'%s'", "varchar(1)"),
        Kind.BYTES: ("BX'%s'", "varbinary(1)"),
        Kind.DATE: ("DATE '%s'", "date"),
        Kind.TIME: ("TIME '%s'", "time"),
        Kind.TIMESTAMP: ("TIMESTAMP '%s'", "timestamp"),
    }
    escaping = Escaping(SAFE_ASCII, b"U&'%s'", unicode_escapes)

    max_name_bytes = 128
    unusable_in_names = NOT_PRINTABLE_ASCII + "| $"
    max_columns = 1012
    max_key_columns = 64
    max_key_bytes = 8192  # with 32 KB pages
    max_row_bytes = 1_048_319

    def decimal_type(self, column: Column) -> str:
        """The zero before the point counts among a constant's 31 digits."""
        return super().decimal_type(column).replace("(31,31)", "(31,30)")

    def writer(self, output: Output) -> Writer:
        return Db2Writer(self, output)


class Db2Writer(StatementWriter):
    """The client exits with 1 or 2 after a statement that finds no row or warns, so none does outside a block.

    It ends a statement at any line that ends in the delimiter, so no line inside a block ends in a semicolon.
    """

    count_rows = "count_big(*)"
    same_bytes = "HEX(RTRIM(VARCHAR({}))) = HEX(RTRIM(VARCHAR({})))"
    respells_keys = False
    max_rows = 200
    max_line = 30_000
    max_literal = 16_000
    cuts_literals = True

    def command(self) -> str:
        terminator = "-t" if self.delimiter == ";" else f'-td"{self.delimiter}"'
        return f"db2 +c -s {terminator} -f FILE (then always run db2 rollback, before the connection closes)"

    def settings(self) -> list[str]:
        # No autocommit, stop at an error, and keep the blanks inside quotes.
        return [self.statement("UPDATE COMMAND OPTIONS USING c OFF s ON q ON")]

    def start_transaction(self) -> list[str]:
        return [self.statement("COMMIT")]

    def around_change(self) -> tuple[str, str]:
        return "BEGIN DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END; ", "; END"

    def say(self, notice: Notice) -> str:
        return self.statement(f"SELECT coalesce(max(etl_feed), 'OK') AS etl_feed FROM ({notice.query}) notice")

    def seam(self, name: str) -> tuple[str, str]:
        ending, start = f"SAVEPOINT {name} ON ROLLBACK RETAIN CURSORS", f"ROLLBACK TO SAVEPOINT {name}"
        return self.statement(ending), "".join([*self.settings(), self.statement(start)])

    def refuse(self, notice: Notice) -> str:
        return self._stop(notice, "75001", "The file is refused, for the reason above.")

    def skip(self, notice: Notice) -> str:
        """Only an error can end a script early, and the client then exits with 4."""
        return self._stop(notice, "75002", "The file is skipped. Nothing has changed.")

    def create_table(self, target: Target) -> str:
        present = f"syscat.tables WHERE tabschema = {self._owner} AND tabname = {quoted(folded_up(target.name))}"
        first, *lines = map(quoted, f"CREATE TABLE {self.table(target.name)} {self.table_body(target)}".split("\n"))
        create = "\n|| ".join([f"CLOB({first})", *lines])
        return self._if(f"NOT EXISTS (SELECT 1 FROM {present})", f"EXECUTE IMMEDIATE {create}")

    def enforces(self, parent: str, children: Sequence[str]) -> str:
        tables = ", ".join(quoted(folded_up(name)) for name in children)
        return (
            f"EXISTS (SELECT 1 FROM syscat.references WHERE reftabschema = {self._owner}"
            f" AND reftabname = {quoted(folded_up(parent))} AND tabname IN ({tables}))"
        )

    @property
    def _owner(self) -> str:
        return quoted(folded_up(self.schema)) if self.schema else "CURRENT SCHEMA"

    def _stop(self, notice: Notice, state: str, text: str) -> str:
        """The client shows only 70 bytes of an error's text."""
        return self.say(notice) + self._if(notice.holds, f"SIGNAL SQLSTATE '{state}' SET MESSAGE_TEXT = {quoted(text)}")

    def _if(self, condition: str, action: str) -> str:
        return self.statement(f"BEGIN IF {condition} THEN {action}; END IF; END")

    def name(self, name: str) -> str:
        return super().name(folded_up(name))

    def add_column(self, target: Target, column: Column) -> str:
        alter = f"ALTER TABLE {self.table(target.name)} ADD COLUMN {self.definition(column)}"
        ignore_duplicate = "DECLARE CONTINUE HANDLER FOR SQLSTATE '42711' BEGIN END"
        return self.statement(f"BEGIN {ignore_duplicate}; EXECUTE IMMEDIATE {quoted(alter)}; END")

    def widen_column(self, target: Target, column: Column) -> str:
        table, new_type = self.table(target.name), self.dialect.receiver_type(column)
        alter = self.statement(f"ALTER TABLE {table} ALTER COLUMN {self.name(column.name)} SET DATA TYPE {new_type}")
        # Until then, a table with a changed type takes no rows.
        return alter + self.statement(f"CALL SYSPROC.ADMIN_CMD({quoted(f'REORG TABLE {table}')})")

    def upsert(self, target: Target) -> Shape:
        shape = self.merge_values(target)
        if len(target.key) < len(target.columns):
            return shape
        before, after = self.around_change()  # with nothing to update, it may change no row
        return replace(shape, head=before + shape.head, tail=shape.tail + after)

    def concatenate(self, column: Column, pieces: list[str]) -> str:
        receiver = self.dialect.column_type(column)
        if isinstance(receiver, Text | Binary) and not column.is_key:
            lob = "blob" if column.kind is Kind.BYTES else "clob"
            pieces = [f"CAST({piece} AS {lob}(16k))" for piece in pieces]
        return "\n|| ".join(pieces)

    def long_row(self, target: Target, shape: Shape, row: LongRow) -> str:
        """A row too long for one statement goes in with the start of each value, and updates append the rest."""
        if row.size() + 30 * sum(map(len, row.values)) < _MAX_STATEMENT_BYTES - len(shape.tail) * 2:
            return self.single_row(shape, row)
        if not target.key:
            raise PermanentError(
                f"a row of {target.name!r} is too long for one db2 statement, and without a key it cannot be sent "
                "in parts; give the table a key, or exclude its long columns"
            )
        values = list(zip(target.columns, row.values, strict=True))
        this_row = " AND ".join(f"{self.name(c.name)} = {' || '.join(pieces)}" for c, pieces in values if c.is_key)
        statements = [self.single_row(shape, LongRow([pieces if c.is_key else pieces[:1] for c, pieces in values]))]
        for column, pieces in values:
            name = self.name(column.name)
            for start in range(1, 0 if column.is_key else len(pieces), _PIECES_PER_UPDATE):
                more = self.concatenate(column, pieces[start : start + _PIECES_PER_UPDATE])
                update = f"UPDATE {self.table(target.name)} SET {name} = {name}\n|| {more}\nWHERE ({this_row})"
                statements.append(self.statement(update))
        return "".join(statements)


FORMAT = Db2
