"""The page's routes. Airflow checks no login for a plugin's app, so the whole app depends on one."""

from http import HTTPStatus
from importlib.resources import files
from typing import Annotated, Literal

from airflow.api_fastapi.core_api.security import GetUserDep, get_user
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException

from etl_feed.engine.commands.status import State
from etl_feed.engine.database import Database
from etl_feed.engine.ledger.holdings import holdings_of, open_rejects
from etl_feed.engine.ledger.summaries import summarise
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.page.dag_runs import failed_runs
from etl_feed.page.discovery import broken_feeds, watched_by
from etl_feed.page.ledgers import reading
from etl_feed.page.omissions import conditions_of
from etl_feed.page.overview import survey
from etl_feed.page.rendering import render
from etl_feed.page.repair_plan import ASKABLE, Plan, plan_for_all, plan_repair
from etl_feed.page.rights import Rights
from etl_feed.page.run_details import find_run, read_details
from etl_feed.page.tenants import Condition, Watched

TENANTS_A_PAGE = 250
RUNS_A_PAGE = 50
REJECTS_A_PAGE = 100

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'self'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_STATIC = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}

Text = Annotated[str, Query(max_length=500, pattern=r"^[^\x00]*$")]
PageNumber = Annotated[int, Query(ge=1, le=10_000)]

app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None, redirect_slashes=False)


def _readable_tenant(user: GetUserDep, feed: Text, tenant: Text, dag: Text = "") -> Watched:
    """`dag` only tells apart feeds of one name in two ledgers. It grants nothing."""
    found = [one for one in watched_by(user) if (one.expected.feed, one.expected.tenant) == (feed, tenant)]
    if not found:  # the same answer whether it is absent or forbidden
        raise HTTPException(HTTPStatus.NOT_FOUND, "No DAG that you may read serves this feed and tenant.")
    ledger = next((one for one in found if one.dag_id == dag), found[0]).ledger
    return next(one for one in found if one.ledger == ledger)


def _rights(user: GetUserDep) -> Rights:
    return Rights(user)


Tenant = Annotated[Watched, Depends(_readable_tenant)]
UsersRights = Annotated[Rights, Depends(_rights)]


@app.get("/")
def show_overview(
    request: Request,
    user: GetUserDep,
    feed: Text = "",
    search: Text = "",
    state: State | Literal[""] = "",
    page: PageNumber = 1,
) -> Response:
    watched = watched_by(user)
    chosen = [one for one in watched if feed in ("", one.expected.feed)]
    overview = survey(chosen, failed_runs({one.dag_id for one in chosen}))
    matching = [one for one in overview.conditions if state in ("", one.health.state) and one.mentions(search)]
    return _page(
        request,
        "overview",
        overview=overview,
        rights=Rights(user),
        broken=broken_feeds(user),
        shown=matching[(page - 1) * TENANTS_A_PAGE : page * TENANTS_A_PAGE],
        page=page,
        more=len(matching) > page * TENANTS_A_PAGE,
        feeds=sorted({one.expected.feed for one in watched}),
        filters={"feed": feed, "search": search, "state": state},
    )


@app.get("/tenant")
def show_tenant(request: Request, watched: Tenant, rights: UsersRights, page: PageNumber = 1) -> Response:
    return _tenant_page(request, watched, rights, page)


@app.get("/rejects")
def show_rejects(request: Request, watched: Tenant, page: PageNumber = 1) -> Response:
    names, skip = (watched.expected.feed, watched.expected.tenant), (page - 1) * REJECTS_A_PAGE
    with reading(*watched.ledger) as ledger:
        found = open_rejects(ledger, *names, skip, REJECTS_A_PAGE + 1)
    more = len(found) > REJECTS_A_PAGE
    return _page(request, "rejects", watched=watched, rejects=found[:REJECTS_A_PAGE], page=page, more=more)


