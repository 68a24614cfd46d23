"""Showing that long work goes on: a bar on a terminal, and elsewhere a line now and then."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from etl_feed.cli.console import Console, counted, size, some_of

TICK_SECONDS = 0.2
LINE_EVERY_SECONDS = 10.0
AT_SERVER = "waiting for its server"
_BAR_WIDTH = 20


@dataclass(frozen=True)
class Advance:
    """How far a tenant's present piece of work has come."""

    doing: str = "working"
    done: int = 0
    total: int = 0
    unit: str = ""

    def text(self, *, with_bar: bool) -> str:
        if not self.total:
            return self.doing
        share = min(self.done / self.total, 1)
        amount = size(self.done) if self.unit == "bytes" else counted(self.done, "row")
        bar = f"[{'#' * round(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] " if with_bar else ""
        return f"{bar}{share:.0%}, {amount}, {self.doing}"


class Display:
    def __init__(self, console: Console, tenants: int) -> None:
        self._console, self._tenants, self._finished = console, tenants, 0
        self._at_work: dict[str, Advance] = {}
        self._started = self._last_line = time.monotonic()

    def advance(self, tenant: str, advance: Advance) -> None:
        self._at_work[tenant] = advance

    def finish(self, tenant: str) -> None:
        self._at_work.pop(tenant, None)
        self._finished += 1

    def tick(self) -> None:
        now, at_work = time.monotonic(), dict(self._at_work)
        if not at_work:
            return
        minutes, seconds = divmod(int(now - self._started), 60)
        opening = f"{minutes}:{seconds:02}" + (f" {self._finished}/{self._tenants} done" if self._tenants > 1 else "")
        if self._console.is_terminal:
            first, *others = sorted(at_work)
            also = f"; also {some_of(others, 3)}" if others else ""
            self._console.show_passing(f"{opening}  {first}: {at_work[first].text(with_bar=True)}{also}")
        elif now - self._last_line >= LINE_EVERY_SECONDS:
            self._last_line = now
            for tenant, advance in at_work.items():
                self._console.remark(f"{opening}  {tenant}: {advance.text(with_bar=False)}")

    @contextmanager
    def ticking(self) -> Iterator[None]:
        """For when the calling thread is busy with the work itself."""
        ended = threading.Event()

        def keep_ticking() -> None:
            while not ended.wait(TICK_SECONDS):
                self.tick()

        thread = threading.Thread(target=keep_ticking, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
