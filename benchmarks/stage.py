"""The servers and the tables that all contenders share."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from etl_feed.engine.ledger.schema import connect_ledger, migrate
from sandbox import folders, tools
from sandbox.postgres import Database, Postgres
from sandbox.processes import run
from sandbox.sftp import Sshd

HERE = Path(__file__).parent


class KeptPostgres(Postgres):
    """A cluster with Postgres's default settings, whose data outlives the benchmark."""

    def __init__(self, folder: Path) -> None:
        super().__init__(fsync=True)
        self.data = folders.give_to_server(folder) / "data"
        password = folder / "password"
        if not password.exists():
            password.write_text(secrets.token_hex(12))
        self.admin = replace(self.admin, password=password.read_text())

    def fresh_database(self, name: str) -> Database:
        self.drop_database(replace(self.admin, name=name))
        return self.create_database(name)


@dataclass
class Stage:
    rows: int
    kept: Path
    postgres: KeptPostgres
    sshd: Sshd
    ledger: Database
    work: Path  # emptied after each case, as is the inbox
    inbox: Path
    airflow_home: Path

    def source(self, rows: int, script: str = "bench") -> Database:
        """A database that the script has filled, on first use."""
        name = f"{script}_{rows}"
        if not self.postgres.admin.query("SELECT FROM pg_database WHERE datname = %s", [name]):
            print(f"Seeding {rows:,} rows of {script}.sql", file=sys.stderr)
            self.postgres.fresh_database("seeding").psql("-v", f"rows={rows}", "-f", HERE / f"{script}.sql")
            self.postgres.admin.execute(f"ALTER DATABASE seeding RENAME TO {name}")
            self.postgres.admin.execute("CHECKPOINT")
        return replace(self.postgres.admin, name=name)

    def peers_python(self) -> Path:
        requirements, venv = HERE / "peers" / "requirements.txt", self.kept / "peers"
        installed = venv / requirements.name
        if not installed.exists() or installed.read_text() != requirements.read_text():
            print("Installing the peers", file=sys.stderr)
            run([sys.executable, "-m", "venv", "--clear", venv])
            run([venv / "bin" / "pip", "install", "--requirement", requirements])
            shutil.copy(requirements, installed)
        return venv / "bin" / "python"

    def airflow_environment(self, source: Database, sftp_port: int | None = None) -> dict[str, str]:
        return {
            "AIRFLOW_HOME": str(self.airflow_home),
            "AIRFLOW_CONN_SOURCE": source.airflow_connection(),
            "AIRFLOW_CONN_LEDGER": self.ledger.airflow_connection(),
            "AIRFLOW_CONN_SFTP": self.sshd.airflow_connection(port=sftp_port),
        }

    def sftp_put(self, file: Path, port: int | None = None) -> list[object]:
        """OpenSSH's client, with the cipher that we choose too, which is faster than its default."""
        batch, known_hosts = self.work / "sftp_batch", self.work / "known_hosts"
        batch.write_text(f'put "{file}" "{self.inbox}"\n')
        known_hosts.write_text(f"* {self.sshd.host_key}\n")
        return [
            *(tools.program("openssh", "sftp"), "-S", tools.program("openssh", "ssh"), "-F", "none", "-b", batch),
            *("-i", self.sshd.key_file, "-o", "IdentitiesOnly=yes", "-o", f"UserKnownHostsFile={known_hosts}"),
            *("-c", "aes128-gcm@openssh.com", "-P", port or self.sshd.port, f"{self.sshd.user}@{self.sshd.host}"),
        ]

    def clear(self) -> None:
        """Leave no file, no ledger row and no pending write for the next case to pay for."""
        for folder in self.work, self.inbox:
            shutil.rmtree(folder)
            folder.mkdir()
        folders.give_to_server(self.inbox)
        self.ledger = self.postgres.fresh_database("ledger")
        with connect_ledger("the ledger", self.ledger.params) as ledger:
            migrate(ledger)
        self.flush()

    def flush(self) -> None:
        self.postgres.admin.execute("CHECKPOINT")
        os.sync()

    def ledger_bytes(self) -> int:
        """With indexes, and without the space that dead rows leave for new ones."""
        tables = "FROM pg_class WHERE relnamespace = 'etl_feed'::regnamespace AND relkind = 'r'"
        [(names,)] = self.ledger.query(f"SELECT string_agg(oid::regclass::text, ', ') {tables}")
        self.ledger.execute(f"VACUUM FULL {names}")
        return int(self.ledger.query(f"SELECT sum(pg_total_relation_size(oid)) {tables}")[0][0])


@contextmanager
def open_stage(rows: int, kept: Path) -> Iterator[Stage]:
    (kept / "postgres").mkdir(parents=True, exist_ok=True)
    with KeptPostgres(kept / "postgres") as postgres, Sshd() as sshd:
        ledger = postgres.fresh_database("ledger")
        work, airflow_home = folders.scratch("bench"), folders.scratch("airflow")
        yield Stage(rows, kept, postgres, sshd, ledger, work, sshd.new_folder(), airflow_home)
