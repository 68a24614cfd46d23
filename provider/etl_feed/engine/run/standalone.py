"""A job as a task of its own: the attach rules and audit rows, with no feed."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from etl_feed.engine.jobs.attach import job_failed, reuse_earlier
from etl_feed.engine.jobs.base import EtlJob, JobContext, JobResult
from etl_feed.engine.ledger import audit, open_ledger
from etl_feed.engine.ledger.runs import Holder, create_run, ensure_stream, now, reopen_run, run_of
from etl_feed.engine.ledger.session import Session
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import Connections
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.engine.parcel.files import timestamp
from etl_feed.engine.run.recording import describe, recorded_step
from etl_feed.engine.run.runlog import logger

_HANG_AFTER = timedelta(minutes=30)


@dataclass
class StandaloneJob:
    """In the ledger, `group` stands where a feed would, and `name` where a tenant would."""

    job: EtlJob
    group: str
    name: str
    ledger_conn_id: str
    connections: Connections
    holder: Holder  # retries of one `series` share one run
    layer: str | None = None
    cancellation: Cancellation = field(default_factory=Cancellation)

    def run(self, **context: Any) -> JobResult:
        """`context` adds to the job's `JobContext`, such as a window."""
        with open_ledger(self.connections, self.ledger_conn_id) as ledger:
            stream_id = ensure_stream(ledger, self.group, self.name)
            run = run_of(ledger, stream_id, self.holder)
            if run and run.series != self.holder.series and run.status == "OK":  # cleared, to be run again
                run = None
            run_id = (
                run.id
                if run
                else create_run(
                    ledger,
                    stream_id,
                    self.holder,
                    purpose="job",
                    single_process=True,
                    hang_after=_HANG_AFTER,
                    layer=self.layer,
                )
            )
            keywords = self.connections.postgres(self.ledger_conn_id)
            with Session.enter(ledger, keywords, self.cancellation, run_id, rival="wait") as session:
                return self._run(session, context)

    def _run(self, session: Session, context: dict[str, Any]) -> JobResult:
        run = session.run
        key = f"job.{hashlib.sha256(f'{self.group}/{self.name}'.encode()).hexdigest()[:12]}.{timestamp(run.started_at)}"
        self.job.context = JobContext(key=key, connections=self.connections, cancellation=self.cancellation, **context)
        if run.status == "OK":
            return audit.job_result(session.ledger, run.id)
        if session.waited and run.status == "ERROR":
            reuse_earlier(JobResult(error_code=1, description=run.message, was_running=True))
        reopen_run(session.ledger, run.id)
        session.update(series=self.holder.series)
        try:
            with recorded_step(session, "generate", []), session.etl_alive():
                result = self.job.attach(run.etl_started_at) if run.etl_started_at else None
                result = result and _logged(result)
                if not reuse_earlier(result) or result is None:
                    session.update(etl_started_at=now(session.ledger))
                    result = _logged(self.job.execute())
                audit.record_job(session.ledger, run.id, result)
                if result.error_code:
                    raise job_failed(result)
                session.update(etl_ended_at=now(session.ledger), affected_rows=result.rows_written)
        except BaseException as error:
            with suppress(EtlFeedError):
                if session.recover():
                    session.close_run(ok=False, message=describe(error))
            raise
        session.close_run(ok=True, message=result.description or "The job ended well.")
        return result


def _logged(result: JobResult) -> JobResult:
    """What a job printed goes only to the task's log, where Airflow masks secrets."""
    if result.description:
        logger.info("The job says: %s", result.description)
    return replace(result, description=result.description.partition("\n")[0])
