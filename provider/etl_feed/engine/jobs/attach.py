"""The attach rules, for a feed's job and for a job on its own."""

from etl_feed.engine.jobs.base import JobResult
from etl_feed.engine.model.errors import JobFailed


def reuse_earlier(earlier: JobResult | None) -> bool:
    """Whether an attempt that has ended makes a new one needless. If we saw it fail, this attempt fails with it."""
    if earlier and earlier.error_code and earlier.was_running:
        raise job_failed(earlier, " It was started by an earlier attempt, and is not submitted again by this one.")
    return earlier is not None and not earlier.error_code


def job_failed(result: JobResult, more: str = "") -> JobFailed:
    cause = f": {result.description.rstrip('.')}" if result.description else ""
    return JobFailed(f"The ETL failed with error code {result.error_code}{cause}.{more}")
