"""Many tenants in one task: one after another, but that a tenant whose server keeps it waiting lets the next begin."""

import contextvars
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from etl_feed.engine.ledger.rosters import Roster
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import ClaimBusy, EtlFeedError, PermanentError
from etl_feed.engine.run.pipeline import Pipeline
from etl_feed.engine.run.recording import describe
from etl_feed.engine.run.report import Outcome
from etl_feed.engine.run.runlog import logger

LONGEST_PATIENCE_SECONDS = 2.0
_HUNG_IN_ONE_TIMEOUT = 40  # so many silent servers in a row hold the others up for one `sftp_timeout`
_TICK_SECONDS = 0.05


@dataclass
class Ending:
    failed: dict[str, str] = field(default_factory=dict)  # a line for each tenant
    may_mend: bool = False  # by a retry
    busy: list[Pipeline] = field(default_factory=list)  # in the queue for a claim


@dataclass(eq=False)
class _Turn:
    tenant: str
    cancellation: Cancellation = field(default_factory=Cancellation)  # its own, since losing a claim cancels it
    pipeline: Pipeline | None = None
    overdue_at: float | None = None
    result: Outcome | ClaimBusy | None = None

    @contextmanager
    def at_server(self) -> Iterator[None]:
        assert self.pipeline
        patience = self.pipeline.feed.sftp_timeout.total_seconds() / _HUNG_IN_ONE_TIMEOUT
        self.overdue_at = time.monotonic() + min(patience, LONGEST_PATIENCE_SECONDS)
        try:
            yield
        finally:
            self.overdue_at = None

    @property
    def is_kept_waiting(self) -> bool:
        return (overdue_at := self.overdue_at) is not None and overdue_at < time.monotonic()


@dataclass
class Shard:
    """One attempt. It leaves out the tenants that are served, and those for which another try is of no use."""

    roster: Roster
    listed_by: str
    position: int
    attempt: int
    is_last_attempt: bool
    pipeline_for: Callable[[str], Pipeline]
    cancellation: Cancellation

    def run(self, tenants: Sequence[str]) -> Ending:
        ending, to_do = Ending(), []
        progress = self.roster.progress(self.listed_by, self.position)
        for tenant in tenants:
            known = progress.get(tenant)
            if known and not known.ok and known.given_up_by in (self._mark(hopeless=True), self._mark(hopeless=False)):
                ending.failed[tenant] = f"{tenant}: FAILED. {known.message}"
                ending.may_mend |= known.given_up_by == self._mark(hopeless=False)
            elif not (known and known.ok):
                to_do.append(tenant)
        busy = self._serve(to_do, ending)
        if busy and len(to_do) > 1:  # their claims may have come free meanwhile
            busy = self._serve([turn.tenant for turn in busy], ending)
        ending.busy = [turn.pipeline for turn in busy if turn.pipeline]
        return ending

    def _mark(self, *, hopeless: bool) -> str:
        """An attempt that was deferred goes on under its number."""
        return f"{self.roster.holder.series}" + ("" if hopeless else f"#{self.attempt}")

    def _serve(self, tenants: Sequence[str], ending: Ending) -> list[_Turn]:
        waiting, at_work, busy = deque(tenants), dict[_Turn, threading.Thread](), []
        ended: queue.Queue[_Turn] = queue.Queue()
        try:
            while waiting or at_work:
                self.cancellation.check()
                may_begin = bool(waiting) and all(turn.is_kept_waiting for turn in at_work)
                if self.roster.hold_spare_places(max(len(at_work) + may_begin - 1, 0)) and may_begin:
                    turn = _Turn(waiting.popleft())
                    arguments = (self._take_turn, turn, ended)
                    at_work[turn] = threading.Thread(target=contextvars.copy_context().run, args=arguments, daemon=True)
                    at_work[turn].start()
                with suppress(queue.Empty):
                    turn = ended.get(timeout=_TICK_SECONDS)
                    at_work.pop(turn).join()
                    if isinstance(turn.result, Outcome):
                        self._note(turn.result, ending)
                    else:
                        busy.append(turn)
        finally:
            for turn in at_work:
                threading.Thread(target=turn.cancellation.cancel, daemon=True).start()
            for thread in at_work.values():
                thread.join()
        return busy

    def _take_turn(self, turn: _Turn, ended: "queue.Queue[_Turn]") -> None:
        try:
            pipeline = self.pipeline_for(turn.tenant)
            turn.pipeline = replace(pipeline, cancellation=turn.cancellation, at_server=turn.at_server)
            turn.result = turn.pipeline.run(last_attempt=self.is_last_attempt)
        except ClaimBusy as busy:
            logger.info("%s: waiting. %s", turn.tenant, busy)
            turn.result = busy
        except BaseException as error:  # not even a bug may stop the other tenants
            expected = error if isinstance(error, EtlFeedError) else None
            if not expected:
                logger.exception("%s: an unexpected error.", turn.tenant)
            turn.result = Outcome(tenant=turn.tenant, ok=False, step="run", message=describe(error), error=expected)
        ended.put(turn)

    def _note(self, outcome: Outcome, ending: Ending) -> None:
        logger.info("%s", outcome)
        if not outcome.ok:
            hopeless = isinstance(outcome.error, PermanentError)
            ending.failed[outcome.tenant] = str(outcome)
            ending.may_mend |= not hopeless
            self.roster.give_up(outcome.tenant, self._mark(hopeless=hopeless))
