"""A throwaway Postgres cluster, and databases in it."""

import contextlib
import itertools
import json
import secrets
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import psycopg2
from psycopg2 import sql
from psycopg2.extensions import connection

from sandbox import folders, tools
from sandbox.processes import LOOPBACK, Daemon, Server, as_server_account, free_port, run, wait_until

SUPERUSER = "postgres"


@dataclass(frozen=True)
class Database:
    """One database, as one role sees it."""

    port: int
    name: str
    user: str
    password: str
    host: str = LOOPBACK

    @property
    def params(self) -> dict[str, Any]:
        """libpq keywords."""
        return {"host": self.host, "port": self.port, "dbname": self.name, "user": self.user, "password": self.password}

    @property
    def uri(self) -> str:
        user, password, name = (quote(part, safe="") for part in (self.user, self.password, self.name))
        return f"postgresql://{user}:{password}@{self.host}:{self.port}/{name}"

    def airflow_connection(self) -> str:
        """A value for an AIRFLOW_CONN_* variable."""
        address = {"host": self.host, "port": self.port, "schema": self.name}
        return json.dumps({"conn_type": "postgres", "login": self.user, "password": self.password, **address})

    def connect(self, *, autocommit: bool = False) -> connection:
        opened: connection = psycopg2.connect(**self.params)
        opened.autocommit = autocommit
        return opened

    def execute(self, statement: str | sql.Composable, args: Any = None) -> None:
        """Run and commit statements, on a connection of their own."""
        with contextlib.closing(self.connect(autocommit=True)) as opened, opened.cursor() as cursor:
            cursor.execute(statement, args)

    def query(self, statement: str | sql.Composable, args: Any = None) -> list[tuple[Any, ...]]:
        with contextlib.closing(self.connect(autocommit=True)) as opened, opened.cursor() as cursor:
            cursor.execute(statement, args)
            return cursor.fetchall()

    def psql(self, *args: str | Path, check: bool = True, **options: Any) -> subprocess.CompletedProcess[str]:
        """Run psql, stopping at the first error. A lone Path is a script to load; `options` go to subprocess.run."""
        if len(args) == 1 and isinstance(args[0], Path):
            args = ("--file", args[0])
        command = [tools.program("postgres", "psql"), "-X", "-q", "-v", "ON_ERROR_STOP=1", "-d", self.uri, *args]
        return run(command, check=check, **options)

    def as_new_role(self) -> Self:
        """This database as seen by a new role without rights, whose name is the result's `user`."""
        role = replace(self, user=f"role_{secrets.token_hex(4)}", password=secrets.token_hex(12))
        self.execute(sql.SQL("CREATE ROLE {} LOGIN PASSWORD %s").format(sql.Identifier(role.user)), [role.password])
        return role

    def at(self, port: int) -> Self:
        """This database behind another port: a proxy's or a standby's."""
        return replace(self, port=port)


class Postgres(Server):
    """A cluster on a free port. Every login needs a password, the superuser's too. `release` is in tools.toml."""

    def __init__(
        self, *, fsync: bool = False, settings: Mapping[str, object] | None = None, release: str = "postgres"
    ) -> None:
        self.release = release
        self.port = free_port()
        self.folder = folders.give_to_server(folders.scratch("postgres"))
        self.data = self.folder / "data"
        self.log = self.folder / "postgres.log"
        self.admin = Database(self.port, "postgres", SUPERUSER, secrets.token_hex(12))
        self._settings = {
            "listen_addresses": LOOPBACK,
            "unix_socket_directories": "",
            "fsync": fsync,
            "full_page_writes": fsync,
            "max_connections": 300,
            "max_prepared_transactions": 20,
            "timezone": "UTC",
            **(settings or {}),
        }
        self._numbers = itertools.count(1)
        self._daemon: Daemon | None = None

    def start(self) -> None:
        if not self.data.exists():
            self._initialise()
        options = [f"--{name}={value}" for name, value in {**self._settings, "port": self.port}.items()]
        command = [tools.program(self.release, "postgres"), "-D", self.data, *options]
        self._daemon = Daemon(command, self.log, stop_signal=signal.SIGQUIT, **as_server_account())
        self._daemon.wait_until_ready(self._accepts_logins)

    def stop(self, *, crash: bool = False) -> None:
        """Shut down at once; with `crash`, without a checkpoint."""
        if self._daemon:
            self._daemon.stop(signal.SIGQUIT if crash else signal.SIGINT)
            self._daemon = None

    def create_database(
        self, name: str | None = None, *, template: Database | None = None, encoding: str | None = None
    ) -> Database:
        name = name or f"db_{next(self._numbers)}"
        origin = sql.Identifier(template.name if template else "template0" if encoding else "template1")
        # Copying the files, which is all that Postgres 14 can do, takes half the time of logging each page.
        strategy = "" if self.release == "postgres-14" else " STRATEGY file_copy"
        create = sql.SQL("CREATE DATABASE {} TEMPLATE {} ENCODING {}" + strategy)
        self.admin.execute(
            create.format(sql.Identifier(name), origin, sql.Literal(encoding) if encoding else sql.DEFAULT)
        )
        return replace(self.admin, name=name)

    def drop_database(self, database: Database) -> None:
        """Drop a database, whatever sessions and prepared transactions it still has."""
        for (gid,) in self.admin.query("SELECT gid FROM pg_prepared_xacts WHERE database = %s", [database.name]):
            replace(self.admin, name=database.name).execute("ROLLBACK PREPARED %s", [gid])
        self.admin.execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(database.name)))

    def standby(self) -> "Postgres":
        """A streaming replica, not yet started. `database.at(standby.port)` is a database's copy there."""
        standby = Postgres(settings=self._settings, release=self.release)
        standby.admin = self.admin.at(standby.port)
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        backup = tools.program(self.release, "pg_basebackup")
        run([backup, "-d", self.admin.uri, "-D", standby.data, *options], **as_server_account())
        return standby

    def catch_up_with(self, primary: "Postgres") -> None:
        """Wait until this standby has replayed all that the primary has written."""
        [(position,)] = primary.admin.query("SELECT pg_current_wal_lsn()")
        replayed = "SELECT 1 WHERE pg_last_wal_replay_lsn() >= %s"
        wait_until(lambda: self.admin.query(replayed, [position]), "the standby to catch up")

    def promote(self) -> None:
        self.admin.execute("SELECT pg_promote()")

    def _initialise(self) -> None:
        password_file = self.folder / "password"
        password_file.write_text(self.admin.password)
        folders.give_to_server(password_file)
        # Tests open thousands of connections, and SCRAM's default 4,096 rounds of hashing would be most of their cost.
        auth = ["--auth=md5"] if self.release == "postgres-14" else ["--auth=scram-sha-256", "--set=scram_iterations=1"]
        login = [f"--username={SUPERUSER}", f"--pwfile={password_file}", *auth]
        options = ["--encoding=UTF8", "--no-locale", "--no-sync"]
        run([tools.program(self.release, "initdb"), "-D", self.data, *login, *options], **as_server_account())

    def _accepts_logins(self) -> bool:
        try:
            self.admin.connect().close()
        except psycopg2.OperationalError:
            return False
        return True
