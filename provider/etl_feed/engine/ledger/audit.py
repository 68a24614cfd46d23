"""Audit rows for steps, tables and batches."""

from collections.abc import Mapping
from typing import Any, Literal

from etl_feed.engine.database import Database
from etl_feed.engine.jobs.base import JobResult

_JOB_COUNTS = (
    "rows_read",
    "rows_written",
    "rows_succeeded",
    "rows_failed",
    "read_rows_per_second",
    "write_rows_per_second",
)


def start(ledger: Database, run_id: int, level: Literal["step", "table", "batch"], name: str, **columns: object) -> int:
    audit_id: int = ledger.value(
        f"""INSERT INTO etl_feed.audit (run_id, parent_id, level, name {"".join(f", {column}" for column in columns)})
            SELECT run_id, id, %s, %s {", %s" * len(columns)} FROM etl_feed.audit WHERE run_id = %s AND level = 'run'
            RETURNING id""",
        [level, name, *columns.values(), run_id],
    )
    return audit_id


def finish(ledger: Database, audit_id: int, **columns: object) -> None:
    columns = {"status": "FINISHED", **columns}
    ledger.execute(
        f"UPDATE etl_feed.audit SET {_assignments(columns)}, finished_at = clock_timestamp() WHERE id = %s",
        [*columns.values(), audit_id],
    )


def finish_all(ledger: Database, rows: Mapping[int, Mapping[str, object]]) -> None:
    """In one call. The columns are by audit id."""
    finished = "UPDATE etl_feed.audit SET {}, status = 'FINISHED', finished_at = clock_timestamp() WHERE id = %s"
    if rows:
        ledger.execute(
            "; ".join(finished.format(_assignments(columns)) for columns in rows.values()),
            [value for audit_id, columns in rows.items() for value in (*columns.values(), audit_id)],
        )


def fail_unfinished(ledger: Database, run_id: int, message: str) -> None:
    ledger.execute(
        """UPDATE etl_feed.audit SET status = 'FAILED', finished_at = clock_timestamp(), message = %s
           WHERE run_id = %s AND level <> 'run' AND status = 'IN PROGRESS'""",
        [message, run_id],
    )


def counts(written: int, rejected: int, seconds: float) -> dict[str, Any]:
    """An export's counts and rates, under the names that audit rows and a `JobResult` share."""
    read, seconds = written + rejected, max(seconds, 1e-6)
    return dict(zip(_JOB_COUNTS, (read, written, written, rejected, read / seconds, written / seconds), strict=True))


def record_job(ledger: Database, run_id: int, result: JobResult) -> None:
    """Put a job's counts on the run's own row."""
    columns = {name: getattr(result, name) for name in _JOB_COUNTS}
    ledger.execute(
        f"UPDATE etl_feed.audit SET {_assignments(columns)} WHERE run_id = %s AND level = 'run'",
        [*columns.values(), run_id],
    )


def job_result(ledger: Database, run_id: int) -> JobResult:
    [row] = ledger.records(
        f"SELECT {', '.join(_JOB_COUNTS)} FROM etl_feed.audit WHERE run_id = %s AND level = 'run'", [run_id]
    )
    return JobResult(description="An earlier attempt ended well.", **row)


def _assignments(columns: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = %s" for name in columns)
