"""A real PgBouncer in front of a cluster."""

import os
import signal
from typing import Literal

from sandbox import folders, packages
from sandbox.postgres import Database
from sandbox.processes import LOOPBACK, Daemon, Server, as_server_account, free_port, is_listening


class PgBouncer(Server):
    """Lets in the role of `database`. `database.at(pooler.port)` is any database of that cluster behind it.

    :param settings: of pgbouncer.ini, such as `default_pool_size`.
    """

    def __init__(self, database: Database, mode: Literal["session", "transaction"], **settings: object) -> None:
        self.port = free_port()
        folder = folders.give_to_server(folders.scratch("pgbouncer"))
        self.log = folder / "pgbouncer.log"
        users = folder / "users"
        users.write_text(f'"{database.user}" "{database.password}"\n')
        settings = {
            "listen_addr": LOOPBACK,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "md5",
            "auth_file": folders.give_to_server(users),
            "pool_mode": mode,
            **settings,
        }
        lines = ["[databases]", f"* = host={database.host} port={database.port}", "[pgbouncer]"]
        self._config = folder / "pgbouncer.ini"
        self._config.write_text("\n".join([*lines, *(f"{name} = {value}" for name, value in settings.items()), ""]))
        folders.give_to_server(self._config)
        self._daemon: Daemon | None = None

    def start(self) -> None:
        root = packages.debian("pgbouncer")
        env = {"LD_LIBRARY_PATH": os.pathsep.join(map(str, root.glob("usr/lib/*-linux-gnu")))}
        command = [root / "usr/sbin/pgbouncer", self._config]
        self._daemon = Daemon(command, self.log, stop_signal=signal.SIGKILL, env=env, **as_server_account())
        self._daemon.wait_until_ready(lambda: is_listening(self.port))

    def stop(self) -> None:
        if self._daemon:
            self._daemon.stop()
            self._daemon = None
