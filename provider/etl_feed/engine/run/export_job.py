"""The built-in export, as an `EtlJob`."""

import time
from datetime import datetime

from etl_feed.engine.jobs.base import EtlJob, JobResult, JobStatus
from etl_feed.engine.ledger import audit
from etl_feed.engine.model.records import Export
from etl_feed.engine.run.work import Work


class ExportJob(EtlJob):
    """Runs inside the worker. A failure is raised as it is, since its kind says whether to retry."""

    export: Export

    def __init__(self, work: Work) -> None:
        self._work = work

    def attach(self, since: datetime) -> JobResult:
        """Entering the run's session has already waited for an attempt that was still at work."""
        session = self._work.session
        if session.run.export:
            return JobResult(was_running=session.waited)
        why = "it failed or died, as the log tells"
        return JobResult(error_code=1, status=JobStatus.FAILED, description=why, was_running=session.waited)

    def execute(self) -> JobResult:
        from etl_feed.engine.run.export import export  # only this step needs Arrow, which is slow to load

        started = time.monotonic()
        self.export = export(self._work)
        total = self.export.total
        return JobResult(**audit.counts(total.rows, total.rejected, time.monotonic() - started))
