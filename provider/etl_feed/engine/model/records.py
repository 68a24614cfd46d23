"""What the ledger keeps as JSON. Stored values must open in every later release: add fields only, with defaults."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from etl_feed.engine.model.manifest import Holds, SchemaChange, TableLayout
from etl_feed.engine.model.turn import Turn


class StoredFile(BaseModel):
    path: Path
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return self.path.name


class Part(StoredFile):
    # Of a file that is one table's alone.
    table: str | None = None
    holds: Holds | None = None


class Parcel(Part):
    """The files that go under one manifest: the first, after which that is named, and the rest."""

    rest: list[Part] = []

    @classmethod
    def of(cls, files: Sequence[StoredFile]) -> Self:
        first, *rest = (file.model_dump() for file in files)
        return cls.model_validate(first | {"rest": rest})

    @property
    def parts(self) -> list[Part]:
        return [Part(**self.model_dump(exclude={"rest"})), *self.rest]

    @property
    def total_size(self) -> int:
        return sum(part.size for part in self.parts)

    def __str__(self) -> str:
        return f"{self.name} and {len(self.rest):,} more file(s)" if self.rest else self.name


class TableCount(BaseModel):
    name: str
    rows: int = 0
    deleted: int = 0
    rejected: int = 0
    deletes_waiting: int = 0
    references_nulled: int = 0
    replaced: bool = False  # the file empties the table first
    held: int | None = None  # the rows that the receiver has afterwards, where that is known

    @classmethod
    def total(cls, tables: Sequence[Self]) -> Self:
        counts = cls.model_fields.keys() - {"name", "replaced", "held"}
        return cls(name="", **{count: sum(getattr(table, count) for table in tables) for count in counts})

    def for_tenant(self) -> dict[str, Any]:
        """A table's entry in the manifest."""
        entry = self.model_dump(include={"name", "rows", "deleted", "rejected"}) | {"total": self.held}
        return {**entry, "replace": True} if self.replaced else entry

    def __str__(self) -> str:
        others = {
            "deleted": self.deleted,
            "rejected": self.rejected,
            "delete(s) waiting for their children": self.deletes_waiting,
            "reference(s) to absent rows left NULL": self.references_nulled,
        }
        rows = f"{self.rows:,} row{'' if self.rows == 1 else 's'}{' in place of all' if self.replaced else ''}"
        return ", ".join([rows, *(f"{number:,} {what}" for what, number in others.items() if number)])


class Position(BaseModel):
    """How far a snapshot had come in the source's history. What the server would not tell is none."""

    database: int
    is_standby: bool = False
    horizon: int = 0  # every transaction below this id had ended
    next_xid: int  # and none from this one up
    cluster: str | None = None
    started_at: datetime | None = None  # the server's. Until then, it may have been restored or promoted
    timeline: int | None = None
    lsn: int | None = None

    def is_same_source(self, other: "Position") -> bool:
        return self.database == other.database and (
            self.cluster == other.cluster or not (self.cluster and other.cluster)
        )

    def may_lag_behind(self, last: "Position") -> bool:
        """A later timeline has left the other behind for good, so there is nothing to wait for."""
        if not self.is_standby or not self.is_same_source(last) or self._timelines_since(last) > 0:
            return False
        if self.next_xid < last.next_xid:
            return True
        if self.lsn is not None and last.lsn is not None:
            return self.lsn < last.lsn
        # Ids do not end in order. So it must be the same server, or have seen the end of all that had begun.
        is_same_server = self.started_at is not None and self.started_at == last.started_at
        return not is_same_server and self.horizon < last.next_xid

    def went_back_from(self, last: "Position") -> bool:
        """As a primary does that was restored from a disk's snapshot, or was replaced by its standby."""
        return not self.is_standby and (self._timelines_since(last), self.next_xid) < (0, last.next_xid)

    def _timelines_since(self, last: "Position") -> int:
        return self.timeline - last.timeline if self.timeline and last.timeline else 0


