"""`rewind` puts deliveries in doubt, so that the next run repeats them. It works under the claim like any run."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from etl_feed.engine.database import Database
from etl_feed.engine.feed import Table, TenantFeed
from etl_feed.engine.feed.problems import suggestion
from etl_feed.engine.ledger import bases, deliveries, record
from etl_feed.engine.ledger.legs import legs_of
from etl_feed.engine.ledger.requests import note_granted
from etl_feed.engine.ledger.shapes import repeat_alterations
from etl_feed.engine.ledger.watermarks import (
    BEGINNING,
    Watermark,
    active_watermark,
    forget_unsent,
    old_watermark,
    set_watermark,
)
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.places import LOCAL
from etl_feed.engine.model.records import SourceState
from etl_feed.engine.run.deliver import settle
from etl_feed.engine.run.window import iso
from etl_feed.engine.run.work import Work


@dataclass(frozen=True)
class Rewind:
    to: datetime | None  # none is the beginning
    tables: Sequence[str] = ()  # by name or target; none is all
    replace: bool = False  # the next file empties the tables first
    take_over: bool = False  # only this gives a watermark to a tenant that has none


def rewind(work: Work, wish: Rewind) -> str:
    session, feed, to = work.session, work.feed, wish.to
    stream_id, targets = session.run.stream_id, _targets(feed, wish.tables)
    _check(feed, wish, session.run.started_at)
    if not (to or wish.replace) and feed.incremental:
        _check_inherited_rows(feed, session.ledger, stream_id, targets)
    with session.fenced() as ledger:
        # The next file replaces whatever an interrupted resend still had to send.
        for delivery in deliveries.unfinished(ledger, stream_id):
            if delivery.state == "delivered" and not targets:
                deliveries.advance(ledger, delivery, "done")
    settle(work)  # finishing a delivery in doubt later would move the watermark forward again
    with session.fenced() as ledger:
        active, last = active_watermark(ledger, stream_id), deliveries.next_sequence(ledger, stream_id) - 1
        if to and wish.take_over and _was_only_tried(feed, ledger, stream_id):
            record.forget_all(ledger, stream_id)
            bases.go_back(ledger, stream_id, record.BEFORE_ALL)
            forget_unsent(ledger, stream_id)
            repeat_alterations(ledger, stream_id)
            return _take_over(work, ledger, to)
        if to and active and to > active.start_at:
            raise PermanentError(
                f"The watermark is at {iso(active.start_at)}. Moving it on to {iso(to)} would skip rows: "
                "give an earlier date."
            )
        if to and not (active and (last or active.state.recorded)) and (active or wish.take_over):
            return _take_over(work, ledger, to)  # also to correct its date before the first delivery
        if to and not active:
            return _nothing_to_rewind(to)
        after = record.sequence_at(ledger, stream_id, to)
        _put_in_doubt(ledger, stream_id, after, last, targets, replace=wish.replace)
        repeat_alterations(ledger, stream_id, targets)
        deliveries.outdate_other_runs(ledger, stream_id, session.run.id)
        note_granted(ledger, session.run.id)
        if not targets and feed.incremental:
            if to is None or not feed.local_only:
                forget_unsent(ledger, stream_id)
            set_watermark(ledger, stream_id, _moved_back(feed, active, to))
    return _promise(feed, wish, targets, after, last) + (
        _may_double(feed, wish, targets) if max(after, 0) < last else ""
    )


def _put_in_doubt(
    ledger: Database, stream_id: int, after: int, last: int, targets: Sequence[str], *, replace: bool
) -> None:
    for target in targets or (None,):
        record.doubt_sequences(ledger, stream_id, after, last, target, replace=replace)
    if not targets:  # a file that repeats only some tables cannot stand in for those before it
        bases.go_back(ledger, stream_id, after)


def _targets(feed: TenantFeed, names: Sequence[str]) -> list[str]:
    known = {table.target.casefold(): [table.target] for table in feed.tables}
    for table in feed.tables:
        known.setdefault(table.name.casefold(), [each.target for each in feed.tables if each.name == table.name])
    for name in names:
        if name.casefold() not in known:
            targets = [table.target for table in feed.tables]
            hint = suggestion(name, targets, otherwise=f"it has {', '.join(targets) or 'none'}")
            raise PermanentError(f"The feed has no table {name}; {hint}")
    return list(dict.fromkeys(target for name in names for target in known[name.casefold()]))


def _check(feed: TenantFeed, wish: Rewind, now: datetime) -> None:
    if wish.to and not feed.incremental:
        raise PermanentError(
            f"Tenant {feed.tenant} is not incremental, so it has no watermark to rewind to a date. Use --all."
        )
    if wish.to and wish.to > now:
        raise PermanentError(
            f"{iso(wish.to)} is in the future, and a watermark there would skip rows. Give a past date."
        )
    if wish.replace and (wish.to or feed.job):
        raise PermanentError("--replace has the built-in export send whole tables, so it needs --all, and no `job`.")
    if wish.take_over and wish.tables:
        raise PermanentError("--take-over is for all of a tenant's tables. Leave --table out.")


def _check_inherited_rows(feed: TenantFeed, ledger: Database, stream_id: int, targets: Sequence[str]) -> None:
    """Only a person knows whether the tenant has lost such a table, or keeps rows in it that the source has lost."""
    heads, doubts = record.heads_of(ledger, stream_id), record.doubts_of(ledger, stream_id)

    def would_double(table: Table) -> bool:
        head = heads.get(table.target)
        pending = (each for each in doubts if each.id > (head.doubts_seen if head else 0))
        if not table.append_only or any(each.replace and each.target in (None, table.target) for each in pending):
            return False
        if head is None:
            return old_watermark(ledger, stream_id, table.target) is not None
        is_replaceable = head.knows_all and feed.deletes_from(table)
        return head.is_adopted and head.held > 0 and head.replaced_in is None and not is_replaceable

    chosen = [table for table in feed.tables if table.target in targets or not targets]
    names = [table.target for table in chosen if would_double(table)]
    if not names or _was_only_tried(feed, ledger, stream_id):
        return
    others = [f"--table {shlex.quote(table.target)}" for table in chosen if table.target not in names]
    raise PermanentError(
        f"Nothing was rewound. {', '.join(names)} (append_only) got rows from release 0.1.0 or another tool, which "
        "--all would double. If the tenant has lost them, or needs none that the source has lost, add --replace. "
        "If it lacks only recent files, use --to."
        + (f" To repeat just the other tables, add {' '.join(others)}." if others else ""),
        code="rows_inherited",
    )


def _was_only_tried(feed: TenantFeed, ledger: Database, stream_id: int) -> bool:
    """Files that stayed local say nothing of what the tenant has from another tool."""
    legs = legs_of(ledger, stream_id)
    return bool(legs) and not feed.local_only and all(leg.places == [LOCAL] for leg in legs)


def _nothing_to_rewind(to: datetime) -> str:
    return (
        "It has no watermark, so its next run sends everything anyway. "
        f"If it has the rows before {iso(to)} from another tool, add --take-over to skip them."
    )


def _take_over(work: Work, ledger: Database, to: datetime) -> str:
    feed, run = work.feed, work.session.run
    record.note_milestone(ledger, run.stream_id, deliveries.next_sequence(ledger, run.stream_id) - 1, to)
    deliveries.outdate_other_runs(ledger, run.stream_id, run.id)
    set_watermark(ledger, run.stream_id, Watermark(to, SourceState()))
    said = f"The next run sends everything from {iso(to)} on, and takes the earlier rows as held."
    if not feed.start_date or all((table.on_orphan or feed.on_orphan) == "send" for table in feed.tables):
        return said
    return (
        f"{said} Parents from before start_date count as absent, so their children are rejected or get NULL. "
        "If the tenant has those parents, remove start_date before that run."
    )


def _moved_back(feed: TenantFeed, active: Watermark | None, to: datetime | None) -> Watermark | None:
    """The record says what goes again. The watermark's time matters to external jobs, and to rows that were skipped."""
    if active is None:
        return None
    if to is None and not (feed.start_date or feed.end_date):
        return None
    # With no watermark, the run would stop at end_date like a first one.
    return Watermark(to or min(feed.start_date or BEGINNING, active.start_at), active.state)


