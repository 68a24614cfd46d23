"""What is owed after Airflow has ended a DAG run from outside, by a person's mark or by `dagrun_timeout`.

It skips every task that had not begun, so no report closes a run and no roll-up sends the alert.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import select, update

from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.ledger.failures import end_open_run, record_stop
from etl_feed.engine.ledger.rosters import Roster
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.engine.run.report import Outcome, outcome_of, send_alert
from etl_feed.hooks import AirflowConnections
from etl_feed.page.dag_runs import Asked
from etl_feed.page.discovery import ReadDag, read_dags
from etl_feed.page.listed import with_listed_tenants
from etl_feed.page.tenants import Watched

_COMMIT_SECONDS = 60
_MARKING_TAKES = timedelta(minutes=1)  # tasks are skipped one by one, before the DAG run ends
_ONE_OFF = frozenset({"start_date", "end_date", "incremental", "db_type", "sql_end_delimiter"})

logger = logging.getLogger(__name__)


def settle(dag_id: str, run_id: str, state: str, cause: str) -> None:
    dag = read_dags([dag_id]).get(dag_id)
    if not (dag and dag.watched and (run := _once_ended(dag_id, run_id, state))):
        return
    asked, (cut, resting) = Asked.of(run, dag), _cut_tasks(run, dag)
    feeds = defaultdict(list)
    for one in with_listed_tenants(dag.watched):
        if one.gets_runs:
            feeds[one.expected.feed].append(one)
    for feed, watched in feeds.items():
        chosen = asked.among(feed, [one.expected.tenant for one in watched])
        tasks = {task_id: task for task_id in cut if (task := dag.tasks[task_id]).feed in (feed, None)}
        if not (chosen and tasks):
            continue
        watched = [one for one in watched if one.expected.tenant in chosen]
        if state != "failed":
            _close_runs(watched, asked, cause, owed=set())
            continue
        named = {task.tenant for task in tasks.values()} - resting
        owed = {one.expected.tenant for one in watched if one.is_listed or one.expected.tenant in named}
        outcomes = _close_runs(watched, asked, cause, owed)
        stopped = {None, *(outcome.tenant for outcome in outcomes)}
        _show_as_failed(run, [task_id for task_id, task in tasks.items() if task.tenant in stopped])
        connections = AirflowConnections(watched[0].team)
        send_alert([one.expected for one in watched], outcomes, connections, f"run {run_id} of the DAG {dag_id}")


def _once_ended(dag_id: str, run_id: str, state: str) -> Any:
    """Airflow tells its listeners before it commits. With a teardown task to come, the run ends only later."""
    for _ in range(2 * _COMMIT_SECONDS):
        with create_session() as session:
            ended = select(DagRun).where(DagRun.dag_id == dag_id, DagRun.run_id == run_id, DagRun.state == state)
            if run := session.scalar(ended):
                return run
        time.sleep(0.5)
    return None


def _cut_tasks(run: Any, dag: ReadDag) -> tuple[set[str], set[str | None]]:
    """Our tasks that ended with the DAG run, and the tenants whose own task had just decided to skip them."""
    with create_session() as session:
        has_decided = (TaskInstance.state == "skipped") & (TaskInstance.hostname != "") & (TaskInstance.duration > 0)
        ended_with_it = select(TaskInstance.task_id, has_decided & TaskInstance.end_date.is_not(None)).where(
            TaskInstance.dag_id == run.dag_id,
            TaskInstance.run_id == run.run_id,
            TaskInstance.end_date.is_(None) | (TaskInstance.end_date > run.end_date - _MARKING_TAKES),
            TaskInstance.state.in_(["skipped", run.state]),
        )
        ours = [row for row in session.execute(ended_with_it) if row[0] in dag.tasks]
    return {task_id for task_id, _ in ours}, {dag.tasks[task_id].tenant for task_id, decided in ours if decided}


def _show_as_failed(run: Any, task_ids: Sequence[str]) -> None:
    """Left as skipped, they would stay so when the failed tasks are cleared, and the DAG run would turn green."""
    with create_session() as session:
        skipped = update(TaskInstance).where(
            TaskInstance.dag_id == run.dag_id,
            TaskInstance.run_id == run.run_id,
            TaskInstance.task_id.in_(task_ids),
            TaskInstance.state == "skipped",
        )
        session.execute(skipped.values(state="upstream_failed"), execution_options={"synchronize_session": False})


def _close_runs(watched: Sequence[Watched], asked: Asked, cause: str, owed: set[str]) -> list[Outcome]:
    """The tenants in `owed` get a failed run if they have none, unless the DAG run's list leaves them out."""
    feed, holder, options = watched[0].expected.feed, asked.holder, asked.options
    one_off, outcomes = not _ONE_OFF.isdisjoint(options), dict[str, Outcome]()
    try:
        with open_ledger(AirflowConnections(watched[0].team), watched[0].ledger_conn_id) as ledger:
            if served := {tenant for shard in Roster(ledger, feed, holder).read().values() for tenant in shard}:
                owed = owed & served
            for tenant in (one.expected.tenant for one in watched):
                run = end_open_run(ledger, feed, tenant, holder, cause)
                if run is None and tenant in owed:
                    run = record_stop(ledger, feed, tenant, holder, cause, options=options, one_off=one_off)
                if run:
                    outcomes[tenant] = outcome_of(ledger, run)
    except EtlFeedError as error:
        logger.error("The runs of DAG run %s of %s could not be closed: %s", asked.run_id, asked.dag_id, error)
        message = f"{cause} The ledger cannot say more: {error}"
        for tenant in sorted(owed - outcomes.keys()):
            outcomes[tenant] = Outcome(tenant=tenant, ok=False, step="roll_up", message=message)
    return list(outcomes.values())
