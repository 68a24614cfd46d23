"""The servers and disks of one tenant. It shares none with the other, so that a fault hits only the run it is for."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from sandbox.disk import SmallDisk
from sandbox.proxy import Proxy
from sandbox.sftp import Sshd

_DISK_SIZE = 16 << 20


@dataclass(frozen=True)
class Site:
    sshd: Sshd
    export_disk: SmallDisk
    server_disk: SmallDisk
    proxies: dict[str, Proxy]  # by the fault that cuts it


@contextmanager
def open_site(postgres):
    with ExitStack() as stack:
        # Quiet, since without root a full disk is a limit on file size, which sshd's own log would meet.
        sshd = stack.enter_context(Sshd(settings={"LogLevel": "QUIET"}))
        ports = {"source cut": postgres.port, "ledger cut": postgres.port, "server cut": sshd.port}
        yield Site(
            sshd,
            stack.enter_context(SmallDisk(_DISK_SIZE)),
            stack.enter_context(SmallDisk(_DISK_SIZE, parent=sshd.root)),
            {kind: stack.enter_context(Proxy(port)) for kind, port in ports.items()},
        )
