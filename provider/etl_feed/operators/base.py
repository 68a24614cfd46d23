"""What all our tasks share: the way from Airflow's context to the engine."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowSkipException

from etl_feed.engine.feed import Feed, Overrides, Tenant, load_feed
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError, FeedError, PermanentError
from etl_feed.form import read_overrides, read_tenants
from etl_feed.links import RunPageLink
from etl_feed.operators.running import ProgressLog, as_task_failure, run_stoppably
from etl_feed.operators.states import begun_tasks

if TYPE_CHECKING:
    from etl_feed.engine.ledger.runs import Holder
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
    shallow_copy_attrs: Sequence[str] = ("feed",)

    _default_task_id: ClassVar[str]

    def __init__(self, *, feed: FeedOrPath | LoadedFeed, **kwargs: Any) -> None:
        loaded = LoadedFeed.of(feed)
        super().__init__(**{"task_id": self._default_task_id, **kwargs})
        self.feed = loaded.feed
        self.feed_file = loaded.file
        self.feed_name = loaded.feed.name
        self.ledger_conn_id = loaded.feed.ledger_conn_id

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
        return {task.feed_name: task.feed for task in self.dag.tasks if isinstance(task, FeedTask)}

    def _selected_tenants(self, overrides: Overrides) -> list[str]:
        """A run may also name tenants that only another feed of this DAG has."""
        feeds = self._feeds()
        if overrides.only_feed not in (None, *feeds):
            raise FeedError(f"This run: `only_feed` must be one of {', '.join(feeds)}.")
        theirs = {tenant for feed in feeds.values() for tenant in feed.selected_tenants()}
        theirs -= {*self.feed.selected_tenants()}
        ours = [tenant for tenant in overrides.tenants if tenant not in theirs]
        if (ours or not overrides.tenants) and overrides.only_feed in (None, self.feed_name):
            return self.feed.selected_tenants(Overrides(tenants=ours))
        for later in self.get_flat_relatives(upstream=False):
            if isinstance(later, FeedTask) and later.feed_name != self.feed_name:
                raise FeedError(
                    f"This run is for no tenant of the feed {self.feed_name}, and Airflow would skip the feed "
                    f"{later.feed_name} along with it. Add one of its tenants, or use `airflow etl-feed run --tenant`."
                )
        return []

    def _pipeline_for(self, tenant: str, context: Context) -> "Pipeline":
        from etl_feed.engine.run.pipeline import Pipeline
        from etl_feed.hooks import AirflowConnections

        try:
            overrides = self._overrides(context)
            feed = self.feed.for_tenant(tenant, overrides)
        except FeedError as error:
            self._record_refusal(tenant, context, error)
            raise
        holder = replace(self._holder(context), force_restart=overrides.force_restart)
        return Pipeline(feed, AirflowConnections(), holder, self._stopper(), ProgressLog())

    def _record_refusal(self, tenant: str, context: Context, error: FeedError) -> None:
        from etl_feed.engine.ledger import open_ledger
        from etl_feed.engine.ledger.failures import record_refusal
        from etl_feed.hooks import AirflowConnections

        with suppress(EtlFeedError), open_ledger(AirflowConnections(), self.ledger_conn_id) as ledger:
            record_refusal(ledger, self.feed_name, tenant, self._holder(context), str(error))


class TenantTask(FeedTask):
    """
    :param tenant: one of the feed's tenants, or its id.
    """

    template_fields: Sequence[str] = (*FeedTask.template_fields, "tenant")

    _opens_run: ClassVar[bool] = False
    _began_waiting: float | None = None

    def __init__(self, *, tenant: str | int | Tenant, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tenant = tenant.id if isinstance(tenant, Tenant) else str(tenant)
        if not any(entry.id == self.tenant for entry in self.feed.tenants):
            self.feed.for_tenant(self.tenant)  # raises, and suggests the nearest id

    @cached_property
    def monitoring(self) -> dict[str, Any]:
        """What the monitoring page needs to know of a tenant. A template field of each tenant's last task."""
        from etl_feed.engine.commands.status import Expected

        expected = Expected.of(self.feed, self.tenant)
        return {
            "late_after": expected.late_after.total_seconds() if expected.late_after else None,
            "schedule": expected.schedule,
            "timezone": expected.timezone,
            "window": expected.window,
            "feed_file": self.feed_file,
        }

    def resume(self, context: Context, event: dict[str, Any]) -> Any:
        """Where a deferred task goes on."""
        self._began_waiting = event["began"]
        return self.execute(context)

    def _pipeline(self, context: Context) -> "Pipeline":
        if self.tenant not in self._selected_tenants(read_tenants(self.dag, self._conf(context))):
            raise AirflowSkipException(f"{self.tenant} is not among this run's tenants.")
        self._refuse_runs_side_by_side(context)
        return self._pipeline_for(self.tenant, context)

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
