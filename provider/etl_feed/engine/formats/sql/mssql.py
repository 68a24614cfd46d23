"""SQL Server 2016 and later, loaded by sqlcmd.

Text keys and their foreign keys get a binary collation, so that they may differ by case. A script
cannot write to an identity column, or widen a key column.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from etl_feed.engine.formats.base import Output, Writer
from etl_feed.engine.formats.column_types import (
    Binary,
    ColumnType,
    Moment,
    Native,
    Text,
    Unit,
    integer,
    large_binary,
    large_text,
)
from etl_feed.engine.formats.sql.dialect import NOT_PRINTABLE_ASCII, USUAL_MAPPING, Dialect, Forms
from etl_feed.engine.formats.sql.literals import SAFE_ASCII, Escaped, Escaping, Plain, utf8_hex, utf16_hex
from etl_feed.engine.formats.sql.position import Number
from etl_feed.engine.formats.sql.script import quoted
from etl_feed.engine.formats.sql.shapes import Shape
from etl_feed.engine.formats.sql.transact_sql import COMMON_TYPES, CREATE_STATE, FILL_STATE, BatchWriter
from etl_feed.engine.formats.type_names import TypeTable
from etl_feed.engine.model.columns import Column, Kind, Target

_MAX_CLUSTERED_KEY_BYTES = 900
_BINARY = "COLLATE Latin1_General_100_BIN2"
_ASCII = Escaping(SAFE_ASCII, b"CAST(0x%s AS varchar(max))", utf8_hex)


class SqlServer(Dialect):
    name = "mssql"
    types: ClassVar[TypeTable] = {
        "bit": integer(1, signed=False),
        **COMMON_TYPES,
        **dict.fromkeys(["nvarchar(4000)", "nchar(4000)"], partial(Text, unit=Unit.UTF16)),
        "nvarchar(max)": large_text(),
        **dict.fromkeys(["varchar(8000)", "char(8000)"], partial(Text, unit=Unit.ASCII)),
        "varchar(max)": large_text(Unit.ASCII),
        "varbinary(8000)": Binary,
        "varbinary(max)": large_binary(),
        "time": Moment(Kind.TIME),
        "time(7)": partial(Moment, Kind.TIME),
        "datetime2": Moment(Kind.TIMESTAMP),
        "datetime2(7)": partial(Moment, Kind.TIMESTAMP),
        "datetimeoffset": Moment(Kind.TIMESTAMPTZ),
        "datetimeoffset(7)": partial(Moment, Kind.TIMESTAMPTZ),
        "uniqueidentifier": Native(Kind.UUID),
    }
    mapping: ClassVar[Mapping[Kind, str]] = {
        **USUAL_MAPPING,
        Kind.BOOLEAN: "bit",
        Kind.REAL: "float",
        Kind.DOUBLE: "float",
        Kind.BYTES: "varbinary(max)",
        Kind.TIME: "time(6)",
        Kind.TIMESTAMP: "datetime2(6)",
        Kind.TIMESTAMPTZ: "datetimeoffset(6)",
        Kind.UUID: "uniqueidentifier",
    }
    short_text = "nvarchar({})"
    short_text_unit = Unit.UTF16
    max_short_text = 4000
    long_text = "nvarchar(max)"

    # A column of VALUES takes the highest-ranking type among its rows, and a bare NULL counts as an int.
    forms: ClassVar[Forms] = {
        Kind.DECIMAL: ("%s", None),
        Kind.DOUBLE: ("CAST('%s' AS float)", "float"),
        Kind.TEXT: ("N'%s'", "nvarchar(1)"),
        Kind.BYTES: ("0x%s", "varbinary(1)"),
        Kind.DATE: ("'%s'", "date"),
        Kind.TIME: ("'%s'", "time(6)"),
        Kind.TIMESTAMP: ("'%s'", "datetime2(6)"),
        Kind.TIMESTAMPTZ: ("'%s+00:00'", "datetimeoffset(6)"),
    }
    escaping = Escaping(SAFE_ASCII, b"CAST(0x%s AS nvarchar(max))", utf16_hex)

    max_name_bytes = 128
    unusable_in_names = NOT_PRINTABLE_ASCII + r"|\$\(| $"
    unusable_table_names = "^#"
    max_columns = 1024
    max_key_columns = 32
    max_key_bytes = 1700

    def literals(self, column: Column) -> Plain:
        """Beside an N'...' literal, a varchar column is converted, and its index is of no use."""
        usual, receiver = super().literals(column), self.column_type(column)
        if not (isinstance(receiver, Text) and receiver.unit is Unit.ASCII):
            return usual
        plain = replace(usual, form=b"'%s'", null=b"CAST(NULL AS varchar(1))")
        return replace(plain, escaping=_ASCII) if isinstance(plain, Escaped) else plain

    def can_alter(self, column: Column, old: ColumnType, new: ColumnType) -> bool:
        return not column.is_key

    def writer(self, output: Output) -> Writer:
        return SqlServerWriter(self, output)


class SqlServerWriter(BatchWriter):
    quotes = ("[", "]")
    max_statement = 1_000_000
    max_literal = 250_000
    cuts_literals = True
    ddl_commits = False
    count_rows = "count_big(*)"
    same_bytes = f"{{}} {_BINARY} = {{}}"

    def command(self) -> str:
        return f"sqlcmd -S SERVER -d DATABASE -b{self.separator_option()} -i FILE"

    def settings(self) -> Iterator[str]:
        yield self.statement(":on error exit")  # alone, since only sqlcmd knows it
        yield self.statement(
            "SET NOCOUNT ON;\nSET XACT_ABORT ON;\nSET IMPLICIT_TRANSACTIONS OFF;\nSET QUOTED_IDENTIFIER ON;\n"
            "SET ANSI_WARNINGS ON;\nSET DATEFORMAT ymd;\n"
            "IF OBJECT_ID('tempdb..#etl_feed') IS NOT NULL DROP TABLE #etl_feed;"
        )

    def start_transaction(self) -> list[str]:
        return [self.statement(f"{CREATE_STATE};\n{FILL_STATE};\nBEGIN TRANSACTION;")]

    def lock(self, positions: str) -> str:
        return self.step_of(f"UPDATE {positions} WITH (TABLOCKX) SET [sequence] = [sequence]")

    def sentence(self, *parts: str | Number) -> str:
        return f"concat('', {', '.join(part.sql if isinstance(part, Number) else self.text(part) for part in parts)})"

    def create_schema(self, schema: str) -> str:
        create = f"CREATE SCHEMA {self.name(schema)}"
        return self.step_of(f"IF SCHEMA_ID(N{quoted(schema)}) IS NULL\nEXECUTE ({quoted(create)})")

    def enforces(self, parent: str, children: Sequence[str]) -> str:
        first, *others = (f"OBJECT_ID(N{quoted(self.table(name))})" for name in (parent, *children))
        keys = f"sys.foreign_keys WHERE referenced_object_id = {first} AND parent_object_id IN ({', '.join(others)})"
        return f"EXISTS (SELECT 1 FROM {keys})"

    def exact_tests(self, column: Column) -> list[str]:
        """= ignores trailing zero bytes. With this, a second such key fails on the index, and overwrites no row."""
        return ["DATALENGTH({}) = DATALENGTH({})"] if column.kind is Kind.BYTES else super().exact_tests(column)

    def joinable(self, column: Column, sql: str) -> str:
        """A table may have been made with another collation for the foreign key than for the key."""
        return f"{sql} COLLATE DATABASE_DEFAULT" if column.kind is Kind.TEXT else sql

    def create_table(self, target: Target) -> str:
        table = self.table(target.name)
        return self.step_of(f"IF OBJECT_ID(N{quoted(table)}) IS NULL\nCREATE TABLE {table} {self.table_body(target)}")

    def primary_key(self, target: Target) -> str:
        size = sum(self.dialect.column_type(column).size for column in target.key)
        return "PRIMARY KEY" if size <= _MAX_CLUSTERED_KEY_BYTES else "PRIMARY KEY NONCLUSTERED"

    def definition(self, column: Column) -> str:
        is_joined_text = (column.is_key or column.is_joined) and isinstance(self.dialect.column_type(column), Text)
        collation = f" {_BINARY}" if is_joined_text else ""
        nullable = "NOT NULL" if column.is_key else "NULL"
        return f"{self.name(column.name)} {self.dialect.receiver_type(column)}{collation} {nullable}"

    def add_column(self, target: Target, column: Column) -> str:
        table = self.table(target.name)
        absent = f"COL_LENGTH(N{quoted(table)}, N{quoted(column.name)}) IS NULL"
        return self.step_of(f"IF {absent}\nALTER TABLE {table} ADD {self.definition(column)}")

    def widen_column(self, target: Target, column: Column) -> str:
        return self.step_of(f"ALTER TABLE {self.table(target.name)} ALTER COLUMN {self.definition(column)}")

    def upsert(self, target: Target) -> Shape:
        return self.merge_values(target)

    def concatenate(self, column: Column, pieces: list[str]) -> str:
        """Each piece but the last is past 8,000 bytes, so it has a max type and the sum is not cut."""
        return "\n+ ".join(pieces)

    def stop_if(self, condition: str, reason: str) -> str:
        return f"IF {condition}\nTHROW 50000, {quoted(reason)}, 1;"

    def after_statement(self) -> str:
        return ";"  # XACT_ABORT does the rest, and the count of batches catches the compile errors that it misses


FORMAT = SqlServer
