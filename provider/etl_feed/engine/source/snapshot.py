"""One instant of the source, and where it stands in that source's history."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from etl_feed.engine.database import Database, DatabaseError, PermanentDatabaseError
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.engine.model.records import Position

_LOCK_NOT_AVAILABLE = "55P03"
_POLL_SECONDS = 0.5

# A promoted server shows its new timeline in its WAL file names at once, and in its control file only later.
_POSITION = """
    SELECT system_identifier::text AS cluster,
           (SELECT oid FROM pg_database WHERE datname = current_database()) AS database,
           pg_is_in_recovery() AS is_standby,
           CASE WHEN pg_is_in_recovery() THEN greatest(c.timeline_id, r.min_recovery_end_timeline)
                ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::integer END AS timeline,
           (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END
               - '0/0')::bigint AS lsn,
           pg_snapshot_xmax(pg_current_snapshot())::text AS next_xid
    FROM pg_control_system(), pg_control_checkpoint() c, pg_control_recovery() r
"""
_LOCKED_TABLES = """
    SELECT DISTINCT c.oid::regclass::text, c.oid,
           has_schema_privilege(c.relnamespace, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
    FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
    WHERE l.pid = pg_backend_pid() AND c.relkind IN ('r', 'p') AND c.relnamespace <> 'pg_catalog'::regnamespace
    ORDER BY 1
"""
# pg_class shows what the snapshot saw, and the function what holds now.
_REWRITTEN = """
    SELECT oid::regclass::text FROM pg_class
    WHERE oid = ANY(%s::oid[]) AND relkind = 'r' AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid)
"""


@dataclass(frozen=True)
class Snapshot:
    taken_at: datetime
    horizon: int  # every transaction below this id had ended
    position: Position
    server: datetime  # when it started. Until then, it may have been restored or promoted


def open_source(label: str, keywords: Mapping[str, Any], lock_timeout: timedelta, stop: Cancellation) -> Database:
    settings = {
        "transaction_isolation": "repeatable read",
        "transaction_read_only": "on",
        "idle_in_transaction_session_timeout": 0,
        "lock_timeout": max(1, round(lock_timeout.total_seconds() * 1000)),
        "row_security": "off",  # a policy then gives an error, instead of hiding rows
    }
    source = Database(label, keywords, stop, settings)
    # Ends our query when we are killed. Servers on Windows refuse it.
    with suppress(PermanentDatabaseError):
        source.execute("SET LOCAL client_connection_check_interval = '2s'")
        source.settings["client_connection_check_interval"] = "2s"
    return source


def position_of(source: Database) -> Position:
    return Position.model_validate(source.records(_POSITION)[0])


def source_surprise(now: Position, last: Position | None) -> str | None:
    if last and not now.is_same_source(last):
        return "The source is another cluster or database than at the last delivery."
    if last and now.went_back_from(last):
        return "The source has gone back since the last delivery: it was restored, or is a primary that was replaced."
    return None


def wait_for_standby(source: Database, last: Position, patience: timedelta, stop: Cancellation) -> None:
    """An older snapshot than the last delivery's would put old rows back."""
    deadline = time.monotonic() + patience.total_seconds()
    while position_of(source).lags_behind(last):
        if time.monotonic() > deadline:
            raise EtlFeedError(
                f"The standby of {source.label} lacks changes that this tenant already has, and did not catch up "
                "within lock_timeout. Let it catch up, or point the connection at the primary.",
                code="standby_lags",
            )
        stop.sleep(_POLL_SECONDS)


@contextmanager
def take_snapshot(source: Database, queries: Sequence[str]) -> Iterator[Snapshot]:
    """Lock all that the queries read, and only then look: a TRUNCATE in between would read as an empty table."""
    explain = "; ".join(f"EXPLAIN {query}" for query in queries)
    with lock_waits_explained(source):
        with source.transaction():
            tables = source.rows(f"{explain}; {_LOCKED_TABLES}")
        with source.transaction():
            if lockable := [name for name, _, may_lock in tables if may_lock]:
                source.execute(f"LOCK TABLE {', '.join(lockable)} IN ACCESS SHARE MODE")
            [(taken_at, horizon, server)] = source.rows(
                "SELECT statement_timestamp(), pg_snapshot_xmin(pg_current_snapshot()), pg_postmaster_start_time()"
            )
            if others := [oid for _, oid, may_lock in tables if not may_lock]:
                source.execute(explain)  # the only way to lock a table that the role may read only in part
                if name := source.value(_REWRITTEN, [others]):
                    raise EtlFeedError(f"Table {name} was emptied or rewritten just as the export began. Run it again.")
            yield Snapshot(taken_at, int(horizon), position_of(source), server)


@contextmanager
def lock_waits_explained(source: Database) -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        if error.code != _LOCK_NOT_AVAILABLE:
            raise
        blocked = source.value(
            """SELECT string_agg(format('%s (by process %s)', relation::regclass, pid), ', ') FROM pg_locks
               WHERE mode = 'AccessExclusiveLock' AND locktype = 'relation'
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
        )
        raise EtlFeedError(
            f"A table in {source.label} stayed locked for longer than lock_timeout: {blocked or 'it is free now'}. "
            "End that transaction, or raise lock_timeout."
        ) from None
