"""One tenant's run, as the operators and the command line drive it: step by step, or all at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from etl_feed.engine.commands.resend import finish_resend, resend
from etl_feed.engine.commands.rewind import Rewind, rewind
from etl_feed.engine.database import Database
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.ledger import open_ledger, runs
from etl_feed.engine.ledger.claim import claim_is_within_reach, take_claim
from etl_feed.engine.ledger.requests import is_granted, note_granted
from etl_feed.engine.ledger.runs import Holder, Purpose, Run
from etl_feed.engine.ledger.session import Rival, Session
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import Connections
from etl_feed.engine.model.errors import RUN_AGAIN, ClaimBusy, EtlFeedError, PermanentError
from etl_feed.engine.run import done, opening, packing
from etl_feed.engine.run.deliver import deliver
from etl_feed.engine.run.generate import generate
from etl_feed.engine.run.recording import record_barred_step, recorded_step
from etl_feed.engine.run.report import Outcome, outcome_of, report
from etl_feed.engine.run.work import Access, Progress, Work

LaterStep = Literal["generate", "wait_done", "scan_log", "zip", "deliver"]

_LATER_STEPS: dict[LaterStep, Callable[[Work], None]] = {
    "generate": generate,
    "wait_done": done.wait_done,
    "scan_log": packing.scan,
    "zip": packing.pack,
    "deliver": deliver,
}


@dataclass
class Pipeline:
    """Every method finds its run in the ledger, by the holder's DAG run. Expected failures are `EtlFeedError`s."""

    feed: TenantFeed
    connections: Connections
    holder: Holder = field(default_factory=Holder)
    cancellation: Cancellation = field(default_factory=Cancellation)
    progress: Progress | None = None
    at_server: Callable[[], AbstractContextManager[object]] = nullcontext  # around each visit to the destination

    # A task for each step.

    def preflight(self) -> None:
        if self.feed.repair:  # it may be what lets the checks pass, and it needs the claim: `window` does both
            return
        with self._work(_still_unclaimed) as work:
            self._preflight(work)

    def window(self) -> Run:
        """Raises `ClaimBusy` with the run left in the queue: wait for `claim_is_within_reach`, and call again."""
        if resent := self._repair_once():
            return resent
        with self._work(_still_unclaimed) as work:
            if self.feed.repair and not work.session.run.queued:
                self._preflight(work)
            self._window(work)
            return work.session.run

    def step(self, name: LaterStep) -> Outcome:
        """Does nothing once the run is delivered, and resumes a failed run if nothing was delivered since."""
        if self._only_resends:
            return self.report()
        with self._work(_opened, rival="wait" if name in ("generate", "wait_done") else "evict") as work:
            run = work.session.run
            if not run.delivered_at and not run.holds_claim:
                self._resume(work, name)
            self._later_step(work, name)
            return outcome_of(work.session.ledger, work.session.run)

    def report(self, cause: str | None = None) -> Outcome:
        """`cause` explains a failure that no step lived to record."""
        with self._work(lambda run: run) as work:
            report(work, cause=cause)
            return outcome_of(work.session.ledger, work.session.run)

    # Questions that take no lock, for sensors, triggers and the roll-up.

    def claim_is_within_reach(self) -> bool:
        """Asking keeps the run's place in the queue, for two minutes."""
        with self._ledger() as ledger:
            run = self._own_run(ledger)
            return run is None or claim_is_within_reach(ledger, run, self.holder)

    def etl_is_pending(self, since: datetime | None = None) -> bool:
        """Whether the DONE check says to wait. Asking keeps this DAG run's own claim alive."""
        return self._done_state(since)[0] == done.Done.WAIT

    def check_done(self, since: datetime | None = None) -> Run | None:
        """None to wait, the run once its ETL ended well; raises if it crashed or failed.

        In a DAG run that has no run of its own, it looks at the newest ETL from `since` on. A backfill does not count,
        nor does a run that leaves an incremental feed's watermark alone.
        """
        state, run, is_own = self._done_state(since)
        if state == done.Done.WAIT or run is None:
            return None
        if is_own:
            self.step("wait_done")
        else:
            done.accept(state, run)
        return run

    def outcome(self, ledger: Database) -> Outcome | None:
        run = self._own_run(ledger)
        return outcome_of(ledger, run) if run else None

    # One process for all.

    def run(self, *, last_attempt: bool = True) -> Outcome:
        """All steps. An expected failure is returned in the outcome, but a DAG run gets `ClaimBusy` as for `window`."""
        step: str = self.feed.repair.action if self.feed.repair else "preflight"
        try:
            if self._repair_once():
                return self.report()
            with self._work(self._resumable, rival="wait", single_process=True) as work:
                try:
                    self._run_steps(work, last_attempt)
                finally:
                    step = work.session.run.step or step
                return outcome_of(work.session.ledger, work.session.run)
        except EtlFeedError as error:
            if isinstance(error, ClaimBusy) and self.holder.dag_id:
                raise
            return Outcome(tenant=self.feed.tenant, ok=False, step=step, message=str(error), error=error)

    def resend(self, first_sequence: int) -> str:
        return self._repair("resend", lambda work: resend(work, first_sequence))

    def rewind(
        self, to: datetime | None, *, tables: Sequence[str] = (), replace: bool = False, take_over: bool = False
    ) -> str:
        """To a moment, or with None to the beginning."""
        return self._repair("rewind", lambda work: rewind(work, Rewind(to, tables, replace, take_over)))

    @property
    def _only_resends(self) -> bool:
        return self.feed.repair is not None and self.feed.repair.action == "resend"

    @property
    def _request(self) -> str | None:
        holder, is_asked = self.holder, self.feed.repair or self.feed.accept
        return f"{holder.dag_id} {holder.dag_run_id} {holder.triggered_at}" if holder.dag_id and is_asked else None

    def _is_granted(self, ledger: Database, purpose: Purpose) -> bool:
        return is_granted(ledger, runs.find_stream(ledger, self.feed.feed, self.feed.tenant), self._request, purpose)

    def _repair_once(self) -> Run | None:
        """What the overrides ask for. Returns the run of a resend, after which nothing more is to be done."""
        repair = self.feed.repair
        if repair is None:
            return None
        with self._ledger() as ledger:
            is_done = self._is_granted(ledger, "resend" if repair.from_sequence else "rewind")
        if not repair.from_sequence:
            if not is_done:
                self.rewind(repair.to, tables=repair.tables, replace=repair.replace)
            return None
        if is_done:
            self._repair("resend", finish_resend)
        else:
            self.resend(repair.from_sequence)
        with self._ledger() as ledger:
            return self._own_run(ledger)

    def _resume(self, work: Work, name: LaterStep) -> None:
        session = work.session
        try:
            take_claim(session.ledger, session.run, replace(self.holder, force_restart=False), wait_in_queue=False)
        except EtlFeedError as error:
            record_barred_step(session, name, error)
            raise
        session.refresh()

    def _run_steps(self, work: Work, last_attempt: bool) -> None:
        session, run = work.session, work.session.run
        if session.waited and run.status == "ERROR":
            raise EtlFeedError(f"An earlier attempt was still running, and then failed: {run.message}")
        try:
            if not run.delivered_at:
                if not run.queued:
                    runs.reopen_run(session.ledger, run.id)
                    session.refresh()
                    self._preflight(work)
                self._window(work)
            for name in _LATER_STEPS:
                self._later_step(work, name)
        except ClaimBusy:
            self._leave_unless_queued(work)
            raise
        except BaseException as error:
            with suppress(EtlFeedError):
                if session.recover():
                    report(work, final=last_attempt or isinstance(error, PermanentError))
            raise
        report(work)

    def _repair(self, purpose: Purpose, action: Callable[[Work], str]) -> str:
        with self._work(_still_unclaimed, single_process=True, purpose=purpose) as work:
            session = work.session
            try:
                with recorded_step(session, purpose, work.notes):
                    work.refuse_bad_row()
                    opening.claim(work, self.holder)
                    message = action(work)
                    note_granted(session.ledger, session.run.id)
            except ClaimBusy:
                self._leave_unless_queued(work)
                raise
            except EtlFeedError as error:
                with suppress(EtlFeedError):
                    if self.feed.repair and error.remedy == RUN_AGAIN and not self._is_granted(session.ledger, purpose):
                        session.update(remedy=self.feed.repair)  # a plain run would not be what was asked for
                    session.close_run(ok=False, message=str(error))
                raise
            session.close_run(ok=True, message=message)
            return message

    def _leave_unless_queued(self, work: Work) -> None:
        """A refused command never ran, and must not stand in the ledger as the tenant's newest run."""
        if not self.holder.dag_id:
            runs.delete_run(work.session.ledger, work.session.run.id)
            work.log.path.unlink(missing_ok=True)

    @contextmanager
    def _recorded(self, work: Work, name: str) -> Iterator[None]:
        if self.progress:
            self.progress(name, 0, 0, "rows")
        with recorded_step(work.session, name, work.notes, lambda: work.log):
            work.refuse_bad_row()
            yield

    def _preflight(self, work: Work) -> None:
        with self._recorded(work, "preflight"):
            opening.preflight(work, self.holder)

    def _window(self, work: Work) -> None:
        with self._recorded(work, "window"):
            opening.open_window(work, self.holder)

    def _later_step(self, work: Work, name: LaterStep) -> None:
        if not work.session.run.delivered_at:
            with self._recorded(work, name):
                _LATER_STEPS[name](work)

    def _done_state(self, since: datetime | None) -> tuple[done.Done, Run | None, bool]:
        with self._ledger() as ledger:
            own = self._own_run(ledger)
            stream_id = runs.find_stream(ledger, self.feed.feed, self.feed.tenant)
            run = own or runs.newest_etl(ledger, stream_id, since, moves_watermark=self.feed.incremental)
            if run is None:
                return done.Done.WAIT, None, False
            if own and own.purpose == "resend":
                return done.Done.ENDED, own, True
            state = done.done_state(Access(self.feed, self.connections, self.cancellation), ledger, run)
            if own and own.holds_claim and own.job_file and state == done.Done.WAIT:
                runs.update_run(ledger, own.id, step="wait_done", message="Waiting for the job.")
            return state, run, own is not None

    def _resumable(self, run: Run | None) -> Run | None:
        is_retry = run is not None and run.purpose == "feed" and run.series == self.holder.series
        return run if run and is_retry and (run.delivered_at or not run.outdated) else None

    def _ledger(self) -> Database:
        return open_ledger(self.connections, self.feed.ledger_conn_id)

    def _own_run(self, ledger: Database) -> Run | None:
        return runs.run_of(ledger, runs.find_stream(ledger, self.feed.feed, self.feed.tenant), self.holder)

    @contextmanager
    def _work(
        self,
        reuse: Callable[[Run | None], Run | None],
        *,
        rival: Rival = "evict",
        single_process: bool = False,
        purpose: Purpose = "feed",
    ) -> Iterator[Work]:
        """Enter this DAG run's newest run if `reuse` returns it, or else a new one."""
        feed = self.feed
        with self._ledger() as ledger:
            if run := reuse(self._own_run(ledger)):
                run_id = run.id
            else:
                run_id = runs.create_run(
                    ledger,
                    runs.ensure_stream(ledger, feed.feed, feed.tenant),
                    self.holder,
                    purpose=purpose,
                    single_process=single_process,
                    hang_after=feed.hang_after,
                    layer=feed.layer,
                    options=feed.options,
                    one_off=feed.is_one_off,
                    request=self._request,
                )
            if feed.accept and self._is_granted(ledger, "feed"):  # the word was for the stop that a person saw then
                feed = feed.model_copy(update={"accept": False})
            keywords = self.connections.postgres(feed.ledger_conn_id)
            ledger.limit_waiting(feed.query_timeout, self.cancellation)
            with Session.enter(ledger, keywords, self.cancellation, run_id, rival) as session:
                yield Work(feed, self.connections, self.cancellation, session, self.progress, self.at_server)


def _still_unclaimed(run: Run | None) -> Run | None:
    return run if run and run.status == "RUNNING" and run.claimed_at is None else None


def _opened(run: Run | None) -> Run:
    if run is None or run.claimed_at is None or run.window_kind is None:
        raise PermanentError("This DAG run has opened no run for the tenant. Clear the task `window`, or add one.")
    return run
