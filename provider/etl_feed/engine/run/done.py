"""The DONE check: the ledger's flag, set against whether the ETL's process really is alive."""

import logging
from enum import Enum

from etl_feed.engine.database import Database
from etl_feed.engine.jobs.base import DetachedJob, JobStatus
from etl_feed.engine.ledger.runs import Run, etl_is_alive, get_run
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.run.generate import external_job, record_end
from etl_feed.engine.run.runlog import logger
from etl_feed.engine.run.work import Access, Work

_POLL_SECONDS = 0.5


class Done(Enum):
    ENDED = "ended well"
    ENDED_BUT_ALIVE = "ended well, but its process is still there"
    CRASHED = "crashed midway"
    WAIT = "is still at work"


def done_state(access: Access, ledger: Database, run: Run) -> Done:
    if run.etl_started_at is None:
        return Done.WAIT if run.status == "RUNNING" else Done.CRASHED
    alive, job_ended_well = etl_is_alive(ledger, run.id), False
    if not alive and run.job_file and isinstance(job := external_job(access, run), DetachedJob):
        state = job.poll()
        alive = state is not None and state.status == JobStatus.RUNNING
        job_ended_well = state is not None and not alive and not state.error_code
    # Read only now: it may have finished between our last look at the flag and the look at its process.
    if get_run(ledger, run.id).etl_ended_at or job_ended_well:
        return Done.ENDED_BUT_ALIVE if alive else Done.ENDED
    return Done.WAIT if alive else Done.CRASHED


def accept(state: Done, run: Run) -> None:
    """For a state that is not WAIT."""
    if state == Done.CRASHED:
        cause = f" {run.message}" if run.step_failed and run.step != "wait_done" else ""
        raise PermanentError(
            f"The ETL of {run.description} crashed midway: its DONE flag is 0, and its process is gone.{cause} "
            "Run it again, or clear its task `generate`."
        )
    level = logging.WARNING if state == Done.ENDED_BUT_ALIVE else logging.INFO
    logger.log(level, "%s: the ETL of run %s %s", run.tenant, run.id, state.value)


def wait_done(work: Work) -> None:
    """Wait for the run's own ETL, and record the end of a detached job."""
    session = work.session
    job = external_job(work, session.run)
    started_at = None if session.run.etl_ended_at else session.run.etl_started_at
    if isinstance(job, DetachedJob) and started_at and (result := job.attach(started_at)):
        record_end(work, job, result)
    while (state := done_state(work, session.ledger, session.run)) == Done.WAIT and session.run.etl_started_at:
        work.cancellation.sleep(_POLL_SECONDS)
    if state == Done.WAIT:
        raise PermanentError("This run's ETL was never started. Put an EtlGenerateOperator before this step.")
    accept(state, session.run)
