"""DAG runs in which one of our tasks has failed. The ledger may never have heard of that."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import func, select

from etl_feed.engine.feed import Overrides, parse_overrides
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.model.errors import FeedError
from etl_feed.page.discovery import ReadDag, read_dags

_LOOKED_AT = 20  # of each DAG's runs that have failed or are at work


@dataclass(frozen=True, kw_only=True)
class Asked:
    """What a DAG run was started for."""

    dag_id: str
    run_id: str
    conf: Mapping[str, Any]  # our keys alone
    backfill: tuple[datetime, datetime] | None

    @classmethod
    def of(cls, run: Any, dag: ReadDag) -> "Asked":
        ours = {*Overrides.model_fields, *Overrides.spellings} - dag.own_params
        interval = (run.data_interval_start, run.data_interval_end)
        return cls(
            dag_id=run.dag_id,
            run_id=run.run_id,
            conf={key: value for key, value in (run.conf or {}).items() if key in ours},
            backfill=interval if run.run_type == "backfill" and all(interval) else None,
        )

    @property
    def holder(self) -> Holder:
        return Holder(dag_id=self.dag_id, dag_run_id=self.run_id, backfill=self.backfill)

    def among(self, feed: str, tenants: Collection[str]) -> set[str]:
        try:
            named = parse_overrides({key: self.conf.get(key) for key in ("tenants", "only_feed")})
        except FeedError:
            return set()
        return {*tenants} & {*(named.tenants or tenants)} if named.only_feed in (None, feed) else set()

    @property
    def options(self) -> dict[str, str | bool]:
        """With which to repeat it."""
        dates = dict(zip(("start_date", "end_date"), self.backfill or (), strict=False))
        try:
            return parse_overrides({**self.conf, **dates}).options
        except FeedError:
            return {}


@dataclass(frozen=True, kw_only=True)
class FailedRun:
    asked: Asked
    started_at: datetime
    has_ended: bool
    is_newest: bool
    tenants: Mapping[str | None, set[str]]  # of the failed tasks, by feed
    positions: Collection[int]  # of the failed mapped tasks; -1 if they were never expanded


def failed_runs(dag_ids: Collection[str]) -> list[FailedRun]:
    """The newest first."""
    found = []
    dags = read_dags(dag_ids)
    with create_session() as session:
        for dag_id, dag in dags.items():
            newest = session.scalar(select(func.max(DagRun.id)).where(DagRun.dag_id == dag_id))
            unwell = select(DagRun).where(DagRun.dag_id == dag_id, DagRun.state.in_(["failed", "running"]))
            runs = session.scalars(unwell.order_by(DagRun.id.desc()).limit(_LOOKED_AT)).all()
            instances = select(TaskInstance.run_id, TaskInstance.task_id, TaskInstance.map_index).where(
                TaskInstance.dag_id == dag_id,
                TaskInstance.run_id.in_([run.run_id for run in runs]),
                TaskInstance.state.in_(["failed", "upstream_failed"]),
            )
            failed = defaultdict(list)
            for run_id, task_id, index in session.execute(instances) if runs else ():
                if task_id in dag.tasks:
                    failed[run_id].append((dag.tasks[task_id], index))
            for run in (run for run in runs if run.run_id in failed):
                tenants = defaultdict(set)
                for task, _ in failed[run.run_id]:
                    if task.tenant:
                        tenants[task.feed].add(task.tenant)
                found.append(
                    FailedRun(
                        asked=Asked.of(run, dag),
                        started_at=run.start_date or run.queued_at or run.run_after,
                        has_ended=run.state == "failed",
                        is_newest=run.id == newest,
                        tenants=tenants,
                        positions={index for task, index in failed[run.run_id] if task.is_mapped or index >= 0},
                    )
                )
    return found
