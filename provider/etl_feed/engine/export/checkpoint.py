"""With `batch_size`: keeping finished batches, so that an export that crashed goes on from there."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from etl_feed.engine.database import Database
from etl_feed.engine.export.pieces import Key, Piece, key_bound
from etl_feed.engine.export.selection import changed_since, transactions_seen
from etl_feed.engine.export.share import Share
from etl_feed.engine.export.spool import Segment, Spool, are_intact
from etl_feed.engine.formats.base import Writer
from etl_feed.engine.run.work import Work
from etl_feed.engine.source.snapshot import Snapshot


class TableProgress(BaseModel):
    next_key: Key | None  # none once all are written
    horizon: int  # what is written is no older than the snapshot with this horizon
    seen: list[int]
    rows: int
    batches: int

    def outdated(self, snapshot: Snapshot, share: Share) -> str:
        """The condition for rows that may have changed since they were written."""
        return changed_since(snapshot, self.horizon, self.seen) if share.plan.relation.has_transaction_ids else "true"


class Checkpoint(BaseModel):
    basis: str
    feed: str = ""
    next_xid: int
    writer: dict[str, Any] | None = None
    tables: dict[str, TableProgress] = {}
    content: list[Segment] = []
    keys: list[Segment] = []  # of the rows written

    @property
    def paths(self) -> set[Path]:
        return {segment.path for segment in (*self.content, *self.keys)}


def feed_digest(work: Work) -> str:
    return hashlib.sha256(f"{work.feed.model_dump_json()}{work.contents().source}".encode()).hexdigest()


def stored_checkpoint(ledger: Database, stream_id: int) -> Checkpoint | None:
    stored = ledger.value("SELECT checkpoint FROM etl_feed.stream WHERE id = %s", [stream_id])
    return Checkpoint.model_validate(stored) if stored else None


def store_checkpoint(ledger: Database, stream_id: int, checkpoint: Checkpoint | None) -> None:
    stored = checkpoint.model_dump_json() if checkpoint else None
    ledger.execute("UPDATE etl_feed.stream SET checkpoint = %s WHERE id = %s", [stored, stream_id])


@dataclass
class Keeper:
    """Takes the writer's output in `content`, and records after each batch how far it has come."""

    work: Work
    source: Database
    snapshot: Snapshot
    checkpoint: Checkpoint
    content: Spool
    keys: Spool

    @classmethod
    @contextmanager
    def open(cls, work: Work, source: Database, snapshot: Snapshot, shares: Sequence[Share]) -> Iterator[Self]:
        checkpoint = _where_to_start(work, source, snapshot, shares)
        with (
            closing(Spool(work.folders.work_file("batches"), checkpoint.content)) as content,
            closing(Spool(work.folders.work_file("keys"), checkpoint.keys)) as keys,
        ):
            yield cls(work, source, snapshot, checkpoint, content, keys)

    def keep(self, writer: Writer, piece: Piece) -> None:
        share, session = piece.share, self.work.session
        plan, name = share.plan, share.count.name
        query = plan.query([plan.key_text, "'written'"], share.sent, piece.condition)
        self.source.copy_out(f"COPY ({query}) TO STDOUT", lambda block: self.keys.write(block, name))
        if not (piece.is_last or piece.next_key):  # a range of pages, from which nothing could go on
            return
        earlier = self.checkpoint.tables.get(name)
        self.checkpoint.tables[name] = TableProgress(
            next_key=piece.next_key,
            # A row that an attempt in between did not see may still stand as the first attempt wrote it.
            horizon=earlier.horizon if earlier and plan.target.key else self.snapshot.horizon,
            # Only plain inserts must never be written twice.
            seen=[] if plan.target.key else transactions_seen(self.source, self.snapshot, plan, share.sent),
            rows=share.count.rows,
            batches=piece.batch or (earlier.batches if earlier else 0),
        )
        self.checkpoint.writer, self.checkpoint.next_xid = writer.checkpoint(), self.snapshot.next_xid
        self.content.sync()
        self.keys.sync()
        with session.fenced() as ledger:
            store_checkpoint(ledger, session.run.stream_id, self.checkpoint)


def _where_to_start(work: Work, source: Database, snapshot: Snapshot, shares: Sequence[Share]) -> Checkpoint:
    """Old batches are of use only if writing the rows that changed since makes them part of the new snapshot."""
    run = work.session.run
    facts = [(s.plan.target, s.plan.fingerprint, s.plan.enum_labels, s.plan.relation.family, s.sent) for s in shares]
    setting = [snapshot.identity, run.base_version, work.feed.model_dump_json(), [sorted(s.nulled) for s in shares]]
    fresh = Checkpoint(basis=hashlib.sha256(repr([facts, setting]).encode()).hexdigest(), next_xid=snapshot.next_xid)
    fresh.feed = feed_digest(work)
    old = stored_checkpoint(work.session.ledger, run.stream_id)
    if not (old and old.basis == fresh.basis and old.next_xid <= fresh.next_xid):
        return fresh
    if not are_intact([*old.content, *old.keys]):
        return fresh
    for share in shares:
        if share.count.name in old.tables and not _can_catch_up(work, source, snapshot, old, share):
            work.log.info(f"Starting afresh: rows entered or left the finished batches of {share.count.name}")
            return fresh
    kept = sum(table.rows for table in old.tables.values())
    work.log.info(f"Resuming after {kept:,} rows of an earlier attempt; those that changed since go again")
    return old


def _can_catch_up(work: Work, source: Database, snapshot: Snapshot, old: Checkpoint, share: Share) -> bool:
    """Not if a row entered the filter without changing, or is gone and the file will not delete it."""
    plan, ledger, done = share.plan, work.session.ledger, old.tables[share.count.name]
    if not plan.target.key and not plan.relation.has_transaction_ids:  # all of it would go twice
        return False
    fate = f"CASE WHEN {done.outdated(snapshot, share)} THEN 'again' ELSE 'unchanged' END"
    present = plan.query([plan.key_text, fate], share.sent, key_bound(share, "<", done.next_key))
    with tempfile.TemporaryFile(dir=work.folders.work_file("keys").parent) as keys:
        for segment in old.keys:
            keys.writelines(segment.blocks() if segment.member == share.count.name else ())
        source.copy_out(f"COPY ({present}) TO STDOUT", keys.write)
        keys.seek(0)
        with ledger.transaction():
            ledger.execute("CREATE TEMP TABLE batch_key (key text, fate text) ON COMMIT DROP")
            ledger.copy_in("COPY pg_temp.batch_key FROM STDIN", keys)
            return not ledger.value(
                """SELECT true FROM pg_temp.batch_key GROUP BY key
                   HAVING bool_and(fate = 'unchanged') OR (bool_and(fate = 'written') AND NOT %s) LIMIT 1""",
                [share.sends_deletes],
            )
