"""Which tasks before a report or a roll-up served which tenant, and how they ended."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context, TriggerRule

from etl_feed.operators.base import FeedTask, feed_tasks
from etl_feed.operators.states import States, folded, instance_states, with_causes
from etl_feed.operators.tenant_task import TenantTask

if TYPE_CHECKING:
    from etl_feed.engine.ledger.rosters import Roster

Positions = dict[str, int | None]  # by task id, the map index; none for a task as a whole


def states_by_tenant(last: FeedTask, context: Context) -> dict[str, States] | None:
    """None if no task before `last` serves a tenant of its feed."""
    before = last.get_flat_relatives(upstream=True)
    ours = [task for task, _, feed in feed_tasks(before) if feed is None or feed.name == last.feed_name]
    ours += [last] if isinstance(last, TenantTask) else []
    shards = [task for task, kind, _ in feed_tasks(ours) if kind._serves_shard]
    tasks = [task for task, kind, _ in feed_tasks(ours) if issubclass(kind, TenantTask)]
    if not (tasks or shards):
        return None
    positions: defaultdict[str, Positions] = defaultdict(dict)
    told_late = [task for task in tasks if not isinstance(task, TenantTask) or task.is_told_late]
    for task in {*tasks} - {*told_late}:
        positions[task.tenant] |= dict.fromkeys(_with_hidden(task, last))
    instances, found = instance_states(context), dict[str, States]()
    states = folded(context, instances)
    if told_late or shards:
        with last._roster(context) as roster:
            entries = roster.read()
            for task, index, tenant in _served(told_late, entries, instances):
                positions[tenant] = dict.fromkeys(_with_hidden(task, last), index) | positions[tenant]
                positions[tenant] |= {task.task_id: index} if task is not last else {}
            for task in shards:
                found |= _of_shards(last, context, task, roster, instances)
    for tenant, own in positions.items():
        seen = {name: instances[name, at] for name, at in own.items() if at is not None and (name, at) in instances}
        found[tenant] = with_causes(context, {**states, **seen}, set(own))
    return found


def _with_hidden(task: Any, last: FeedTask) -> Iterable[str]:
    """The task, and any others whose failure it would hide by running all the same."""
    hidden = task.upstream_task_ids if task.trigger_rule == TriggerRule.ALL_DONE or task is last else ()
    return hidden if task is last else [task.task_id, *hidden]


def _served(
    tasks: list[Any], entries: Mapping[tuple[str, int], list[str]], instances: Iterable[tuple[str, int]]
) -> Iterable[tuple[Any, int, str]]:
    """One that never began has not named its tenant. It has that of the tasks before or after it, at its position."""
    for task in tasks:
        kin = [*task.get_flat_relative_ids(upstream=True), *task.get_flat_relative_ids(upstream=False)]
        chain = [task.task_id, *(other.task_id for other in tasks if other.task_id in kin)]
        for index in {index for task_id, index in (*instances, *entries) if task_id == task.task_id}:
            for tenant in next(filter(None, (entries.get((task_id, index)) for task_id in chain)), ()):
                yield task, index, tenant


def _of_shards(
    last: FeedTask, context: Context, task: Any, roster: "Roster", instances: Mapping[tuple[str, int], str | None]
) -> dict[str, States]:
    """A shard's failure is that of its tenants that have not ended well."""
    listed_by, found = task.partial_kwargs["listed_by"], dict[str, States]()
    for (task_id, index), tenants in roster.read().items():
        if task_id == listed_by:
            progress = roster.progress(listed_by, index)
            served = {tenant for tenant in tenants if tenant in progress and progress[tenant].ok}
            awake = {*last._awake(context, [tenant for tenant in tenants if tenant not in served])}
            state = instances.get((task.task_id, index))
            for tenant in tenants:
                own = "success" if tenant in served else state if tenant in awake else "skipped"
                found[tenant] = {task.task_id: own}
    return found
