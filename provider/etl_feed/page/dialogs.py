"""Three requests of Airflow's UI that would do something else than a person meant. Only the request shows that.

Each function gets the request's JSON and returns what Airflow should get in its place, or raises `Refusal`.
"""

import asyncio
import json
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.core_api.security import bearer_scheme, get_user
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from etl_feed.engine.feed import Overrides
from etl_feed.engine.feed.base import is_blank
from etl_feed.form import BACKFILL_BOX, SECTION
from etl_feed.page.dag_tasks import later_steps
from etl_feed.page.discovery import readable_dag

Body = dict[str, Any]


class Refusal(Exception):
    pass


def _backfill(user: BaseUser, _: str, body: Body) -> Body:
    """Unless a box is ticked, the form sends no conf at all, so a backfill for one tenant would go to all."""
    if body.get("dag_run_conf") is None and readable_dag(user, str(body.get("dag_id"))).has_form:
        raise Refusal(
            f'Tick "{BACKFILL_BOX}", also for new runs: without it, Airflow drops all that stands under "{SECTION}", '
            "and every tenant gets files. To backfill every tenant, tick it and leave Tenants blank."
        )
    return body


def _trigger(user: BaseUser, dag_id: str, body: Body) -> Body:
    """A data interval that a person gives means those dates. A task cannot tell it from one that Airflow inferred."""
    dates = {"start_date": body.get("data_interval_start"), "end_date": body.get("data_interval_end")}
    conf = body.get("conf") or {}
    if not (all(dates.values()) and isinstance(conf, dict)):
        return body
    dag = readable_dag(user, dag_id)
    if not (dag.has_form and dag.own_params.isdisjoint(dates)):
        return body
    if any(Overrides.spellings.get(key, key) in dates and not is_blank(value) for key, value in conf.items()):
        raise Refusal("Give either a data interval, or Start date and End date, but not both.")
    return {**body, "conf": {**conf, **dates}}


def _clear(user: BaseUser, dag_id: str, body: Body) -> Body:
    """A step that is cleared alone would open a run that nothing ends. The dialog lists the tasks that are added."""
    chosen = body.get("task_ids")
    if body.get("include_downstream") or not isinstance(chosen, list):
        return body
    tasks, added = readable_dag(user, dag_id).tasks, list[Any]()
    for entry in chosen:
        task_id, *index = entry if isinstance(entry, list) and entry else [entry]
        if isinstance(task_id, str) and task_id in tasks:
            is_one_of_many = tasks[task_id].is_mapped and index and index != [-1]
            for later in sorted(later_steps(tasks, task_id)):
                added.append([later, *index] if is_one_of_many and tasks[later].is_mapped else later)
    return {**body, "task_ids": [*chosen, *added]}


_AMENDMENTS: dict[str, Callable[[BaseUser, str, Body], Body]] = {
    "backfills": _backfill,
    "dagRuns": _trigger,
    "clearTaskInstances": _clear,
}


async def amend(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    request = Request(scope, receive)
    try:
        body = await _amended(request)
    except Refusal as refusal:
        await JSONResponse({"detail": f"Nothing was started. {refusal}"}, HTTPStatus.BAD_REQUEST)(scope, receive, send)
        return
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    headers = [(name, b"%d" % len(body) if name == b"content-length" else value) for name, value in scope["headers"]]
    await app({**scope, "headers": headers}, receive_again, send)


async def _amended(request: Request) -> bytes:
    *_, dag_id, action = request.scope["path"].split("/")
    try:
        body = await request.json()
        if action == "dagRuns" and b"data_interval_start" not in await request.body():
            return await request.body()
        user = await get_user(request, None, await bearer_scheme(request))
    except (HTTPException, ValueError):  # Airflow has its own answers to these
        return await request.body()
    amended = await asyncio.to_thread(_AMENDMENTS[action], user, dag_id, body) if isinstance(body, dict) else body
    return await request.body() if amended == body else json.dumps(amended).encode()
