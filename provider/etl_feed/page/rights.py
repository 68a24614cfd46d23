"""What a user may start. It only decides which buttons show: Airflow's API checks each press itself."""

from functools import cache
from typing import Literal

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails

from etl_feed.engine.commands.repairs import Repair
from etl_feed.page.tenants import Watched


class Rights:
    """For one request."""

    def __init__(self, user: BaseUser) -> None:
        @cache
        def allows(method: Literal["POST", "PUT"], dag_id: str, team: str | None) -> bool:
            entity, details = DagAccessEntity.RUN if method == "POST" else None, DagDetails(id=dag_id, team_name=team)
            return get_auth_manager().is_authorized_dag(method=method, access_entity=entity, details=details, user=user)

        self._allows = allows

    def may_unpause(self, watched: Watched) -> bool:
        return self._allows("PUT", watched.dag_id, watched.team)

    def may_trigger(self, watched: Watched) -> bool:
        """A paused DAG would leave the run queued."""
        return self._allows("POST", watched.dag_id, watched.team) and (not watched.paused or self.may_unpause(watched))

    def may_repair(self, watched: Watched, repair: Repair | None = None) -> bool:
        return not watched.stale and watched.conf_for(repair or Repair()) is not None and self.may_trigger(watched)
