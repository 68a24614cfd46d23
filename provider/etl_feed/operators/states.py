"""What Airflow knows of the other tasks of a DAG run."""

from collections.abc import Iterable, Mapping

from airflow.sdk import Context

States = Mapping[str, str | None]  # by task id

_ENDED = ("success", "failed", "skipped", "upstream_failed")
_NOT_BEGUN = (None, "skipped", "upstream_failed", "removed")


def instance_states(context: Context, task_ids: Iterable[str] = ()) -> dict[tuple[str, int], str | None]:
    """By task id and map index, which is -1 for a task that is not mapped."""
    dag_run, known = context["dag_run"], context["dag"].task_dict
    by_run = context["ti"].get_task_states(dag_run.dag_id, task_ids=sorted(task_ids) or None, run_ids=[dag_run.run_id])
    found = {}
    for key, state in by_run.get(dag_run.run_id, {}).items():
        task_id, _, index = key.rpartition("_")
        found[(task_id, int(index)) if key not in known and index.isdigit() else (key, -1)] = state
    return found


def task_states(context: Context, task_ids: Iterable[str] = ()) -> States:
    return folded(context, instance_states(context, task_ids))


def folded(context: Context, instances: Mapping[tuple[str, int], str | None]) -> States:
    """A mapped task has failed if any of its instances has. In the DAG's order."""
    order = {task_id: position for position, task_id in enumerate(context["dag"].task_dict)}
    states: dict[str, str | None] = {}
    for (task_id, _), state in instances.items():
        if states.get(task_id) != "failed":
            states[task_id] = state
    return dict(sorted(states.items(), key=lambda item: order.get(item[0], 0)))


def with_causes(context: Context, states: States, task_ids: set[str]) -> States:
    """The states of these tasks and, if none of them failed itself, of the failed ones that kept them from running."""
    own = {task_id: state for task_id, state in states.items() if task_id in task_ids}
    if "failed" in own.values():
        return own
    kept_back = [context["dag"].get_task(task_id) for task_id in own if own[task_id] == "upstream_failed"]
    before = {earlier for task in kept_back for earlier in task.get_flat_relative_ids(upstream=True)}
    return own | {task_id: state for task_id, state in states.items() if task_id in before and state == "failed"}


def any_is_to_come(context: Context, task_ids: set[str]) -> bool:
    states = task_states(context, task_ids) if task_ids else {}
    return any(states.get(task_id) not in _ENDED for task_id in task_ids)


def begun_tasks(context: Context, task_ids: set[str]) -> set[str]:
    return {task_id for task_id, state in task_states(context, task_ids).items() if state not in _NOT_BEGUN}


def all_skipped(states: States) -> bool:
    return set(states.values()) == {"skipped"}


def first_failure(states: States) -> tuple[str, str] | None:
    """The step, and a cause for when the ledger has none."""
    causes = {
        "failed": "The task {} failed, was killed, or was marked failed; see its log.",
        "upstream_failed": "The task {} never ran, since a task before it failed.",
    }
    for wanted, cause in causes.items():
        for task_id, state in states.items():
            if state == wanted:
                return task_id.rpartition(".")[2], cause.format(task_id)
    return None
