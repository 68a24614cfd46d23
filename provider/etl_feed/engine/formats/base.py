"""What the export asks of a file format. The export picks the rows; a format only spells them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from etl_feed.engine.model.columns import Column, Target
from etl_feed.engine.model.turn import Turn

# Takes about a megabyte of COPY output at a time: whole rows, in UTF-8.
BlockSink = Callable[[bytes], None]
# Columns that point to their own table, each with the row's own column to point to instead, or None for NULL.
Pointers = Mapping[str, str | None]


def occurrences(byte: bytes, block: bytes) -> int:
    """For a rare byte this is several times as fast as `count`, which does not use memchr."""
    return len(block) - len(block.replace(byte, b""))


@dataclass(frozen=True)
class Check:
    """One way in which a value may not fit the receiver."""

    fails_if: str  # a Postgres condition that never raises; NULL counts as fitting
    code: str
    message: str  # says what is wrong with the value without quoting it


class Output(Protocol):
    def write(self, data: bytes, member: str | None = None) -> None:
        """Append to the file or, for a format with members, to that member. A member's writes are consecutive."""


class Options(Protocol):
    """The settings that shape a file."""

    @property
    def format(self) -> str: ...
    @property
    def db_type(self) -> str: ...
    @property
    def sql_end_delimiter(self) -> str: ...
    @property
    def create_tables(self) -> bool: ...
    @property
    def receiver_schema(self) -> str | None: ...
    @property
    def csv_delimiter(self) -> str: ...
    @property
    def csv_header(self) -> bool: ...
    @property
    def csv_null(self) -> str: ...
    @property
    def for_spreadsheet(self) -> bool: ...


class Writer(ABC):
    """Writes one file, in this order:

    1. `begin`
    2. children first: `clear`, or `detach` and `early_deletes`
    3. parents first: `rows`, which may be opened many times in a row for a table, and may get no block at all
    4. children first: `deletes`
    5. `end`

    `detach`, `early_deletes` and `deletes` are opened at most once for a table, and each gets all the keys that go.
    """

    @abstractmethod
    def begin(self, targets: Sequence[Target], title: str, turn: Turn | None = None) -> None:
        """Client settings, DDL, and the start of the transaction. `title` is one line of printable ASCII."""

    @abstractmethod
    def clear(self, target: Target) -> None:
        """Empty a table."""

    @abstractmethod
    def detach(self, target: Target, pointers: Pointers) -> AbstractContextManager[BlockSink]:
        """Cut the ties between rows that are about to go."""

    @abstractmethod
    def early_deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        """Delete the rows that no foreign key holds, which frees their unique values for the rows that follow."""

    @abstractmethod
    def rows(self, target: Target) -> AbstractContextManager[BlockSink]:
        """Upsert rows in the order given. Each holds `Format.select` of every column."""

    @abstractmethod
    def deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        """Delete the rest, now that their children point elsewhere. Each holds `Format.select` of every key column."""

    @abstractmethod
    def end(self, totals: Mapping[str, int] | None = None) -> None:
        """`totals` has the number of rows that each table should now hold, for those that the receiver is to count."""


class Format(ABC):
    name: str  # "csv", or the db_type
    has_members: bool = False  # whether the file is a zip with members for each table
    has_types: bool = True  # whether the ledger can know the types of the receiver's columns
    copy_options: str = "FORMAT text"

    @abstractmethod
    def receiver_type(self, column: Column) -> str:
        """The column's type at the receiver. As a `declared_type`, it is accepted and enforced."""

    @abstractmethod
    def widens(self, old_type: str, column: Column) -> bool:
        """Whether a script can alter a receiver's column from `old_type` to the present type, losing nothing."""

    def can_join(self, column: Column) -> bool:
        """Whether the receiver can compare the column's values, which it cannot if they are large objects."""
        return True

    @abstractmethod
    def problems(self, target: Target) -> list[str]:
        """Why the receiver cannot have this table: a name, a limit, a declared type that does not suit its column."""

    @abstractmethod
    def checks(self, column: Column, value: str) -> list[Check]:
        """The checks on `value`, a Postgres expression of `column.pg_type`. Rows that fail never reach the writer."""

    @abstractmethod
    def select(self, column: Column, value: str) -> str:
        """The Postgres expression whose COPY output the writer wants for `value`."""

    @abstractmethod
    def writer(self, output: Output) -> Writer: ...