def _promise(feed: TenantFeed, wish: Rewind, targets: Sequence[str], after: int, last: int) -> str:
    of_tables = f" of {', '.join(targets)}" if targets else ""
    if wish.replace:
        return f"The next run empties {', '.join(targets) or 'all tables'} at the receiver, and sends the rows again."
    if not feed.incremental:
        return (
            "It is not incremental, so every run sends its rows. "
            "The next also repeats deletes, and adds and widens columns again."
        )
    if feed.job or wish.to is None:
        said = (
            f"The next run sends everything{of_tables} from {iso(wish.to or feed.start_date) or 'the beginning'} again"
        )
        return f"{said}." if feed.job else f"{said}, and repeats the deletes."
    if after >= last:
        return f"Nothing was delivered after {iso(wish.to)}, so the next run repeats nothing."
    return f"The next run repeats the rows and deletes{of_tables} from sequence {max(after, 0) + 1} on."


def _may_double(feed: TenantFeed, wish: Rewind, targets: Sequence[str]) -> str:
    names = [table.target for table in feed.tables if table.append_only and (table.target in targets or not targets)]
    if wish.replace or not feed.incremental or not names:
        return ""
    return (
        f" Rows of {', '.join(names)} (append_only) that the tenant still has may arrive twice, if it may keep any "
        "that the source has lost. To avoid that, rewind those tables with --all --replace, which removes such rows."
    )
