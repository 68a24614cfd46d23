"""Keeps Airflow's backfill form from dropping what a person has filled in.

Unless a box is ticked, the form sends no conf at all, so a backfill meant for one tenant would go to every tenant.
A task cannot tell that from a backfill that was meant for all. Only the request shows that it came from the form.
"""

import asyncio
from http import HTTPStatus

from airflow.api_fastapi.core_api.security import get_user
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from etl_feed.form import BACKFILL_BOX, SECTION
from etl_feed.page.discovery import watched_by

_REFUSAL = (
    f'Nothing was started. Tick "{BACKFILL_BOX}", also for new runs: without it, Airflow drops all that stands under '
    f'"{SECTION}", and every tenant gets files. To backfill every tenant, tick it and leave Tenants blank.'
)


async def refuse_or_pass_on(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    request = Request(scope, receive)
    unread: list[Message] = [{"type": "http.request", "body": await request.body()}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    if await _drops_our_fields(request):
        app = JSONResponse({"detail": _REFUSAL}, HTTPStatus.BAD_REQUEST)
    await app(scope, receive_again, send)


async def _drops_our_fields(request: Request) -> bool:
    try:
        user = await get_user(request, None, None)
        backfill = await request.json()
    except (HTTPException, ValueError):  # Airflow has its own answers to these
        return False
    if not isinstance(backfill, dict) or backfill.get("dag_run_conf") is not None:
        return False
    watched = await asyncio.to_thread(watched_by, user)
    return any(one.has_form and one.dag_id == backfill.get("dag_id") for one in watched)