@app.get("/repair")
def offer_repair(
    request: Request,
    user: GetUserDep,
    watched: Tenant,
    rights: UsersRights,
    action: Literal["", "all", "rewind", "unpause"] = "",
) -> Response:
    """Says what the overrides in the address would send, and asks. It starts nothing itself."""
    if not (rights.may_unpause(watched) if action == "unpause" else rights.may_trigger(watched)):
        what = "unpause" if action == "unpause" else "trigger and unpause" if watched.paused else "trigger"
        return _message(request, HTTPStatus.FORBIDDEN, f"This needs the right to {what} the DAG {watched.dag_id}.")
    if action == "unpause":
        return _page(request, "repair", plan=Plan(watched, f"Unpause {watched.dag_id}"), asked={})
    query = request.query_params
    asked = {name: query.getlist(name) if name == "rewind_tables" else query[name] for name in ASKABLE & {*query}}
    if action == "all":
        ours = (watched.dag_id, watched.expected.feed)
        fellows = [one for one in watched_by(user) if (one.dag_id, one.expected.feed) == ours]
        with reading(*watched.ledger) as ledger:
            conditions = conditions_of(ledger, fellows, failed_runs([watched.dag_id]))
        return _page(request, "repair", plan=plan_for_all(watched, dict(sorted(asked.items())), conditions), asked={})
    if action == "rewind":
        asked.setdefault("rewind_to", "")
    with reading(*watched.ledger) as ledger:
        health = _condition(ledger, watched).health
        holdings = holdings_of(ledger, health.feed, health.tenant)
    return _page(
        request,
        "repair",
        plan=plan_repair(watched, dict(sorted(asked.items())), health.last_sequence),
        asked=asked,
        holdings=holdings,
        last_sequence=health.last_sequence,
        stop=next((run.message for run in health.recent if run.remedy.action == "accept"), None),
    )


@app.get("/run")
def show_run(
    request: Request,
    watched: Tenant,
    rights: UsersRights,
    run_id: Annotated[int | None, Query(alias="id")] = None,
    dag: Text = "",
    dag_run: Text = "",
) -> Response:
    """By its id or, for a task's link, by its DAG run."""
    columns: dict[str, object] = {"dag_id": dag, "dag_run_id": dag_run} if run_id is None else {"id": run_id}
    with reading(*watched.ledger) as ledger:
        if run := find_run(ledger, watched.expected, **columns):
            summary = summarise(ledger, [run.id])[run.id]
            return _page(
                request,
                "run",
                condition=_condition(ledger, watched),
                rights=rights,
                details=read_details(ledger, run),
                summary=summary,
            )
    if run_id is not None:
        raise HTTPException(HTTPStatus.NOT_FOUND, "This tenant has no such run. It may have been pruned.")
    return _tenant_page(request, watched, rights, 1, unrecorded_dag_run=dag_run)


@app.get("/static/{name}")
def send_static(name: str) -> Response:
    if name not in _STATIC:
        raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such file.")
    return Response((files(__package__) / "static" / name).read_bytes(), headers=_HEADERS, media_type=_STATIC[name])


@app.get("/{path:path}")
def refuse_others() -> Response:
    raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such page.")


@app.exception_handler(HTTPException)
def explain_refusal(request: Request, error: HTTPException) -> Response:
    if error.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return _page(request, "login", error.status_code)
    return _message(request, error.status_code, error.detail)


@app.exception_handler(RequestValidationError)
def explain_bad_address(request: Request, error: RequestValidationError) -> Response:
    faults = "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
    return _message(request, HTTPStatus.BAD_REQUEST, f"This address cannot be used ({faults}).")


@app.exception_handler(EtlFeedError)
def explain_ledger_fault(request: Request, error: EtlFeedError) -> Response:
    return _message(request, HTTPStatus.SERVICE_UNAVAILABLE, str(error))


def _condition(ledger: Database, watched: Watched, recent: int = 20) -> Condition:
    return conditions_of(ledger, [watched], failed_runs([watched.dag_id]), recent=recent)[0]


def _tenant_page(
    request: Request, watched: Watched, rights: Rights, page: int, unrecorded_dag_run: str = ""
) -> Response:
    end = page * RUNS_A_PAGE
    with reading(*watched.ledger) as ledger:
        condition = _condition(ledger, watched, recent=end + 1)
        health = condition.health
        holdings = holdings_of(ledger, health.feed, health.tenant)
    return _page(
        request,
        "tenant",
        condition=condition,
        holdings=holdings,
        rights=rights,
        runs=health.recent[end - RUNS_A_PAGE : end],
        page=page,
        more=len(health.recent) > end,
        unrecorded_dag_run=unrecorded_dag_run,
    )


def _message(request: Request, status: int, text: str) -> Response:
    return _page(request, "message", status, heading=HTTPStatus(status).phrase, text=text)


def _page(request: Request, template: str, status: int = HTTPStatus.OK, /, **values: object) -> Response:
    return HTMLResponse(render(template, home=f"{request.scope['root_path']}/", **values), status, _HEADERS)
