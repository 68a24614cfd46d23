"""`deletes: mirror`: comparing keys with the ledger's, and writing the deletes."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

from etl_feed.engine.database import Database
from etl_feed.engine.export.selection import Selector
from etl_feed.engine.export.share import Share
from etl_feed.engine.formats.base import Format, Writer
from etl_feed.engine.ledger.mirror import Mirror
from etl_feed.engine.ledger.runs import Run
from etl_feed.engine.model.columns import INTEGER_KINDS, Column, Kind
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.sqltext import any_of

_MOST_LISTED_KEYS = 50_000  # past this, sending the whole table is cheaper than naming the rows
_SMALLEST_GUARDED_TABLE = 1000
_MOST_DIGITS = 1000  # that a numeric can be declared with


@contextmanager
def snapshot_keys(source: Database, selector: Selector, share: Share, folder: Path | None) -> Iterator[IO[bytes]]:
    """The table's keys in a file, as `Mirror.compare` takes them: all, or those sent if the run deletes none."""
    plan, rows = share.plan, share.selection.rows
    outputs = [plan.key_text, f"({rows}) IS TRUE", f"({_wanted(selector, share)}) IS TRUE"]
    filled = [f"{value} IS NOT NULL" for value in plan.key_values]
    query = plan.query(outputs, "true" if selector.window.moves_watermark else rows, *filled)
    with tempfile.TemporaryFile(dir=folder) as keys:
        source.copy_out(f"COPY ({query}) TO STDOUT", keys.write)
        keys.seek(0)
        yield keys


def follow_mirror(mirror: Mirror, selector: Selector, share: Share, run: Run | None) -> None:
    """Add the rows that the receiver lacks, and mark those that are gone. Without a run, only count."""
    plan, feed = share.plan, selector.feed
    if selector.window.moves_watermark:
        missing = mirror.missing(_MOST_LISTED_KEYS + 1)
        share.also_send(_wanted(selector, share) if len(missing) > _MOST_LISTED_KEYS else plan.has_key_in(missing))
        share.count.deleted = mirror.mark_gone(run.id) if run else mirror.count_gone()
        gone = mirror.count_newly_gone() if share.count.deleted else 0
        held = mirror.count_held() if gone else 0
        if held >= _SMALLEST_GUARDED_TABLE and gone > held * float(feed.max_deletes.rstrip("%")) / 100:
            raise PermanentError(
                f"This run would delete {gone:,} of the tenant's {held:,} rows of {plan.table.name}, "
                f"and max_deletes is {feed.max_deletes}. If that is meant, set `max_deletes: 100%` for one run."
            )
    if run:
        mirror.mark_sent(run.id)


def _wanted(selector: Selector, share: Share) -> str:
    """The rows that the receiver should have even if they did not change."""
    if selector.window.moves_watermark and selector.watermark:
        return selector.since(share.plan, selector.feed.start_date)
    return "false"


def _at_its_widest(column: Column, file_format: Format) -> Column:
    """The ledger may hold keys from before the column was narrowed, which its present type would refuse or cut."""
    declared = replace(column, declared_type=file_format.receiver_type(column)) if file_format.has_types else column
    if column.kind in INTEGER_KINDS or column.precision:
        scale = column.scale or 0
        pg_type = f"numeric({_MOST_DIGITS},{scale})"
        return replace(declared, kind=Kind.DECIMAL, pg_type=pg_type, precision=_MOST_DIGITS, scale=scale)
    if column.kind is Kind.TEXT and column.pg_type.startswith("character varying"):
        return replace(declared, pg_type="text", length=None)
    return column


def write_deletes(ledger: Database, run: Run, file_format: Format, writer: Writer, share: Share) -> None:
    assert share.mirror
    plan, key = share.plan, share.plan.target.key
    wide = [_at_its_widest(column, file_format) for column in key]
    values = [f"(key[{plan.shape.key.index(column.name) + 1}])::{column.pg_type}" for column in wide]
    outputs = ", ".join(file_format.select(column, value) for column, value in zip(key, values, strict=True))
    # A key that the receiver cannot hold was never sent, and cannot be spelled for it.
    unfit = any_of(*(check.fails_if for c, v in zip(wide, values, strict=True) for check in file_format.checks(c, v)))
    query = f"SELECT {outputs} FROM ({share.mirror.gone_query(run.id)} OFFSET 0) gone WHERE ({unfit}) IS NOT TRUE"
    statement = f"COPY ({query}) TO STDOUT WITH ({file_format.copy_options})"

    # The deleted rows' pointers to each other are gone with them, so no order can be worked out: cut them instead.
    pointers = {
        name: own if plan.relation.columns[name].not_null else None
        for link in plan.links
        if link.parent is plan
        for name, own in zip(link.columns, link.parent_columns, strict=True)
        if name != own and name not in plan.shape.key and own in plan.values
    }
    if pointers and share.count.deleted:
        with writer.detach(plan.target, pointers) as sink:
            ledger.copy_out(statement, sink)
    with writer.deletes(plan.target) as sink:
        share.count.deleted = ledger.copy_out(statement, sink) if share.count.deleted else 0
