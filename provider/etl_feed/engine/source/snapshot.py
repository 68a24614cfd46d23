"""One instant of the source."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from etl_feed.engine.database import Database, DatabaseError, PermanentDatabaseError
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.engine.model.records import Position
from etl_feed.engine.source.position import position_of

_LOCK_NOT_AVAILABLE = "55P03"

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


@dataclass(frozen=True, eq=False)
class Snapshot:
    taken_at: datetime
    position: Position


def open_source(
    label: str, keywords: Mapping[str, Any], lock_timeout: timedelta, stop: Cancellation, row_security: str = "refuse"
) -> Database:
    settings = {
        "transaction_isolation": "repeatable read",
        "transaction_read_only": "on",
        "idle_in_transaction_session_timeout": 0,
        "lock_timeout": max(1, round(lock_timeout.total_seconds() * 1000)),
        "row_security": "on" if row_security == "apply" else "off",  # off makes an error of a policy
    }
    source = Database(label, keywords, stop, settings)
    # Ends our query when we are killed. Servers on Windows refuse it.
    with suppress(PermanentDatabaseError):
        source.execute("SET LOCAL client_connection_check_interval = '2s'")
        source.settings["client_connection_check_interval"] = "2s"
    return source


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
            taken_at = source.value("SELECT statement_timestamp()")
            if others := [oid for _, oid, may_lock in tables if not may_lock]:
                source.execute(explain)  # the only way to lock a table that the role may read only in part
                if name := source.value(_REWRITTEN, [others]):
                    raise EtlFeedError(f"Table {name} was emptied or rewritten just as the export began. Run it again.")
            yield Snapshot(taken_at, position_of(source))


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
