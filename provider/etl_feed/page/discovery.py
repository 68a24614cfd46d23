"""Which feeds exist, and who may see them, from Airflow's serialized DAGs."""

import json
from collections import Counter
from dataclasses import replace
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
from etl_feed.page.listed import with_listed_tenants
from etl_feed.page.tenants import Watched

_TEAMS = (
    select(DagModel.dag_id, Team.name)
    .join(DagBundleModel, DagBundleModel.name == DagModel.bundle_name)
    .join(DagBundleModel.teams)
)


def watched_by(user: BaseUser) -> list[Watched]:
    """The tenants of every DAG that `user` may read. Of two DAGs that serve one tenant, the livelier comes first."""
    readable = get_auth_manager().get_authorized_dag_ids(user=user)
    newest = (
        select(DagVersion.dag_id, func.max(DagVersion.version_number).label("number"))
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
    # A stale DAG stays: a feed whose file no longer parses must turn late, not vanish.
    watched = [
        replace(one, paused=bool(paused), stale=bool(stale), team=teams.get(dag_id))
        for dag_id, paused, stale, serialized_id, dag_hash in rows
        if dag_id in readable
        for one in _declared_in(serialized_id, dag_hash)
    ]
    watched = with_listed_tenants(watched)
    return sorted(watched, key=lambda one: (one.stale, not one.expected.schedule, one.paused, one.dag_id))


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
def _declared_in(serialized_id: UUID, dag_hash: str) -> tuple[Watched, ...]:
    """The hash is part of the cache's key, since Airflow rewrites a version in place until it has had a run."""
    with create_session() as session:
        serialized = session.get(SerializedDagModel, serialized_id)
        if serialized is None or serialized.data is None:  # deleted since
            return ()
        return read_dag(serialized.data["dag"])


def read_dag(dag: dict[str, Any]) -> tuple[Watched, ...]:
    found = [one for task in dag["tasks"] if (one := _read_task(dag["dag_id"], task["__var"]))]
    if not found:
        return ()
    sections = {name: param["schema"]["__var"].get("section") for name, param in dag["params"]}
    own_params = frozenset(name for name, section in sections.items() if section != SECTION)
    feeds_of = Counter(tenant for _, tenant in {(one.expected.feed, one.expected.tenant) for one in found})
    shared: dict[str, Any] = {"has_form": SECTION in sections.values(), "own_params": own_params}
    return tuple(replace(one, **shared, has_other_feeds=feeds_of[one.expected.tenant] > 1) for one in found)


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
