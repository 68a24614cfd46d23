"""Runs: making, finding and closing them."""

import json
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter

from etl_feed.engine.database import Database
from etl_feed.engine.ledger.schema import ETL_LOCK, RUN_LOCK
from etl_feed.engine.model.errors import Remedy
from etl_feed.engine.model.records import Export, Parcel

Purpose = Literal["feed", "resend", "rewind", "job"]
WindowKind = Literal["incremental", "dated", "full", "backfill"]

REMEDY_JSON = TypeAdapter(Remedy)


@dataclass(frozen=True, kw_only=True)
class Holder:
    """Who asks for the work: a DAG run or, with the defaults, a command."""

    dag_id: str | None = None
    dag_run_id: str | None = None
    triggered_at: datetime | None = None  # tells the DAG run from a deleted one of the same id; clearing keeps it
    is_scheduled: bool = False  # nobody started it by hand, so `send_every` counts it
    series: str | None = None  # of a task that does all steps: the same for its retries, new once it is cleared
    backfill: tuple[datetime, datetime] | None = None
    force_restart: bool = False
    dag_run_has_ended: Callable[[str, str], bool] = field(default=lambda dag_id, run_id: False, repr=False)


class Run(BaseModel):
    """A row of the view run_now."""

    id: int
    stream_id: int
    feed: str
    tenant: str
    purpose: Purpose
    dag_id: str | None
    dag_run_id: str | None
    series: str | None
    host: str
    attempt: int
    hang_after: timedelta
    started_at: datetime
    heard_at: datetime
    finished_at: datetime | None
    status: Literal["RUNNING", "OK", "ERROR"]
    status_now: Literal["RUNNING", "OK", "ERROR", "HANGS"]
    died: bool
    silent: bool  # for longer than hang_after
    step: str | None
    step_failed: bool
    message: str
    message_now: str
    affected_rows: int | None
    holds_claim: bool
    queued: bool
    claimed_at: datetime | None
    base_version: int | None
    outdated: bool  # another run has delivered, or rewound, since this one took the claim
    window_kind: WindowKind | None
    window_start: datetime | None
    window_end: datetime | None
    moves_watermark: bool
    log_path: Path | None
    etl_started_at: datetime | None
    etl_ended_at: datetime | None
    job_file: Path | None
    export: Export | None
    scan_passed: bool | None
    parcel: Parcel | None
    delivered_at: datetime | None

    @property
    def description(self) -> str:
        who = f"DAG run {self.dag_run_id} of {self.dag_id}" if self.dag_id else f"a command on {self.host}"
        return f"run {self.id} ({who}, started {self.started_at:%Y-%m-%d %H:%M:%S} UTC)"


# As JSON, which costs far less to take in than forty columns. What is slow to parse, and seldom changes, comes apart.
_COLUMNS = ", ".join(f"NULL AS {n}" if n in ("export", "parcel", "log_path") else n for n in Run.model_fields)
_RUNS = f"""SELECT (SELECT to_json(wanted)::text FROM (SELECT {_COLUMNS}) wanted), export::text, parcel::text, log_path
            FROM etl_feed.run_now"""


def find_stream(ledger: Database, feed: str, tenant: str) -> int | None:
    found: int | None = ledger.value("SELECT id FROM etl_feed.stream WHERE feed = %s AND tenant = %s", [feed, tenant])
    return found


def ensure_stream(ledger: Database, feed: str, tenant: str) -> int:
    while (found := find_stream(ledger, feed, tenant)) is None:
        ledger.execute(
            "INSERT INTO etl_feed.stream (feed, tenant) VALUES (%s, %s) ON CONFLICT DO NOTHING", [feed, tenant]
        )
    return found


def find_runs(ledger: Database, condition: str, *arguments: Any) -> list[Run]:
    return [_run(*row) for row in ledger.rows(f"{_RUNS} WHERE {condition}", arguments)]


def lock_run(ledger: Database, run_id: int) -> Run | None:
    """Until the transaction ends. It is read by a statement of its own, which sees what the lock waited for."""
    lock = "SELECT FROM etl_feed.run WHERE id = %(id)s FOR UPDATE"
    return next((_run(*row) for row in ledger.rows(f"{lock}; {_RUNS} WHERE id = %(id)s", {"id": run_id})), None)


def _run(columns: str, export: str | None, parcel: str | None, log_path: str | None) -> Run:
    run = Run.model_validate_json(columns)
    run.export = _export(export) if export else None
    run.parcel = _parcel(parcel) if parcel else None
    run.log_path = _path(log_path) if log_path else None
    return run


_parcel, _path = lru_cache(maxsize=16)(Parcel.model_validate_json), lru_cache(maxsize=16)(Path)


@lru_cache(maxsize=16)
def _export(text: str) -> Export:
    """It is large, and a run is read again after each of its writes."""
    return Export.model_validate_json(text)


def get_run(ledger: Database, run_id: int) -> Run:
    return find_runs(ledger, "id = %s", run_id)[0]


def find_run(ledger: Database, **columns: object) -> Run | None:
    """The newest with these values."""
    return _newest(ledger, " AND ".join(f"{name} = %s" for name in columns), *columns.values(), by="id DESC")


def newest_export(ledger: Database, stream_id: int | None) -> Run | None:
    """That made a file."""
    return _newest(
        ledger, "stream_id = %s AND export -> 'file' <> 'null'", stream_id, by="etl_started_at DESC, id DESC"
    )


