"""What all our tasks share: the way from Airflow's context to the engine."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from airflow.sdk import BaseOperator, Context, TriggerRule
from airflow.sdk.exceptions import AirflowSkipException

from etl_feed.assets import feed_alias
from etl_feed.engine.feed import Feed, Overrides, Tenant, TenantFeed, load_feed
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError, FeedError, PermanentError
from etl_feed.form import read_overrides, read_tenants
from etl_feed.links import RunPageLink
from etl_feed.operators.running import ProgressLog, as_task_failure, run_stoppably
from etl_feed.operators.states import begun_tasks

if TYPE_CHECKING:
    from airflow.sdk import XComArg

    from etl_feed.engine.ledger.rosters import Roster
    from etl_feed.engine.ledger.runs import Holder
    from etl_feed.engine.model.connections import Connections
    from etl_feed.engine.run.pipeline import Pipeline

FeedOrPath = Feed | str | os.PathLike[str]
TaskT = TypeVar("TaskT", bound="TenantTask")

# Template fields only so that they reach the serialised DAG, from which the monitoring page learns the feeds.
_LABELS = ("feed_name", "tenant", "ledger_conn_id", "monitoring")
_RUN_PAGE = RunPageLink()


@dataclass(frozen=True)
class LoadedFeed:
    """A feed and the file that it came from, so that many tasks can share one reading of it."""

    feed: Feed
    file: str | None = None

    @classmethod
    def of(cls, source: FeedOrPath | Self) -> "LoadedFeed":
        if isinstance(source, LoadedFeed):
            return source
        if isinstance(source, Feed):
            return cls(source)
        file = Path(source).absolute()
        return cls(load_feed(file), str(file))

    def monitoring(self, tenants: str) -> dict[str, Any]:
        """Has the page look in the ledger, for all tenants that are `listed` or those that the DAG has `served`."""
        return {"tenants": tenants, "feed_file": self.file}

    def __repr__(self) -> str:  # a mapped task's arguments are serialised so
        return f"<feed {self.feed.name}>"


class EtlOperator(BaseOperator):
    """Runs `_run` so that it can be stopped, and so that only errors that a retry may mend are retried."""

    ui_color = "#e3f2ec"
    operator_extra_links = (_RUN_PAGE,)

    _cancellation: Cancellation | None = None  # made late: tasks get copied, and its lock cannot be

    def execute(self, context: Context) -> Any:
        # Airflow stores links only when a task ends, and this one is most wanted while it runs.
        ti: Any = context["ti"]
        ti.xcom_push(_RUN_PAGE.xcom_key, _RUN_PAGE.get_link(self, ti_key=ti))
        with as_task_failure():
            return run_stoppably(lambda: self._run(context), self._stopper())

    def on_kill(self) -> None:
        self._stopper().cancel()

    def _run(self, context: Context) -> Any:
        raise NotImplementedError

    def _stopper(self) -> Cancellation:
        self._cancellation = self._cancellation or Cancellation()
        return self._cancellation

    def _holder(self, context: Context) -> "Holder":
        from etl_feed.engine.ledger.runs import Holder
        from etl_feed.hooks.dag_runs import dag_run_has_ended

        dag_run = context["dag_run"]
        # Clearing raises max_tries. The start tells a DAG run from a deleted one that had the same id.
        started = dag_run.start_date.timestamp() if dag_run.start_date else None
        return Holder(
            dag_id=dag_run.dag_id,
            dag_run_id=dag_run.run_id,
            triggered_at=dag_run.run_after.astimezone(UTC),
            is_scheduled=dag_run.run_type in ("scheduled", "asset_triggered"),
            series=f"{self.task_id}/{started}/{context['ti'].max_tries}",
            backfill=_backfill_interval(context),
            dag_run_has_ended=dag_run_has_ended,
        )

    def _do_render_template_fields(
        self, parent: Any, template_fields: Iterable[str], *args: Any, **kwargs: Any
    ) -> None:
        fields = [name for name in template_fields if parent is not self or name not in _LABELS]
        super()._do_render_template_fields(parent, fields, *args, **kwargs)


class FeedTask(EtlOperator):
    """
    :param feed: a `Feed`, or the path of a feed file.
    """

    template_fields: Sequence[str] = ("feed_name", "ledger_conn_id")
    shallow_copy_attrs: Sequence[str] = ("feed", "_loaded")

    _default_task_id: ClassVar[str]
    _always_runs: ClassVar[bool] = False
    _announces: ClassVar[bool] = False
    _begins: ClassVar[bool] = False  # a tenant's work may start with it
    _lists_tenants: ClassVar[bool] = False
    _serves_shard: ClassVar[bool] = False
    _knows_tenants = False

    def __init__(self, *, feed: FeedOrPath | LoadedFeed, labels: str | None = None, **kwargs: Any) -> None:
        loaded = LoadedFeed.of(feed)
        super().__init__(**self._completed(loaded, kwargs))
        self._loaded = loaded
        self.feed = loaded.feed
        self.feed_file = loaded.file
        self.feed_name = loaded.feed.name
        self.ledger_conn_id = loaded.feed.ledger_conn_id
        self._was_mapped = labels is not None

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        """Airflow makes a mapped task only on the worker. So what the scheduler and the page need is settled here."""
        loaded = LoadedFeed.of(kwargs.pop("feed")) if "feed" in kwargs else None
        labels: dict[str, Any] = {}
        if loaded and "monitoring" in cls.template_fields:
            names = {"feed_name": loaded.feed.name, "ledger_conn_id": loaded.feed.ledger_conn_id}
            labels = {**names, "monitoring": loaded.monitoring("served")}
        ours = {"map_index_template": "{{ task.tenant }}", "labels": json.dumps(labels)}
        return super().partial(**ours | cls._completed(loaded, kwargs) | ({"feed": loaded} if loaded else {}))

    @classmethod
    def _completed(cls, loaded: LoadedFeed | None, given: dict[str, Any]) -> dict[str, Any]:
        arguments = {"task_id": cls._default_task_id, **given}
        if cls._always_runs:
            arguments.setdefault("trigger_rule", TriggerRule.ALL_DONE)
        if cls._announces and loaded:
            alias, outlets = feed_alias(loaded.feed.name), given.get("outlets") or []
            theirs = outlets if isinstance(outlets, list | tuple) else [outlets]
            arguments["outlets"] = [*(outlet for outlet in theirs if outlet != alias), alias]
        return arguments

    @cached_property
    def _connections(self) -> "Connections":
        from etl_feed.hooks import AirflowConnections

        return AirflowConnections()

    @contextmanager
    def _roster(self, context: Context) -> Iterator["Roster"]:
        from etl_feed.engine.ledger import open_ledger
        from etl_feed.engine.ledger.rosters import Roster

        with open_ledger(self._connections, self.ledger_conn_id) as ledger:
            yield Roster(ledger, self.feed_name, self._holder(context))

    def _learn_tenants(self, context: Context, *, needed: str | None = None) -> None:
        """Complete `feed` with the tenants of its query, as the ledger has them.

        Work that begins asks the query itself, unless a task has just done so: a retry must see a mended row, and the
        clearing of an old run must not send to where a customer's files went then.
        """
        from etl_feed.engine.commands.listing import last_listed, list_tenants

        if self._knows_tenants or not (self.feed.tenants_from or self._lists_tenants or needed):
            return
        before = feed_tasks(self.get_flat_relatives(upstream=True))
        is_listed = any(kind._lists_tenants and feed and feed.name == self.feed_name for _, kind, feed in before)
        afresh = self._lists_tenants or (self._begins and not (is_listed and context["ti"].try_number == 1))
        with self._roster(context) as roster:
            feed = self.feed if afresh else last_listed(roster.ledger, self.feed)
            if afresh or (needed and needed not in feed.directory.by_id):
                feed = list_tenants(roster.ledger, self.feed, self._connections, self._stopper())
        self.feed, self._knows_tenants = feed, True

    def _awake(self, context: Context, tenants: Sequence[str]) -> list[str]:
        """Those that are neither paused, nor gone, nor waiting for their `send_every` to pass."""
        from etl_feed.engine.run.roster import resting

        reasons = resting(self.feed, tenants, self._holder(context), self._connections)
        for tenant, reason in reasons.items():
            self.log.info("%s: %s", tenant, reason)
        return [tenant for tenant in tenants if tenant not in reasons]

    def _conf(self, context: Context) -> Mapping[str, Any] | None:
        return context["dag_run"].conf

    def _overrides(self, context: Context) -> Overrides:
        overrides = read_overrides(self.dag, self._conf(context))
        is_repair = overrides.resend_from or overrides.rewind_to
        if is_repair and context["dag_run"].run_type == "backfill":
            raise FeedError("This run: a backfill would resend or rewind in each of its runs. Trigger a single run.")
        if (is_repair or overrides.accept) and not overrides.only_feed and len(feeds := self._feeds()) > 1:
            raise FeedError(f"This run: say in `only_feed` which feed the repair is for: {', '.join(feeds)}.")
        return overrides

    def _feeds(self) -> dict[str, Feed]:
        return {feed.name: feed for _, _, feed in feed_tasks(self.dag.tasks) if feed} | {self.feed_name: self.feed}

    def _selected_tenants(self, overrides: Overrides) -> list[str]:
        """A run may also name tenants that only another feed of this DAG has."""
        feeds = self._feeds()
        if overrides.only_feed not in (None, *feeds):
            raise FeedError(f"This run: `only_feed` must be one of {', '.join(feeds)}.")
        ours = [tenant for tenant in overrides.tenants if not self._is_only_of_others(tenant, feeds.values())]
        if (ours or not overrides.tenants) and overrides.only_feed in (None, self.feed_name):
            return self.feed.selected_tenants(Overrides(tenants=ours))
        for _, _, later in feed_tasks(self.get_flat_relatives(upstream=False)):
            if later and later.name != self.feed_name:
                raise FeedError(
                    f"This run is for no tenant of the feed {self.feed_name}, and Airflow would skip the feed "
                    f"{later.name} along with it. Add one of its tenants, or use `airflow etl-feed run --tenant`."
                )
        return []

    def _is_only_of_others(self, tenant: str, feeds: Iterable[Feed]) -> bool:
        from etl_feed.engine.commands.listing import query_tenants

        others = (feed for feed in feeds if feed.name != self.feed_name)
        return tenant not in self.feed.directory.by_id and any(
            tenant in query_tenants(feed, self._connections, self._stopper()).directory.by_id for feed in others
        )

    def _pipeline_for(self, tenant: str, context: Context) -> "Pipeline":
        from etl_feed.engine.run.pipeline import Pipeline

        try:
            overrides = self._overrides(context)
            feed = self.feed.for_tenant(tenant, overrides)
        except FeedError as error:
            self._record_refusal(tenant, context, error)
            raise
        holder = replace(self._holder(context), force_restart=overrides.force_restart)
        return Pipeline(feed, self._connections, holder, self._stopper(), ProgressLog())

    def _record_refusal(self, tenant: str, context: Context, error: FeedError) -> None:
        from etl_feed.engine.ledger import open_ledger
        from etl_feed.engine.ledger.failures import record_refusal
        from etl_feed.hooks import AirflowConnections

        with suppress(EtlFeedError), open_ledger(AirflowConnections(), self.ledger_conn_id) as ledger:
            record_refusal(ledger, self.feed_name, tenant, self._holder(context), str(error))


class TenantTask(FeedTask):
    """
    :param tenant: (templated) one of the feed's tenants, or its id. It may come from XCom, and be mapped.
    """

    template_fields: Sequence[str] = (*FeedTask.template_fields, "tenant")

    _opens_run: ClassVar[bool] = False
    _began_waiting: float | None = None

    def __init__(self, *, tenant: "str | int | Tenant | XComArg", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        written = tenant.id if isinstance(tenant, Tenant) else str(tenant) if isinstance(tenant, int) else tenant
        self.tenant: str = written  # type: ignore[assignment]  # once it is rendered
        self._is_template = not isinstance(written, str) or "{" in written
        self.is_told_late = self._is_template or self._was_mapped or self.feed.lacks_rows
        if not (self.is_told_late or self.tenant in self.feed.directory.by_id):
            self.feed.for_tenant(self.tenant)  # raises, and suggests the nearest id

    @cached_property
    def monitoring(self) -> dict[str, Any]:
        """What the monitoring page needs to know of a tenant. A template field of each tenant's last task."""
        from etl_feed.engine.commands.status import Expected

        if self.is_told_late:
            return self._loaded.monitoring("served")
        return {**Expected.of(self.feed, self.tenant).as_json(), "feed_file": self.feed_file}

    def _do_render_template_fields(
        self, parent: Any, template_fields: Iterable[str], context: Context, *args: Any, **kwargs: Any
    ) -> None:
        super()._do_render_template_fields(parent, template_fields, context, *args, **kwargs)
        # Not an id that is written out: native rendering would make a number of 1_000.
        if parent is self and self._is_template:
            self.tenant = str(self.render_template(self.tenant, context, *args, **kwargs))

    def resume(self, context: Context, event: dict[str, Any]) -> Any:
        """Where a deferred task goes on."""
        self._began_waiting = event["began"]
        return self.execute(context)

    def _pipeline(self, context: Context) -> "Pipeline":
        if self.is_told_late:
            self._enter_roster(context)
        if self.tenant not in self._selected_tenants(read_tenants(self.dag, self._conf(context))):
            raise AirflowSkipException(f"{self.tenant} is not among this run's tenants.")
        if self._begins and not self._awake(context, [self.tenant]):
            raise AirflowSkipException(f"{self.tenant} gets no run now.")
        self._refuse_runs_side_by_side(context)
        return self._pipeline_for(self.tenant, context)

    def _enter_roster(self, context: Context) -> None:
        """First of all, so that the report and the roll-up know whose failure this task's is."""
        with self._roster(context) as roster:
            roster.enter(self.task_id, _map_index(context), self.tenant)
        self._learn_tenants(context, needed=self.tenant)
        self.feed.selected_tenants(Overrides(tenants=[self.tenant]))  # raises, and suggests the nearest id

    def _part_for_lineage(self) -> TenantFeed:
        """OpenLineage asks before the task runs."""
        from etl_feed.engine.commands.listing import query_tenants

        feed = query_tenants(self.feed, self._connections, self._stopper()) if self.feed.lacks_rows else self.feed
        return feed.for_tenant(self.tenant)

    def _tasks_of_tenant(self, kind: type[TaskT]) -> list[TaskT]:
        """In this DAG, and of this feed."""
        ours = (self.feed_name, self.tenant)
        return [task for task in self.dag.tasks if isinstance(task, kind) and (task.feed_name, task.tenant) == ours]

    def _refuse_runs_side_by_side(self, context: Context) -> None:
        """Each would take the other's run for its own, and they would share one watermark."""
        tasks = self._tasks_of_tenant(TenantTask)
        for pair in combinations([task for task in tasks if task._opens_run], 2):
            # Each with the tenant's tasks before it. Where one follows the other, it has all of the other's.
            starts = [{task.task_id, *task.get_flat_relative_ids(upstream=True)} for task in pair]
            one, other = (start & {task.task_id for task in tasks} for start in starts)
            if not (one <= other or other <= one):
                begun = {self.task_id, *begun_tasks(context, one | other)}
                if begun & (one - other) and begun & (other - one):
                    raise PermanentError(
                        f"The tasks {pair[0].task_id} and {pair[1].task_id} both run the feed {self.feed_name} for "
                        f"{self.tenant}, side by side. Put one after the other or, if they send different things, "
                        "give each feed its own name."
                    )

    def _trigger_arguments(self, pipeline: "Pipeline") -> dict[str, Any]:
        return {
            "feed": pipeline.feed.model_copy(update={"tables": []}).model_dump_json(),
            "dag_id": pipeline.holder.dag_id,
            "run_id": pipeline.holder.dag_run_id,
            "began": self._began_waiting or time.time(),
        }


def feed_tasks(tasks: Iterable[Any]) -> Iterator[tuple[Any, type[FeedTask], Feed | None]]:
    """Those that are ours, mapped or not, each with its class and, unless that is mapped too, its feed."""
    for task in tasks:
        if isinstance(task, FeedTask):
            yield task, type(task), task.feed
        elif isinstance(kind := getattr(task, "operator_class", None), type) and issubclass(kind, FeedTask):
            loaded = task.partial_kwargs.get("feed")
            yield task, kind, loaded and loaded.feed


def _map_index(context: Context) -> int:
    return -1 if (index := context["ti"].map_index) is None else index


def is_last_attempt(context: Context) -> bool:
    return context["ti"].try_number > context["ti"].max_tries


def data_interval(context: Context) -> tuple[datetime, datetime] | None:
    start, end = context["dag_run"].data_interval_start, context["dag_run"].data_interval_end
    return (start, end) if start and end else None


def _backfill_interval(context: Context) -> tuple[datetime, datetime] | None:
    if context["dag_run"].run_type != "backfill":
        return None
    if interval := data_interval(context):
        return interval
    raise PermanentError("This backfill run has no data interval. Give the DAG a CronDataIntervalTimetable.")
