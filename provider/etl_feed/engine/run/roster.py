"""Which tenants a run serves, and how they are shared out among tasks."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from etl_feed.engine.feed import Feed
from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.ledger.rosters import last_scheduled
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.model.connections import Connections

FEW_TENANTS = 16  # as many tasks of a DAG as Airflow runs at once by default
WORTH_A_TASK_SECONDS = 60  # starting a task costs a few
_UNKNOWN_SECONDS = 1.0

PAUSED = "It is paused, so it gets no run."
PAUSED_BUT_NAMED = "It is paused, so nothing was done. Take `paused` off it, and start this again."


def resting(feed: Feed, tenants: Iterable[str], holder: Holder, connections: Connections) -> dict[str, str]:
    """Those of the tenants that get no run now, and why."""
    directory = feed.directory
    reasons: dict[str, str] = {}
    pauses: dict[str, timedelta] = {}
    for tenant in tenants:
        if (entry := directory.by_id.get(tenant)) is None:
            reasons[tenant] = "It has left."
        elif directory.setting(entry, "paused"):
            reasons[tenant] = PAUSED
        elif pause := directory.setting(entry, "send_every"):
            pauses[tenant] = pause
    if holder.is_scheduled and holder.triggered_at and pauses:
        with open_ledger(connections, feed.ledger_conn_id) as ledger:
            delivered = last_scheduled(ledger, feed.name, pauses, holder)
        for tenant, last in delivered.items():
            if holder.triggered_at < (due := next_delivery(last, pauses[tenant], feed.timezone)):
                reasons[tenant] = f"By `send_every`, it is next due at {due:%Y-%m-%d %H:%M %Z}."
    return reasons


def next_delivery(last: datetime, send_every: timedelta, timezone: str) -> datetime:
    """Whole days go by the clock on the wall, or a weekly file would slip by a day when summer time begins."""
    zone = ZoneInfo(timezone)
    if send_every % timedelta(days=1):
        return datetime.fromtimestamp(last.timestamp() + send_every.total_seconds(), zone)
    return datetime.fromtimestamp(last.timestamp(), zone) + send_every


def share_out(tenants: Sequence[str], seconds: Mapping[str, float], shards: int, most_tasks: int) -> list[list[str]]:
    """The tenants of each task. One that is worth a task gets one; so do the rest, if they are few."""
    cost = {tenant: seconds.get(tenant, _UNKNOWN_SECONDS) for tenant in tenants}
    by_cost = sorted(tenants, key=lambda tenant: -cost[tenant])
    shards = min(shards, most_tasks)
    large = [tenant for tenant in by_cost if cost[tenant] >= WORTH_A_TASK_SECONDS][: most_tasks - shards]
    small = by_cost[len(large) :]
    if len(small) <= FEW_TENANTS and len(tenants) <= most_tasks:
        return [[tenant] for tenant in tenants]
    loads = [(0.0, number) for number in range(shards)]
    shard_of: dict[str, int] = {}
    for tenant in small:
        load, shard_of[tenant] = loads[0]
        heapq.heapreplace(loads, (load + cost[tenant], shard_of[tenant]))
    groups: dict[int, list[str]] = {}
    for tenant in filter(shard_of.__contains__, tenants):
        groups.setdefault(shard_of[tenant], []).append(tenant)
    return [*groups.values(), *([tenant] for tenant in large)]
