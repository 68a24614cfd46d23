"""Running the engine inside a task: stopping it, showing its progress, and passing on its errors."""

import contextvars
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from airflow.sdk.exceptions import AirflowException, AirflowFailException

from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import Cancelled, EtlFeedError, PermanentError

T = TypeVar("T")

PROGRESS_SECONDS = 15.0
GRACE_SECONDS = 10.0  # for work that was told to stop to record how it ended

logger = logging.getLogger("etl_feed")


@contextmanager
def as_task_failure() -> Iterator[None]:
    """An expected error's message says it all, so the chain of its causes stays out of the task's log."""
    try:
        yield
    except PermanentError as error:
        raise AirflowFailException(str(error)) from None
    except EtlFeedError as error:
        raise AirflowException(str(error)) from None


def run_stoppably(work: Callable[[], T], cancellation: Cancellation) -> T:
    """Do `work` in a thread. Python handles signals only in the main one, and not while that waits for a query."""
    result: Future[T] = Future()
    ended = threading.Event()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)
        ended.set()

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="etl-feed", daemon=True).start()
    try:
        while not ended.wait(0.2):
            cancellation.check()
    except EtlFeedError:
        if not ended.wait(GRACE_SECONDS):
            raise
    except BaseException as error:  # such as the task's execution_timeout
        cancellation.cancel(Cancelled(f"The task was stopped by {type(error).__name__}."))
        ended.wait(GRACE_SECONDS)
        raise
    return result.result()


class ProgressLog:
    """The engine's `Progress`, as a line now and then."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, activity: str, done: int, total: int, unit: str) -> None:
        if total and time.monotonic() - self._last >= PROGRESS_SECONDS:
            self._last = time.monotonic()
            share = f" ({done / total:.0%})" if done < total else ""
            logger.info("%s: %s %s%s", activity, f"{done:,}", unit, share)
