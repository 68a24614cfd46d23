"""A table and its columns, as a receiver gets them."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property


class Kind(StrEnum):
    """A source type, after domains are resolved."""

    BOOLEAN = "boolean"
    SMALLINT = "smallint"
    INTEGER = "integer"
    BIGINT = "bigint"
    DECIMAL = "decimal"
    REAL = "real"
    DOUBLE = "double"
    TEXT = "text"  # text, varchar, char, and every type that is not built into Postgres, such as an enum
    BYTES = "bytes"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    UUID = "uuid"
    JSON = "json"  # json and jsonb
    ARRAY = "array"
    OTHER = "other"  # any other built-in type: interval, inet, tsvector, a range, ...


INTEGER_KINDS = (Kind.SMALLINT, Kind.INTEGER, Kind.BIGINT)


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    pg_type: str  # a type that every Postgres has, such as "numeric(14,2)" or "text[]"
    length: int | None = None  # of varchar(n) and char(n)
    precision: int | None = None  # of numeric(p, s)
    scale: int | None = None
    is_key: bool = False
    declared_type: str | None = None  # the receiver's own type, which replaces our mapping and is enforced
    is_joined: bool = False  # a foreign key, or what one points to


@dataclass(frozen=True)
class Referrer:
    """A foreign key, as its parent sees it."""

    table: str  # the child's name at the receiver
    pairs: tuple[tuple[Column, Column], ...]  # each of the child's columns, and the parent's that it points to


@dataclass(frozen=True)
class Target:
    """A table at the receiver. Without key columns it takes plain inserts."""

    name: str
    columns: tuple[Column, ...]
    added: tuple[str, ...] = ()  # columns to add where absent
    widened: tuple[str, ...] = ()  # columns to alter to their present type
    referrers: tuple[Referrer, ...] = ()
    shared: bool = False  # every tenant gets the same rows

    @cached_property
    def key(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.is_key)
