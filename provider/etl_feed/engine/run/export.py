"""The built-in export: compare the snapshot with the record, write the difference, and store the journal."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from etl_feed.engine.database import Database
from etl_feed.engine.ledger import bases, record, rejects
from etl_feed.engine.ledger.shapes import shapes
from etl_feed.engine.model.records import Export, Parcel, Shape, SourceState
from etl_feed.engine.model.turn import Turn
from etl_feed.engine.parcel.files import host_name
from etl_feed.engine.parcel.parts import Parts
from etl_feed.engine.run import describing
from etl_feed.engine.run.guards import remember_contents
from etl_feed.engine.run.packing import added_by_packing
from etl_feed.engine.run.surveying import survey_for
from etl_feed.engine.run.table_audit import TableAudit
from etl_feed.engine.run.window import Window
from etl_feed.engine.run.work import Work
from etl_feed.engine.run.writing import write_file
from etl_feed.engine.source.readers import start_readers
from etl_feed.engine.sync.batches import Checkpoint, Keeping
from etl_feed.engine.sync.buckets import Scratch
from etl_feed.engine.sync.limits import check_max_rejects, undeleted
from etl_feed.engine.sync.survey import Survey
from etl_feed.engine.sync.table import Difference


def export(work: Work) -> Export:
    feed, session, window = work.feed, work.session, Window.of(work.session.run)
    stream_id, audit = session.run.stream_id, TableAudit(work)
    checkpoint = Checkpoint.model_validate(record.stored_checkpoint(session.ledger, stream_id) or {})
    folder = work.folders.fresh_work_folder(keep=checkpoint.paths)
    new_file = partial(work.folders.work_file, "batches")
    keeping = Keeping(checkpoint, new_file, partial(_store_checkpoint, work), audit.batch, work.log.info)
    # With several readers, the first connection only holds the snapshot and plans.
    with work.source(feed.parallelism + (feed.parallelism > 1)) as (source, connections), Scratch(folder) as scratch:
        keywords = work.connections.postgres(feed.source_conn_id) if connections > 1 else {}
        survey = replace(
            survey_for(work, window, source, session.ledger, stream_id, scratch, keeping),
            start_readers=partial(
                start_readers, connections - 1, source, keywords, feed.query_timeout, folder, work.cancellation
            ),
            working_on=audit.table,
            progress=audit.progress if work.progress else None,
        )
        with survey.snapshot() as (snapshot, tables):
            window = replace(window, end=window.end or snapshot.taken_at)
            work.log.info(f"Window: {window}")
            remember_contents(work, {table.plan.name: table.plan.shape for table in tables}, snapshot.position)
            work.notes += undeleted(tables)
            plans = [table.plan for table in tables]
            changes = describing.schema_changes(plans, survey.file_format, shapes(session.ledger, stream_id))
            for change in changes:
                work.note(str(change))
            turn = _turn(work, survey, window, tables)
            file, tables = _write(work, survey, tables, window, turn if turn.is_tracked else None, audit)
            # A file for another kind of database cannot be loaded into the tenant's own.
            recorded = [] if feed.format_overridden else tables
            heads = {table.plan.name: table.head() for table in recorded}
        _quote_notices(work, source)
        _store_journal(work, recorded)
    work.folders.remove_work_folder()
    pa.default_memory_pool().release_unused()  # the upload's buffers would come on top of what Arrow keeps
    return Export(
        file=file,
        zipped=feed.zip or survey.file_format.has_members,
        host=host_name(),
        tables=[table.count for table in tables],
        window_end=window.end,
        next_start=min(snapshot.taken_at, window.end or snapshot.taken_at)
        if window.moves_watermark
        else snapshot.taken_at,
        state=SourceState(
            recorded=True, tenant_value=feed.value, file_format=survey.file_format.name, timezone=feed.timezone
        ),
        position=snapshot.position,
        heads=heads,
        is_stray=feed.dialect_overridden,
        shapes=_next_shapes(work, window, tables),
        turn=turn,
        layouts={plan.name: describing.layout_of(plan, survey.file_format) for plan in plans},
        schema_changes=changes,
        settles_rejects=not feed.dialect_overridden,
    )


def _turn(work: Work, survey: Survey, window: Window, tables: Sequence[Difference]) -> Turn:
    feed, stream_id = work.feed, work.session.run.stream_id
    is_all = window.kind == "full" or (window.kind == "dated" and not (feed.incremental or feed.dates_overridden))
    # A row without a key goes again only when its table is replaced.
    is_all &= all(table.plan.target.key or table.changes.rules.replaces for table in tables)
    # All earlier rows went elsewhere.
    is_first_here = all(survey.limits_of(table.comparer.reader).held_from == survey.task.sequence for table in tables)
    with work.session.fenced() as ledger:
        return Turn(
            feed=feed.feed,
            tenant=feed.tenant,
            dialect=survey.file_format.name,
            sequence=survey.task.sequence,
            time=bases.next_time(ledger, stream_id),
            follows=bases.base_for(ledger, stream_id, feed.db_type) if feed.tracks_position else None,
            whole=is_all or is_first_here,
            is_tracked=feed.tracks_position,
        )


def _write(
    work: Work, survey: Survey, tables: list[Difference], window: Window, turn: Turn | None, audit: TableAudit
) -> tuple[Parcel | None, list[Difference]]:
    feed = work.feed
    if is_known := all(table.progress != "unread" for table in tables):
        _record_rejects(work, tables)
    with Parts(work.folders, work.file_name(), survey.file_format, added_later=added_by_packing(work)) as parts:
        tables = write_file(survey, tables, parts, f"Feed {feed.feed}, tenant {feed.tenant}: {window}", turn, audit)
        parts.end_part()
        if not is_known:
            _record_rejects(work, tables)
        counts = [table.count for table in tables]
        if not feed.send_empty and not any(count.rows or count.deleted or count.replaced for count in counts):
            return None, tables
        work.session.update()  # a run that was taken over leaves no file
        return parts.keep(), tables


def _record_rejects(work: Work, tables: Sequence[Difference]) -> None:
    """Before the limit is checked, so that the view lists what stopped the run."""
    new = [each for table in tables for each in set(table.rejects).difference(table.comparer.open_rejects)]
    mended = [each for table in tables for each in table.mended()]
    with work.session.fenced() as ledger:
        rejects.record_rejects(ledger, work.session.run, new, mended)
        if work.session.run.moves_watermark:
            rejects.close_for_other_tables(ledger, work.session.run, [table.plan.name for table in tables])
    check_max_rejects(work.feed, tables)


def _quote_notices(work: Work, source: Database) -> None:
    for notice in source.take_notices():
        work.log.quote("source", notice)


def _store_checkpoint(work: Work, checkpoint: Checkpoint) -> None:
    with work.session.fenced() as ledger:
        record.store_checkpoint(ledger, work.session.run.stream_id, checkpoint.model_dump_json())


def _store_journal(work: Work, tables: Sequence[Difference]) -> None:
    run = work.session.run
    with tempfile.TemporaryFile(dir=work.folders.work_file("journal").parent) as packed:
        record.pack_journal(packed, run, ((table.plan.name, chunk) for table in tables for chunk in table.chunks()))
        with work.session.fenced() as ledger:
            record.store_journal(ledger, run, packed)
            record.store_checkpoint(ledger, run.stream_id, None)


def _next_shapes(work: Work, window: Window, tables: Sequence[Difference]) -> dict[str, Shape]:
    feed = work.feed
    if feed.dialect_overridden:
        return {}
    # After a rewind the tenant starts at the next usual file, so that one must still add and widen columns.
    is_usual = not (window.kind == "backfill" or feed.dates_overridden or feed.incremental_overridden)
    changes = {"rewound": False} if is_usual else {}
    return {table.plan.name: table.plan.shape.model_copy(update=changes) for table in tables}
