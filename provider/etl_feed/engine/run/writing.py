"""Writing a file, in the order that `Writer` asks for."""

from collections.abc import Sequence

from etl_feed.engine.formats.base import BlockSink, Output, Pointers, Writer
from etl_feed.engine.model.columns import Target
from etl_feed.engine.model.turn import Turn
from etl_feed.engine.run.describing import receiver_target
from etl_feed.engine.run.table_audit import TableAudit
from etl_feed.engine.source.plan import TablePlan
from etl_feed.engine.sync.limits import check_room
from etl_feed.engine.sync.reading import KEYS_A_STATEMENT
from etl_feed.engine.sync.survey import Survey
from etl_feed.engine.sync.table import Difference


def write_file(
    survey: Survey, tables: Sequence[Difference], output: Output, title: str, turn: Turn | None, audit: TableAudit
) -> list[Difference]:
    """Returns the differences as they turned out."""
    writer, written, plans = survey.file_format.writer(output), [], [table.plan for table in tables]
    targets = {plan: receiver_target(plan, plans) for plan in plans}
    writer.begin(list(targets.values()), title, turn)
    for table in reversed(tables):
        if table.changes.rules.replaces:
            writer.clear(targets[table.plan])
        elif table.changes.deletes.count:
            _delete_early(writer, table, targets[table.plan])
    for table in tables:
        with audit.table(table.plan), writer.rows(targets[table.plan]) as sink:
            written.append(table.write(sink))
        check_room(written[-1])
    for table in reversed(written):
        if table.changes.rules.deletes:
            with writer.deletes(targets[table.plan]) as sink:
                _copy_deleted_keys(table, sink)
    counts = {table.plan: table.count for table in written}
    checked = (count for plan, count in counts.items() if survey.task.feed.checks_total_of(plan.table))
    writer.end({count.name: count.held for count in checked if count.held is not None})
    audit.finish(counts)
    return written


def _delete_early(writer: Writer, table: Difference, target: Target) -> None:
    if pointers := _pointers(table.plan):
        with writer.detach(target, pointers) as sink:
            _copy_deleted_keys(table, sink)
    with writer.early_deletes(target) as sink:
        _copy_deleted_keys(table, sink)


def _pointers(plan: TablePlan) -> Pointers:
    """The deleted rows' pointers to each other are gone with them, so no order can be worked out: cut them instead."""
    aliases = plan.shape.aliases
    return {
        aliases.get(name, name): aliases.get(own, own) if plan.relation.columns[name].not_null else None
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
                reader.read_deleted_keys(waiting, sink)
                waiting = []
    if waiting:
        reader.read_deleted_keys(waiting, sink)
