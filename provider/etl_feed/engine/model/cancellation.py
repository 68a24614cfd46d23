"""Stopping work from a signal handler or another thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from etl_feed.engine.model.errors import Cancelled, EtlFeedError


class Cancellation:
    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._reason: EtlFeedError | None = None
        self._interrupts: list[Callable[[], object]] = []

    def cancel(self, reason: EtlFeedError | None = None) -> None:
        self._reason = self._reason or reason or Cancelled("The run was told to stop.")
        self._stopped.set()
        for interrupt in list(self._interrupts):
            interrupt()

    def check(self) -> None:
        """Raise the reason for stopping, if there is one."""
        if self._reason is not None:
            raise self._reason

    def sleep(self, seconds: float) -> None:
        self._stopped.wait(seconds)
        self.check()

    @contextmanager
    def interrupting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Have `cancel` call `interrupt` while the block runs, to break a blocking call."""
        self._interrupts.append(interrupt)
        try:
            self.check()
            yield
        finally:
            self._interrupts.remove(interrupt)
