"""The first two steps of a run."""

import logging
from contextlib import suppress

from etl_feed.engine.ledger.claim import take_claim
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.ledger.shapes import ruled_on, shapes
from etl_feed.engine.ledger.watermarks import active_watermark
from etl_feed.engine.model.errors import EtlFeedError, raise_all
from etl_feed.engine.run.deliver import settle
from etl_feed.engine.run.guards import slips
from etl_feed.engine.run.preflight import examine
from etl_feed.engine.run.window import Window, check_nothing_stayed_local, choose_window
from etl_feed.engine.run.work import Work


def preflight(work: Work, holder: Holder) -> None:
    session, stream_id = work.session, work.session.run.stream_id
    with suppress(EtlFeedError, OSError):  # `examine` reports it, beside all else
        work.folders.make()
    session.update(log_path=work.log.path)
    watermark = active_watermark(session.ledger, stream_id)
    window = choose_window(work.feed, watermark, holder.backfill)
    tracks_changes = window.kind == "incremental"
    if not tracks_changes and session.run.window_kind is None:  # so that a failure here shows which dates are owed
        _fix(work, window)
    known, ruled = shapes(session.ledger, stream_id), ruled_on(session.ledger, stream_id, work.feed.source_names)
    findings = examine(work, known, ruled, watermark if tracks_changes else None)
    session.update(source_url=findings.source_url)
    for warning in findings.warnings:
        work.log.note(warning, logging.WARNING)
    work.notes += findings.warnings
    raise_all([*slips(work, session.ledger, stream_id), *findings.problems])


def claim(work: Work, holder: Holder) -> None:
    """A DAG run that cannot have the claim joins the queue; a command is refused."""
    take_claim(work.session.ledger, work.session.run, holder, wait_in_queue=holder.dag_id is not None)
    work.session.refresh()


def open_window(work: Work, holder: Holder) -> None:
    session = work.session
    claim(work, holder)
    work.folders.make()
    settle(work)  # first, since it may move the watermark
    # Files are named by the moment of the claim, so that they sort in the order of delivery even after a queue.
    log_path = work.folders.log(session.run.claimed_at or session.run.started_at)
    with suppress(FileNotFoundError):
        work.log.path.rename(log_path)
    session.update(log_path=log_path)
    if session.run.window_kind is None:
        watermark = active_watermark(session.ledger, session.run.stream_id)
        window = choose_window(work.feed, watermark, holder.backfill)
        if window.kind == "incremental":  # again, for a DAG that leaves preflight out
            check_nothing_stayed_local(work.feed, watermark)
        _fix(work, window)


def _fix(work: Work, window: Window) -> None:
    work.session.update(
        window_kind=window.kind,
        window_start=window.start,
        window_end=window.end,
        moves_watermark=window.moves_watermark,
    )
