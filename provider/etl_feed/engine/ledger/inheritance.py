"""What release 0.1.0 knew of a receiver. Its first run afterwards makes a record of this."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from etl_feed.engine.database import Database
from etl_feed.engine.model.sqltext import array, literal

_DELIVERED = "(SELECT id FROM etl_feed.run WHERE stream_id = {stream} AND delivered_at IS NOT NULL)"


class Span(NamedTuple):
    """The cursors that a dated run or a backfill covered."""

    start: datetime | None
    end: datetime
    horizon: int  # it held the rows that were last written below this transaction id
    lost: bool  # a rewind wants its rows again


def old_spans(ledger: Database, stream_id: int) -> list[Span]:
    """Those that touch are joined, since each becomes part of a query."""
    spans: list[Span] = []
    for row in ledger.rows(
        f"""SELECT start_at, end_at, horizon, lost FROM etl_feed.old_span
            WHERE stream_id = {stream_id} AND (run_id IS NULL OR run_id IN {_DELIVERED.format(stream=stream_id)})
            ORDER BY lost, start_at NULLS FIRST"""
    ):
        span, last = Span(*row), spans[-1] if spans else None
        if last and last.lost == span.lost and (span.start is None or span.start <= last.end):
            spans[-1] = last._replace(end=max(last.end, span.end), horizon=min(last.horizon, span.horizon))
        else:
            spans.append(span)
    return spans


def forget_old_spans(ledger: Database, stream_id: int) -> None:
    ledger.execute("DELETE FROM etl_feed.old_span WHERE stream_id = %s", [stream_id])


def mirrored_tables(ledger: Database, stream_id: int, targets: Sequence[str]) -> set[str]:
    rows = ledger.rows(
        """SELECT name FROM unnest(%s::text[]) name
           WHERE EXISTS (SELECT FROM etl_feed.old_key WHERE stream_id = %s AND target = name)""",
        [list(targets), stream_id],
    )
    return {name for (name,) in rows}


def old_horizons(ledger: Database, stream_id: int) -> list[tuple[int, int]]:
    """Each live run's sequence and horizon, the oldest first."""
    return ledger.rows(
        "SELECT sequence, horizon FROM etl_feed.milestone WHERE stream_id = %s AND horizon IS NOT NULL ORDER BY 1",
        [stream_id],
    )


def rows_ever_sent(ledger: Database, stream_id: int, target: str, first_start: datetime | None) -> int | None:
    """None if deliveries were pruned or an external job's, or if the live runs took over from another tool."""
    sent: int | None = ledger.value(
        """WITH sent AS (SELECT sequence, manifest::jsonb FROM etl_feed.delivery WHERE stream_id = %(stream)s)
           SELECT sum((jsonb_path_query_first(manifest, '$.tables[*] ? (@.name == $name).rows',
                                              jsonb_build_object('name', %(target)s::text)))::bigint)::bigint
           FROM sent
           HAVING count(*) = (SELECT last_sequence FROM etl_feed.stream WHERE id = %(stream)s)
           AND bool_and(manifest -> 'tables' <> '[]')
           AND %(start)s::timestamptz IS NOT DISTINCT FROM (
               SELECT (manifest #>> '{window,start}')::timestamptz FROM sent
               WHERE manifest #>> '{window,kind}' = 'incremental' ORDER BY sequence LIMIT 1
           )""",
        {"stream": stream_id, "target": target, "start": first_start},
    )
    return sent


def copy_old_keys(
    ledger: Database, stream_id: int, target: str, key: Sequence[str], is_plain: bool, sink: Callable[[bytes], object]
) -> None:
    """Lines of a key as the record spells it, and the number of its state."""
    delivered = _DELIVERED.format(stream=stream_id)
    spelled = "(key::text[])[1]" if is_plain else "encode(convert_to(key, 'UTF8'), 'hex')"
    state = f"""CASE WHEN deleted_at IS NOT NULL OR deleted_by IN {delivered} THEN 4 WHEN is_repeated THEN 5
                     WHEN is_held OR sent_by IN {delivered} THEN 1
                     WHEN may_be_held OR sent_by IN (SELECT run_id FROM etl_feed.delivery WHERE stream_id = {stream_id})
                     THEN 2 END"""
    table = f"stream_id = {stream_id} AND target = {literal(target)} AND key_columns = {array(key, 'text')}"
    query = f"SELECT {spelled} AS key, {state} AS state FROM etl_feed.old_key WHERE {table}"
    ledger.copy_out(f"COPY (SELECT * FROM ({query}) keys WHERE state IS NOT NULL) TO STDOUT", sink)
