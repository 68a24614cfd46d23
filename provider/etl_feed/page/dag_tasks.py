"""Our tasks in a DAG, as Airflow has serialised it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class OurTask:
    feed: str | None  # a mapped task does not tell
    tenant: str | None  # none if it serves all tenants, or is told of its own only as it starts
    is_mapped: bool
    is_job: bool
    downstream: frozenset[str]


def read_tasks(dag: dict[str, Any]) -> dict[str, OurTask]:
    found = {}
    for fields in (task["__var"] for task in dag["tasks"]):
        if "feed_name" in fields.get("template_fields", ()):
            feed, tenant = (_plain(fields.get(name)) for name in ("feed_name", "tenant"))
            downstream = frozenset(fields.get("downstream_task_ids", ()))
            is_job = (feed, tenant) == (dag["dag_id"], fields["task_id"]) and "monitoring" not in fields
            found[fields["task_id"]] = OurTask(feed, tenant, bool(fields.get("_is_mapped")), is_job, downstream)
    return found


def later_steps(tasks: Mapping[str, OurTask], task_id: str) -> set[str]:
    """Ours that follow this one of ours, as far as no other feed and no task of the user's comes between."""
    found: set[str] = set()
    feed, waiting = tasks[task_id].feed, [task_id]
    while waiting:
        for later in tasks[waiting.pop()].downstream & tasks.keys() - found:
            feed = feed or tasks[later].feed
            if tasks[later].feed in (feed, None):
                found.add(later)
                waiting.append(later)
    return found


def feeds_after_others(dag: dict[str, Any], tasks: Mapping[str, OurTask]) -> set[str]:
    """The feeds that Airflow would skip along with an earlier feed."""
    downstream = {task["__var"]["task_id"]: task["__var"].get("downstream_task_ids", ()) for task in dag["tasks"]}
    found: set[str] = set()
    for feed in {task.feed for task in tasks.values() if task.feed}:
        later = _reach(downstream, (task_id for task_id, task in tasks.items() if task.feed == feed))
        found |= {other for task_id in later & tasks.keys() if (other := tasks[task_id].feed) and other != feed}
    return found


def _reach(downstream: Mapping[str, Iterable[str]], starts: Iterable[str]) -> set[str]:
    found: set[str] = set()
    waiting = list(starts)
    while waiting:
        new = set(downstream[waiting.pop()]) - found
        found |= new
        waiting += new
    return found


def _plain(value: object) -> str | None:
    return value if isinstance(value, str) and "{" not in value else None
