"""What a task learns from Airflow's context."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from airflow.sdk import Context

from etl_feed.engine.model.errors import PermanentError

if TYPE_CHECKING:
    from etl_feed.engine.ledger.runs import Holder


def holder_of(context: Context, task_id: str) -> "Holder":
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
        series=f"{task_id}/{started}/{context['ti'].max_tries}",
        backfill=_backfill_interval(context),
        dag_run_has_ended=dag_run_has_ended,
    )


def map_index(context: Context) -> int:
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
