"""The built-in export, as an `EtlJob`."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime

from etl_feed.engine.database import Database
from etl_feed.engine.export import checkpoint as checkpoints
from etl_feed.engine.export.rejects import check_max_rejects, orphan_keys
from etl_feed.engine.export.selection import transactions_seen
from etl_feed.engine.export.share import Share
from etl_feed.engine.export.survey import Survey
from etl_feed.engine.export.writing import Writing
from etl_feed.engine.formats import format_for
from etl_feed.engine.jobs.base import EtlJob, JobResult, JobStatus
from etl_feed.engine.ledger import audit, mirror, receiver
from etl_feed.engine.model.records import Export, Shape, SourceState, Span, StoredFile
from etl_feed.engine.parcel.archive import packed_output
from etl_feed.engine.parcel.files import NewFile, host_name
from etl_feed.engine.run.guards import remember_contents
from etl_feed.engine.run.reach import reach_of
from etl_feed.engine.run.window import Window
from etl_feed.engine.run.work import Work
from etl_feed.engine.source.readers import start_readers
from etl_feed.engine.source.snapshot import Snapshot


class ExportJob(EtlJob):
    """Runs inside the worker. A failure is raised as it is, since its kind says whether to retry."""

    export: Export

    def __init__(self, work: Work) -> None:
        self._work = work
        self._format = format_for(work.feed)
        self._zipped = work.feed.zip or self._format.has_members

    def attach(self, since: datetime) -> JobResult:
        """Entering the run's session has already waited for an attempt that was still at work."""
        session = self._work.session
        if session.run.export:
            return JobResult(was_running=session.waited)
        why = "it failed or died, as the log tells"
        return JobResult(error_code=1, status=JobStatus.FAILED, description=why, was_running=session.waited)

    def execute(self) -> JobResult:
        work, session, started = self._work, self._work.session, time.monotonic()
        window = Window.of(session.run)
        earlier = checkpoints.stored_checkpoint(session.ledger, session.run.stream_id)
        folder = work.folders.fresh_work_folder(keep=earlier.paths if earlier else ())
        self._forget_keys(earlier)
        # With several readers, the first connection only holds the snapshot and plans.
        wanted = work.feed.parallelism + (work.feed.parallelism > 1)
        with work.source(wanted) as (source, connections):
            survey = Survey(
                *(work.feed, self._format, window, source, session.ledger),
                *(session.run.stream_id, session.fenced, session.run, folder),
            )
            with survey.snapshot() as (snapshot, shares):
                window = replace(window, end=window.end or snapshot.taken_at)
                work.log.info(f"Window: {window}")
                remember_contents(work, {share.count.name: share.plan.shape for share in shares})
                self._record_rejects(shares)
                file = self._write(source, connections - 1, snapshot, shares, window)
                state = self._next_state(source, snapshot, shares) if window.moves_watermark else SourceState()
            for notice in source.take_notices():
                work.log.quote("source", notice)
        self.export = Export(
            file=file,
            zipped=self._zipped,
            host=host_name(),
            tables=[share.count for share in shares],
            window_end=window.end,
            next_start=min(snapshot.taken_at, window.end or snapshot.taken_at),
            state=state,
            span=self._span(window, snapshot),
            shapes=self._next_shapes(window, shares),
            settles_rejects=not work.feed.dialect_overridden,
        )
        with session.fenced():
            checkpoints.store_checkpoint(session.ledger, session.run.stream_id, None)
        work.folders.remove_work_folder()
        total = self.export.total
        return JobResult(**audit.counts(total.rows, total.rejected, time.monotonic() - started))

    def _forget_keys(self, earlier: checkpoints.Checkpoint | None) -> None:
        """Those that may not go as deletes. Finished batches of this very feed may be part of the coming file."""
        work, stream_id = self._work, self._work.session.run.stream_id
        reach = reach_of(work.session.ledger, stream_id, work.contents())
        with work.session.fenced() as ledger:
            if not (earlier and earlier.feed == checkpoints.feed_digest(work)):
                mirror.forget_unsent_keys(ledger, stream_id)
                checkpoints.store_checkpoint(ledger, stream_id, None)
            if reach.is_new and reach.deleted_from > 1:
                mirror.forget_earlier_keys(ledger, stream_id, reach.held_from)

    def _record_rejects(self, shares: Sequence[Share]) -> None:
        session, limit = self._work.session, self._work.feed.max_rejects
        with session.fenced():
            found = (reject for share in shares for reject in share.rejects)
            receiver.record_rejects(session.ledger, session.run, found)
        if isinstance(limit, int):  # a percentage has to wait for the number of rows
            check_max_rejects(shares, limit, 0)

    def _write(
        self, source: Database, reader_count: int, snapshot: Snapshot, shares: Sequence[Share], window: Window
    ) -> StoredFile | None:
        work, feed, name = self._work, self._work.feed, self._work.file_name()
        batched = feed.batch_size or any(table.batch_size for table in feed.tables)
        keywords = work.connections.postgres(feed.source_conn_id) if reader_count else {}
        path, timeouts = work.folders.work_file("export"), (feed.lock_timeout, feed.query_timeout)
        with (
            start_readers(reader_count, source, keywords, timeouts, path.parent, work.cancellation) as readers,
            checkpoints.Keeper.open(work, source, snapshot, shares) if batched else nullcontext() as keeper,
            NewFile(path) as file,
        ):
            with packed_output(file, name if self._zipped else None) as output:
                writing = Writing(work, self._format, source, readers, snapshot, shares)
                writing.write(output, f"Feed {feed.feed}, tenant {feed.tenant}: {window}", keeper)
            check_max_rejects(shares, feed.max_rejects, sum(s.count.rows + s.count.rejected for s in shares))
            if not feed.send_empty and not any(share.count.rows or share.count.deleted for share in shares):
                return None
            work.session.update()  # a run that was taken over leaves no file
            return file.keep_as(work.folders.file(name, zipped=self._zipped))

    def _span(self, window: Window, snapshot: Snapshot) -> Span | None:
        feed = self._work.feed
        if window.kind == "incremental" or feed.dialect_overridden or not feed.usually_incremental:
            return None
        return Span(start=window.start, end=window.end or snapshot.taken_at, horizon=snapshot.horizon)

    def _next_shapes(self, window: Window, shares: Sequence[Share]) -> dict[str, Shape]:
        feed = self._work.feed
        if feed.dialect_overridden:
            return {}
        # After a rewind the tenant starts at the next usual file, so that one must still add and widen columns.
        is_usual = not (window.kind == "backfill" or feed.dates_overridden or feed.incremental_overridden)
        changes = {"rewound": False} if is_usual else {}
        return {share.count.name: share.plan.shape.model_copy(update=changes) for share in shares}

    def _next_state(self, source: Database, snapshot: Snapshot, shares: Sequence[Share]) -> SourceState:
        tables = {}
        for share in shares:
            state = share.selection.state
            assert state
            state.seen = transactions_seen(source, snapshot, share.plan, share.selection.rows, state.seen)
            state.orphans = orphan_keys(share)
            tables[share.count.name] = state
        return SourceState(
            identity=snapshot.identity,
            next_xid=snapshot.next_xid,
            tables=tables,
            run_id=self._work.session.run.id,
            tenant_value=self._work.feed.value,
            file_format=self._format.name,
            timezone=self._work.feed.timezone,
        )
