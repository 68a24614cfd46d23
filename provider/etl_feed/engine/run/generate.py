"""Starting the job that writes the file, by the attach rules, and recording its end."""

from contextlib import suppress
from pathlib import Path

from etl_feed.engine.jobs import job_for
from etl_feed.engine.jobs.attach import job_failed, reuse_earlier
from etl_feed.engine.jobs.base import DetachedJob, EtlJob, JobContext, JobResult, JobStatus
from etl_feed.engine.ledger import audit
from etl_feed.engine.ledger.runs import Run, now, other_job, update_run
from etl_feed.engine.model.errors import EtlFeedError, raise_all
from etl_feed.engine.model.records import Export, Parcel
from etl_feed.engine.parcel.files import adopt, host_name, is_whole, move_aside, timestamp
from etl_feed.engine.run.deliver import settle
from etl_feed.engine.run.downloaded import cover_download
from etl_feed.engine.run.export_job import ExportJob
from etl_feed.engine.run.guards import remember_contents, slips, why_withheld
from etl_feed.engine.run.runlog import ETL_FINISHED, ETL_STARTED
from etl_feed.engine.run.window import Window
from etl_feed.engine.run.work import Access, Work


def generate(work: Work) -> None:
    """A detached job is only submitted; `record_end` follows once it has ended."""
    session = work.session
    job = external_job(work, session.run) or ExportJob(work)
    with session.etl_alive():
        earlier = _earlier_attempt(work, job)
        if earlier and (earlier.status == JobStatus.RUNNING or session.run.export):
            work.notes.append("An earlier attempt has done, or is doing, the work.")
            return
        if earlier is None:
            raise_all(slips(work, session.ledger, session.run.stream_id))
            if session.run.export:  # its delivery may be in doubt, and must not end with another export's state
                settle(work)
                if session.run.delivered_at:
                    return
            cover_download(work)
            job = _prepare(work, job)
            if isinstance(job, DetachedJob):
                job.submit()
                return
        record_end(work, job, earlier or job.execute())


def external_job(access: Access, run: Run) -> EtlJob | None:
    feed = access.feed
    if feed.job is None:
        return None
    job = job_for(feed.job)
    job.context = JobContext(
        key=f"{feed.feed}.{feed.tenant}.{timestamp(run.started_at)}",
        feed=feed.feed,
        tenant=feed.tenant,
        tenant_value=feed.value,
        window_start=run.window_start,
        window_end=run.window_end,
        window_kind=run.window_kind,
        output_file=run.job_file,
        log_file=_job_log(access, run),
        connections=access.connections,
        cancellation=access.cancellation,
    )
    return job


def stop_job(access: Access, run: Run) -> None:
    """Stop the external job of a run that nobody will finish."""
    if run.job_file and not run.etl_ended_at:
        with suppress(EtlFeedError, OSError):  # its file can never be delivered, so it is only wasted work
            if isinstance(job := external_job(access, run), DetachedJob):
                job.cancel()


def record_end(work: Work, job: EtlJob, result: JobResult) -> None:
    session = work.session
    with session.fenced() as ledger:
        audit.record_job(ledger, session.run.id, result)
    if not isinstance(job, ExportJob) and (job_log := _job_log(work, session.run)).exists():
        work.log.quote_file("job", job_log)
    if result.error_code:
        raise job_failed(result, f" See {work.log.path}.")
    export = job.export if isinstance(job, ExportJob) else _adopt_output(work, result)
    size = f"{export.file.total_size:,} bytes in {export.file}" if export.file else "nothing to send"
    counted = export.tables or export.job_rows is not None
    work.log.info(f"{ETL_FINISHED}: {f'{export.total}; ' if counted else ''}{size}")
    work.log.sync()
    with session.fenced() as ledger:
        update_run(
            ledger,
            session.run.id,
            export=export,
            etl_ended_at=now(ledger),
            window_end=export.window_end,
            affected_rows=export.total.rows + export.total.deleted if counted else None,
        )


def _earlier_attempt(work: Work, job: EtlJob) -> JobResult | None:
    """The earlier attempt, if it is still running or left a file that can be used."""
    run = work.session.run
    if run.etl_started_at is None or run.scan_passed is False:
        return None
    earlier = job.poll() if isinstance(job, DetachedJob) else job.attach(run.etl_started_at)
    if earlier and earlier.status == JobStatus.RUNNING:
        return earlier
    if not reuse_earlier(earlier) or why_withheld(work, work.session.ledger, run):
        return None
    if run.export:
        return earlier if run.export.file is None or is_whole(run.export.file) else None
    if isinstance(job, DetachedJob):
        job.collect()
    return earlier if run.job_file and run.job_file.exists() else None


def _prepare(work: Work, job: EtlJob) -> EtlJob:
    """Write the DONE flag as 0, and clear the way for a new attempt."""
    session, run = work.session, work.session.run
    work.folders.make()
    work.log.info(f"{ETL_STARTED}: feed {run.feed}, tenant {run.tenant}, run {run.id}")
    fresh: dict[str, object] = dict.fromkeys(["etl_ended_at", "export", "scan_passed", "parcel", "job_file"])
    if not isinstance(job, ExportJob):
        if other := other_job(session.ledger, run):
            stop_job(work, other)
        with work.source() as (source, _):
            fresh["window_end"] = run.window_end or source.value("SELECT now()")
        fresh["job_file"] = output = work.folders.file(work.file_name())
        move_aside(output)
        _job_log(work, run).unlink(missing_ok=True)
    elif run.window_kind != "backfill" and run.window_end != work.feed.end_date:
        fresh["window_end"] = None  # it is the time of an earlier attempt's snapshot
    session.update(etl_started_at=now(session.ledger), **fresh)
    if not isinstance(job, ExportJob):
        remember_contents(work, {})
        work.log.info(f"Window: {Window.of(session.run)}")
    return external_job(work, session.run) or job


def _adopt_output(work: Work, result: JobResult) -> Export:
    run = work.session.run
    assert run.job_file
    assert run.window_end
    assert run.etl_started_at
    if not run.job_file.is_file():
        raise EtlFeedError(
            f"The job ended well, but {run.job_file} is not on {host_name()}. It must write its output to that file, "
            "and with `layout: steps` all workers must share export_location."
        )
    file = adopt(run.job_file)
    nothing = not work.feed.send_empty and (file.size == 0 or result.rows_written == 0)
    return Export(
        file=None if nothing else Parcel.of([file]),
        host=host_name(),
        window_end=run.window_end,
        next_start=min(run.window_end, run.etl_started_at) if run.window_end == work.feed.end_date else run.window_end,
        job_rows=result.rows_written,
    )


def _job_log(access: Access, run: Run) -> Path:
    return (run.log_path or access.folders.log(run.started_at)).with_suffix(".job.log")
