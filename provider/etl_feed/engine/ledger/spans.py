"""The dates that an incremental feed's dated runs and backfills delivered, which may lie before its start_date."""

from datetime import datetime

from etl_feed.engine.database import Database
from etl_feed.engine.model.records import Span


def record_span(ledger: Database, stream_id: int, span: Span) -> None:
    """After a rewind the tenant starts at the next incremental file, so that one must repeat this span too."""
    ledger.execute(
        """INSERT INTO etl_feed.span (stream_id, start_at, end_at, horizon, lost)
           SELECT %(stream)s, %(start)s, %(end)s, %(horizon)s, EXISTS (
               SELECT FROM etl_feed.watermark
               WHERE stream_id = %(stream)s AND active AND (state -> 'rewound')::boolean AND state -> 'tables' <> '{}'
           )""",
        {**dict(span), "stream": stream_id},
    )


def delivered_spans(ledger: Database, stream_id: int | None) -> list[Span]:
    """Those that touch are joined, since each becomes part of a query."""
    spans: list[Span] = []
    for lost, start, end, horizon in ledger.rows(
        "SELECT lost, start_at, end_at, horizon FROM etl_feed.span WHERE stream_id = %s ORDER BY 1, 2 NULLS FIRST",
        [stream_id],
    ):
        if spans and (last := spans[-1]).lost == lost and (start is None or start <= last.end):
            last.end, last.horizon = max(last.end, end), min(last.horizon, horizon)
        else:
            spans.append(Span(start=start, end=end, horizon=horizon, lost=lost))
    return spans


def repeat_spans(ledger: Database, stream_id: int, since: datetime | None) -> int:
    return ledger.execute(
        """UPDATE etl_feed.span SET lost = true
           WHERE stream_id = %s AND delivered_at >= coalesce(%s::timestamptz, '-infinity')""",
        [stream_id, since],
    )


def note_spans_repeated(ledger: Database, stream_id: int) -> None:
    ledger.execute(
        "UPDATE etl_feed.span SET lost = false, delivered_at = now() WHERE stream_id = %s AND lost", [stream_id]
    )
