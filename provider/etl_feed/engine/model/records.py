"""What the ledger keeps as JSON. Stored values must open in every later release: add fields only, with defaults."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel


class StoredFile(BaseModel):
    path: Path
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return self.path.name


class TableCount(BaseModel):
    name: str
    rows: int = 0
    deleted: int = 0
    rejected: int = 0
    deletes_waiting: int = 0
    references_nulled: int = 0

    @classmethod
    def total(cls, tables: Sequence[Self]) -> Self:
        counts = cls.model_fields.keys() - {"name"}
        return cls(name="", **{count: sum(getattr(table, count) for table in tables) for count in counts})

    def for_tenant(self) -> dict[str, Any]:
        """A table's entry in the manifest."""
        return self.model_dump(include={"name", "rows", "deleted", "rejected"})

    def __str__(self) -> str:
        others = {
            "deleted": self.deleted,
            "rejected": self.rejected,
            "delete(s) waiting for their children": self.deletes_waiting,
            "reference(s) to absent rows left NULL": self.references_nulled,
        }
        rows = f"{self.rows:,} row{'' if self.rows == 1 else 's'}"
        return ", ".join([rows, *(f"{number:,} {what}" for what, number in others.items() if number)])


class TableState(BaseModel):
    """How much of a table the receiver has."""

    fingerprint: str
    horizon: int  # every transaction below this id has been sent
    seen: list[int] = []  # and so have these, from the horizon up
    relations: list[int] = []  # the table and its partitions
    enum_labels: dict[str, str] = {}  # a renamed label changes values without touching a row
    floor: datetime | None = None  # rows with an earlier cursor were left out ...
    first_horizon: int = 0  # ... unless they changed from this id on
    pending_from: datetime | None = None  # rows with this cursor or a later one are still to be sent
    orphans: list[str] | None = []  # the keys of rows that will go without having changed; none if too many to list


class SourceState(BaseModel):
    """What a watermark holds. After an external job, or a rewind with no history, it knows no source or table."""

    identity: str | None = None
    next_xid: int = 0
    tables: dict[str, TableState] = {}
    run_id: int | None = None  # of the run that took the snapshot
    rewound: bool = False
    tenant_value: str | None = None
    file_format: str | None = None
    timezone: str | None = None


class Span(BaseModel):
    """The cursors that a dated run or a backfill covered."""

    start: datetime | None
    end: datetime
    horizon: int  # it held the rows that were last written below this transaction id
    lost: bool = False  # a rewind wants its rows again


class Shape(BaseModel):
    """A receiver's table."""

    key: list[str]
    key_types: dict[str, str] = {}  # at the source
    known: list[str]  # the source's columns, sent or not, that the feed's owner has had the chance to rule on
    sent: list[str]
    types: dict[str, dict[str, str]]  # by format, every column that the receiver ever got
    added: list[str] = []  # by any file after the first
    widened: dict[str, list[str]] = {}  # by format
    rewound: bool = False  # the files that added and widened them may never have been loaded


class Export(BaseModel):
    file: StoredFile | None  # none when there was nothing to send and send_empty is off
    zipped: bool = False
    host: str
    tables: list[TableCount] = []
    window_end: datetime | None
    next_start: datetime  # where the watermark goes
    state: SourceState = SourceState()
    span: Span | None = None
    shapes: dict[str, Shape] = {}
    settles_rejects: bool = False  # whether it tried the open rejects again
    job_rows: int | None = None  # as an external job reported them

    @property
    def total(self) -> TableCount:
        total = TableCount.total(self.tables)
        total.rows = self.job_rows or total.rows
        return total
