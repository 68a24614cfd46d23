"""Where the source stands in its history, so that a file never comes from an older state than the last one did."""

import time
from datetime import timedelta

from etl_feed.engine.database import Database
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.engine.model.records import Position

_POLL_SECONDS = 0.5

_ALWAYS_KNOWN = """
    SELECT oid AS database, pg_is_in_recovery() AS is_standby,
           pg_snapshot_xmin(pg_current_snapshot())::text AS horizon,
           pg_snapshot_xmax(pg_current_snapshot())::text AS next_xid
    FROM pg_database WHERE datname = current_database()
"""
# A managed service may withhold any of these.
_OF_ANY_SERVER = {
    "cluster": "SELECT system_identifier::text FROM pg_control_system()",
    "started_at": "SELECT pg_postmaster_start_time()",
}
_OF_A_PRIMARY = {
    # A promoted server shows its new timeline in its WAL file names at once, and in its control file only later.
    "timeline": "SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::integer",
    "lsn": "SELECT (pg_current_wal_lsn() - '0/0')::bigint",
}
_OF_A_STANDBY = {
    "timeline": """SELECT greatest(c.timeline_id, r.min_recovery_end_timeline)
                   FROM pg_control_checkpoint() c, pg_control_recovery() r""",
    "lsn": "SELECT (pg_last_wal_replay_lsn() - '0/0')::bigint",
}


def position_of(source: Database) -> Position:
    with source.transaction():
        [known] = source.records(_ALWAYS_KNOWN)
        queries = _OF_ANY_SERVER | (_OF_A_STANDBY if known["is_standby"] else _OF_A_PRIMARY)
        return Position.model_validate(known | {name: source.value_if_allowed(sql) for name, sql in queries.items()})


def source_surprise(now: Position, last: Position | None) -> str | None:
    if last and not now.is_same_source(last):
        return "The source is another cluster or database than at the last delivery."
    if last and now.went_back_from(last):
        return "The source has gone back since the last delivery: it was restored, or is a primary that was replaced."
    return None


def wait_for_standby(source: Database, last: Position, patience: timedelta, stop: Cancellation) -> Position:
    """An older snapshot than the last delivery's would put old rows back. Returns a position that is not older."""
    deadline = time.monotonic() + patience.total_seconds()
    while (now := position_of(source)).may_lag_behind(last):
        if time.monotonic() > deadline:
            raise _lagging(source, now, last)
        stop.sleep(_POLL_SECONDS)
    return now


def check_is_recent(source: Database, snapshot: Position, waited_for: Position, last: Position) -> None:
    """A pooler may have given the snapshot's transaction to another standby than the one that we waited for."""
    if snapshot.started_at != waited_for.started_at:
        snapshot = snapshot.model_copy(update={"lsn": None})  # it was read after the snapshot began, so proves nothing
    if snapshot.may_lag_behind(last):
        raise _lagging(source, snapshot, last)


def _lagging(source: Database, now: Position, last: Position) -> EtlFeedError:
    if now.next_xid >= last.next_xid and None in (now.lsn, last.lsn):
        return EtlFeedError(
            f"The standby of {source.label} cannot show that it has all that this tenant has, until transaction "
            f"{now.horizon} has ended there. Let it catch up, end that transaction, or point the connection at the "
            "primary.",
            code="standby_lags",
        )
    return EtlFeedError(
        f"The standby of {source.label} lacks changes that this tenant already has, and did not catch up "
        "within lock_timeout. Let it catch up, or point the connection at the primary.",
        code="standby_lags",
    )
