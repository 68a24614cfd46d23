"""The processes that do the runs. Each is forked from a parent that has imported the engine, and not Airflow."""

import gc
import importlib
import logging
import os
import signal
import sys
import threading
import traceback
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil

from etl_feed.engine.destinations.sftp import SshServer
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.model.errors import ClaimBusy, EtlFeedError, PermanentError
from etl_feed.engine.run.pipeline import Pipeline
from sandbox import folders
from sandbox.processes import Daemon
from tests.chaos.bucket import Store, session
from tests.chaos.points import STEPS, Reporter

_LONGEST_SILENCE_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class Order:
    """One attempt at one task. It is also the engine's `Connections`."""

    feed: TenantFeed
    databases: dict[str, dict[str, Any]]
    sftp: SshServer
    bucket: Store | None = None  # in place of `sftp`
    task: str = "run"  # or a step
    dag_run: str | None = None
    ended_dag_runs: frozenset[str] = frozenset()
    last_attempt: bool = True
    force_restart: bool = False
    backfill: tuple[datetime, datetime] | None = None

    def postgres(self, conn_id):
        return self.databases[conn_id]

    def server(self, conn_id):
        return self.sftp

    def store(self, conn_id, scheme):
        return self.bucket


class Ending(NamedTuple):
    state: Literal["ok", "busy", "failed", "failed for good", "crashed", "stuck", "killed", "frozen"]
    message: str = ""


class Worker:
    """The harness's end of one process."""

    def __init__(self, address, order):
        self.order = order
        self._line = Client(address)
        self._line.send(order)
        self.process = psutil.Process(self._line.recv())
        self._waiting = False

    def release(self):
        if self._waiting:
            self._waiting = False
            self._line.send(None)

    def advance(self):
        """Let it go on to its next `Point`, where it waits, or to its `Ending`."""
        self.release()
        if not self._line.poll(_LONGEST_SILENCE_SECONDS):
            self.kill()
            return Ending("stuck", f"It did nothing for {_LONGEST_SILENCE_SECONDS} s.")
        news = self._line.recv()
        self._waiting = not isinstance(news, Ending)
        return news

    def kill(self):
        self.process.kill()
        with suppress(EOFError, OSError), self._line:
            while True:  # the line closes when the process is gone
                self._line.recv()


@contextmanager
def fork_server():
    """Yields a function that starts a `Worker` for an `Order`."""
    folder = folders.scratch("chaos")
    address = folder / "socket"
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-c", f"import sys, {__name__} as worker; worker.serve(sys.argv[1])", address]
    daemon = Daemon(command, folder / "workers.log", env={**os.environ, "PYTHONPATH": path})
    try:
        daemon.wait_until_ready(address.exists)
        yield lambda order: Worker(str(address), order)
    finally:
        daemon.stop()


def serve(address):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    logging.disable()
    for module in "etl_feed.engine.formats.sql.postgres", "encodings.idna", "importlib.readers":
        importlib.import_module(module)  # or each child would, on first use
    session()
    gc.freeze()  # or each child's first collection would copy the whole heap
    with Listener(f"{address}.new", backlog=16) as listener:
        os.link(listener.address, address)
        while True:
            with listener.accept() as line:
                if os.fork() == 0:
                    try:
                        line.send(_work(line))
                    finally:
                        os._exit(0)


def _work(line):
    order = line.recv()
    line.send(os.getpid())
    one_at_a_time = threading.Lock()

    def ask(point):
        with one_at_a_time:
            line.send(point)
            line.recv()

    reporter = Reporter(STEPS[0] if order.task == "run" else order.task, ask)
    try:
        reporter.install()
        _do(order)
        ending = Ending("ok")
    except ClaimBusy as error:
        ending = Ending("busy", str(error))
    except EtlFeedError as error:
        ending = Ending("failed for good" if isinstance(error, PermanentError) else "failed", str(error))
    except Exception:
        ending = Ending("crashed", traceback.format_exc())
    reporter.reach("exit")
    return ending


def _do(order):
    holder = Holder(
        dag_id=order.dag_run and order.feed.feed,
        dag_run_id=order.dag_run,
        series=order.dag_run if order.task == "run" else None,
        force_restart=order.force_restart,
        backfill=order.backfill,
        dag_run_has_ended=lambda dag_id, run_id: run_id in order.ended_dag_runs,
    )
    pipeline = Pipeline(order.feed, order, holder)
    if order.task == "run":
        if error := pipeline.run(last_attempt=order.last_attempt).error:
            raise error
    elif order.task in ("preflight", "window", "report"):
        getattr(pipeline, order.task)()
    else:
        pipeline.step(order.task)
