"""`rewind`, which works under the claim like any run."""

from datetime import datetime

from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.ledger import deliveries
from etl_feed.engine.ledger.mirror import doubt_keys, repeat_deletes
from etl_feed.engine.ledger.receiver import doubt_references, repeat_alterations
from etl_feed.engine.ledger.spans import repeat_spans
from etl_feed.engine.ledger.watermarks import (
    BEGINNING,
    Watermark,
    active_watermark,
    forget_unsent,
    rewound_watermark,
    set_watermark,
)
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.run.deliver import settle
from etl_feed.engine.run.window import iso
from etl_feed.engine.run.work import Work


def rewind(work: Work, to: datetime | None, *, take_over: bool) -> str:
    """Without a date, rewind to the beginning. Only `take_over` gives a watermark to a tenant that has none."""
    session, stream_id = work.session, work.session.run.stream_id
    if to and not work.feed.incremental:
        raise PermanentError(
            f"Tenant {work.feed.tenant} is not incremental, so it has no watermark to rewind to a date. Use --all."
        )
    if to and to > session.run.started_at:
        raise PermanentError(f"{iso(to)} is in the future, and a watermark there would skip rows. Give a past date.")
    with session.fenced() as ledger:
        # The next file replaces whatever an interrupted resend still had to send.
        for delivery in deliveries.find_deliveries(ledger, stream_id, "state = 'delivered' AND stage <> 'done'"):
            deliveries.advance(ledger, delivery, "done")
    settle(work)  # finishing a delivery in doubt later would move the watermark forward again
    with session.fenced() as ledger:
        if not work.feed.incremental:
            repeat_alterations(ledger, stream_id)
            deliveries.outdate_other_runs(ledger, stream_id, session.run.id)
            return "It is not incremental, so every run sends its rows. The next also adds and widens columns again."
        active = active_watermark(ledger, stream_id)
        if to and not active and not take_over:
            return (
                "It has no watermark, so its next run sends everything anyway. "
                f"If it has the rows before {iso(to)} from another tool, add --take-over to skip them."
            )
        if to is None or not work.feed.local_only:
            forget_unsent(ledger, stream_id)
        deletes = repeat_deletes(ledger, stream_id, to)
        repeat_alterations(ledger, stream_id)
        dated = repeat_spans(ledger, stream_id, to)
        doubt_references(ledger, session.run)
        watermark = rewound_watermark(ledger, stream_id, to) if to else _at_beginning(work, active)
        if to and watermark and watermark.state.run_id:
            doubt_keys(ledger, stream_id, watermark.state.run_id)
        deliveries.outdate_other_runs(ledger, stream_id, session.run.id)
        set_watermark(ledger, stream_id, watermark)
    start = iso(watermark.window_start if watermark else work.feed.start_date) or "the beginning"
    with_deletes = f", and repeats {deletes:,} delete(s)" if deletes else ""
    with_dated = f", with the rows of {dated:,} dated run(s) or backfill(s)" if dated else ""
    warning = _take_over_warning(work.feed) if take_over else ""
    return f"The next run sends everything from {start} again{with_dated}{with_deletes}.{warning}"


def _take_over_warning(feed: TenantFeed) -> str:
    if not feed.start_date or all((table.on_orphan or feed.on_orphan) == "send" for table in feed.tables):
        return ""
    return (
        " Parents from before start_date count as absent, so their children are rejected or get NULL. "
        "If the tenant has those parents, remove start_date before that run."
    )


def _at_beginning(work: Work, active: Watermark | None) -> Watermark | None:
    """A second first run would stop at end_date, and miss the rows before start_date that went for having changed."""
    feed, session = work.feed, work.session
    if not (active and (feed.start_date or feed.end_date)):
        return None
    return rewound_watermark(session.ledger, session.run.stream_id, min(feed.start_date or BEGINNING, active.start_at))
