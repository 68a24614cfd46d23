"""Tenants side by side. Each gets a process, since an export needs the interpreter to itself."""

import multiprocessing
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from etl_feed.cli.progress import TICK_SECONDS, Advance
from etl_feed.cli.worker import Event, Result, Task, Worker, not_started, stopping_on_signals
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.ledger.rosters import SPARE_PLACES
from etl_feed.engine.run.shard import LONGEST_PATIENCE_SECONDS

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class _Child:
    process: BaseProcess
    tenant: str = ""
    at_server_since: float | None = None  # or since it last sent bytes there

    @property
    def is_kept_waiting(self) -> bool:
        return self.at_server_since is not None and time.monotonic() - self.at_server_since > LONGEST_PATIENCE_SECONDS


class Pool:
    """A process takes the next tenant when it is free. One that dies fails its own tenant alone, and is replaced.

    One whose server keeps it waiting does not count as a job.
    """

    def __init__(self, tenants: Sequence[TenantFeed], task: Task, emit: Callable[[str, Event], None]) -> None:
        self._tenants, self._task, self._emit = tenants, task, emit
        self._waiting = deque(range(len(tenants)))
        self._children: dict[Connection, _Child] = {}
        self._stopped = False
        self._jobs = 0

    def run(self, jobs: int, tick: Callable[[], None]) -> None:
        self._jobs = jobs
        with stopping_on_signals(self._stop, self._kill):
            while self._children or self._has_work():
                while len(self._children) < self._places() and self._has_work():
                    self._assign(self._fork())
                ready = wait(list(self._children), TICK_SECONDS)
                for pipe in [pipe for pipe in self._children if pipe in ready]:
                    self._listen(pipe)
                tick()
        for index in self._waiting:
            self._emit(self._tenants[index].tenant, not_started(self._tenants[index].tenant))

    def _places(self) -> int:
        return self._jobs + min(sum(child.is_kept_waiting for child in self._children.values()), SPARE_PLACES)

    def _has_work(self) -> bool:
        return bool(self._waiting) and not self._stopped

    def _fork(self) -> Connection:
        # A fork has Airflow loaded already, which would take a new interpreter seconds.
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(target=self._serve, args=(theirs, ours))
        # Until it has handlers of its own, the child would run ours.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        process.start()
        self._children[ours] = _Child(process)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        theirs.close()
        return ours

    def _assign(self, pipe: Connection) -> None:
        if self._has_work() and len(self._children) <= self._places():
            index = self._waiting.popleft()
            self._children[pipe].tenant = self._tenants[index].tenant
            with suppress(OSError):  # it has just died, which `_listen` finds next
                pipe.send(index)
        else:
            self._dismiss(pipe)

    def _listen(self, pipe: Connection) -> None:
        child = self._children[pipe]
        try:
            event = pipe.recv()
        except (EOFError, OSError):
            self._dismiss(pipe)
            code = child.process.exitcode or 0
            how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
            self._emit(child.tenant, Result(child.tenant, False, f"Its process {how}. The next run takes over."))
            return
        self._emit(child.tenant, event)
        if isinstance(event, Advance | Result):
            child.at_server_since = time.monotonic() if isinstance(event, Advance) and event.unit == "bytes" else None
        if isinstance(event, Result):
            self._assign(pipe)

    def _dismiss(self, pipe: Connection) -> None:
        pipe.close()
        self._children.pop(pipe).process.join()

    def _stop(self) -> None:
        self._stopped = True
        for child in self._children.values():
            child.process.terminate()

    def _kill(self) -> None:
        for child in self._children.values():
            child.process.kill()

    def _serve(self, pipe: Connection, parents_end: Connection) -> None:
        """The child's life. It ends when the parent closes the pipe, or dies."""
        for inherited in (parents_end, *self._children):
            inherited.close()
        sending = threading.Lock()

        def emit(_: str, event: Event) -> None:
            with sending, suppress(OSError):
                pipe.send(event)

        def stop_without_parent() -> None:
            if parent := multiprocessing.parent_process():
                parent.join()
                worker.stop()

        worker = Worker(self._task, emit)
        for number in _SIGNALS:  # a terminal's signals reach the parent too, which passes them on as SIGTERM
            signal.signal(number, lambda number, _: worker.stop() if number == signal.SIGTERM else None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        threading.Thread(target=stop_without_parent, daemon=True).start()
        with suppress(EOFError, OSError):
            while True:
                worker.work_on(self._tenants[pipe.recv()])
