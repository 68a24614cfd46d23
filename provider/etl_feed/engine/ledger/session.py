"""One process at work on one run.

Its ledger connection holds the run's advisory lock and makes all its writes, so ending that connection fences it.
"""

import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from etl_feed.engine.database import Database
from etl_feed.engine.ledger.claim import evict
from etl_feed.engine.ledger.runs import Run, close_run, get_run, lock_run, update_run
from etl_feed.engine.ledger.schema import ETL_LOCK, RUN_LOCK, SLOT_LOCK, connect_ledger
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import ClaimLost, EtlFeedError

_POLL_SECONDS = 0.2
_LONGEST_BEAT_SECONDS = 5

Rival = Literal["evict", "wait"]


@dataclass
class Session:
    ledger: Database
    keywords: Mapping[str, Any] = field(repr=False)  # looked up once: the heartbeat's thread must not ask Airflow
    cancellation: Cancellation
    run: Run
    waited: bool = False  # for an earlier attempt that was still at work
    _needs_claim: bool = field(default=False, init=False)  # from taking it until closing the run

    @classmethod
    @contextmanager
    def enter(
        cls,
        ledger: Database,
        keywords: Mapping[str, Any],
        cancellation: Cancellation,
        run_id: int,
        rival: Rival,
    ) -> Iterator[Self]:
        """Lock the run, after evicting an earlier attempt, or after waiting for it for as long as it shows life."""
        waited = False
        while not _try_lock(ledger, RUN_LOCK, run_id):
            waited = rival == "wait" and not get_run(ledger, run_id).silent
            if not waited:
                evict(ledger, run_id)
            cancellation.sleep(_POLL_SECONDS)
        update_run(ledger, run_id, attempt=get_run(ledger, run_id).attempt + 1)
        session = cls(ledger, keywords, cancellation, get_run(ledger, run_id), waited)
        ended = threading.Event()
        threading.Thread(target=session._beat, args=(ended, ledger.backend_pid), daemon=True).start()
        try:
            yield session
        finally:
            ended.set()
            with suppress(EtlFeedError):  # closing frees the locks too, but the next step may get there first
                session.ledger.execute("SELECT pg_advisory_unlock_all()")
            session.ledger.close()

    def refresh(self) -> None:
        self._go_on_as(get_run(self.ledger, self.run.id))

    def _go_on_as(self, run: Run) -> None:
        self._needs_claim |= self.run.holds_claim
        self.run = run

    def close_run(self, *, ok: bool, message: str) -> None:
        with self.ledger.transaction():
            self._check_claim()
            close_run(self.ledger, self.run.id, ok=ok, message=message)
        self.run, self._needs_claim = get_run(self.ledger, self.run.id), False

    @contextmanager
    def fenced(self) -> Iterator[Database]:
        """A transaction that commits only if this run still has the claim that it had."""
        with self.ledger.transaction():
            yield self.ledger
            run = self._check_claim()  # last, so that a long transaction does not keep the heartbeat from the row
        self._go_on_as(run)

    def _check_claim(self) -> Run:
        run = lock_run(self.ledger, self.run.id)
        if run is None or ((self._needs_claim or self.run.holds_claim) and not run.holds_claim):
            raise self.lost()
        return run

    def update(self, **columns: object) -> None:
        with self.fenced():
            update_run(self.ledger, self.run.id, **columns)

    def recover(self) -> bool:
        """Whether this session may still record how it ended, over a new connection if need be."""
        try:
            self.ledger.execute("SELECT")
        except EtlFeedError:
            self.ledger.close()
            self.ledger = connect_ledger(self.ledger.label, self.keywords)
            deadline = time.monotonic() + 2  # the server may need a moment to notice that the old one is gone
            while self._is_latest_attempt() and not _try_lock(self.ledger, RUN_LOCK, self.run.id):
                if time.monotonic() > deadline:
                    evict(self.ledger, self.run.id)
                time.sleep(_POLL_SECONDS)
        return self._is_latest_attempt()

    def _is_latest_attempt(self) -> bool:
        current = get_run(self.ledger, self.run.id)
        return current.attempt == self.run.attempt and current.status == self.run.status

    @contextmanager
    def etl_alive(self) -> Iterator[None]:
        """Show the DONE check that the ETL's process is there."""
        self.ledger.execute("SELECT pg_advisory_lock(%s, %s)", [ETL_LOCK, self.run.id])
        try:
            yield
        finally:
            self._unlock(ETL_LOCK, self.run.id)

    @contextmanager
    def slots(self, resource: str, limit: int, wanted: int = 1) -> Iterator[int]:
        """Hold up to `wanted` of the `limit` connections that all workers may have to `resource`; wait for one."""
        keys = [zlib.crc32(f"{resource}/{number}".encode()) >> 1 for number in range(limit)]
        held: list[int] = []
        try:
            while True:
                for key in keys:
                    if len(held) < wanted and _try_lock(self.ledger, SLOT_LOCK, key):
                        held.append(key)
                if held:
                    break
                for (run_id,) in self.ledger.rows(_SILENT_SLOT_HOLDERS, [RUN_LOCK, SLOT_LOCK, keys]):
                    evict(self.ledger, run_id)
                self.cancellation.sleep(_POLL_SECONDS)
            yield len(held)
        finally:
            for key in held:
                self._unlock(SLOT_LOCK, key)

    def _unlock(self, lock_class: int, key: int) -> None:
        with suppress(EtlFeedError):  # a lost connection has let go already
            self.ledger.execute("SELECT pg_advisory_unlock(%s, %s)", [lock_class, key])

    def lost(self) -> ClaimLost:
        return ClaimLost(f"Run {self.run.id} was taken over, and may publish nothing.")

    def _beat(self, ended: threading.Event, backend_pid: int) -> None:
        """Show life, and stop the work once the run is no longer ours."""
        pause = min(_LONGEST_BEAT_SECONDS, self.run.hang_after.total_seconds() / 4)
        while not ended.wait(pause):
            with suppress(EtlFeedError), connect_ledger(self.ledger.label, self.keywords) as ledger:
                while not ended.is_set():
                    if not ledger.execute(_BEAT, [self.run.id, RUN_LOCK, backend_pid]):
                        if not ended.is_set():
                            self.cancellation.cancel(self._reason_for_loss(ledger))
                        return
                    ended.wait(pause)

    def _reason_for_loss(self, ledger: Database) -> EtlFeedError:
        current = get_run(ledger, self.run.id)
        if current.attempt != self.run.attempt or current.status != "RUNNING":
            return self.lost()
        return EtlFeedError(f"Lost the connection to {ledger.label}.")


_SILENT_SLOT_HOLDERS = """
    SELECT r.id FROM etl_feed.run r JOIN etl_feed.session_lock s ON s.run_id = r.id AND s.class = %s
    WHERE r.heard_at < now() - r.hang_after
      AND s.pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = %s AND objid = ANY(%s::oid[]))
"""
_BEAT = """
    UPDATE etl_feed.run SET heard_at = clock_timestamp()
    WHERE id = %s AND id IN (SELECT run_id FROM etl_feed.session_lock WHERE class = %s AND pid = %s)
"""


def _try_lock(ledger: Database, lock_class: int, key: int) -> bool:
    return bool(ledger.value("SELECT pg_try_advisory_lock(%s, %s)", [lock_class, key]))
