"""What the export asks of a file format. The export picks the rows; a format only spells them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from etl_feed.engine.model.columns import Column, Target
from etl_feed.engine.model.manifest import Holds
from etl_feed.engine.model.turn import Turn

# Takes about a megabyte of COPY output at a time: whole rows, in UTF-8. Binary ones end with an index.
BlockSink = Callable[[bytes], None]
# Columns that point to their own table, each with the row's own column to point to instead, or None for NULL.
Pointers = Mapping[str, str | None]


@dataclass(frozen=True)
class Check:
    """One way in which a value may not fit the receiver."""

    fails_if: str  # a Postgres condition that never raises; NULL counts as fitting
    code: str
    message: str  # says what is wrong with the value without quoting it


class Output(Protocol):
    part_size: int | None  # the most bytes in a file

    def write(self, data: bytes, member: str | None = None) -> None:
        """Append to the file or, for a format with members, to that member. A member's writes are consecutive."""

    def has_room(self, size: int) -> bool:
        """Whether the present file can take so many more bytes, and then a line or two."""

    def next_part(self, table: str | None = None, holds: Holds | None = None) -> None:
        """Go on in a new file, which may be one table's alone."""


def runs_of_rows(block: bytes, output: Output, *, is_csv: bool = False) -> Iterator[bytes]:
    """The block in runs of whole rows that are small beside a part, so that parts come out nearly full."""
    start, most = 0, output.part_size // 16 + 1 if output.part_size else len(block)
    while len(block) - start > most:
        end = block.rfind(b"\n", start, start + most) + 1 or block.index(b"\n", start) + 1
        quotes = block.count(b'"', start, end) if is_csv else 0
        while quotes % 2:  # a line break between quotes is part of a value
            later = block.index(b"\n", block.index(b'"', end)) + 1
            quotes, end = quotes + block.count(b'"', end, later), later
        yield block[start:end]
        start = end
    if start < len(block):
        yield block[start:]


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
    """Writes one delivery, in this order:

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
    name: str  # the format, or for a script the db_type
    suffix: str = ""  # of a format that has files for each table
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
