"""One tenant's runs, started and retried as Airflow or a cron job would, with faults in their way."""

import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from datetime import UTC, datetime

from tests.chaos.points import STAGES, STEPS
from tests.chaos.strikes import Strike
from tests.chaos.worker import Ending

LAYOUTS = ("command", "compact", "steps")  # one process without retries, one task, and a task for each step
ATTEMPTS = 3
_ALL_DATES = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC))  # so that no row lacks its parent
_WAITS_FOR_THE_CLAIM = 20
_AFTER_TAKE_OVER = [("window", "end"), ("generate", "end"), ("report", "end"), *(("deliver", each) for each in STAGES)]


class Scheduler:
    """Set `fault` to aim one. It is None again once it has struck, unless `next_fault` gives another."""

    def __init__(self, order, start_worker, site, receiver, random, record, usual):
        self.fault = None
        self.next_fault = lambda: None
        self._order, self._start_worker, self._site, self._receiver = order, start_worker, site, receiver
        self._random, self._record, self._usual = random, record, usual
        self._numbers = itertools.count(1)
        self._ended = frozenset()
        self._frozen = []  # each worker, with the point of a successor at which it wakes
        self._pool, self._beside = ThreadPoolExecutor(8), []

    def run(self, layout, *, backfill=False):
        ending = self._run(layout, exposed=True, backfill=backfill)
        self._join()
        return ending

    def calm_down(self):
        """Let all that is frozen be taken over and wake up, and then let every claim lapse."""
        self.fault = None
        if self._frozen:
            self.run("compact")
        while self._frozen:
            self._wake(self._frozen.pop()[0])
        self._join()
        self._pool.shutdown()
        self.let_claims_lapse()

    def let_claims_lapse(self):
        time.sleep(self._order.feed.hang_after.total_seconds() * 1.1)

    def _run(self, layout, *, exposed, force_restart=False, backfill=False):
        """Only a run that is `exposed` meets faults. The others run beside it."""
        dag_run = None if layout == "command" else f"run {next(self._numbers)}"
        order = replace(self._order, dag_run=dag_run, force_restart=force_restart)
        if backfill:
            order = replace(order, backfill=_ALL_DATES)
        for task in STEPS[:-1] if layout == "steps" else ["run"]:
            ending = self._task(replace(order, task=task), exposed)
            if ending.state != "ok":
                break
        if ending.state == "frozen":  # for all that Airflow knows, this DAG run goes on
            return ending
        # A DAG run that is marked failed gets no report.
        if layout == "steps" and (ending.state == "ok" or self._random.random() < 0.7):
            self._task(replace(order, task="report"), exposed)
        self._ended |= {dag_run}
        return ending

    def _task(self, order, exposed):
        attempts, waits = ATTEMPTS if order.dag_run else 1, _WAITS_FOR_THE_CLAIM
        while True:
            ending = self._attempt(replace(order, last_attempt=attempts == 1, ended_dag_runs=self._ended), exposed)
            if ending.state == "busy" and (waits := waits - 1) and (exposed or order.dag_run):
                time.sleep(0.3)
                continue
            attempts -= 1
            unnoticed = ending.state == "frozen" and self._random.random() < 0.5
            if ending.state in ("ok", "failed for good") or unnoticed or not attempts:
                return ending

    def _attempt(self, order, exposed):
        fault = self.fault if exposed else None
        worker = self._start_worker(self._routed(order, fault))
        passed, strike = Counter(), None
        while not isinstance(news := self._advance(worker), Ending):
            if exposed:
                self._wake_at(news)
            if fault and not strike and fault.is_due(news, passed, self._usual):
                strike = Strike(fault.kind, worker, news, self._site, self._random)
                self._note(order, f"{fault.kind} in {news.step} at {news.name} #{passed[news] + 1}")
                if fault.kind == "double start":
                    self._start_again(order)
                elif news := strike.land():
                    break
                continue
            passed[news] += 1
            if news.name == "end":
                dict.update(self._usual, {point: n for point, n in passed.items() if point.step == news.step})
        if strike:
            if strike.clear_up(news):
                self._record.hit(strike.kind, strike.point.step)
            self.fault = self.next_fault()
        if news.state == "frozen":
            self._frozen.append((worker, self._random.choice(_AFTER_TAKE_OVER)))
            self.let_claims_lapse()
        return self._judge(order, news)

    def _advance(self, worker):
        news = worker.advance()
        if not isinstance(news, Ending) and news.name in STAGES:
            self._receiver.look()  # however briefly a name is there
        return news

    def _routed(self, order, fault):
        """Only a connection that is to be cut goes through its proxy."""
        match fault and fault.kind:
            case "server cut" as kind:
                return replace(order, sftp=replace(order.sftp, port=self._site.proxies[kind].port))
            case "source cut" | "ledger cut" as kind:
                name = kind.removesuffix(" cut")
                keywords = {**order.databases[name], "port": self._site.proxies[kind].port}
                return replace(order, databases={**order.databases, name: keywords})
        return order

    def _start_again(self, order):
        """The same task a second time, or another run, which may force its way in."""
        if order.dag_run and self._random.random() < 0.4:
            self._run_beside(lambda: self._attempt(order, exposed=False))
        else:
            layout, force = self._random.choice(LAYOUTS), self._random.random() < 0.3
            self._run_beside(lambda: self._run(layout, exposed=False, force_restart=force))

    def _wake_at(self, point):
        for sleeper in [each for each in self._frozen if each[1] == point]:
            self._frozen.remove(sleeper)
            self._record.count("frozen runs woken in the midst of a successor")
            self._wake(sleeper[0])

    def _wake(self, worker):
        def finish():
            while not isinstance(news := self._advance(worker), Ending):
                pass
            self._judge(worker.order, news, "woke up and ")

        worker.process.resume()
        self._run_beside(finish)

    def _run_beside(self, work):
        """The exposed run stands still meanwhile, but not for long: the other may be waiting for it."""
        self._beside.append(self._pool.submit(work))
        wait(self._beside[-1:], timeout=self._random.choice([0.02, 1, 1]))

    def _join(self):
        while self._beside:
            self._beside.pop().result()

    def _judge(self, order, ending, prefix=""):
        self._record.count("processes")
        self._note(order, f"{prefix}ended: {ending.state}. {ending.message}")
        if ending.state in ("crashed", "stuck"):
            self._record.violation(ending.state, f"{order.feed.tenant}, task {order.task}: {ending.message}")
        return ending

    def _note(self, order, text):
        kind = " (backfill)" if order.backfill else ""
        who = f"{order.feed.tenant}, {order.dag_run or 'command'}{kind}, task {order.task}"
        self._record.trace.append(f"{time.strftime('%H:%M:%S')} {who}: {text}")
