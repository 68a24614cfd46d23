"""Looking without changing anything: `check` and `run --dry-run`."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from etl_feed.engine.database import Database
from etl_feed.engine.export.rejects import check_max_rejects
from etl_feed.engine.export.survey import Survey
from etl_feed.engine.formats import format_for
from etl_feed.engine.ledger import open_ledger, receiver
from etl_feed.engine.ledger.runs import ensure_stream
from etl_feed.engine.ledger.schema import migrate
from etl_feed.engine.ledger.watermarks import active_watermark
from etl_feed.engine.model.connections import Presence
from etl_feed.engine.model.errors import EtlFeedError, raise_all
from etl_feed.engine.model.records import TableCount
from etl_feed.engine.run.guards import slips
from etl_feed.engine.run.preflight import Findings, examine
from etl_feed.engine.run.publishing import temporary_name
from etl_feed.engine.run.window import Window, choose_window
from etl_feed.engine.run.work import Access


@dataclass(frozen=True)
class Preview:
    window: Window
    tables: list[TableCount]  # none for an external job


def check(access: Access) -> Findings:
    """All that preflight would find; and whether mail can go, and the tenant's folder takes a file."""
    findings, feed = _preflight(access), access.feed
    if _has_no_rows(access, findings):
        findings.warnings.append(f"No row is this tenant's yet. Is its `value` right? It is {feed.value!r}.")
    if (feed.email or feed.alert_email) and not feed.email_file:
        try:
            access.mailer().check()
        except EtlFeedError as problem:
            findings.warnings.append(f"Logs and alerts cannot be mailed: {problem}")
    # Not where the server collects whatever is written.
    if feed.sftp_conn_id and feed.upload == "rename" and not findings.problems:
        try:
            _try_delivering(access, findings.warnings)
        except EtlFeedError as problem:
            findings.problems.append(problem)
    return findings


def _has_no_rows(access: Access, findings: Findings) -> bool:
    own = [plan for plan in findings.tables if plan.tenant_column or plan.table.names_tenant]
    if not own:
        return False
    with access.source() as (source, _):
        return not any(source.value(f"SELECT EXISTS ({plan.query([])})") for plan in own)


def _try_delivering(access: Access, warnings: list[str]) -> None:
    name, new_name = temporary_name(), temporary_name()
    with access.remote_folder() as folder:
        folder.upload(b"", name, hashlib.sha256().hexdigest(), lambda sent: None)
        try:
            folder.rename(name, new_name)
            name = new_name
        finally:
            if folder.remove(name) == Presence.UNKNOWN:
                warnings.append(f"The server would not remove the empty trial file {name}.")


def _preflight(access: Access) -> Findings:
    """Also when the ledger is among the problems."""
    try:
        with _untouched_ledger(access) as (ledger, stream_id):
            shapes = receiver.shapes(ledger, stream_id)
            watermark = active_watermark(ledger, stream_id) if access.feed.incremental else None
            mistakes = list(slips(access, ledger, stream_id))
    except EtlFeedError as problem:
        findings = examine(access, {}, None)
        findings.problems.insert(0, problem)
    else:
        findings = examine(access, shapes, watermark)
        findings.problems[:0] = mistakes
    return findings


def dry_run(access: Access) -> Preview:
    """Raises what the real run would raise before it writes."""
    feed = access.feed
    raise_all(_preflight(access).problems)
    with _untouched_ledger(access) as (ledger, stream_id), access.source() as (source, _):
        window = choose_window(feed, active_watermark(ledger, stream_id))
        if feed.job:
            return Preview(replace(window, end=window.end or source.value("SELECT now()")), [])
        survey = Survey(feed, format_for(feed), window, source, ledger, stream_id, ledger.transaction)
        with survey.snapshot() as (snapshot, shares):
            for share in shares:
                share.count.rows = source.value(share.plan.query(["count(*)"], share.sent))
    check_max_rejects(shares, feed.max_rejects, sum(share.count.rows + share.count.rejected for share in shares))
    return Preview(replace(window, end=window.end or snapshot.taken_at), [share.count for share in shares])


@contextmanager
def _untouched_ledger(access: Access) -> Iterator[tuple[Database, int]]:
    """The ledger as a run would set it up, inside a transaction that is rolled back."""
    feed = access.feed
    with open_ledger(access.connections, feed.ledger_conn_id, migrated=False) as ledger:
        ledger.execute("SET idle_in_transaction_session_timeout = 0")
        with ledger.transaction(commit=False):
            migrate(ledger)
            yield ledger, ensure_stream(ledger, feed.feed, feed.tenant)
