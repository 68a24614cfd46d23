"""Looking without changing anything: `check` and `run --dry-run`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from etl_feed.engine.database import Database
from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.ledger.record import last_position
from etl_feed.engine.ledger.runs import ensure_stream
from etl_feed.engine.ledger.schema import migrate
from etl_feed.engine.ledger.shapes import ruled_on, shapes
from etl_feed.engine.ledger.watermarks import active_watermark
from etl_feed.engine.model.errors import ACCEPT, IF_MEANT, EtlFeedError, PermanentError, raise_all
from etl_feed.engine.model.records import TableCount
from etl_feed.engine.run.guards import slips, unaccepted_value
from etl_feed.engine.run.preflight import Findings, examine
from etl_feed.engine.run.window import Window, choose_window
from etl_feed.engine.run.work import Access
from etl_feed.engine.source.catalog import tables_with_column
from etl_feed.engine.source.position import position_of, source_surprise


@dataclass(frozen=True)
class Preview:
    window: Window
    tables: list[TableCount]  # none for an external job


def check(access: Access) -> Findings:
    """All that preflight would find; and whether mail can go, and the tenant's folder takes a file."""
    findings, feed = _preflight(access), access.feed
    if not findings.problems and not feed.job:
        findings.problems += _stops(access)
    if _has_no_rows(access, findings):
        findings.warnings.append(f"No row is this tenant's yet. Is its `value` right? It is {feed.value!r}.")
    findings.warnings += _unsent_tables(access, findings)
    if (feed.email or feed.alert_email) and not feed.email_file:
        try:
            access.mailer().check()
        except EtlFeedError as problem:
            findings.warnings.append(f"Logs and alerts cannot be mailed: {problem}")
    for destination in () if findings.problems else access.destinations():
        try:
            findings.warnings += destination.rehearse()
        except EtlFeedError as problem:
            findings.problems.append(problem)
    return findings


def _stops(access: Access) -> list[EtlFeedError]:
    """Those that a run raises only after it has counted its rows."""
    with _untouched_ledger(access) as (ledger, stream_id), access.source() as (source, _):
        stops: list[EtlFeedError] = list(unaccepted_value(access.feed, ledger, stream_id))
        surprise = source_surprise(position_of(source), last_position(ledger, stream_id))
    if surprise and not access.feed.accept:
        stops.append(PermanentError(f"{surprise} {IF_MEANT}", remedy=ACCEPT))
    return stops


def _unsent_tables(access: Access, findings: Findings) -> list[str]:
    """Only `check` says this: a run's log goes to the tenant."""
    if not (findings.tables and (column := access.feed.tenant_column)):
        return []
    with access.source() as (source, _):
        names = tables_with_column(source, column, besides=[plan.relation for plan in findings.tables])
    some = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
    return [f"Tables with {column} that the feed does not send, the newest first: {some}."] if names else []


def _has_no_rows(access: Access, findings: Findings) -> bool:
    own = [plan for plan in findings.tables if plan.tenant_column or plan.table.names_tenant]
    if not own:
        return False
    with access.source() as (source, _):
        return not any(source.value(f"SELECT EXISTS ({plan.query([])})") for plan in own)


def _preflight(access: Access) -> Findings:
    """Also when the ledger is among the problems."""
    try:
        with _untouched_ledger(access) as (ledger, stream_id):
            known, ruled = shapes(ledger, stream_id), ruled_on(ledger, stream_id, access.feed.source_names)
            watermark = active_watermark(ledger, stream_id) if access.feed.incremental else None
            mistakes = list(slips(access, ledger, stream_id))
    except EtlFeedError as problem:
        findings = examine(access, {}, {}, None)
        findings.problems.insert(0, problem)
    else:
        findings = examine(access, known, ruled, watermark)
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
        return _count(access, window, source, ledger, stream_id)


def _count(access: Access, window: Window, source: Database, ledger: Database, stream_id: int) -> Preview:
    from etl_feed.engine.run.surveying import survey_for  # `check` has no need of Arrow, which is slow to load
    from etl_feed.engine.sync import batches, buckets, limits

    with buckets.Scratch(access.folders.nearest_existing()) as scratch:
        survey = survey_for(access, window, source, ledger, stream_id, scratch, batches.Keeping())
        with survey.snapshot() as (snapshot, found):
            tables = [table.counted() for table in found]
        for table in tables:
            limits.check_room(table)
        limits.check_max_rejects(access.feed, tables)
        return Preview(replace(window, end=window.end or snapshot.taken_at), [table.count for table in tables])


@contextmanager
def _untouched_ledger(access: Access) -> Iterator[tuple[Database, int]]:
    """The ledger as a run would set it up, inside a transaction that is rolled back."""
    feed = access.feed
    with open_ledger(access.connections, feed.ledger_conn_id, migrated=False) as ledger:
        ledger.execute("SET idle_in_transaction_session_timeout = 0")
        with ledger.transaction(commit=False):
            migrate(ledger)
            yield ledger, ensure_stream(ledger, feed.feed, feed.tenant)
