"""All that the ledger knows of one run."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from etl_feed.engine.commands.status import Expected
from etl_feed.engine.database import Database
from etl_feed.engine.ledger.deliveries import Delivery, find_deliveries
from etl_feed.engine.ledger.runs import Run, find_runs, now
from etl_feed.engine.ledger.schema import has_tables

REJECTS_SHOWN = 100

_FEED_STEPS = ("preflight", "window", "generate", "wait_done", "scan_log", "zip", "deliver", "report")
_STEPS = """
    SELECT name, status, started_at, finished_at, message FROM etl_feed.audit
    WHERE run_id = %s AND level = 'step' ORDER BY id
"""
# A retry writes a table again, and its last attempt is the one in the file.
_TABLES = """
    SELECT name, status, rows_read, rows_written, rows_deleted, rows_failed, write_rows_per_second AS rate,
           extract(epoch FROM finished_at - started_at)::float8 AS seconds, coalesce(batches, 0) AS batches
    FROM etl_feed.audit
    LEFT JOIN (SELECT name, count(DISTINCT batch_id) AS batches FROM etl_feed.audit
               WHERE run_id = %(run)s AND level = 'batch' AND status = 'FINISHED' GROUP BY name) b USING (name)
    WHERE id IN (SELECT max(id) FROM etl_feed.audit WHERE run_id = %(run)s AND level = 'table' GROUP BY name)
    ORDER BY id
"""
_TOTALS = """
    SELECT rows_read, rows_written, rows_succeeded, rows_failed, read_rows_per_second, write_rows_per_second
    FROM etl_feed.audit WHERE run_id = %s AND level = 'run'
"""
_REJECT_CAUSES = """
    SELECT target, column_name, error_code, refused, count(*) AS rows FROM etl_feed.reject
    WHERE run_id = %s GROUP BY 1, 2, 3, 4 ORDER BY rows DESC, 1, 2, 3
"""
_REJECTS = """
    SELECT target, array_to_string(key::text[], ', ', 'NULL') AS key, column_name, message, refused, open
    FROM (SELECT * FROM etl_feed.reject WHERE run_id = %s ORDER BY refused DESC, target, key LIMIT %s) j
"""


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    status: str
    started_at: datetime
    finished_at: datetime
    message: str | None

    @property
    def seconds(self) -> float:
        return max((self.finished_at - self.started_at).total_seconds(), 0)


@dataclass(frozen=True, kw_only=True)
class RunDetails:
    run: Run
    until: datetime  # its end or, while it runs, now
    steps: list[Step]
    tables: list[dict[str, Any]]
    totals: dict[str, Any]
    reject_causes: list[dict[str, Any]]
    rejects: list[dict[str, Any]]
    deliveries: list[Delivery]

    @property
    def seconds(self) -> float:
        return (self.until - self.run.started_at).total_seconds()

    @property
    def steps_not_reached(self) -> list[str]:
        if self.run.purpose != "feed" or self.run.status == "OK":
            return []
        reached = {step.name for step in self.steps}
        return [name for name in _FEED_STEPS if name not in reached]

    def share(self, moment: datetime) -> float:
        """Where `moment` lies in the run, in percent."""
        return min(max(100 * (moment - self.run.started_at).total_seconds() / max(self.seconds, 1e-3), 0), 100)


def find_run(ledger: Database, tenant: Expected, **columns: object) -> Run | None:
    """The tenant's newest run with these values. Ids count across feeds, so one alone must never select a run."""
    if not has_tables(ledger):
        return None
    condition = " AND ".join(f"{name} = %s" for name in ("feed", "tenant", *columns))
    found = find_runs(ledger, f"{condition} ORDER BY id DESC LIMIT 1", tenant.feed, tenant.tenant, *columns.values())
    return found[0] if found else None


def read_details(ledger: Database, run: Run) -> RunDetails:
    until = run.finished_at or (run.heard_at if run.status_now == "ERROR" else now(ledger))
    # Nobody was left to close the audit rows of a run that died or hangs.
    unfinished = {"ERROR": "FAILED", "HANGS": "HANGS"}.get(run.status_now, "IN PROGRESS")

    def audit_rows(query: str, arguments: Any) -> list[dict[str, Any]]:
        rows = ledger.records(query, arguments)
        return [{**row, "status": unfinished} if row["status"] == "IN PROGRESS" else row for row in rows]

    steps = [Step(**{**row, "finished_at": row["finished_at"] or until}) for row in audit_rows(_STEPS, [run.id])]
    return RunDetails(
        run=run,
        until=until,
        steps=_join_waits(steps),
        tables=audit_rows(_TABLES, {"run": run.id}),
        totals=next(iter(ledger.records(_TOTALS, [run.id])), {}),
        reject_causes=ledger.records(_REJECT_CAUSES, [run.id]),
        rejects=ledger.records(_REJECTS, [run.id, REJECTS_SHOWN]),
        deliveries=find_deliveries(ledger, run.stream_id, "run_id = %s ORDER BY sequence", run.id),
    )


def _join_waits(steps: list[Step]) -> list[Step]:
    """A step that waits is recorded each time it looks, and shown once. A failed attempt keeps its own line."""
    joined: list[Step] = []
    for step in steps:
        if joined and (joined[-1].name, joined[-1].status) == (step.name, "FINISHED"):
            joined[-1] = replace(step, started_at=joined[-1].started_at)
        else:
            joined.append(step)
    return joined
