"""One process's work on one tenant after another."""

import contextvars
import gc
import logging
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from etl_feed.cli.progress import Advance
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errands import Errand
from etl_feed.engine.model.errors import ClaimBusy, EtlFeedError
from etl_feed.engine.run.roster import PAUSED, PAUSED_BUT_NAMED
from etl_feed.engine.run.runlog import logger
from etl_feed.engine.run.work import Access, Progress
from etl_feed.hooks import AirflowConnections


@dataclass(frozen=True)
class Result:
    """How a command ended for one tenant."""

    tenant: str
    ok: bool
    message: str
    details: dict[str, Any] = field(default_factory=dict)  # further keys of the JSON

    def as_json(self) -> dict[str, Any]:
        return {"tenant": self.tenant, "ok": self.ok, "message": self.message, **self.details}

    def __str__(self) -> str:
        step = f" at {self.details['step']}" if self.details.get("step") else ""
        return f"{self.tenant}: {'OK.' if self.ok else f'FAILED{step}:'} {self.message}".replace("\n", "\n  ")


@dataclass(frozen=True)
class LogLine:
    level: int
    text: str


Event = Advance | LogLine | Result
Task = Callable[[Access, Progress], Result]


class Worker:
    """Tells `emit` of a tenant's progress, log and result, from any thread."""

    def __init__(self, task: Task, emit: Callable[[str, Event], None]) -> None:
        self._task, self._emit = task, emit
        self._connections = AirflowConnections()
        self._cancellation = Cancellation()
        self._is_first = True
        self.stopped = False

    def work_on(self, feed: TenantFeed) -> None:
        def emit(event: Event) -> None:
            self._emit(feed.tenant, event)

        # Each tenant has its own, since losing a claim cancels it too.
        self._cancellation = Cancellation()
        if self.stopped:
            emit(not_started(feed.tenant))
            return
        emit(Advance())
        try:
            with log_lines_to(emit):
                access = Access(feed, self._connections, self._cancellation)
                result = _off_the_main_thread(lambda: self._task(access, lambda *state: emit(Advance(*state))))
        except EtlFeedError as error:
            result = Result(feed.tenant, False, explain(error))
        except Exception as error:  # not even a bug may stop the other tenants
            emit(LogLine(logging.CRITICAL, traceback.format_exc()))
            result = Result(feed.tenant, False, f"{type(error).__name__}: {error}")
        emit(result)
        if self._is_first:  # the libraries that it has loaded need not be walked by each later collection
            self._is_first = False
            gc.freeze()

    def stop(self) -> None:
        """Safe in a signal handler: the locks that cancelling takes may be held by the code that it interrupted."""
        self.stopped = True
        threading.Thread(target=self._cancellation.cancel, daemon=True).start()


def _off_the_main_thread(work: Callable[[], Result]) -> Result:
    """The main one stays free for signals, so the work need not hand over each of its queries."""
    errand = Errand(work)
    threading.Thread(target=contextvars.copy_context().run, args=(errand.run,), name="etl-feed", daemon=True).start()
    while not errand.wait(0.2):  # a signal that another thread took is handled only when this one wakes
        pass
    return errand.result()


def not_started(tenant: str) -> Result:
    return Result(tenant, False, "The command was stopped before this tenant's turn.")


def paused(tenant: str, *, named: bool = False) -> Result:
    """What was asked for by name, and is not done, has failed."""
    return Result(tenant, not named, PAUSED_BUT_NAMED if named else PAUSED, {"paused": True})


def explain(error: EtlFeedError) -> str:
    text = str(error)
    return text.replace("with force_restart", "with --force-restart") if isinstance(error, ClaimBusy) else text


@contextmanager
def stopping_on_signals(stop: Callable[[], None], abandon: Callable[[], None] = lambda: None) -> Iterator[None]:
    """A second Ctrl-C ends the process at once. SIGTERM does not, since `timeout` and its like send it twice."""
    interrupted = False

    def handle(number: int, _: object) -> None:
        nonlocal interrupted
        if number == signal.SIGINT and interrupted:
            abandon()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        interrupted = interrupted or number == signal.SIGINT
        stop()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Forwarder(logging.Handler):
    def __init__(self, emit: Callable[[LogLine], None]) -> None:
        super().__init__()
        self._emit = emit

    def emit(self, record: logging.LogRecord) -> None:
        self._emit(LogLine(record.levelno, record.getMessage()))


@contextmanager
def log_lines_to(emit: Callable[[LogLine], None]) -> Iterator[None]:
    """Take the engine's log away from Airflow's handlers."""
    handler, level, propagate = _Forwarder(emit), logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
