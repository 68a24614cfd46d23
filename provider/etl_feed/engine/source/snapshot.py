"""One instant of the source."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from etl_feed.engine.database import Database, DatabaseError, PermanentDatabaseError
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError

_LOCK_NOT_AVAILABLE = "55P03"

# A promoted server shows its new timeline in its WAL file names at once, and in its control file only later.
_IDENTITY = """
    SELECT format('cluster %s, database %s, timeline %s', system_identifier,
                  (SELECT oid FROM pg_database WHERE datname = current_database()),
                  CASE WHEN pg_is_in_recovery() THEN greatest(c.timeline_id, r.min_recovery_end_timeline)
                       ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::integer END)
    FROM pg_control_system(), pg_control_checkpoint() c, pg_control_recovery() r
"""
_LOCKED_TABLES = """
    SELECT DISTINCT c.oid::regclass::text FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
    WHERE l.pid = pg_backend_pid() AND c.relkind IN ('r', 'p') AND c.relnamespace <> 'pg_catalog'::regnamespace
      AND has_schema_privilege(c.relnamespace, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
    ORDER BY 1
"""


@dataclass(frozen=True)
class Snapshot:
    taken_at: datetime
    horizon: int  # every transaction below this id had ended
    next_xid: int  # none from this id on had
    identity: str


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


def source_identity(source: Database) -> tuple[str, int]:
    """The cluster, database and timeline, and the next transaction id."""
    return source.value(_IDENTITY), int(source.value("SELECT pg_snapshot_xmax(pg_current_snapshot())"))


@contextmanager
def take_snapshot(source: Database, queries: Iterable[str]) -> Iterator[Snapshot]:
    """Lock all that the queries read, and only then look: a TRUNCATE in between would read as an empty table."""
    with lock_waits_explained(source):
        with source.transaction():
            for query in queries:
                source.execute(f"EXPLAIN {query}")
            tables = [name for (name,) in source.rows(_LOCKED_TABLES)]
        with source.transaction():
            if tables:
                source.execute(f"LOCK TABLE {', '.join(tables)} IN ACCESS SHARE MODE")
            [(taken_at, snapshot)] = source.rows("SELECT statement_timestamp(), pg_current_snapshot()::text")
            horizon, next_xid, _ = snapshot.split(":")
            yield Snapshot(taken_at, int(horizon), int(next_xid), source.value(_IDENTITY))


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
