"""Oracle 12.2 and later, in an AL32UTF8 database, loaded by SQL*Plus.

Empty text and empty bytes become NULL. A time of day is text. A name in plain lower case is written in upper case,
so that it needs no quotes at the receiver. A script cannot change a VARCHAR2 column into a CLOB.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import ClassVar

from etl_feed.engine.formats.base import Check, Output, Writer
from etl_feed.engine.formats.column_types import (
    Binary,
    ColumnType,
    Exact,
    Floating,
    Moment,
    Text,
    Unit,
    decimal,
    large_binary,
    large_text,
)
from etl_feed.engine.formats.sql.dialect import (
    KEY_LENGTH,
    NOT_PRINTABLE_ASCII,
    Dialect,
    Forms,
    empty_key,
)
from etl_feed.engine.formats.sql.literals import SAFE_ASCII, Escaping, unicode_escapes
from etl_feed.engine.formats.sql.position import Notice
from etl_feed.engine.formats.sql.script import folded_up, quoted
from etl_feed.engine.formats.sql.shapes import LongRow, Shape
from etl_feed.engine.formats.sql.statements import StatementWriter
from etl_feed.engine.formats.type_names import TypeTable, decimal_types
from etl_feed.engine.model.columns import Column, Kind, Target


def _unistr_escapes(values: bytes) -> bytes:
    """UNISTR knows only UTF-16 units."""

    def surrogates(match: re.Match[bytes]) -> bytes:
        return b"\\" + chr(int(match[1], 16)).encode("utf-16-be").hex("\\", 2).encode()

    return re.sub(rb"\\\+(.{6})", surrogates, unicode_escapes(values))


class Oracle(Dialect):
    name = "oracle"
    types: ClassVar[TypeTable] = {
        "number": Exact(digits=38, size=22),
        **dict.fromkeys(["number(38)", "number(38,38)"], decimal),
        **decimal_types(38),
        **dict.fromkeys(["smallint", "int", "integer"], decimal(38)),
        "binary_float": Floating(4),
        "binary_double": Floating(),
        "varchar2(4000 char)": partial(Text, max_bytes=4000),
        **dict.fromkeys(["varchar2(4000)", "varchar2(4000 byte)", "varchar(4000)"], partial(Text, unit=Unit.UTF8)),
        "nvarchar2(2000)": partial(Text, unit=Unit.UTF16, max_bytes=4000),
        # Its padding would keep a key from matching.
        "char(2000)": partial(Text, unit=Unit.UTF8, can_be_key=False),
        **dict.fromkeys(["clob", "nclob"], large_text()),
        "raw(2000)": Binary,
        "blob": large_binary(),
        "date": Moment(Kind.TIMESTAMP, 0),
        "timestamp": Moment(Kind.TIMESTAMP),
        "timestamp(9)": partial(Moment, Kind.TIMESTAMP),
        # Oracle allows no primary key on these.
        "timestamp with time zone": Moment(Kind.TIMESTAMPTZ, can_be_key=False),
        "timestamp(9) with time zone": partial(Moment, Kind.TIMESTAMPTZ, can_be_key=False),
    }
    mapping: ClassVar[Mapping[Kind, str]] = {
        Kind.BOOLEAN: "number(1)",
        Kind.SMALLINT: "number(5)",
        Kind.INTEGER: "number(10)",
        Kind.BIGINT: "number(19)",
        **dict.fromkeys([Kind.REAL, Kind.DOUBLE], "binary_double"),
        Kind.BYTES: "blob",
        Kind.DATE: "date",
        Kind.TIME: "varchar2(15)",
        Kind.TIMESTAMP: "timestamp(6)",
        Kind.TIMESTAMPTZ: "timestamp(6) with time zone",
        Kind.UUID: "varchar2(36)",
    }
    short_text = "varchar2({} char)"
    short_text_unit = Unit.CHARACTER
    max_short_text = 1000
    long_text = "clob"
    key_bytes = f"raw({KEY_LENGTH})"
    ignores_trailing_blanks = False

    forms: ClassVar[Forms] = {
        Kind.DECIMAL: ("%s", "number"),
        Kind.DOUBLE: ("%sd", "binary_double"),
        Kind.TEXT: ("'%s'", "varchar2(1)"),
        Kind.BYTES: ("HEXTORAW('%s')", "raw(1)"),
        Kind.DATE: ("DATE '%s'", "date"),
        Kind.TIMESTAMP: ("TIMESTAMP '%s'", "timestamp"),
        Kind.TIMESTAMPTZ: ("TIMESTAMP '%s +00:00'", "timestamp with time zone"),
    }
    escaping = Escaping(SAFE_ASCII, b"TO_CHAR(UNISTR('%s'))", _unistr_escapes)

    max_name_bytes = 128
    unusable_in_names = NOT_PRINTABLE_ASCII + '|["&]|^(?i:rowid)$'
    max_columns = 1000
    max_key_columns = 32
    max_key_bytes = 6398  # with the usual 8 KB blocks

    def default_type(self, column: Column) -> str:
        if column.kind is Kind.TIMESTAMPTZ and column.is_key:
            return "timestamp(6)"
        return super().default_type(column)

    def decimal_type(self, column: Column) -> str:
        fits = column.precision is not None and column.precision <= self.max_digits
        return super().decimal_type(column).replace("decimal", "number") if fits else "number"

    def can_alter(self, column: Column, old: ColumnType, new: ColumnType) -> bool:
        return not (isinstance(new, Text | Binary) and new.large)

    def type_checks(self, column: Column, value: str) -> Iterator[Check]:
        yield from super().type_checks(column, value)
        yield from empty_key(column, value)
        if isinstance(self.column_type(column), Moment):
            skipped = f"{value} < '1582-10-15' AND {value} >= '1582-10-05'"
            yield Check(skipped, "out_of_range", "is among the ten days of October 1582 that are missing from")

    def writer(self, output: Output) -> Writer:
        return OracleWriter(self, output)


_STOP_AT_ERRORS = "WHENEVER SQLERROR EXIT FAILURE ROLLBACK\n"
_SETTINGS = f"""{_STOP_AT_ERRORS}WHENEVER OSERROR EXIT FAILURE ROLLBACK
SET DEFINE OFF
SET AUTOCOMMIT OFF
SET EXITCOMMIT OFF
SET FEEDBACK OFF
SET HEADING OFF
SET LINESIZE 1000
SET SQLTERMINATOR ON
"""


class OracleWriter(StatementWriter):
    """SQL*Plus reads lines of 2,499 characters, and promises commands of 500 lines of 80."""

    max_rows = 200
    max_statement = 36_000
    max_line = 1900
    max_literal = 1700
    cuts_literals = True
    same_bytes = "RAWTOHEX(TO_CHAR({})) = RAWTOHEX(TO_CHAR({}))"
    respells_keys = False  # MERGE may not write a column of its ON

    def command(self) -> str:
        return "sqlplus -L -S USER@DATABASE @FILE"

    def settings(self) -> list[str]:
        return [_SETTINGS]

    def start_transaction(self) -> list[str]:
        return []  # the first change does

    def seam(self, name: str) -> tuple[str, str]:
        return self.statement(f"SAVEPOINT {name}"), _STOP_AT_ERRORS + self.statement(f"ROLLBACK TO SAVEPOINT {name}")

    def commit(self) -> str:
        return super().commit() + "EXIT\n"

    def say(self, notice: Notice) -> str:
        return self.statement(notice.query)

    def refuse(self, notice: Notice) -> str:
        return _for_each(notice.query, "RAISE_APPLICATION_ERROR(-20000, etl_row.etl_feed)")

    def skip(self, notice: Notice) -> str:
        """Only an error can end a script early."""
        return f"WHENEVER SQLERROR EXIT SUCCESS ROLLBACK\n{self.refuse(notice)}{_STOP_AT_ERRORS}"

    def enforces(self, parent: str, children: Sequence[str]) -> str:
        from_child = self.listed((f"c.table_name = {quoted(folded_up(name))}" for name in children), " OR ")
        return (
            "EXISTS (SELECT 1 FROM all_constraints p JOIN all_constraints c"
            " ON c.r_owner = p.owner AND c.r_constraint_name = p.constraint_name"
            f"\nWHERE p.owner = {self._owner} AND p.table_name = {quoted(folded_up(parent))} AND ({from_child}))"
        )

    def name(self, name: str) -> str:
        return super().name(folded_up(name))

    def listed(self, parts: Iterable[str], between: str = ", ") -> str:
        lines = [""]
        for part in parts:
            if len(lines[-1]) + len(part) > 1000:
                lines.append("")
            lines[-1] += part + between
        return "\n".join(lines).removesuffix(between)

    def create_table(self, target: Target) -> str:
        present = (
            f"SELECT 1 FROM all_objects WHERE owner = {self._owner} AND object_name = {quoted(folded_up(target.name))}"
            " AND object_type IN ('TABLE', 'VIEW', 'SYNONYM')"
        )
        create = f"CREATE TABLE {self.table(target.name)} {self.table_body(target)}"
        return _for_each(f"SELECT 1 FROM dual WHERE NOT EXISTS ({present})", _immediately(create))

    def add_column(self, target: Target, column: Column) -> str:
        return self._unless(-1430, f"ALTER TABLE {self.table(target.name)} ADD ({self.definition(column)})")

    def widen_column(self, target: Target, column: Column) -> str:
        new_type = self.dialect.receiver_type(column)
        return self.statement(f"ALTER TABLE {self.table(target.name)} MODIFY ({self.name(column.name)} {new_type})")

    def upsert(self, target: Target) -> Shape:
        before, after = self._around_select(target)
        # A first branch with no rows names the columns, and makes text VARCHAR2, which is compared without padding.
        nulls = (f"{self.dialect.literals(c).null.decode()} {self.name(c.name)}" for c in target.columns)
        head = f"{before}SELECT {self.listed(nulls)} FROM dual WHERE 1 = 0 UNION ALL\n"
        return Shape.of_lists(target.columns, head, after, around=("SELECT ", " FROM dual"), between=" UNION ALL\n")

    def insert(self, target: Target) -> Shape:
        return self.upsert(target)

    def concatenate(self, column: Column, pieces: list[str]) -> str:
        if column.kind is Kind.BYTES:
            return "HEXTORAW(" + "\n|| ".join(piece.removeprefix("HEXTORAW(")[:-1] for piece in pieces) + ")"
        return "\n|| ".join(pieces)

    def long_row(self, target: Target, shape: Shape, row: LongRow) -> str:
        """An SQL expression holds 4,000 bytes at most, so PL/SQL builds each large object piece by piece."""
        variables, steps, values = {}, [], []
        for position, (column, pieces) in enumerate(zip(target.columns, row.values, strict=True)):
            receiver = self.dialect.column_type(column)
            if len(pieces) > 1 and isinstance(receiver, Text | Binary) and receiver.large:
                value = f"etl_feed_{position}"
                variables[value] = lob = "BLOB" if column.kind is Kind.BYTES else "CLOB"
                steps.append(f"DBMS_LOB.CREATETEMPORARY({value}, TRUE)")
                steps += (f"DBMS_LOB.APPEND({value}, TO_{lob}({piece}))" for piece in pieces)
            else:
                value = self.concatenate(column, pieces) if len(pieces) > 1 else pieces[0]
            values.append(f"{value} {self.name(column.name)}")
        if not variables:
            return self.single_row(shape, row)
        before, after = self._around_select(target)
        steps.append(before + "SELECT " + "\n,".join(values) + " FROM dual" + after)
        steps += (f"DBMS_LOB.FREETEMPORARY({name})" for name in variables)
        declarations = "".join(f"{name} {lob};\n" for name, lob in variables.items())
        return f"DECLARE\n{declarations}BEGIN\n" + "".join(f"{step};\n" for step in steps) + "END;\n/\n"

    @property
    def _owner(self) -> str:
        return quoted(folded_up(self.schema)) if self.schema else "SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')"

    def _around_select(self, target: Target) -> tuple[str, str]:
        if target.key:
            return f"MERGE INTO {self.table(target.name)} t USING (\n", f"\n) s{self.merge_actions(target)}"
        return f"INSERT INTO {self.table(target.name)} ({self.names(target.columns)})\n", ""

    def _unless(self, error_code: int, ddl: str) -> str:
        """Runs DDL, and ignores the error that says it has run before."""
        handler = f"EXCEPTION WHEN OTHERS THEN IF SQLCODE <> {error_code} THEN RAISE; END IF;"
        return f"BEGIN\n{_immediately(ddl)};\n{handler}\nEND;\n/\n"


def _immediately(ddl: str) -> str:
    return "EXECUTE IMMEDIATE " + "\n|| ".join(quoted(line) for line in ddl.split("\n"))


def _for_each(query: str, action: str) -> str:
    return f"BEGIN\nFOR etl_row IN ({query}) LOOP\n{action};\nEND LOOP;\nEND;\n/\n"


FORMAT = Oracle
