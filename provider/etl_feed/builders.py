"""Wiring a feed's tasks into a DAG or a task group. Nothing here does I/O beyond reading feed files."""

import os
import re
import textwrap
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, BaseOperator, CronDataIntervalTimetable, TaskGroup

from etl_feed.engine.feed import Feed
from etl_feed.engine.model.errors import FeedError
from etl_feed.form import override_params
from etl_feed.operators import (
    EtlDeliveryOperator,
    EtlFeedOperator,
    EtlGenerateOperator,
    EtlLogScanOperator,
    EtlPreflightOperator,
    EtlReportOperator,
    EtlRollUpOperator,
    EtlWindowOperator,
    EtlZipOperator,
)
from etl_feed.operators.base import FeedOrPath, LoadedFeed
from etl_feed.operators.broken_feed import BrokenFeedOperator
from etl_feed.operators.mapped import EtlAnnounceOperator, EtlShardOperator, EtlShardsOperator
from etl_feed.sensors import EtlDoneSensor


def feed_dag(feed: FeedOrPath, **dag_arguments: Any) -> DAG:
    """A feed's DAG, with a trigger form for the one-run overrides.

    :param feed: a `Feed`, or the path of a feed file.
    :param dag_arguments: go to `DAG`, and replace what the feed implies. `params` add to the form.
    """
    return _feed_dag(LoadedFeed.of(feed), dag_arguments)


def feed_task_group(feed: FeedOrPath, group_id: str | None = None, **group_arguments: Any) -> TaskGroup:
    """A feed's tasks, as a group in the present DAG. The feed's `schedule` and `tags` play no part.

    :param feed: a `Feed`, or the path of a feed file.
    :param group_id: by default, the feed's name.
    :param group_arguments: go to `TaskGroup`.
    """
    loaded = LoadedFeed.of(feed)
    with TaskGroup(group_id=group_id or loaded.feed.name.replace(".", "_"), **group_arguments) as group:
        _add_tasks(loaded, group.dag, {**group.dag.default_args, **group.default_args})
    return group


def feed_dags(folder: str | os.PathLike[str], **dag_arguments: Any) -> list[DAG]:
    """A DAG for each .yaml or .yml file in a folder.

    A broken file becomes a DAG `broken_feed.<file name>` that fails with the file's problems. An import error would
    make Airflow stop the other feeds too.

    :param dag_arguments: as for `feed_dag`.
    """
    dags: list[DAG] = []
    by_name: dict[str, dict[Path, LoadedFeed]] = defaultdict(dict)
    for file in _feed_files(Path(folder).absolute()):
        try:
            loaded = LoadedFeed.of(file)
            by_name[loaded.feed.name][file] = loaded
        except FeedError as error:
            dags.append(_broken_feed_dag(file, str(error)))
    for name, rivals in by_name.items():
        # A copy that somebody forgot to rename must neither stop the original nor stand in for it.
        rightful = [file for file in rivals if file.stem == name] or list(rivals)
        for file, loaded in rivals.items():
            if rightful == [file]:
                dags.append(_feed_dag(loaded, dag_arguments))
            else:
                others = ", ".join(other.name for other in rivals if other != file)
                dags.append(_broken_feed_dag(file, f"{file}: the name {name} is also in {others}; change one of them"))
    return dags


def _feed_dag(loaded: LoadedFeed, dag_arguments: dict[str, Any]) -> DAG:
    feed = loaded.feed
    implied: dict[str, Any] = {
        "dag_id": feed.name,
        "schedule": feed.schedule and CronDataIntervalTimetable(feed.schedule, timezone=feed.timezone),
        "start_date": None,  # so that any past date can be backfilled
        "catchup": False,
        # A tenant runs one task at a time; 16 is Airflow's default.
        "max_active_tasks": (feed.shards if feed.layout == "mapped" else len(feed.tenants)) + 16,
        "tags": feed.tags,
    }
    with DAG(**(implied | dag_arguments)) as dag:
        _add_tasks(loaded, dag, dag.default_args)
    # Only now: each new task takes a copy of the DAG's params, and is serialised with it.
    for name, param in override_params(feed.selected_tenants()).items():
        if name not in dag.params:
            dag.params[name] = param
    return dag


def _add_tasks(loaded: LoadedFeed, dag: DAG, default_args: dict[str, Any]) -> None:
    shared = {"feed": loaded, "dag": dag, **_task_settings(loaded.feed, default_args)}
    if loaded.feed.layout == "mapped":
        _add_mapped_tasks(**shared)
        return
    last_tasks: list[BaseOperator] = []
    for tenant in loaded.feed.selected_tenants():
        if loaded.feed.layout == "compact":
            last_tasks.append(EtlFeedOperator(task_id=tenant, tenant=tenant, **shared))
        else:
            with TaskGroup(group_id=tenant, dag=dag):
                last_tasks.append(_add_steps(tenant=tenant, **shared))
    EtlRollUpOperator(**shared).set_upstream(last_tasks)


def _add_mapped_tasks(**arguments: Any) -> None:
    tenants = EtlShardsOperator(**arguments)
    send = EtlShardOperator.partial(listed_by=tenants.task_id, map_index_template="{{ task.shard }}", **arguments)
    send.expand(shard=tenants.output).set_downstream([EtlAnnounceOperator(**arguments), EtlRollUpOperator(**arguments)])


def _add_steps(**arguments: Any) -> BaseOperator:
    steps: list[BaseOperator] = [
        EtlPreflightOperator(**arguments),
        EtlWindowOperator(**arguments),
        EtlGenerateOperator(**arguments),
        EtlDoneSensor(deferrable=True, poke_interval=30, **arguments),
        EtlLogScanOperator(**arguments),
        EtlZipOperator(**arguments),
        EtlDeliveryOperator(**arguments),
        EtlReportOperator(**arguments),
    ]
    for earlier, later in pairwise(steps):
        earlier.set_downstream(later)
    return steps[-1]


def _task_settings(feed: Feed, default_args: dict[str, Any]) -> dict[str, Any]:
    """What the feed states comes first, then the DAG's `default_args`, then our defaults."""
    ours = {name: getattr(feed, name) for name in ("retries", "retry_delay", "pool", "queue", "owner")}
    ours["weight_rule"] = "upstream"  # finish tenants that hold a claim before starting more
    return {
        name: value
        for name, value in ours.items()
        if value is not None and (name in feed.model_fields_set or name not in default_args)
    }


def _feed_files(folder: Path) -> list[Path]:
    try:
        files = sorted(folder.iterdir())
    except OSError as error:
        raise FeedError(f"{folder}: cannot read this folder of feed files: {error.strerror}") from None
    return [file for file in files if file.suffix.lower() in (".yaml", ".yml") and not file.name.startswith(".")]


def _broken_feed_dag(file: Path, problems: str) -> DAG:
    """It starts by itself, so that it shows among the failed DAGs until the file is mended."""
    name = re.sub(r"\.\.+|[^\w.-]", lambda odd: f"-{os.fsencode(odd[0]).hex()}-", file.name)
    with DAG(
        dag_id=f"broken_feed.{name[:230]}",
        description=problems[:1000],
        doc_md="This feed does not run until its file is mended.\n\n" + textwrap.indent(problems, "    "),
        schedule=CronDataIntervalTimetable("@hourly", timezone="UTC"),  # its first run is due at once
        catchup=False,
        is_paused_upon_creation=False,
        tags=["broken feed"],
    ) as dag:
        BrokenFeedOperator(task_id="read_feed_file", file=file, problems=problems)
    return dag
