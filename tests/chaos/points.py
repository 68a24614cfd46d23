"""The points at which a run asks the harness before it goes on.

The product has no fault hooks. These wrappers are put around it in the worker's process, and change nothing it does.
"""

import threading
from contextlib import contextmanager
from typing import NamedTuple

from asyncssh import SFTPClientFile

from etl_feed.engine.database import Database
from etl_feed.engine.destinations.bucket import publishing
from etl_feed.engine.destinations.bucket.requests import Requests
from etl_feed.engine.destinations.bucket.s3 import S3Upload
from etl_feed.engine.destinations.sftp.folder import SftpFolder
from etl_feed.engine.destinations.sftp.session import Session
from etl_feed.engine.ledger import deliveries
from etl_feed.engine.parcel.files import NewFile
from etl_feed.engine.run import pipeline
from etl_feed.engine.run.runlog import RunLog

STEPS = ("preflight", "window", "generate", "wait_done", "scan_log", "zip", "deliver", "report")
BOUNDARIES = ("begin", "end")
OPERATIONS = ("source", "ledger", "sftp", "disk")
_SENDING = ("not created", "half written", "written", "about to be renamed", "renamed")
STAGES = (
    *(f"{what} {stage}" for what in ("file", "manifest") for stage in _SENDING),
    "watermark not moved",
    "watermark not committed",
)


class Point(NamedTuple):
    step: str
    name: str  # a boundary, a stage of delivery, or the kind of operation that comes next


class Reporter:
    def __init__(self, step, ask):
        self._step, self._ask = step, ask
        self._sending = None

    def reach(self, name):
        self._ask(Point(self._step, name))

    def install(self):
        recorded_step = pipeline.recorded_step

        @contextmanager
        def step(session, name, *arguments):
            with self._in_step(name), recorded_step(session, name, *arguments):
                yield

        pipeline.recorded_step = step
        _surround(pipeline, "report", lambda *_: self._in_step("report"))
        _surround(Database, "_call", lambda db, *_: self._operation("source" if "source" in db.label else "ledger"))
        _surround(Session, "start", lambda *_: self._operation("sftp"))
        for owner, method in (NewFile, "write"), (NewFile, "keep_as"), (RunLog, "info"), (RunLog, "sync"):
            _surround(owner, method, lambda *_: self._operation("disk"))
        _surround(SftpFolder, "upload", self._upload)
        _surround(SftpFolder, "rename", lambda *_: self._between("about to be renamed", "renamed", self._sending))
        _surround(deliveries, "complete", lambda *_: self._between("not moved", "not committed", "watermark"))
        self._halve_writes()
        self._install_for_buckets()

    def _install_for_buckets(self):
        """There, an upload that has begun is half written, and finishing it stands for the rename."""

        @contextmanager
        def create(publisher, name, *_):
            self._sending = "manifest" if name == publisher.delivery.manifest_name else "file"
            self.reach(f"{self._sending} not created")
            yield

        _surround(Requests, "start", lambda *_: self._operation("sftp"))
        _surround(publishing.Publisher, "_create", create)
        _surround(publishing, "add_blocks", lambda *_: self._between("half written", "written", self._sending))
        _surround(S3Upload, "finish", lambda *_: self._between("about to be renamed", "renamed", self._sending))

    @contextmanager
    def _in_step(self, name):
        self._step = name
        self.reach("begin")
        yield
        self.reach("end")

    @contextmanager
    def _operation(self, kind):
        if threading.current_thread() is threading.main_thread():  # not the heartbeat
            self.reach(kind)
        yield

    def _upload(self, folder, content, *_):
        self._sending = "manifest" if isinstance(content, bytes) else "file"
        return self._between("not created", "written", self._sending)

    @contextmanager
    def _between(self, before, after, what):
        self.reach(f"{what} {before}")
        yield
        self.reach(f"{what} {after}")

    def _halve_writes(self):
        """These files fit one SFTP request, so none would ever be seen half written."""
        write = SFTPClientFile.write

        async def in_halves(file, data, offset):
            half = len(data) // 2
            await write(file, data[:half], offset)
            self.reach(f"{self._sending} half written")
            return half + await write(file, data[half:], offset + half)

        SFTPClientFile.write = in_halves


def _surround(owner, name, context):
    original = getattr(owner, name)

    def surrounded(*arguments, **keywords):
        with context(*arguments):
            return original(*arguments, **keywords)

    setattr(owner, name, surrounded)
