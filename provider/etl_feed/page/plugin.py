"""Registers the page and the backfill form's guard. Every Airflow process imports this module, so both load late."""

import asyncio
from functools import cache
from typing import TYPE_CHECKING

from airflow.sdk.plugins_manager import AirflowPlugin

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send


@cache
def _load() -> "ASGIApp":
    from etl_feed.page.app import app

    return app


class MonitoringPage:
    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        app = await asyncio.to_thread(_load)
        await app(scope, receive, send)


class BackfillFormGuard:
    """Looks only at a browser's request for a new backfill. Scripts send no `Origin`."""

    def __init__(self, app: "ASGIApp") -> None:
        self.app = app

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        is_new_backfill = scope.get("method") == "POST" and scope["path"].endswith("/api/v2/backfills")
        if is_new_backfill and b"origin" in dict(scope["headers"]):
            from etl_feed.page.backfill_form import refuse_or_pass_on

            await refuse_or_pass_on(self.app, scope, receive, send)
        else:
            await self.app(scope, receive, send)


class EtlFeedPlugin(AirflowPlugin):
    name = "etl_feed"
    fastapi_apps = [{"name": "ETL feeds", "url_prefix": "/etl-feed", "app": MonitoringPage()}]  # noqa: RUF012
    fastapi_root_middlewares = [{"name": "ETL feeds", "middleware": BackfillFormGuard}]  # noqa: RUF012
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
