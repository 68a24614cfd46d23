"""Doing a fault to a worker that waits at a point."""

import shutil
import time
from contextlib import suppress

import psutil

from sandbox.processes import as_server_account, run
from tests.chaos.points import OPERATIONS
from tests.chaos.worker import Ending


class Strike:
    """Ends with `clear_up`, which says whether the fault really hit the run."""

    def __init__(self, kind, worker, point, site, random):
        self.kind = "server cut" if kind == "server full" and worker.order.bucket else kind
        self.point = point
        self._worker, self._site, self._random = worker, site, random

    def land(self):
        """Returns the worker's `Ending` if it will report none."""
        worker, site, random = self._worker, self._site, self._random
        match self.kind:
            case "SIGKILL":
                self._let_operation_begin()
                worker.kill()
                return Ending("killed")
            case "SIGSTOP":
                self._let_operation_begin()
                worker.process.suspend()
                return Ending("frozen")
            case "source cut" | "ledger cut" | "server cut":
                # Some bytes on, so that a request may be done although its answer is lost.
                site.proxies[self.kind].cut_after(int(2 ** random.uniform(0, 11)))
            case "disk full":
                site.export_disk.fill(random.choice([0, 0, 4096]), writer=worker.process.pid)
            case "server full" if site.server_disk.is_mounted:
                site.server_disk.fill()
            case "server full":
                # As sshd's own account: root in a container may not limit another account's process.
                run(["prlimit", "--fsize=0", "--pid", self._sftp_process()], **as_server_account())
            case "folder lost":
                shutil.rmtree(worker.order.feed.export_location / worker.order.feed.tenant, ignore_errors=True)
        return None

    def clear_up(self, ending):
        if proxy := self._site.proxies.get(self.kind):
            proxy.resume()
            return proxy.tripped.is_set()
        if disk := {"disk full": self._site.export_disk, "server full": self._site.server_disk}.get(self.kind):
            with suppress(ProcessLookupError):  # a limit ends with its process
                disk.free()
            # Past a limit on file size, the kernel ends sshd's session.
            signs = ["space"] if disk.is_mounted else ["space", f"connection to {self._site.sshd.host}"]
            return any(sign in ending.message for sign in signs)
        return True

    def _let_operation_begin(self):
        """The worker is sure to be alive afterwards, since it stops again at its next point."""
        if self.point.name in OPERATIONS and self._random.random() < 0.5:
            self._worker.release()
            time.sleep(self._random.uniform(0, 0.001))

    def _sftp_process(self):
        """The newest of sshd's descendants serves the session that is about to write."""
        family = psutil.Process(self._site.sshd.daemon.pid).children(recursive=True)
        return max(family, key=lambda process: (process.create_time(), process.pid)).pid
