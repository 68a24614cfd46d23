"""The types of Parquet and JSON lines. They are named as DuckDB and most warehouses name them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from etl_feed.engine.formats.base import Check
from etl_feed.engine.formats.column_types import Binary, ColumnType, Floating, Moment, Native, ParsedJson, Text
from etl_feed.engine.formats.type_names import INTEGER_TYPES, TypeTable, decimal_types
from etl_feed.engine.formats.typed import TypedFormat
from etl_feed.engine.model.columns import Column, Kind

MOST_DIGITS = 38  # of a decimal; readers make a wider one a double
ELEMENT = "etl_feed_element"

_NAMES = {
    **{kind: kind.value for kind in Kind},
    **dict.fromkeys([Kind.ARRAY, Kind.OTHER], "text"),
    Kind.BYTES: "blob",
}
# By the name that Postgres gives a type, less its numbers.
_KINDS = {
    **{name: Kind(name) for name in ("boolean", "smallint", "integer", "bigint", "real", "date", "uuid", "text")},
    **dict.fromkeys(["character varying", "character", "bpchar"], Kind.TEXT),
    **dict.fromkeys(["json", "jsonb"], Kind.JSON),
    "numeric": Kind.DECIMAL,
    "double precision": Kind.DOUBLE,
    "bytea": Kind.BYTES,
    "time without time zone": Kind.TIME,
    "timestamp without time zone": Kind.TIMESTAMP,
    "timestamp with time zone": Kind.TIMESTAMPTZ,
}


def element_of(column: Column) -> Column:
    """An array's element, or a list's, as if it were a column."""
    pg_type, declared = column.pg_type.removesuffix("[]"), column.declared_type
    kind = _KINDS.get(re.sub(r"\(.*\)", "", pg_type), Kind.OTHER)
    element = Column(column.name, kind, pg_type, declared_type=declared and declared.strip().removesuffix("[]"))
    if (digits := re.fullmatch(r"numeric\((\d+),(\d+)\)", pg_type)) and int(digits[2]) <= int(digits[1]):
        return replace(element, precision=int(digits[1]), scale=int(digits[2]))
    return element


def array_of(array: str, of_element: str) -> str:
    """An array that has this expression of `ELEMENT` for each."""
    each = f"SELECT {of_element} FROM unnest({array}) WITH ORDINALITY etl_feed ({ELEMENT}, n) ORDER BY etl_feed.n"
    return f"CASE WHEN {array} IS NOT NULL THEN ARRAY({each}) END"


@dataclass(frozen=True)
class ListOf(ColumnType):
    element: ColumnType

    def suits(self, column: Column) -> bool:
        return column.kind is Kind.ARRAY

    def covers(self, other: ColumnType) -> bool:
        return isinstance(other, ListOf) and self.element.covers(other.element)

    def checks(self, column: Column, value: str) -> Iterator[Check]:
        is_no_list = f"(array_ndims({value}) > 1 OR array_lower({value}, 1) <> 1)"
        yield Check(is_no_list, "not_a_list", "has several dimensions, or does not start at 1, unlike")
        for check in self.element.checks(element_of(column), ELEMENT):
            any_fails = f"EXISTS (SELECT FROM unnest({value}) {ELEMENT} WHERE {check.fails_if})"
            yield Check(any_fails, check.code, f"has an element that {check.message}")


class DataFormat(TypedFormat):
    types: ClassVar[TypeTable] = {
        **{kind.value: Native(kind) for kind in (Kind.BOOLEAN, Kind.UUID)},
        "json": ParsedJson(),
        **{kind.value: Moment(kind) for kind in (Kind.DATE, Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)},
        **INTEGER_TYPES,
        **decimal_types(MOST_DIGITS),
        "real": Floating(4, holds_nan=True),
        "double": Floating(holds_nan=True),
        "text": Text(),
        "blob": Binary(),
    }

    def wide_decimal(self, column: Column) -> str:
        """The type of a numeric that has no precision, or too high a one."""
        return "text"

    def default_type(self, column: Column) -> str:
        if column.kind is Kind.ARRAY:
            return f"{self.default_type(element_of(column))}[]"
        if column.kind is not Kind.DECIMAL:
            return _NAMES[column.kind]
        if column.precision and column.precision <= MOST_DIGITS:
            return f"decimal({column.precision},{column.scale or 0})"
        return self.wide_decimal(column)

    def parse_type(self, name: str) -> ColumnType:
        element = super().parse_type(name.removesuffix("[]"))
        return ListOf(element) if name.endswith("[]") else element

    def column_type(self, column: Column) -> ColumnType:
        found = super().column_type(column)
        if isinstance(found, ListOf):
            super().column_type(element_of(column))  # fails unless it suits the elements
        return found
