"""What every step has at hand."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Literal

from etl_feed.engine.database import Database
from etl_feed.engine.destinations import kinds_for
from etl_feed.engine.destinations.base import Destination
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.feed.allowance import contents_of
from etl_feed.engine.ledger.deliveries import next_sequence
from etl_feed.engine.ledger.session import Session
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import Connections, Mailer, SigningKey
from etl_feed.engine.model.contents import Contents
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.places import database_url
from etl_feed.engine.model.records import Position, Shape
from etl_feed.engine.parcel.files import Folders, timestamp
from etl_feed.engine.run.runlog import RunLog
from etl_feed.engine.source.snapshot import open_source

# What is being done, how much of it so far, the total (an estimate, or 0), and the unit. Called from any thread.
Progress = Callable[[str, int, int, Literal["rows", "bytes"]], None]

_SOURCE = "source "  # in the name of its slots


@dataclass
class Access:
    """One tenant's connections, outside any run."""

    feed: TenantFeed
    connections: Connections
    cancellation: Cancellation

    @property
    def folders(self) -> Folders:
        return Folders(self.feed)

    def destinations(self) -> list[Destination]:
        def slot(server: str, limit: int) -> AbstractContextManager[int]:
            return self._slots(server, limit, 1)

        return [kind(self.feed, self.connections, self.cancellation, slot) for kind in kinds_for(self.feed)]

    def refuse_bad_row(self) -> None:
        if self.feed.problem:
            raise PermanentError(self.feed.problem, code="bad_row")

    def places(self) -> list[str]:
        """Where the tenant's files go."""
        return sorted(place for destination in self.destinations() for place in destination.places())

    def contents(self, shapes: Mapping[str, Shape] | None = None, position: Position | None = None) -> Contents:
        """What a file holds that is made today, with tables of these shapes, from a snapshot there."""
        source = database_url(self.connections.postgres(self.feed.source_conn_id))
        return contents_of(self.feed, source, self.places(), shapes or {}, position)

    def mailer(self) -> Mailer:
        return self.connections.mailer(self.feed.smtp_conn_id or "smtp_default")

    def signing_key(self) -> SigningKey | None:
        conn_id = self.feed.pgp_signing_conn_id
        return self.connections.signing_key(conn_id) if conn_id else None

    @contextmanager
    def source(self, wanted: int = 1) -> Iterator[tuple[Database, int]]:
        """The source, and how many of the `wanted` connections to it we may have, this one included."""
        feed = self.feed
        keywords = self.connections.postgres(feed.source_conn_id)
        schema = f", schema {feed.source_schema}" if feed.source_schema else ""
        label = f"the source (connection {feed.source_conn_id}{schema})"
        with (
            self._slots(_SOURCE + feed.source_conn_id, feed.max_source_connections, wanted) as granted,
            open_source(label, keywords, feed.lock_timeout, self.cancellation, feed.row_security) as source,
        ):
            source.limit_waiting(feed.query_timeout)
            if feed.source_schema:  # alone: what it lacks must not be found where all tenants' rows are
                source.settings["search_path"] = feed.source_schema
            yield source, granted

    @contextmanager
    def _slots(self, resource: str, limit: int, wanted: int) -> Iterator[int]:
        yield wanted


@dataclass
class Work(Access):
    """The same, inside a run."""

    session: Session
    progress: Progress | None = None
    at_server: Callable[[], AbstractContextManager[object]] = nullcontext
    notes: list[str] = field(default_factory=list)  # for the present step's audit row

    @property
    def log(self) -> RunLog:
        run = self.session.run
        return RunLog(run.log_path or self.folders.log(run.started_at), self.feed.tenant)

    def note(self, text: str) -> None:
        """For the audit, and for the log that the tenant may read."""
        self.notes.append(text)
        self.log.note(text)

    def file_name(self) -> str:
        run = self.session.run
        return self.feed.to_file.format(
            feed=self.feed.feed,
            tenant=self.feed.tenant,
            timestamp=timestamp(run.claimed_at or run.started_at),
            sequence=next_sequence(self.session.ledger, run.stream_id),
        )

    @contextmanager
    def _slots(self, resource: str, limit: int, wanted: int) -> Iterator[int]:
        visit = nullcontext() if resource.startswith(_SOURCE) else self.at_server()
        with visit, self.session.slots(resource, limit, wanted) as granted:
            yield granted
