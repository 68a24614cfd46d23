"""SAP ASE (Sybase) 15.7 and later, with a UTF-8 default character set, loaded by isql.

ASE turns empty text into one blank, trims trailing blanks from univarchar, and may normalise Unicode. A timestamptz is
stored as UTC. Wide rows and keys need pages larger than 2 KB. A script cannot write to an identity column, and widens
no column, since ALTER TABLE ... MODIFY needs a database option and fails when it is repeated.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import ClassVar

from etl_feed.engine.formats.base import Check, Output, Writer
from etl_feed.engine.formats.column_types import Binary, ColumnType, Moment, Text, Unit, large_binary, large_text
from etl_feed.engine.formats.sql.dialect import (
    NOT_PRINTABLE_ASCII,
    UNTYPED_FORMS,
    USUAL_MAPPING,
    Dialect,
    Forms,
    empty_key,
)
from etl_feed.engine.formats.sql.literals import SAFE_ASCII, Escaping, unicode_escapes
from etl_feed.engine.formats.sql.position import Number
from etl_feed.engine.formats.sql.script import digest, quoted
from etl_feed.engine.formats.sql.shapes import ROW_COUNT, Shape
from etl_feed.engine.formats.sql.transact_sql import COMMON_TYPES, CREATE_STATE, FILL_STATE, BatchWriter
from etl_feed.engine.formats.type_names import TypeTable
from etl_feed.engine.model.columns import Column, Kind, Target

_FAILED = "A statement failed, so nothing is loaded."


class Sybase(Dialect):
    name = "sybase"
    types: ClassVar[TypeTable] = {
        **COMMON_TYPES,
        **dict.fromkeys(["univarchar(8192)", "unichar(8192)"], partial(Text, unit=Unit.UTF16)),
        **dict.fromkeys(["unitext", "text"], large_text()),
        **dict.fromkeys(["varchar(16384)", "char(16384)"], partial(Text, unit=Unit.UTF8)),
        "varbinary(16384)": Binary,
        "image": large_binary(),
        "time": Moment(Kind.TIME, 2),  # in 300ths of a second, like datetime
        "bigtime": Moment(Kind.TIME),
        "bigdatetime": Moment(Kind.TIMESTAMP),
    }
    mapping: ClassVar[Mapping[Kind, str]] = {
        **USUAL_MAPPING,
        Kind.BOOLEAN: "tinyint",  # a bit cannot be NULL
        **dict.fromkeys([Kind.REAL, Kind.DOUBLE], "double precision"),
        Kind.BYTES: "image",
        Kind.TIME: "bigtime",
        **dict.fromkeys([Kind.TIMESTAMP, Kind.TIMESTAMPTZ], "bigdatetime"),
    }
    short_text = "univarchar({})"
    short_text_unit = Unit.UTF16
    max_short_text = 510
    long_text = "unitext"

    forms: ClassVar[Forms] = {**UNTYPED_FORMS, Kind.BYTES: ("0x%s", None)}
    escaping = Escaping(SAFE_ASCII, b"U&'%s'", unicode_escapes)

    max_name_bytes = 253
    unusable_in_names = NOT_PRINTABLE_ASCII + r'|["\[\]]|/\*| $'
    unusable_table_names = r"^#|\."
    max_columns = 1024
    max_key_columns = 31
    max_key_bytes = 5300  # with 16 KB pages
    max_row_bytes = 16_298

    def can_alter(self, column: Column, old: ColumnType, new: ColumnType) -> bool:
        return False

    def type_checks(self, column: Column, value: str) -> Iterator[Check]:
        yield from super().type_checks(column, value)
        receiver = self.column_type(column)
        if not isinstance(receiver, Binary):
            yield from empty_key(column, value)
            return
        yield Check(f"octet_length({value}) = 0", "empty_bytes", "is empty, which would become a zero byte in")
        if not receiver.large:
            ends_in_zero = f"substr({value}, octet_length({value})) = decode('00', 'hex')"
            yield Check(ends_in_zero, "trailing_zero", "ends in a zero byte, which is dropped by")

    def writer(self, output: Output) -> Writer:
        return SybaseWriter(self, output)


class SybaseWriter(BatchWriter):
    """Neither isql nor ASE stops at an error, so the script tests each statement.

    ASE has no VALUES of several rows. Rows go one by one into a temporary table, where a failure shows in their count.
    A long value stays one literal, since + would cut it at 16 KB.
    """

    max_keys = 100
    max_statement = 100_000
    count_rows = "count_big(*)"
    same_bytes = "compare({}, {}, 'binary') = 0"
    _in_transaction = False

    def command(self) -> str:
        return f"isql -S SERVER -U USER -D DATABASE --retserverror{self.separator_option()} -i FILE"

    def settings(self) -> Iterator[str]:
        yield self.statement(
            "SET NOCOUNT ON\nSET CHAINED OFF\nSET QUOTED_IDENTIFIER ON\nSET STRING_RTRUNCATION ON\nSET DATEFORMAT ymd"
        )
        yield self.statement(f"{CREATE_STATE}\n{FILL_STATE}")

    def start_transaction(self) -> Iterator[str]:
        for target in self.targets:  # ASE refuses DDL in a transaction
            columns = ",\n  ".join(self.definition(column) for column in target.columns)
            yield self.statement(f"CREATE TABLE {self._staging(target)} (\n  {columns}\n)")
        yield self.statement("BEGIN TRANSACTION")
        self._in_transaction = True

    def batch(self, sql: str) -> str:
        return self.step_of(sql) if self._in_transaction else self.statement(self.unless_skipped() + sql)

    def sentence(self, *parts: str | Number) -> str:
        return super().sentence(
            *(Number(f"convert(varchar(20), {p.sql})") if isinstance(p, Number) else p for p in parts)
        )

    def enforces(self, parent: str, children: Sequence[str]) -> str:
        tables = ", ".join(map(self._object_id, children))
        return (
            f"EXISTS (SELECT 1 FROM sysreferences WHERE reftabid = {self._object_id(parent)} AND tableid IN ({tables}))"
        )

    def create_table(self, target: Target) -> str:
        create = f"CREATE TABLE {self.table(target.name)} {self.table_body(target)}"
        return self._execute_if(f"{self._object_id(target.name)} IS NULL", create)

    def definition(self, column: Column) -> str:
        return super().definition(column) + ("" if column.is_key else " NULL")

    def add_column(self, target: Target, column: Column) -> str:
        present = f"SELECT 1 FROM syscolumns WHERE id = {self._object_id(target.name)} AND name = {quoted(column.name)}"
        alter = f"ALTER TABLE {self.table(target.name)} ADD {self.definition(column)}"
        return self._execute_if(f"NOT EXISTS ({present})", alter)

    def widen_column(self, target: Target, column: Column) -> str:
        return ""  # `widens` holds only for a type that is unchanged

    def upsert(self, target: Target) -> Shape:
        table, staging, columns = self.table(target.name), self._staging(target), self.names(target.columns)
        steps = [f"INSERT INTO {table} ({columns})\nSELECT {columns} FROM {staging} s", f"DELETE FROM {staging}"]
        if target.key:
            steps[0] += f"\nWHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE {self.same_key(target)})"
            if changes := self.changes(target, f"{{0}} = {staging}.{{0}}"):
                # After the inserts, since a changed row may refer to a new one.
                same_key = self.same_key(target, table, staging)
                steps.insert(1, f"UPDATE {table} SET {changes}\nFROM {table}, {staging} WHERE {same_key}")
        all_staged = self.stop_if(f"(SELECT count(*) FROM {staging}) != {ROW_COUNT}", _FAILED)
        tail = f"\n{all_staged}\n" + f"{self.after_statement()}\n".join(steps)
        return Shape.of_lists(target.columns, "", tail, around=(f"INSERT {staging} VALUES (", ")"), between="\n")

    def insert(self, target: Target) -> Shape:
        return self.upsert(target)

    def stop_if(self, condition: str, reason: str) -> str:
        return (
            f"IF {condition} BEGIN ROLLBACK TRANSACTION RAISERROR 20000 {quoted(reason)} SELECT syb_quit() RETURN END"
        )

    def after_statement(self) -> str:
        return "\n" + self.stop_if("@@error != 0", _FAILED)

    def _object_id(self, table: str) -> str:
        return f"object_id({quoted(f'{self.schema}.{table}' if self.schema else table)})"

    def _staging(self, target: Target) -> str:
        return f"#s{digest(target.name)}"

    def _execute_if(self, condition: str, ddl: str) -> str:
        """ASE would refuse DDL for what exists even in a branch that is not taken."""
        one_line = ddl.replace("\n  ", " ").replace("\n", " ")
        return self.batch(f"IF {condition}\nEXECUTE ({quoted(one_line)})")


FORMAT = Sybase
