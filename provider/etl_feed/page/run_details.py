"""All that the ledger knows of one run."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from etl_feed.engine.commands.status import Expected
from etl_feed.engine.database import Database
from etl_feed.engine.ledger import deliveries, details, legs, runs
from etl_feed.engine.ledger.runs import Run, now
from etl_feed.engine.ledger.schema import has_tables
from etl_feed.engine.model.delivery import Delivery

REJECTS_SHOWN = 100

_FEED_STEPS = ("preflight", "window", "generate", "wait_done", "scan_log", "zip", "deliver", "report")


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
    made_for: list[str]  # the places, once it has exported

    @property
    def seconds(self) -> float:
        return (self.until - self.run.started_at).total_seconds()

    @property
    def places(self) -> list[str]:
        sent_to = (place for delivery in self.deliveries for place in delivery.places or ())
        return list(dict.fromkeys(sent_to)) or self.made_for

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
    return runs.find_run(ledger, feed=tenant.feed, tenant=tenant.tenant, **columns) if has_tables(ledger) else None


def read_details(ledger: Database, run: Run) -> RunDetails:
    until = run.finished_at or (run.heard_at if run.status_now == "ERROR" else now(ledger))
    # Nobody was left to close the audit rows of a run that died or hangs.
    unfinished = {"ERROR": "FAILED", "HANGS": "HANGS"}.get(run.status_now, "IN PROGRESS")

    def audit_rows(rows: list[details.Row]) -> list[details.Row]:
        return [{**row, "status": unfinished} if row["status"] == "IN PROGRESS" else row for row in rows]

    step_rows = audit_rows(details.steps(ledger, run.id))
    steps = [Step(**{**row, "finished_at": row["finished_at"] or until}) for row in step_rows]
    return RunDetails(
        run=run,
        until=until,
        steps=_join_waits(steps),
        tables=audit_rows(details.tables(ledger, run.id)),
        totals=details.totals(ledger, run.id),
        reject_causes=details.reject_causes(ledger, run.id),
        rejects=details.rejects(ledger, run.id, REJECTS_SHOWN),
        deliveries=deliveries.of_run(ledger, run) or deliveries.resent_by(ledger, run),
        made_for=(contents.made_for or []) if (contents := legs.contents_of_run(ledger, run.id)) else [],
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
