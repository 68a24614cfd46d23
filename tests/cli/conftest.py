"""`airflow etl-feed`, mostly in this process through Airflow's own parser."""

import gc
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

from sandbox.processes import wait_until


@dataclass
class Ended:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def tenants(self):
        return {tenant["tenant"]: tenant for tenant in self.json["tenants"]}


@pytest.fixture(scope="session")
def parser():
    """Loaded outside any test's capture, since Airflow's log keeps the stream that it first finds."""
    from airflow.cli.cli_parser import get_parser

    return get_parser()


@pytest.fixture
def cli(parser, capfd):
    def call(*words, status=0):
        capfd.readouterr()
        try:
            args = parser.parse_args(["etl-feed", *map(str, words)])
            args.func(args)
            code = 0
        except SystemExit as stop:
            code = stop.code
        ended = Ended(code, *capfd.readouterr())
        assert ended.status == status, ended
        return ended

    yield call
    gc.unfreeze()


@pytest.fixture
def start(tmp_path):
    """Starts the command as a real process, with an Airflow home of its own."""
    started = []

    def popen(*words, env=None, **options):
        own = {**os.environ, "AIRFLOW_HOME": str(tmp_path / "airflow"), "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-m", "airflow", "etl-feed", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        started.append(subprocess.Popen(command, env=env or own, text=True, **pipes))
        return started[-1]

    yield popen
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def rig(rig, sshd):
    """With two tenants: acme has two rows and an SFTP server, globex one row and a local folder."""
    rig.source.execute(
        """CREATE TABLE item (id int PRIMARY KEY, tenant_id int, note text, updated_at timestamptz DEFAULT now());
           INSERT INTO item VALUES (1, 1, 'a', '2025-01-10'), (2, 1, 'b', '2025-02-10'), (3, 2, 'c', '2025-01-10')"""
    )
    rig.configure({"name": "item", "cursor": "updated_at"}, tenant_column="tenant_id")
    rig.settings["tenants"].append({"id": "globex", "value": 2, "local_only": True})
    return rig


@pytest.fixture
def init(cli, rig, tmp_path):
    def call(*flags, name="shop.yaml", status=0):
        where = ["--source-conn-id", "source", "--ledger-conn-id", "ledger", "--db-type", "postgres"]
        return cli("init", tmp_path / name, *where, "--export-location", rig.exports, *flags, status=status)

    return call


class Gate:
    """Holds acme's export inside its query, until it is opened."""

    def __init__(self, rig):
        self._source = rig.source
        rig.source.execute(
            """CREATE FUNCTION gate(tenant int) RETURNS boolean LANGUAGE sql
               AS 'SELECT pg_advisory_xact_lock_shared(tenant); SELECT true'"""
        )
        rig.settings["tables"][0]["where"] = "gate(:tenant)"
        self._holder = rig.source.connect(autocommit=True)
        self._holder.cursor().execute("SELECT pg_advisory_lock(1)")

    def is_reached(self):
        return self._source.query(
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
        )

    def wait(self):
        wait_until(self.is_reached, "the export to reach the gate")

    def open(self):
        self._holder.cursor().execute("SELECT pg_advisory_unlock_all()")

    def close(self):
        self._holder.close()


@pytest.fixture
def gate(rig):
    made = Gate(rig)
    yield made
    made.close()