class Head(BaseModel):
    """What the record knows of one table as a whole."""

    method: int = 1  # of its keys, digests and chunks
    key: list[str]
    format: str
    bits: int = 0  # its entries lie in 2 ** bits buckets
    held: int = 0  # entries that are held, or maybe held
    is_adopted: bool = False  # it began from what a watermark told
    knows_all: bool = True  # false if the receiver had rows before the record began
    checked_at: datetime | None = None  # the last comparison of all its rows ...
    basis: str = ""  # ... what shaped them then ...
    scope: str = ""  # ... the condition for them ...
    next_xid: int = 0  # ... the source's next transaction id ...
    doubts_seen: int = 0  # ... and the newest doubt that it settled
    swept_in: int = 0  # the last sequence that left no key held which the snapshot lacked
    replaced_in: int | None = None  # the last sequence that emptied the table first
    must_replace: bool = False
    is_overtaken: bool = False  # an external job's file has gone since
    # Of a table without a key.
    columns: list[str] = []
    hashed: list[tuple[str, str]] = []  # the SQL and type of each value that makes a row's hash
    enum_labels: dict[str, str] = {}
    storage: str = ""  # the files that held its rows


class Doubt(BaseModel):
    """The receiver may or may not have loaded some sequences."""

    id: int
    target: str | None  # none for all tables
    after: int
    until: int  # the last of them
    replace: bool  # it may also hold rows of which the record has never heard

    def covers(self, sequence: int | None) -> bool:
        return sequence is not None and self.after < sequence <= self.until


class OldTableState(BaseModel):
    """What release 0.1.0 knew of a table. Its record begins from this."""

    fingerprint: str
    horizon: int  # every transaction below this id has been sent
    seen: list[int] = []  # and so have these, from the horizon up
    relations: list[int] = []  # the table and its partitions
    enum_labels: dict[str, str] = {}
    floor: datetime | None = None  # rows with an earlier cursor were left out ...
    first_horizon: int = 0  # ... unless they changed from this id on
    pending_from: datetime | None = None  # rows with this cursor or a later one are still to be sent


class SourceState(BaseModel):
    """What a watermark holds beside its time."""

    recorded: bool = False  # false if the rows behind it came from a job, another tool, or release 0.1.0
    tenant_value: str | None = None
    file_format: str | None = None
    timezone: str | None = None
    # Of release 0.1.0.
    identity: str | None = None
    tables: dict[str, OldTableState] = {}
    rewound: bool = False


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
    fitted: list[str] = []  # those that were made shorter than our mapping, to be joined or grouped by
    # All names above are the source's.
    aliases: dict[str, str] = {}  # the receiver's, for the columns that were renamed since it got them
    relation: int | None = None  # the source table's oid ...
    places: dict[str, int] = {}  # ... and its columns' numbers, which a rename leaves alone

    def at_receiver(self, names: Iterable[str]) -> list[str]:
        return [self.aliases.get(name, name) for name in names]

    def receiver_columns(self, file_format: str) -> list[str]:
        return self.at_receiver(self.types.get(file_format, ()))


class Export(BaseModel):
    file: Parcel | None  # none when there was nothing to send and send_empty is off
    zipped: bool = False
    host: str
    tables: list[TableCount] = []
    window_end: datetime | None
    next_start: datetime  # where the watermark goes
    state: SourceState = SourceState()
    position: Position | None = None
    heads: dict[str, Head] = {}  # the chunks that go with them are in the ledger already
    is_stray: bool = False  # made for another client, so the tenant may well skip it
    shapes: dict[str, Shape] = {}
    turn: Turn | None = None
    layouts: dict[str, TableLayout] = {}
    schema_changes: list[SchemaChange] = []
    was_downloaded: bool = False  # before it was delivered
    settles_rejects: bool = False  # whether its rejects become the open ones
    job_rows: int | None = None  # as an external job reported them

    @property
    def total(self) -> TableCount:
        total = TableCount.total(self.tables)
        total.rows = self.job_rows or total.rows
        return total
