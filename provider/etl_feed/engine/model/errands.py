"""Blocking calls that a second thread makes or watches. A `ThreadPoolExecutor` costs more than a small query does."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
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


class Supervisor:
    """Carries out one errand at a time, and calls `each_second` meanwhile. If that raises, the errand is given up."""

    def __init__(self, name: str) -> None:
        self._runner = Runner(name)
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._is_watching = False
        self._watched: _Watched | None = None

    def carry_out(self, errand: Errand[T], each_second: Callable[[], None], abort: Callable[[], None]) -> T:
        # Python runs signal handlers only in a main thread that is not inside a library. Any other thread makes the
        # call itself, since handing it over costs as much as a small query.
        if threading.current_thread() is threading.main_thread():
            self._hand_over(errand, each_second, abort)
        else:
            self._run_watched(errand, _Watched(each_second, abort))
        return errand.result()

    def close(self) -> None:
        self._closed.set()
        self._runner.close()

    def _hand_over(self, errand: Errand[Any], each_second: Callable[[], None], abort: Callable[[], None]) -> None:
        self._runner.start(errand)
        try:
            while not errand.wait(1):
                each_second()
        except BaseException:
            abort()
            errand.wait()
            raise

    def _run_watched(self, errand: Errand[Any], watched: "_Watched") -> None:
        with self._lock:
            self._watched = watched
            if not self._is_watching:
                threading.Thread(target=self._watch, name="etl-feed-watch", daemon=True).start()
                self._is_watching = True
        errand.run()
        with self._lock:
            self._watched = None
        if watched.given_up:
            raise watched.given_up

    def _watch(self) -> None:
        """Until it finds no errand under way."""
        before = None
        while not self._closed.wait(1):
            with self._lock:
                if (watched := self._watched) is None:
                    self._is_watching = False
                    return
                try:
                    if watched is before and not watched.given_up:  # so it has lasted a whole second
                        watched.each_second()
                except Exception as error:
                    watched.given_up = error
                    watched.abort()
            before = watched


@dataclass
class _Watched:
    each_second: Callable[[], None]
    abort: Callable[[], None]
    given_up: Exception | None = None


def _run_all(errands: "SimpleQueue[Errand[Any] | None]") -> None:
    while errand := errands.get():
        errand.run()
        del errand  # or it would keep its owner, and so this thread, alive