def note_downloaded(ledger: Database, run: Run) -> None:
    ledger.execute(
        """UPDATE etl_feed.run SET export = export || '{"was_downloaded": true}' WHERE id = %s""",
        [run.id],
    )


def newest_etl(ledger: Database, stream_id: int | None, since: datetime | None, *, moves_watermark: bool) -> Run | None:
    """A backfill does not count, nor, with `moves_watermark`, a run that leaves the watermark alone."""
    condition = """stream_id = %s AND etl_started_at >= coalesce(%s, '-infinity'::timestamptz)
                   AND window_kind <> 'backfill' AND (moves_watermark OR NOT %s)"""
    return _newest(ledger, condition, stream_id, since, moves_watermark, by="etl_started_at DESC")


def other_job(ledger: Database, run: Run) -> Run | None:
    """The stream's newest other run that started an external job."""
    condition = "stream_id = %s AND id <> %s AND job_file IS NOT NULL"
    return _newest(ledger, condition, run.stream_id, run.id, by="started_at DESC")


def _newest(ledger: Database, condition: str, *arguments: Any, by: str) -> Run | None:
    return next(iter(find_runs(ledger, f"{condition} ORDER BY {by} LIMIT 1", *arguments)), None)


def etl_is_alive(ledger: Database, run_id: int) -> bool:
    """Whether a worker is running it. A detached job does not show here."""
    lock = "SELECT true FROM etl_feed.session_lock WHERE class = %s AND run_id = %s"
    return bool(ledger.value(lock, [ETL_LOCK, run_id]))


def run_of(ledger: Database, stream_id: int | None, holder: Holder) -> Run | None:
    """The newest run of this DAG run. A command never has an earlier one."""
    return find_run(ledger, stream_id=stream_id, dag_id=holder.dag_id, dag_run_id=holder.dag_run_id)


def create_run(
    ledger: Database,
    stream_id: int,
    holder: Holder,
    *,
    purpose: Purpose,
    single_process: bool,
    hang_after: timedelta,
    layer: str | None = None,
    options: Mapping[str, str | bool] | None = None,
    one_off: bool = False,
    request: str | None = None,
) -> int:
    """Add a run, locked by this session from the start, so that it never looks dead."""
    with ledger.transaction():
        run_id: int = ledger.value(
            """INSERT INTO etl_feed.run (stream_id, purpose, layer, dag_id, dag_run_id, series, single_process, host,
                                         hang_after, backfill_start, options, one_off, request, due_at)
               VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s) RETURNING id""",
            [
                *(stream_id, purpose, layer, holder.dag_id, holder.dag_run_id, holder.series, single_process),
                *(socket.gethostname(), hang_after, holder.backfill and holder.backfill[0]),
                *(json.dumps(options or {}), one_off, request, holder.triggered_at if holder.is_scheduled else None),
            ],
        )
        ledger.execute("INSERT INTO etl_feed.audit (run_id, level, name) VALUES (%s, 'run', %s)", [run_id, purpose])
        ledger.execute("SELECT pg_advisory_lock(%s, %s)", [RUN_LOCK, run_id])
    return run_id


def update_run(ledger: Database, run_id: int, **columns: object) -> None:
    assignments = "".join(f"{name} = %({name})s, " for name in columns)
    values = {name: as_column(value) for name, value in columns.items()}
    ledger.execute(
        f"UPDATE etl_feed.run SET {assignments} heard_at = clock_timestamp() WHERE id = %(id)s",
        {**values, "id": run_id},
    )


def as_column(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump_json()
    if isinstance(value, Remedy):
        return REMEDY_JSON.dump_json(value, exclude_defaults=True).decode()
    return str(value) if isinstance(value, Path) else value


def close_run(ledger: Database, run_id: int, *, ok: bool, message: str) -> None:
    """End the run, free its claim, and leave none of its audit rows in progress."""
    with ledger.transaction():
        ledger.execute(
            """UPDATE etl_feed.run SET status = %s, message = %s, step_failed = %s, holds_claim = false, queued = false,
                                       finished_at = clock_timestamp()
               WHERE id = %s""",
            ["OK" if ok else "ERROR", message, not ok, run_id],
        )
        ledger.execute(
            """UPDATE etl_feed.audit
               SET status = CASE WHEN level = 'run' AND %(ok)s THEN 'FINISHED' ELSE 'FAILED' END,
                   message = CASE WHEN level = 'run' THEN %(message)s ELSE 'It never ended.' END,
                   finished_at = clock_timestamp()
               WHERE run_id = %(run)s AND (status = 'IN PROGRESS' OR level = 'run')""",
            {"ok": ok, "message": message, "run": run_id},
        )


def reopen_run(ledger: Database, run_id: int) -> None:
    with ledger.transaction():
        update_run(ledger, run_id, status="RUNNING", finished_at=None)
        ledger.execute(
            "UPDATE etl_feed.audit SET status = 'IN PROGRESS', finished_at = NULL WHERE run_id = %s AND level = 'run'",
            [run_id],
        )


def delete_run(ledger: Database, run_id: int) -> None:
    ledger.execute("DELETE FROM etl_feed.run WHERE id = %s", [run_id])


def now(ledger: Database) -> datetime:
    """The ledger's clock, which all workers share."""
    moment: datetime = ledger.value("SELECT clock_timestamp()")
    return moment
