"""Writing a file: tables to empty, then rows with parents first, then deletes with children first."""

from collections.abc import Sequence

from etl_feed.engine.formats.base import BlockSink, Output, Pointers, Writer
from etl_feed.engine.run.table_audit import TableAudit
from etl_feed.engine.source.plan import TablePlan
from etl_feed.engine.sync.limits import check_room
from etl_feed.engine.sync.reading import KEYS_A_STATEMENT
from etl_feed.engine.sync.survey import Survey
from etl_feed.engine.sync.table import Difference


def write_file(
    survey: Survey, tables: Sequence[Difference], output: Output, title: str, audit: TableAudit
) -> list[Difference]:
    """Returns the differences as they turned out."""
    writer, written = survey.file_format.writer(output), []
    writer.begin([table.plan.target for table in tables], title)
    for table in reversed(tables):
        if table.changes.rules.replaces:
            writer.clear(table.plan.target)
    for table in tables:
        with audit.table(table.plan), writer.rows(table.plan.target) as sink:
            written.append(table.write(sink))
        check_room(written[-1])
    for table in reversed(written):
        if table.changes.rules.deletes:
            _write_deletes(writer, table)
    writer.end()
    for table in written:
        audit.finish(table.plan, table.count)
    return written


def _write_deletes(writer: Writer, table: Difference) -> None:
    target = table.plan.target
    if table.changes.deletes.count and (pointers := _pointers(table.plan)):
        with writer.detach(target, pointers) as sink:
            _copy_deleted_keys(table, sink)
    with writer.deletes(target) as sink:
        _copy_deleted_keys(table, sink)


def _pointers(plan: TablePlan) -> Pointers:
    """The deleted rows' pointers to each other are gone with them, so no order can be worked out: cut them instead."""
    return {
        name: own if plan.relation.columns[name].not_null else None
        for link in plan.own_links
        for name, own in zip(link.columns, link.parent_columns, strict=True)
        if name != own and name not in plan.shape.key and own in plan.values
    }


def _copy_deleted_keys(table: Difference, sink: BlockSink) -> None:
    reader, waiting = table.comparer.reader, list[bytes]()
    for frame in table.changes.deletes:
        for start in range(0, len(frame), KEYS_A_STATEMENT):
            waiting += frame.part(start, min(len(frame), start + KEYS_A_STATEMENT)).key_list()
            if len(waiting) >= KEYS_A_STATEMENT:
                reader.source.copy_out(reader.statements.deleted_keys(waiting), sink)
                waiting = []
    if waiting:
        reader.source.copy_out(reader.statements.deleted_keys(waiting), sink)
