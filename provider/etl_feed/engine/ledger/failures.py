"""Failures that only Airflow saw, and failures that no longer matter."""

from collections.abc import Mapping
from datetime import timedelta

from etl_feed.engine.database import Database
from etl_feed.engine.ledger import runs
from etl_feed.engine.ledger.claim import evict
from etl_feed.engine.ledger.runs import Holder, Run
from etl_feed.engine.ledger.schema import RUN_LOCK

INVALID_OVERRIDES = "invalid_overrides"


def end_open_run(ledger: Database, feed: str, tenant: str, holder: Holder, cause: str) -> Run | None:
    """The DAG run's newest run. If that was open, it is now ended, as by a run that takes over."""
    run = runs.run_of(ledger, runs.find_stream(ledger, feed, tenant), holder)
    if run is None or run.status != "RUNNING":
        return run
    evict(ledger, run.id)
    run = runs.get_run(ledger, run.id)
    before = "Delivered. " if run.delivered_at else f"{run.message} " if run.step_failed else ""
    if run.status == "RUNNING":
        runs.close_run(ledger, run.id, ok=run.delivered_at is not None, message=before + cause)
    return runs.get_run(ledger, run.id)


def record_stop(
    ledger: Database,
    feed: str,
    tenant: str,
    holder: Holder,
    message: str,
    *,
    options: Mapping[str, str | bool],
    one_off: bool,
    code: str = "dag_run_stopped",
) -> Run:
    """Add a run that failed before its first step."""
    stream_id, (start, end) = runs.ensure_stream(ledger, feed, tenant), holder.backfill or (None, None)
    with ledger.transaction():
        run_id = runs.create_run(
            ledger,
            stream_id,
            holder,
            purpose="feed",
            single_process=True,
            hang_after=timedelta(0),
            options=options,
            one_off=one_off,
        )
        runs.update_run(ledger, run_id, error_code=code, window_start=start, window_end=end)
        runs.close_run(ledger, run_id, ok=False, message=message)
    ledger.execute("SELECT pg_advisory_unlock(%s, %s)", [RUN_LOCK, run_id])
    return runs.get_run(ledger, run_id)


def record_refusal(ledger: Database, feed: str, tenant: str, holder: Holder, message: str) -> None:
    """Of overrides that cannot be used. Each of the tenant's tasks meets them, and one run tells of it."""
    run = end_open_run(ledger, feed, tenant, holder, message)
    if not (run and run.message.endswith(message)):
        record_stop(ledger, feed, tenant, holder, message, options={}, one_off=True, code=INVALID_OVERRIDES)


def is_made_up_for(ledger: Database, run_id: int) -> bool:
    """Whether a run of the same kind has begun since this one last failed, and ended well."""
    return bool(
        ledger.value(
            """SELECT true FROM etl_feed.run failed JOIN etl_feed.run later USING (stream_id, purpose, options)
               WHERE failed.id = %(run)s AND later.status = 'OK'
               AND later.backfill_start IS NOT DISTINCT FROM failed.backfill_start
               AND later.started_at > (SELECT max(finished_at) FROM etl_feed.audit
                                       WHERE run_id = %(run)s AND status = 'FAILED')
               LIMIT 1""",
            {"run": run_id},
        )
    )
