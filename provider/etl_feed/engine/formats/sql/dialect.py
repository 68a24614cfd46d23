"""A format whose scripts spell each value as an SQL literal: every dialect but Postgres."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from etl_feed.engine.formats.base import Check
from etl_feed.engine.formats.column_types import Binary, Moment, Text, Unit, decimal_digits, prints_plainly
from etl_feed.engine.formats.sql.literals import COPY_OPTIONS, Escaped, Escaping, Plain
from etl_feed.engine.formats.typed import TypedFormat
from etl_feed.engine.model.columns import Column, Kind

# A key cannot be a large object, so one of text or bytes with no length of its own gets this one.
KEY_LENGTH = 255
# A numeric with no precision gets this many decimal places, where the receiver needs a fixed number.
DEFAULT_SCALE = 10

NOT_PRINTABLE_ASCII = r"[^ -~]"
CONTROL_CHARACTERS = r"[\x00-\x1f\x7f]"

# Each dialect changes what it must. Text, and any kind that is left out, goes by `Dialect.text_type`.
USUAL_MAPPING = {
    Kind.SMALLINT: "smallint",
    Kind.INTEGER: "int",
    Kind.BIGINT: "bigint",
    Kind.DATE: "date",
    Kind.UUID: "char(36)",
}

# For each kind of literal: its form, and the type to which a NULL beside it is cast, if it must be.
Forms = Mapping[Kind, tuple[str, str | None]]
UNTYPED_FORMS: Forms = {
    **dict.fromkeys([Kind.DECIMAL, Kind.DOUBLE], ("%s", None)),
    **dict.fromkeys([Kind.TEXT, Kind.DATE, Kind.TIME, Kind.TIMESTAMP], ("'%s'", None)),
    Kind.TIMESTAMPTZ: ("'%s+00:00'", None),
    Kind.BYTES: ("X'%s'", None),
}


class Dialect(TypedFormat):
    """Arrays, JSON, intervals and all else that a dialect does not map become text, as Postgres prints them.

    char(n) keeps its blanks. A real becomes the double that prints the same, and -0 may arrive as 0.
    """

    copy_options = COPY_OPTIONS

    mapping: ClassVar[Mapping[Kind, str]]  # all but decimals and text
    max_digits: ClassVar[int] = 38
    short_text: ClassVar[str]  # holds {} for the length
    short_text_unit: ClassVar[Unit]
    max_short_text: ClassVar[int]
    long_text: ClassVar[str]
    key_bytes: ClassVar[str] = f"varbinary({KEY_LENGTH})"
    ignores_trailing_blanks: ClassVar[bool] = True  # when it compares keys

    forms: ClassVar[Forms] = UNTYPED_FORMS
    escaping: ClassVar[Escaping]

    def default_type(self, column: Column) -> str:
        if column.kind is Kind.DECIMAL:
            return self.decimal_type(column)
        if column.kind is Kind.BYTES and column.is_key:
            return self.key_bytes
        return self.mapping.get(column.kind) or self.text_type(column)

    def decimal_type(self, column: Column) -> str:
        return widest_decimal(column, self.max_digits)

    def text_type(self, column: Column) -> str:
        """Room for `length` of the widest characters, except in a long key, where room is scarce."""
        needed = column.length and column.length * self.short_text_unit.per_character
        if column.is_key:
            room = max(column.length or 0, KEY_LENGTH)
            most = (self.max_key_bytes or room) // self.short_text_unit.size
            return self.short_text.format(min(needed or room, room, most, self.max_short_text))
        return self.short_text.format(needed) if needed and needed <= self.max_short_text else self.long_text

    def type_checks(self, column: Column, value: str) -> Iterator[Check]:
        yield from super().type_checks(column, value)
        if column.is_key and column.kind is Kind.TEXT and self.ignores_trailing_blanks:
            ends_in_blank = f"""right(({value})::text, 1) COLLATE "C" = ' '"""
            yield Check(ends_in_blank, "trailing_blank", "is a key that ends in a blank, which is ignored in")

    def select(self, column: Column, value: str) -> str:
        if column.kind is Kind.BYTES:
            return f"encode({value}, 'hex')"
        if self.literal_kind(column) is Kind.TIMESTAMPTZ:  # the form adds the offset, as the dialect writes it
            return f"({value}) AT TIME ZONE INTERVAL '0'"  # quicker than a cast, which looks the zone up
        return super().select(column, value)

    def literal_kind(self, column: Column) -> Kind:
        """Which of `forms` the column's values take."""
        receiver = self.column_type(column)
        if isinstance(receiver, Text | Binary):
            return Kind.TEXT if isinstance(receiver, Text) else Kind.BYTES
        if isinstance(receiver, Moment):
            return Kind.DATE if column.kind is Kind.DATE else receiver.kind
        if column.kind in (Kind.REAL, Kind.DOUBLE):
            return Kind.DOUBLE
        return Kind.TEXT if column.kind in (Kind.UUID, Kind.JSON) else Kind.DECIMAL

    def literals(self, column: Column) -> Plain:
        kind = self.literal_kind(column)
        form, null_type = self.forms[kind]
        null = f"CAST(NULL AS {null_type})" if null_type else "NULL"
        if kind is Kind.TEXT and not prints_plainly(column):
            return Escaped(form.encode(), null.encode(), escaping=self.escaping)
        return Plain(form.encode(), null.encode())


def widest_decimal(column: Column, max_digits: int) -> str:
    precision, scale = decimal_digits(column) or (max_digits, DEFAULT_SCALE)
    if precision > max_digits:  # keep the whole part, but not at the cost of every decimal place
        scale = min(scale, max(max_digits - (precision - scale), DEFAULT_SCALE))
    return f"decimal({min(precision, max_digits)},{scale})"


def empty_key(column: Column, value: str) -> Iterator[Check]:
    """For the receivers that cannot keep an empty value."""
    if column.is_key and not prints_plainly(column):
        text = value if column.kind in (Kind.TEXT, Kind.BYTES) else f"({value})::text"
        yield Check(f"octet_length({text}) = 0", "empty_key", "is an empty key, which cannot be kept in")
