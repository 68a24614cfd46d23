"""What the tasks that serve one tenant share."""

import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from etl_feed.engine.feed import Overrides, Tenant, TenantFeed
from etl_feed.engine.model.errors import PermanentError
from etl_feed.form import read_tenants
from etl_feed.operators.base import FeedTask
from etl_feed.operators.context import map_index
from etl_feed.operators.states import begun_tasks

if TYPE_CHECKING:
    from airflow.sdk import XComArg

    from etl_feed.engine.run.pipeline import Pipeline

TaskT = TypeVar("TaskT", bound="TenantTask")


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
            roster.enter(self.task_id, map_index(context), self.tenant)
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
