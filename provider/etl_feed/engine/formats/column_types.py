"""What a receiver's column can hold, and the checks that find the source values it cannot."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from etl_feed.engine.formats.base import Check
from etl_feed.engine.model.columns import Column, Kind
from etl_feed.engine.model.sqltext import literal

# Clients read a statement whole, and hex makes a value up to four times as long.
MAX_VALUE_BYTES = 32_000_000

_INTEGER_BITS = {Kind.SMALLINT: 16, Kind.INTEGER: 32, Kind.BIGINT: 64}

# The longest text of the kinds that Postgres prints in ASCII, with nothing to escape.
PRINTED_WIDTH = {
    Kind.BOOLEAN: 1,
    Kind.SMALLINT: 6,
    Kind.INTEGER: 11,
    Kind.BIGINT: 20,
    Kind.REAL: 15,
    Kind.DOUBLE: 24,
    Kind.DATE: 13,
    Kind.TIME: 15,
    Kind.TIMESTAMP: 29,
    Kind.TIMESTAMPTZ: 32,
    Kind.UUID: 36,
}


class ColumnType:
    """A receiver's type. Messages end where the type's name is to follow."""

    size = 16  # bytes that it may take of a key or a row
    can_be_key = True

    def suits(self, column: Column) -> bool:
        raise NotImplementedError

    def covers(self, other: "ColumnType") -> bool:
        """Whether every value of `other` is also one of this type."""
        return self == other

    def checks(self, column: Column, value: str) -> Iterator[Check]:
        yield from ()

    def select(self, column: Column, value: str) -> str:
        return value


@dataclass(frozen=True)
class Native(ColumnType):
    """Holds every value of one kind."""

    kind: Kind

    def suits(self, column: Column) -> bool:
        return column.kind is self.kind


@dataclass(frozen=True)
class ParsedJson(Native):
    """Postgres's `json` keeps the escape of half a character, as of an emoji that was cut. Other parsers refuse it."""

    kind: Kind = Kind.JSON

    def checks(self, column: Column, value: str) -> Iterator[Check]:
        if column.pg_type != "jsonb":
            whole = literal(r"\\\\|\\ud[89ab]..\\ud[c-f]..")  # an escaped backslash, or both halves
            rest, half = f"regexp_replace(({value})::text, {whole}, '', 'gi')", literal(r"\\ud[89a-f]")
            yield Check(f"{rest} ~* {half}", "half_character", "has half of a UTF-16 pair, which does not fit")


@dataclass(frozen=True)
class Exact(ColumnType):
    """Numbers strictly between `below` and `above`."""

    below: float = -math.inf
    above: float = math.inf
    scale: int | None = None
    size: int = 17
    digits: int | None = None  # in all, where the point floats
    holds_nan: bool = False

    def suits(self, column: Column) -> bool:
        return column.kind in (Kind.BOOLEAN, Kind.DECIMAL, *_INTEGER_BITS)

    def covers(self, other: ColumnType) -> bool:
        return (
            isinstance(other, Exact) and self._spans(other) and not self._rounds(other) and not self._cuts_digits(other)
        )

    def checks(self, column: Column, value: str) -> Iterator[Check]:
        source = _source_numbers(column)
        if column.kind is Kind.DECIMAL and not self.holds_nan:
            odd = "'NaN'" if column.precision else "'NaN', 'Infinity', '-Infinity'"
            yield Check(f"{value} IN ({odd})", "not_finite", "is NaN or infinite, which does not fit")
        if not self._spans(source):
            outside = f"({value} <= {self.below} OR {value} >= {self.above})"
            a_number = f" AND {value} <> 'NaN'" if column.kind is Kind.DECIMAL else ""
            yield Check(outside + a_number, "out_of_range", "is outside the range of")
        if self._rounds(source):
            yield Check(f"{value} <> round({value}, {self.scale})", "too_precise", "has more decimal places than")
        if self._cuts_digits(source):
            digits = f"length(replace(ltrim(trim_scale(abs({value}))::text, '0'), '.', ''))"
            yield Check(f"{digits} > {self.digits}", "too_precise", f"has more than the {self.digits} digits of")

    def select(self, column: Column, value: str) -> str:
        if column.kind is Kind.BOOLEAN:
            return f"({value})::int"
        # Only zeros go, which could take a literal past the receiver's number of digits.
        source = _source_numbers(column)
        if self._rounds(source):
            return f"round({value}, {self.scale})"
        return f"trim_scale({value})" if self._cuts_digits(source) else value

    def _spans(self, other: "Exact") -> bool:
        return self.below <= other.below and other.above <= self.above

    def _rounds(self, other: "Exact") -> bool:
        return self.scale is not None and (other.scale is None or other.scale > self.scale)

    def _cuts_digits(self, other: "Exact") -> bool:
        if self.digits is None or self == other:
            return False
        return other.scale is None or other.above * 10**other.scale > 10**self.digits


