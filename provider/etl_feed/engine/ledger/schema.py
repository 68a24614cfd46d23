"""Making the ledger's schema on first use, and migrating it."""

import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from etl_feed.engine.database import Database, DatabaseError
from etl_feed.engine.ledger.pooling import require_own_session
from etl_feed.engine.model.connections import Connections
from etl_feed.engine.model.errors import PermanentError

# The first keys of our advisory locks. The views know the first two.
RUN_LOCK, ETL_LOCK, MIGRATION_LOCK, SLOT_LOCK = range(1702128689, 1702128693)

_READ_ONLY, _NO_PRIVILEGE = "25006", "42501"
# A process that freezes inside a transaction must not keep its successor waiting for row locks.
_SETTINGS = {"idle_in_transaction_session_timeout": "15s", "default_transaction_isolation": "read committed"}


def open_ledger(connections: Connections, conn_id: str, *, migrated: bool = True) -> Database:
    """Connect to the ledger and, unless told otherwise, bring its schema up to date."""
    ledger = connect_ledger(f"the ledger (connection {conn_id})", connections.postgres(conn_id))
    try:
        if migrated:
            migrate(ledger)
    except BaseException:
        ledger.close()
        raise
    return ledger


def connect_ledger(label: str, keywords: Mapping[str, Any]) -> Database:
    ledger = Database(label, keywords, settings=_SETTINGS)
    try:
        require_own_session(ledger, keywords)
        ledger.keep_session()
    except BaseException:
        ledger.close()
        raise
    return ledger


def migrate(ledger: Database) -> list[str]:
    """Apply the migrations that are missing, and return their names."""
    try:
        if not pending_migrations(ledger):
            return []
        with ledger.transaction():
            ledger.execute("SELECT pg_advisory_xact_lock(%s, 0)", [MIGRATION_LOCK])
            # Asked first, since IF NOT EXISTS needs the right to create even where the schema is there.
            if not ledger.value("SELECT true FROM pg_namespace WHERE nspname = 'etl_feed'"):
                ledger.execute("CREATE SCHEMA etl_feed")
            ledger.execute(
                "CREATE TABLE IF NOT EXISTS etl_feed.migration "
                "(name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now()); "
                "ALTER TABLE etl_feed.migration ADD IF NOT EXISTS checksum text"
            )
            pending = pending_migrations(ledger)
            for name in pending:
                ledger.execute(_shipped()[name])
            for name, script in _shipped().items():  # release 0.1.0 stored no checksums
                ledger.execute(
                    """INSERT INTO etl_feed.migration (name, checksum) VALUES (%s, %s)
                       ON CONFLICT (name) DO UPDATE SET checksum = excluded.checksum""",
                    [name, _checksum(script)],
                )
            return pending
    except DatabaseError as error:
        if error.code not in (_READ_ONLY, _NO_PRIVILEGE):
            raise
        raise PermanentError(
            f"Cannot set up {ledger.label}: {error.reason}. It needs a writable database, "
            "and a role that may create the schema etl_feed or owns it."
        ) from None


def has_tables(ledger: Database) -> bool:
    return bool(ledger.value("SELECT to_regclass('etl_feed.run') IS NOT NULL"))


def pending_migrations(ledger: Database) -> list[str]:
    shipped, applied = _shipped(), {}
    if ledger.value("SELECT true FROM pg_tables WHERE schemaname = 'etl_feed' AND tablename = 'migration'"):
        applied = dict(ledger.rows("SELECT name, to_jsonb(m) ->> 'checksum' FROM etl_feed.migration m"))
    if applied.keys() - shipped.keys():
        raise PermanentError(
            f"A newer release has migrated {ledger.label} to {max(applied)}. Upgrade airflow-provider-etl-feed here."
        )
    for name, checksum in applied.items():
        if checksum not in (None, _checksum(shipped[name])):
            raise PermanentError(
                f"The migration {name} differs from the one that was applied to {ledger.label}. "
                "Install airflow-provider-etl-feed again, from a release."
            )
    return sorted(shipped.keys() - applied.keys())


@cache
def _shipped() -> dict[str, str]:
    folder = files(__package__) / "migrations"
    return {file.name: file.read_text("utf-8") for file in folder.iterdir() if file.name.endswith(".sql")}


def _checksum(script: str) -> str:
    return hashlib.sha256(script.encode()).hexdigest()
