"""A job as a task of its own."""

from collections.abc import Sequence
from copy import copy
from dataclasses import asdict
from typing import Any

from airflow.sdk import Context

from etl_feed.engine.jobs import EtlJob
from etl_feed.engine.model.errors import PermanentError
from etl_feed.operators.base import EtlOperator
from etl_feed.operators.context import data_interval


class EtlJobOperator(EtlOperator):
    """Runs any `EtlJob`, with no feed. A retry attaches to the earlier attempt first. Returns the job's counts.

    In the ledger, the DAG id stands for the feed and the task id for the tenant. The job's window is the DAG run's
    data interval, if it has one.

    :param job: the job, such as a `CommandJob`. The attributes that its `template_fields` names are templated.
    :param ledger_conn_id: a writable Postgres for the ledger.
    :param layer: a free label, shown in `etl_job_status`.
    """

    template_fields: Sequence[str] = ("feed_name", "tenant", "ledger_conn_id")
    shallow_copy_attrs: Sequence[str] = ("job",)

    def __init__(self, *, job: EtlJob, ledger_conn_id: str, layer: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(job, EtlJob):
            raise PermanentError(f"`job` must be an etl_feed.EtlJob, such as CommandJob('...'), not {job!r}.")
        self.job = job
        self.ledger_conn_id = ledger_conn_id
        self.layer = layer

    @property
    def feed_name(self) -> str:
        return self.dag_id

    @property
    def tenant(self) -> str:
        return self.task_id

    def _run(self, context: Context) -> dict[str, Any]:
        from etl_feed.engine.run.standalone import StandaloneJob
        from etl_feed.hooks import AirflowConnections

        holder = self._holder(context)
        index = context["ti"].map_index
        job = StandaloneJob(
            # Not as a template field: an object's address would make a new version of the DAG at every parse.
            job=self.render_template(copy(self.job), context),
            group=self.feed_name,
            name=self.tenant if index in (None, -1) else f"{self.tenant}[{index}]",
            ledger_conn_id=self.ledger_conn_id,
            connections=AirflowConnections(),
            holder=holder,
            layer=self.layer,
            cancellation=self._stopper(),
        )
        start, end = data_interval(context) or (None, None)
        if start == end:  # as it is under a plain cron string
            result = job.run()
        else:
            result = job.run(window_start=start, window_end=end, window_kind="backfill" if holder.backfill else "dated")
        # Not its description, which may quote the job's output.
        return {name: value for name, value in asdict(result).items() if name not in ("description", "status")}
