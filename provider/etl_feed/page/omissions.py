"""Sets the ledger's word on each tenant against Airflow's, so that none is green only because nothing was recorded."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from etl_feed.engine.commands.repairs import Repair
from etl_feed.engine.commands.status import Health, assess, command_for
from etl_feed.engine.database import Database
from etl_feed.engine.ledger.rosters import Roster
from etl_feed.engine.ledger.schema import has_tables
from etl_feed.page.dag_runs import FailedRun
from etl_feed.page.tenants import Condition, Watched

_UNRECORDED = "Its task failed before it could tell the ledger. The task's log has the cause."
_LEFT_OPEN = "Its DAG run has failed, and left this run unfinished."
_STALE = "Airflow no longer finds its DAG, so no run will start. Mend the feed file or the DAG's, or delete the DAG."


def conditions_of(
    ledger: Database, watched: Sequence[Watched], failed: Sequence[FailedRun], *, recent: int = 20
) -> list[Condition]:
    by_feed = defaultdict(list)
    for one in watched:
        by_feed[one.expected.feed].append(one)
    hit: defaultdict[tuple[str, str], list[FailedRun]] = defaultdict(list)
    for run, (feed, tenants) in product(failed, by_feed.items()):
        for tenant in run.asked.among(feed, _tenants_of_failed_tasks(ledger, run, feed, tenants)):
            hit[feed, tenant].append(run)
    healths = assess(ledger, [one.expected for one in watched], recent=recent)
    return [_judge(one, health, hit[health.feed, health.tenant]) for one, health in zip(watched, healths, strict=True)]


def blamed_on_nobody(failed: Sequence[FailedRun], conditions: Sequence[Condition]) -> list[FailedRun]:
    """Each DAG's newest run, if it failed and no tenant's row tells why: it may have named no tenant of the feed."""
    told = {(run.dag_id, run.dag_run_id) for one in conditions for run in one.health.recent if run.status != "OK"}
    told |= {one.dag_run for one in conditions if one.dag_run}
    unlisted = {one.watched.dag_id for one in conditions if one.watched.expected.problem}
    newest = (run for run in failed if run.is_newest and run.has_ended and run.asked.dag_id not in unlisted)
    return [run for run in newest if (run.asked.dag_id, run.asked.run_id) not in told]


def _tenants_of_failed_tasks(ledger: Database, run: FailedRun, feed: str, watched: Sequence[Watched]) -> set[str]:
    found = {*run.tenants.get(feed, ())}
    listed = [one for one in watched if one.is_listed and one.dag_id == run.asked.dag_id]
    if -1 in run.positions and not any(one.expected.problem for one in listed):  # else the list's own row tells
        found |= {one.expected.tenant for one in listed}
    elif run.positions and listed and has_tables(ledger):
        for (_, position), tenants in Roster(ledger, feed, run.asked.holder).read().items():
            found |= {*tenants} if position in run.positions else set()
    return found


def _judge(watched: Watched, health: Health, failed: Sequence[FailedRun]) -> Condition:
    def error(message: str, repair: Repair, dag_run: tuple[str, str] | None = None) -> Condition:
        mend = command_for(watched.expected, repair)
        return Condition(watched, replace(health, state="ERROR", message=message, repair=repair, mend=mend), dag_run)

    for run in failed:
        dag_run = (run.asked.dag_id, run.asked.run_id)
        if health.state in ("RUNNING", "HANGS") and health.run:
            if run.has_ended and (health.run.dag_id, health.run.dag_run_id) == dag_run:
                return error(_LEFT_OPEN, Repair(options=run.asked.options))
        elif health.state in ("OK", "NEW", "LATE") and not _is_known(run, health):
            health = replace(health, run=None)
            return error(_UNRECORDED, Repair(options=run.asked.options), dag_run)
    return error(_STALE, Repair()) if watched.stale and health.state in ("OK", "NEW") else Condition(watched, health)


def _is_known(failed: FailedRun, health: Health) -> bool:
    """Whether the ledger has that run, has one that makes up for it, or no longer reaches back so far."""
    asked = failed.asked
    if health.recent and health.recent[-1].started_at > failed.started_at:
        return True
    if not asked.backfill and health.last_good_at and health.last_good_at > failed.started_at:
        return True
    options = asked.options
    return any(
        (run.dag_id, run.dag_run_id) == (asked.dag_id, asked.run_id) or (run.status == "OK" and run.options == options)
        for run in health.recent
        if run.finished_at is None or run.finished_at > failed.started_at
    )