def integer(bits: int, *, signed: bool = True) -> Exact:
    half = 1 << (bits - 1)
    return Exact(-half - 1, half, 0, bits // 8) if signed else Exact(-1, 2 * half, 0, math.ceil(bits / 8))


def decimal(precision: int, scale: int = 0, *, holds_nan: bool = False) -> Exact:
    if not 0 <= scale <= precision > 0:
        raise ValueError("the precision must be at least 1, and at least the scale")
    bound = 10 ** (precision - scale)
    return Exact(-bound, bound, scale, precision // 2 + 5, holds_nan=holds_nan)


def decimal_digits(column: Column) -> tuple[int, int] | None:
    return None if column.precision is None else (column.precision, column.scale or 0)


def _source_numbers(column: Column) -> Exact:
    if column.kind is Kind.DECIMAL:
        digits = decimal_digits(column)
        return decimal(*digits) if digits else Exact()
    return integer(1, signed=False) if column.kind is Kind.BOOLEAN else integer(_INTEGER_BITS[column.kind])


@dataclass(frozen=True)
class Floating(ColumnType):
    size: int = 8
    holds_subnormal: bool = True
    holds_nan: bool = False

    def suits(self, column: Column) -> bool:
        return column.kind is Kind.REAL or (column.kind is Kind.DOUBLE and self.size == 8)

    def covers(self, other: ColumnType) -> bool:
        return isinstance(other, Floating) and self.size >= other.size

    def checks(self, column: Column, value: str) -> Iterator[Check]:
        if self.holds_nan:
            return
        yield Check(
            f"{value} IN ('NaN', 'Infinity', '-Infinity')", "not_finite", "is NaN or infinite, which does not fit"
        )
        if self.size == 4:
            outside = f"{value} <> 0 AND abs({value}) NOT BETWEEN 1.18e-38 AND 3.4e38"
            yield Check(outside, "out_of_range", "is outside the range of")
        elif column.kind is Kind.DOUBLE and not self.holds_subnormal:
            tiny = f"{value} <> 0 AND abs({value}) < '2.2250738585072014e-308'"
            yield Check(tiny, "out_of_range", "is too close to zero for")


@dataclass(frozen=True)
class Moment(ColumnType):
    """A date, a time of day or both. Without a zone, it takes a timestamptz as UTC."""

    kind: Kind
    digits: int = 6  # of a second
    days: tuple[str, str] | None = ("0001-01-01", "9999-12-31")  # None: all that Postgres has
    can_be_key: bool = True
    size = 10

    def suits(self, column: Column) -> bool:
        also = (Kind.DATE, Kind.TIMESTAMPTZ) if self.kind is Kind.TIMESTAMP else ()
        return column.kind in (self.kind, *also)

    def covers(self, other: ColumnType) -> bool:
        if not isinstance(other, Moment):
            return False
        return (self.kind, self.days) == (other.kind, other.days) and self.digits >= other.digits

    def checks(self, column: Column, value: str) -> Iterator[Check]:
        if self.days and column.kind is Kind.TIME:
            yield Check(f"{value} = '24:00'", "out_of_range", "is 24:00, which does not fit")
        elif self.days:
            first, last = self.days
            outside = f"{value} NOT BETWEEN '{first}' AND '{last} 23:59:59.999999'"
            yield Check(outside, "out_of_range", f"is outside {first} to {last}, the range of")
        if self.digits < 6 and column.kind is not Kind.DATE:
            finer = f"mod(extract(microseconds FROM {value}), {10 ** (6 - self.digits)}) <> 0"
            yield Check(finer, "too_precise", "has a finer fraction of a second than")

    def select(self, column: Column, value: str) -> str:
        return f"({value})::timestamp" if (column.kind, self.kind) == (Kind.TIMESTAMPTZ, Kind.TIMESTAMP) else value


class Unit(Enum):
    """What a text type's length counts: its name, the most that one character takes, and its size in bytes."""

    CHARACTER = ("characters", 1, 4)
    UTF16 = ("UTF-16 units", 2, 2)
    UTF8 = ("bytes", 4, 1)
    ASCII = ("ASCII characters", 1, 1)  # for types in a code page that we cannot know

    def __init__(self, plural: str, per_character: int, size: int) -> None:
        self.plural, self.per_character, self.size = plural, per_character, size

    def exceeds(self, text: str, length: int) -> str:
        """The cheap test of the stored size comes first, and settles nearly every value."""
        if self is Unit.UTF8:  # the source's own encoding may be a narrower one
            return f"octet_length({text}) > {length // 3} AND octet_length(convert_to({text}, 'UTF8')) > {length}"
        count = f"length({text})"
        if self is Unit.UTF16:
            count += rf""" + length(regexp_replace({text} COLLATE "C", E'[\\u0001-\\uFFFF]+', '', 'g'))"""
        return f"octet_length({text}) > {length} AND {count} > {length}"


@dataclass(frozen=True)
class Text(ColumnType):
    """Holds any value but bytes, as Postgres prints it."""

    length: int | None = None
    unit: Unit = Unit.CHARACTER
    max_bytes: int | None = None  # a limit besides the length
    can_be_key: bool = True
    large: bool = False  # a large object, kept outside the row

    def __post_init__(self) -> None:
        if self.length == 0:
            raise ValueError("the length must be at least 1")

    @property
    def size(self) -> int:  # type: ignore[override]
        if self.large or self.length is None:
            return 16
        return min(self.length * self.unit.size, self.max_bytes or MAX_VALUE_BYTES)

    def suits(self, column: Column) -> bool:
        return column.kind is not Kind.BYTES

    def covers(self, other: ColumnType) -> bool:
        if not isinstance(other, Text):
            return False
        if self.length is None:
            return self.unit is not Unit.ASCII or other.unit is Unit.ASCII
        return self.unit is other.unit and other.length is not None and self.length >= other.length

    def checks(self, column: Column, value: str) -> Iterator[Check]:
        # concat() gives what COPY prints, where a cast would drop the blanks of a char(n).
        is_plain_text = column.pg_type.startswith(("text", "varchar", "character varying")) and column.kind is Kind.TEXT
        text = value if is_plain_text else f"concat({value})"
        if self.length and _may_exceed(column, self.length, self.unit):
            message = f"is longer than the {self.length:,} {self.unit.plural} of"
            yield Check(self.unit.exceeds(text, self.length), "too_long", message)
        if self.max_bytes and _may_exceed(column, self.max_bytes, Unit.UTF8):
            message = f"is longer than the {self.max_bytes:,} bytes that a script can put in"
            yield Check(Unit.UTF8.exceeds(text, self.max_bytes), "too_long", message)
        if self.unit is Unit.ASCII and not prints_plainly(column):
            not_ascii = rf"""{text} COLLATE "C" ~ E'[^\\x01-\\x7F]'"""
            yield Check(not_ascii, "not_ascii", "has characters outside ASCII, which may be lost in")

    def select(self, column: Column, value: str) -> str:
        return one_spelling(column, value)


def one_spelling(column: Column, value: str) -> str:
    """For keys that are compared as text: 1.5 and 1.50 are one key, and a numeric with no scale may hold either."""
    if (column.is_key or column.is_joined) and column.pg_type == "bpchar":
        return f"({value})::text"  # with no length, it keeps trailing blanks that do not count
    if column.is_key and column.kind in (Kind.REAL, Kind.DOUBLE):
        return f"({value} + '0')"  # -0 becomes 0
    varies = column.is_key and column.kind is Kind.DECIMAL and column.precision is None
    return f"trim_scale({value})" if varies else value


def large_text(unit: Unit = Unit.CHARACTER, max_bytes: int = MAX_VALUE_BYTES) -> Text:
    return Text(None, unit, min(max_bytes, MAX_VALUE_BYTES), can_be_key=False, large=True)


def prints_plainly(column: Column) -> int | None:
    """The longest text of a column whose values are short ASCII with nothing to escape, or else None."""
    if column.kind is Kind.DECIMAL and (digits := decimal_digits(column)):
        return digits[0] + 3
    return PRINTED_WIDTH.get(column.kind)


def _may_exceed(column: Column, length: int, unit: Unit) -> bool:
    longest = prints_plainly(column) or (column.length and column.length * unit.per_character)
    return not longest or longest > length


@dataclass(frozen=True)
class Binary(ColumnType):
    length: int | None = None
    large: bool = False

    def __post_init__(self) -> None:
        if self.length == 0:
            raise ValueError("the length must be at least 1")

    @property
    def size(self) -> int:  # type: ignore[override]
        return 16 if self.large or self.length is None else self.length

    @property
    def can_be_key(self) -> bool:  # type: ignore[override]
        return not self.large

    def suits(self, column: Column) -> bool:
        return column.kind is Kind.BYTES

    def covers(self, other: ColumnType) -> bool:
        return isinstance(other, Binary) and (self.length or math.inf) >= (other.length or math.inf)

    def checks(self, column: Column, value: str) -> Iterator[Check]:
        if self.length:
            message = f"is longer than the {self.length:,} bytes that a script can put in"
            yield Check(f"octet_length({value}) > {self.length}", "too_long", message)


def large_binary(max_bytes: int = MAX_VALUE_BYTES) -> Binary:
    return Binary(min(max_bytes, MAX_VALUE_BYTES), large=True)
