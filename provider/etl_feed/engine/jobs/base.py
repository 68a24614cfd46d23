"""The interface between a run and whatever writes its file."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import Connections


class JobStatus(StrEnum):
    RUNNING = "RUNNING"
    FINISHED = "FINISHED"
    FAILED = "FAILED"


@dataclass(frozen=True, kw_only=True)
class JobResult:
    """How a job went. Once it has ended, `error_code` alone says whether it went well: 0 means that it did."""

    error_code: int = 0
    status: JobStatus = JobStatus.FINISHED
    description: str = ""
    rows_read: int | None = None
    rows_written: int | None = None
    rows_succeeded: int | None = None
    rows_failed: int | None = None
    read_rows_per_second: float | None = None
    write_rows_per_second: float | None = None
    was_running: bool = False


@dataclass(frozen=True, kw_only=True)
class JobContext:
    """What a job is asked to do."""

    key: str  # names this piece of work: the same for every retry, different for every other run; safe as a file name
    feed: str | None = None
    tenant: str | None = None
    tenant_value: str | None = None
    window_start: datetime | None = None
    window_end: datetime | None = None
    window_kind: str | None = None
    output_file: Path | None = None
    log_file: Path | None = None
    connections: Connections = field(repr=False)
    cancellation: Cancellation = field(default_factory=Cancellation, repr=False)


class EtlJob(ABC):
    """Work that a retry must not repeat. `context` is set before any method is called."""

    context: JobContext

    @abstractmethod
    def execute(self) -> JobResult:
        """Run the job and wait for its end."""

    @abstractmethod
    def attach(self, since: datetime) -> JobResult | None:
        """The result of the attempt started at `since`, or None if it never started.

        If it is still running, wait for it and set `was_running`.
        """


class DetachedJob(EtlJob):
    """A job that outlives the worker, so that Airflow can wait for it without holding a slot."""

    poll_seconds: float = 1

    @abstractmethod
    def submit(self) -> None:
        """Start the job, and return."""

    @abstractmethod
    def poll(self) -> JobResult | None:
        """The newest attempt's state, quickly; None if none started. One that died has an error code."""

    def collect(self) -> None:
        """After the end, bring the output and the log to the paths in `context`, unless they are there already."""

    def cancel(self) -> None:
        """Stop the job if it is running."""

    def execute(self) -> JobResult:
        self.submit()
        result = self._wait()
        return result or JobResult(error_code=1, status=JobStatus.FAILED, description="it left no trace")

    def attach(self, since: datetime) -> JobResult | None:
        state = self.poll()
        result = self._wait()
        return result and replace(result, was_running=state is not None and state.status == JobStatus.RUNNING)

    def _wait(self) -> JobResult | None:
        while (state := self.poll()) is not None and state.status == JobStatus.RUNNING:
            self.context.cancellation.sleep(self.poll_seconds)
        if state is not None:
            self.collect()
        return state
