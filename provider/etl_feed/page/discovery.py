"""Which feeds exist, and who may see them, from Airflow's serialized DAGs."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any
from uuid import UUID

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.configuration import conf
from airflow.models.dag import DagModel
from airflow.models.dag_version import DagVersion
from airflow.models.dagbundle import DagBundleModel
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.team import Team
from airflow.utils.session import create_session
from sqlalchemy import func, select

from etl_feed.engine.commands.status import STAND_INS, Expected
from etl_feed.form import SECTION
from etl_feed.page.dag_tasks import OurTask, feeds_after_others, read_tasks
from etl_feed.page.listed import with_listed_tenants
from etl_feed.page.tenants import Watched

_TEAMS = (
    select(DagModel.dag_id, Team.name)
    .join(DagBundleModel, DagBundleModel.name == DagModel.bundle_name)
    .join(DagBundleModel.teams)
)


@dataclass(frozen=True)
class ReadDag:
    watched: Sequence[Watched] = ()
    tasks: Mapping[str, OurTask] = field(default_factory=dict)

    @property
    def has_form(self) -> bool:
        return bool(self.watched) and self.watched[0].has_form

    @property
    def own_params(self) -> frozenset[str]:
        return self.watched[0].own_params if self.watched else frozenset()


def watched_by(user: BaseUser) -> list[Watched]:
    """The tenants of every DAG that `user` may read. Of two DAGs that serve one tenant, the livelier comes first."""
    dags = read_dags(get_auth_manager().get_authorized_dag_ids(user=user))
    watched = with_listed_tenants([one for dag in dags.values() for one in dag.watched])
    return sorted(watched, key=lambda one: (one.stale, not one.expected.schedule, one.paused, one.dag_id))


def readable_dag(user: BaseUser, dag_id: str) -> ReadDag:
    """It is empty if it is none of ours, or none of the user's."""
    dag = read_dags([dag_id]).get(dag_id)
    return dag if dag and dag_id in get_auth_manager().get_authorized_dag_ids(user=user) else ReadDag()


def read_dags(dag_ids: Collection[str]) -> dict[str, ReadDag]:
    """Those that run a feed or a job. A stale one stays: a feed whose file no longer parses must not vanish."""
    newest = (
        select(DagVersion.dag_id, func.max(DagVersion.version_number).label("number"))
        .where(DagVersion.dag_id.in_(dag_ids))
        .group_by(DagVersion.dag_id)
        .subquery()
    )
    dags = (
        select(
            DagModel.dag_id, DagModel.is_paused, DagModel.is_stale, SerializedDagModel.id, SerializedDagModel.dag_hash
        )
        .join(newest, newest.c.dag_id == DagModel.dag_id)
        .join(DagVersion, (DagVersion.dag_id == DagModel.dag_id) & (DagVersion.version_number == newest.c.number))
        .join(SerializedDagModel, SerializedDagModel.dag_version_id == DagVersion.id)
    )
    with create_session() as session:
        rows = session.execute(dags).all()
        teams = dict(session.execute(_TEAMS).tuples().all()) if conf.getboolean("core", "multi_team") else {}
    found = {}
    for dag_id, paused, stale, serialized_id, dag_hash in rows:
        if (dag := _declared_in(serialized_id, dag_hash)).watched:
            state: dict[str, Any] = {"paused": bool(paused), "stale": bool(stale), "team": teams.get(dag_id)}
            found[dag_id] = ReadDag([replace(one, **state) for one in dag.watched], dag.tasks)
    return found


def broken_feeds(user: BaseUser) -> list[tuple[str, str]]:
    """The id and the problems of each DAG that `feed_dags` made for a file that it could not read."""
    broken = select(DagModel.dag_id, DagModel.description).where(
        DagModel.dag_id.startswith("broken_feed.", autoescape=True), ~DagModel.is_stale
    )
    with create_session() as session:
        rows = session.execute(broken.order_by(DagModel.dag_id)).all()
    readable = get_auth_manager().get_authorized_dag_ids(user=user) if rows else set()
    return [(dag_id, problems or "") for dag_id, problems in rows if dag_id in readable]


@lru_cache(maxsize=50_000)
def _declared_in(serialized_id: UUID, dag_hash: str) -> ReadDag:
    """The hash is part of the cache's key, since Airflow rewrites a version in place until it has had a run."""
    with create_session() as session:
        serialized = session.get(SerializedDagModel, serialized_id)
        if serialized is None or serialized.data is None:  # deleted since
            return ReadDag()
        dag = serialized.data["dag"]
        watched = read_dag(dag)
        feeds = {None, *(one.expected.feed for one in watched)}
        return ReadDag(watched, {task_id: task for task_id, task in read_tasks(dag).items() if task.feed in feeds})


def read_dag(dag: dict[str, Any]) -> tuple[Watched, ...]:
    found = [one for task in dag["tasks"] if (one := _read_task(dag["dag_id"], task["__var"]))]
    if not found:
        return ()
    sections = {name: param["schema"]["__var"].get("section") for name, param in dag["params"]}
    own_params = frozenset(name for name, section in sections.items() if section != SECTION)
    tasks = {task_id: task for task_id, task in read_tasks(dag).items() if not task.is_job}
    run = {one.expected.feed for one in found if not one.is_job}  # and not only waited for
    following = feeds_after_others(dag, {task_id: task for task_id, task in tasks.items() if task.feed in run})
    shared: dict[str, Any] = {"has_form": SECTION in sections.values(), "own_params": own_params}
    shared["has_other_feeds"] = len(run | {task.feed for task in tasks.values() if task.feed}) > 1
    return tuple(replace(one, **shared, follows_a_feed=one.expected.feed in following) for one in found)


def _read_task(dag_id: str, fields: dict[str, Any]) -> Watched | None:
    """Only a tenant's last task counts, so a DAG that merely waits for a feed gives no access to it."""
    if fields.get("_is_mapped"):
        is_ours = "feed_name" in fields.get("template_fields", ())
        fields = json.loads(fields.get("partial_kwargs", {}).get("labels", "{}")) if is_ours else {}
    feed, tenant, ledger = (fields.get(name) for name in ("feed_name", "tenant", "ledger_conn_id"))
    if isinstance(monitoring := fields.get("monitoring"), dict):
        tenant = STAND_INS.get(monitoring.get("tenants", ""), tenant)
    if not (isinstance(feed, str) and isinstance(tenant, str) and isinstance(ledger, str)):
        return None
    if isinstance(monitoring, dict):
        expected = Expected.from_json(feed, {**monitoring, "tenant": tenant})
        return Watched(ledger, expected, dag_id, has_feed_file=bool(monitoring.get("feed_file")))
    if (feed, tenant) == (dag_id, fields["task_id"]):  # as EtlJobOperator names itself
        return Watched(ledger, Expected(feed=feed, tenant=tenant), dag_id, is_job=True)
    return None
