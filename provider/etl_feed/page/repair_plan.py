"""What a repair would do, and the calls to Airflow's API that start it. The user's browser makes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from etl_feed.engine.commands.repairs import Repair
from etl_feed.engine.feed import Overrides, parse_overrides
from etl_feed.engine.model.errors import FeedError
from etl_feed.page.tenants import Condition, Watched

ASKABLE = Overrides.model_fields.keys() - {"tenants", "only_feed", "force_restart"}


def title_of(overrides: Mapping[str, object]) -> str:
    titles = {"resend_from": "Resend", "rewind_to": "Rewind", "accept": "Accept and run"}
    return next((title for name, title in titles.items() if name in overrides), "Run again")


@dataclass(frozen=True)
class Plan:
    watched: Watched
    title: str
    overrides: Overrides = field(default_factory=Overrides)
    problem: str | None = None
    dag_run_id: str | None = None  # fixed before the press, so that two presses start one run
    group: Sequence[Condition] = ()  # if it is for several tenants

    @property
    def only_unpauses(self) -> bool:
        return self.dag_run_id is None and self.problem is None

    @property
    def whom(self) -> str:
        return f"{len(self.group):,} tenants" if len(self.group) > 1 else self.watched.expected.tenant

    @property
    def causes(self) -> dict[str, list[str]]:
        """The tenants of the group, by their last message."""
        found: dict[str, list[str]] = {}
        for one in self.group:
            found.setdefault(one.message, []).append(one.health.tenant)
        return found

    @property
    def calls(self) -> list[dict[str, Any]]:
        dag = f"../api/v2/dags/{quote(self.watched.dag_id, safe='')}"
        unpause = [{"method": "PATCH", "address": dag, "body": {"is_paused": False}}]
        if self.only_unpauses:
            return unpause
        conf = {**self.overrides.model_dump(mode="json", exclude_defaults=True), **self.watched.selection}
        conf |= {"tenants": [one.health.tenant for one in self.group]} if self.group else {}
        body = {"dag_run_id": self.dag_run_id, "logical_date": None, "conf": conf}
        return [{"method": "POST", "address": f"{dag}/dagRuns", "body": body}, *unpause * self.watched.paused]


def plan_repair(watched: Watched, asked: Mapping[str, Any], last_sequence: int) -> Plan:
    title = title_of(asked)
    try:
        overrides = parse_overrides(asked)
    except FeedError as error:
        return Plan(watched, title, problem=str(error))
    problem = None
    if watched.stale:
        problem = f"Airflow no longer finds the DAG {watched.dag_id}. Mend its file first."
    elif not watched.gets_runs:
        problem = "The feed has paused this tenant, or no longer lists it, so it can get no run."
    elif watched.conf_for(Repair(options=asked)) is None:
        problem = f"The DAG {watched.dag_id} cannot be told to do just this. Clear the tenant's tasks instead."
    elif "rewind_to" in asked and not overrides.rewind_to:
        problem = "Say how far to rewind: a date, or `all`."
    elif (overrides.resend_from or 0) > last_sequence:
        problem = f"There is no sequence {overrides.resend_from}: the last is {last_sequence}."
    return Plan(watched, title, overrides, problem, _dag_run_id(watched.expected.tenant))


def plan_for_all(watched: Watched, asked: Mapping[str, Any], conditions: Sequence[Condition]) -> Plan:
    """For those of the feed's tenants that need just this repair, as they stand now."""
    plan = plan_repair(watched, asked, 0)
    if plan.problem:
        return plan
    repairs = {repr(one.health.repair): one.health.repair for one in conditions if one.needs_a_run}
    same = [repair for repair in repairs.values() if repair and parse_overrides(repair.overrides) == plan.overrides]
    if not (group := [one for one in conditions if one.needs_a_run and one.health.repair in same]):
        return replace(plan, problem="No tenant of this feed needs this repair any more.")
    return replace(plan, watched=group[0].watched, group=group, dag_run_id=_dag_run_id(f"{len(group)}_tenants"))


def _dag_run_id(whom: str) -> str:
    return f"repair__{whom}__{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}"
