"""Registers the page, and what watches Airflow's own screens. Every Airflow process imports this, so all load late."""

import asyncio
import re
import threading
from functools import cache
from typing import TYPE_CHECKING, Any

from airflow.listeners import hookimpl
from airflow.sdk.plugins_manager import AirflowPlugin

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

_OF_ANYONE = re.compile(r"/api/v2/dags/[^/]+/dagRuns$")
_OF_BROWSERS = re.compile(r"/api/v2/(backfills|dags/[^/]+/clearTaskInstances)$")


@cache
def _load() -> "ASGIApp":
    from etl_feed.page.app import app

    return app


class MonitoringPage:
    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        app = await asyncio.to_thread(_load)
        await app(scope, receive, send)


class DialogGuard:
    """Looks at three kinds of request, and lets all others pass. Scripts send no `Origin`."""

    def __init__(self, app: "ASGIApp") -> None:
        self.app = app

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        path = scope["path"] if scope.get("method") == "POST" else ""
        if _OF_ANYONE.search(path) or (_OF_BROWSERS.search(path) and b"origin" in dict(scope["headers"])):
            from etl_feed.page.dialogs import amend

            await amend(self.app, scope, receive, send)
        else:
            await self.app(scope, receive, send)


class StoppedRunListener:
    """Hears of DAG runs that end before their tasks do: in the API server if marked, else in the scheduler."""

    @hookimpl
    def on_dag_run_failed(self, dag_run: Any, msg: str) -> None:
        if msg == "timed_out":
            _settle_aside(dag_run, "failed", "Its DAG run passed dagrun_timeout.")
        elif "manually" in msg:
            _settle_aside(dag_run, "failed", "Its DAG run was marked failed.")

    @hookimpl
    def on_dag_run_success(self, dag_run: Any, msg: str) -> None:
        if "manually" in msg:
            _settle_aside(dag_run, "success", "Its DAG run was marked successful before the run had ended.")


def _settle_aside(dag_run: Any, state: str, cause: str) -> None:
    """In a thread, since the caller is inside a transaction, and must not wait for a ledger or a mail server."""
    from etl_feed.page.stopped_runs import settle

    threading.Thread(target=settle, args=(dag_run.dag_id, dag_run.run_id, state, cause), daemon=True).start()


class EtlFeedPlugin(AirflowPlugin):
    name = "etl_feed"
    fastapi_apps = [{"name": "ETL feeds", "url_prefix": "/etl-feed", "app": MonitoringPage()}]  # noqa: RUF012
    fastapi_root_middlewares = [{"name": "ETL feeds", "middleware": DialogGuard}]  # noqa: RUF012
    listeners = [StoppedRunListener()]  # noqa: RUF012
    # Relative addresses follow the UI's <base>, which holds the path of [api] base_url.
    external_views = [  # noqa: RUF012
        {
            "name": "ETL feeds",
            "destination": "nav",
            "nav_top_level": True,
            "url_route": "etl-feed",
            "href": "etl-feed/",
            "icon": "etl-feed/static/icon.svg",
        }
    ]
