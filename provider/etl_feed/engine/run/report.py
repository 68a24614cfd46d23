"""Closing a run, and telling people how it went."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

from etl_feed.engine.database import Database
from etl_feed.engine.feed import Feed, TenantFeed
from etl_feed.engine.ledger import audit
from etl_feed.engine.ledger.deliveries import delivery_of
from etl_feed.engine.ledger.failures import is_made_up_for
from etl_feed.engine.ledger.runs import Run, update_run
from etl_feed.engine.model.connections import Connections
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.engine.model.records import TableCount
from etl_feed.engine.run import runlog
from etl_feed.engine.run.generate import stop_job
from etl_feed.engine.run.retention import remove_old
from etl_feed.engine.run.work import Work


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How one tenant's run ended. It holds no secret and no row value."""

    tenant: str
    ok: bool
    step: str  # the last one reached
    message: str
    run_id: int | None = None
    seconds: float | None = None
    tables: Sequence[TableCount] = ()
    manifest: dict[str, Any] | None = None  # of its delivery
    bucket: str | None = None  # the `destination` that its delivery went to
    made_up_for: bool = False  # it failed, and a later run has ended well
    error: EtlFeedError | None = field(default=None, repr=False)  # only from `Pipeline.run`

    def __str__(self) -> str:
        since = " A later run has made up for it." if self.made_up_for else ""
        return f"{self.tenant}: {'OK.' if self.ok else f'FAILED at {self.step}:'} {self.message}{since}"


def outcome_of(ledger: Database, run: Run) -> Outcome:
    delivery = delivery_of(ledger, run)
    return Outcome(
        tenant=run.tenant,
        ok=run.status == "OK" or run.delivered_at is not None,
        step=run.step or "preflight",
        message=run.message_now,
        run_id=run.id,
        seconds=((run.finished_at or run.heard_at) - run.started_at).total_seconds(),
        tables=run.export.tables if run.export else (),
        manifest=delivery.manifest_data if delivery else None,
        bucket=delivery.bucket if delivery else None,
        made_up_for=run.status == "ERROR" and is_made_up_for(ledger, run.id),
    )


def report(work: Work, *, cause: str | None = None, final: bool = True) -> None:
    """Close the run if it is open. `cause` explains a failure that no step lived to record.

    Unless `final`, a retry will follow: the tenant gets no mail yet, and a detached job is left running.
    """
    session = work.session
    run = session.run
    if run.status != "RUNNING":
        return
    ok = run.delivered_at is not None
    if ok:
        message = _summary(session.ledger, run, work.feed)
    elif run.step_failed:
        message = run.message
    else:
        message = cause or f"The run ended after {run.step or 'no step at all'}, with no delivery."
        work.log.note(f"Step {run.step or 'preflight'} failed: {message}", logging.ERROR)
    work.log.note(f"Run finished: {message}" if ok else "Run finished without a delivery")
    with session.fenced() as ledger:
        audit.fail_unfinished(ledger, run.id, message)
        row = audit.start(ledger, run.id, "step", "report")
        audit.finish(ledger, row)
        if ok:
            update_run(ledger, run.id, step="report")
    # Closed before the mail, so that no failure from here on can lead to a second delivery.
    session.close_run(ok=ok, message=message)
    if final and not ok:
        stop_job(work, run)
    troubles = [_mail_log(work, ok) if final or ok else None, _prune(work, work.feed.keep_for) if ok else None]
    if trouble := " ".join(filter(None, troubles)):
        work.log.note(trouble, logging.WARNING)
        audit.finish(session.ledger, row, status="FAILED", message=trouble)
        session.update(message=f"{message} {trouble}")


class Alerted(Protocol):
    """All that an alert needs of a tenant's settings."""

    @property
    def feed(self) -> str: ...
    @property
    def tenant(self) -> str: ...
    @property
    def alert_email(self) -> Sequence[str]: ...
    @property
    def smtp_conn_id(self) -> str | None: ...


def send_alert(feeds: Sequence[Alerted], outcomes: Sequence[Outcome], connections: Connections, origin: str) -> None:
    """One mail for each group of operators whose tenants failed, and none if all went well."""
    footer = (
        f"From {origin}, at {datetime.now(UTC):%Y-%m-%d %H:%M} UTC.\n"
        "The page ETL feeds in Airflow offers the repair for each tenant, and so does `airflow etl-feed status`.\n"
    )
    by_tenant = {feed.tenant: feed for feed in feeds}
    groups: dict[tuple[str, tuple[str, ...]], list[Outcome]] = {}
    for outcome in outcomes:
        feed = by_tenant[outcome.tenant]
        if not (outcome.ok or outcome.made_up_for) and feed.alert_email:
            groups.setdefault((feed.smtp_conn_id or "smtp_default", tuple(feed.alert_email)), []).append(outcome)
    for (conn_id, addresses), failed in groups.items():
        names = ", ".join(outcome.tenant for outcome in failed[:5]) + (", ..." if len(failed) > 5 else "")
        try:
            connections.mailer(conn_id).send(
                addresses,
                f"{feeds[0].feed}: {len(failed)} of {len(outcomes)} tenant(s) failed: {names}",
                "\n\n".join([*_each_cause_once(failed), footer]),
            )
        except EtlFeedError as error:
            runlog.logger.error("The alert could not be mailed: %s", error)


def _each_cause_once(failed: Sequence[Outcome]) -> list[str]:
    """One migration can stop thousands of tenants, among which another cause would be lost."""
    by_cause: dict[tuple[str, str], list[Outcome]] = {}
    for outcome in failed:
        by_cause.setdefault((outcome.step, outcome.message), []).append(outcome)
    return [
        f"{first}\nFAILED as {first.tenant} did: {', '.join(each.tenant for each in others)}" if others else str(first)
        for first, *others in by_cause.values()
    ]


def send_feed_alert(feed: Feed, problem: str, connections: Connections, origin: str) -> None:
    """For a run that failed before it knew its tenants."""
    try:
        if feed.alert_email:
            mailer = connections.mailer(feed.smtp_conn_id or "smtp_default")
            mailer.send(feed.alert_email, f"{feed.name}: no tenant ran", f"{problem}\n\nFrom {origin}.\n")
    except EtlFeedError as error:
        runlog.logger.error("The alert could not be mailed: %s", error)


def _summary(ledger: Database, run: Run, feed: TenantFeed) -> str:
    delivery = delivery_of(ledger, run)
    if delivery is None or run.export is None:
        rejected = run.export.total.rejected if run.export else 0
        return f"Nothing to send, but {rejected:,} row(s) are rejected." if rejected else "Nothing to send."
    counts = f": {run.export.total}" if run.affected_rows is not None else ""
    where = f" to {feed.tenant}/etl in export_location" if feed.local_only else ""
    return f"Delivered {delivery.file}{where} as sequence {delivery.sequence}{counts}."


def _mail_log(work: Work, ok: bool) -> str | None:
    feed = work.feed
    if not feed.email:
        return None
    state = "delivered" if ok else "not delivered"
    try:
        text = runlog.for_tenant(work.log.path) if work.log.path.is_file() else "The run left no log."
        work.mailer().send(feed.email, f"{feed.feed} for {feed.tenant}: {state}", text + "\n")
    except (EtlFeedError, OSError) as error:
        return f"The log could not be mailed: {error}"
    return None


def _prune(work: Work, keep_for: timedelta | None) -> str | None:
    try:
        if keep_for is not None:
            remove_old(work.session.ledger, work.feed, keep_for)
    except (EtlFeedError, OSError) as error:
        return f"Old files could not be pruned: {error}"
    return None
