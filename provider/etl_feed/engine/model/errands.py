"""Calls that are made in a second thread. A `ThreadPoolExecutor` costs more for each than a small query does."""

import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Errand(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._value: T
        self._error: BaseException | None = None
        self._has_ended = False
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        try:
            self._value = self._work()
        except BaseException as error:
            self._error = error
        self._has_ended = True
        self._unfinished.release()

    def wait(self, seconds: float = -1) -> bool:
        """Whether it has ended. Any thread may ask."""
        if not self._has_ended and self._unfinished.acquire(timeout=seconds):
            self._unfinished.release()
        return self._has_ended

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._value


class Runner:
    """One thread, which starts with the first errand."""

    def __init__(self, name: str) -> None:
        self._errands: SimpleQueue[Errand[Any] | None] = SimpleQueue()
        self._thread = threading.Thread(target=_run_all, args=(self._errands,), name=name, daemon=True)
        self._dismiss = weakref.finalize(self, self._errands.put, None)

    def start(self, errand: Errand[Any]) -> None:
        if self._thread.ident is None:
            self._thread.start()
        self._errands.put(errand)

    def close(self) -> None:
        self._dismiss()
        if self._thread.ident is not None:
            self._thread.join()


def _run_all(errands: "SimpleQueue[Errand[Any] | None]") -> None:
    while errand := errands.get():
        errand.run()
        del errand  # or it would keep its owner, and so this thread, alive
