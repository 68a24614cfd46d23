"""The DONE check as a task."""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from airflow.sdk import BaseSensorOperator, Context, PokeReturnValue, conf
from airflow.sdk.exceptions import AirflowSensorTimeout
from pydantic import TypeAdapter

from etl_feed.engine.feed.times import Moment, instant
from etl_feed.engine.model.errors import JobFailed, PermanentError
from etl_feed.operators.base import feed_tasks
from etl_feed.operators.running import as_task_failure
from etl_feed.operators.tenant_task import TenantTask
from etl_feed.triggers import EtlDoneTrigger

if TYPE_CHECKING:
    from etl_feed.engine.run.pipeline import Pipeline


class EtlDoneSensor(TenantTask, BaseSensorOperator):
    """Waits until the tenant's ETL has ended well, and fails at once if it crashed. Returns its ledger run's id.

    After an `EtlGenerateOperator` it watches that DAG run's ETL. In any other DAG it watches the feed's newest.

    :param since: (templated) in another DAG, the earliest start of an ETL that counts; a datetime, or ISO 8601. By
        default, midnight in the feed's time zone on the day that this DAG run is due, or the feed's last scheduled
        time before it if that is later.
    :param deferrable: wait in the triggerer, without a worker slot.
    """

    template_fields: Sequence[str] = (*TenantTask.template_fields, "since")

    _default_task_id = "wait_done"

    def __init__(self, *, since: datetime | str | None = None, deferrable: bool | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.since = since
        self.deferrable = conf.getboolean("operators", "default_deferrable") if deferrable is None else deferrable

    def poke(self, context: Context) -> PokeReturnValue | bool:
        with as_task_failure():
            self._stopper().check()
            pipeline, since = self._pipeline(context), self._since(context)
            try:
                if run := pipeline.check_done(since):
                    return PokeReturnValue(is_done=True, xcom_value=run.id)
            except JobFailed as error:  # only `generate` starts a job, so a retry would find the same
                raise PermanentError(f"{error} Clear the task `generate` to start it again.") from None
        self.log.info("Waiting for the ETL of %s for %s.", self.feed_name, self.tenant)
        if self.deferrable:
            self._defer(pipeline, since)
        return False

    def _run(self, context: Context) -> Any:
        return BaseSensorOperator.execute(self, context)

    def _conf(self, context: Context) -> Mapping[str, Any] | None:
        """A consumer's conf is about the consumer."""
        runs_the_feed = any(
            feed and feed.name == self.feed_name and not issubclass(kind, EtlDoneSensor)
            for _, kind, feed in feed_tasks(self.dag.tasks)
        )
        return super()._conf(context) if runs_the_feed else None

    def _defer(self, pipeline: "Pipeline", since: datetime) -> None:
        trigger = EtlDoneTrigger(
            **self._trigger_arguments(pipeline), since=since.isoformat(), longest_pause=self.poke_interval
        )
        left = trigger.began + self.timeout - time.time()
        if left <= 0:
            raise AirflowSensorTimeout(f"The ETL did not end within the sensor's timeout of {self.timeout:g} s.")
        self.defer(trigger=trigger, method_name="resume", timeout=timedelta(seconds=left))

    def _since(self, context: Context) -> datetime:
        if self.since is None:
            return self._default_since(context["dag_run"].data_interval_end or context["dag_run"].run_after)
        try:
            return instant(TypeAdapter(Moment).validate_python(self.since), self.feed.timezone)
        except ValueError:
            raise PermanentError(
                f"`since` is {self.since!r}, which names no single moment. Write it like 2026-01-31T18:00+01:00."
            ) from None

    def _default_since(self, due: datetime) -> datetime:
        from etl_feed.engine.commands.status import last_due

        local = datetime.fromtimestamp(due.timestamp(), ZoneInfo(self.feed.timezone))
        midnight = local.replace(hour=0, minute=0, second=0, microsecond=0)
        if self.feed.schedule is None:
            return midnight
        return max(midnight, last_due(self.feed.schedule, self.feed.timezone, local + timedelta(seconds=1)))
