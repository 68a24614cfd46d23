"""The servers and feeds of the benchmark with many tenants."""

import json
import secrets
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.completeness import count_rows, require
from benchmarks.measuring import Sample, measure
from sandbox import folders
from sandbox.postgres import Postgres
from sandbox.sftp import Sshd

ROWS = 50  # of each tenant in each table

_TABLE = """
    CREATE TABLE {name} (id bigint PRIMARY KEY, tenant_id int NOT NULL, amount numeric(12, 2), email text,
                         updated_at timestamptz NOT NULL DEFAULT now());
    INSERT INTO {name} SELECT n, n / {rows}, n / 100.0, n || '@example.com' FROM generate_series(0, {last}) n;
    CREATE INDEX ON {name} (tenant_id);
"""
DAG_FILE = "from etl_feed import feed_dag\n\nairflow_dag = feed_dag({feed!r})\n"


class Estate:
    """One source, one ledger and one SFTP host for all tenants."""

    def __init__(self, postgres: Postgres, sshd: Sshd, tenants: int, tables: int) -> None:
        self.postgres, self.sshd = postgres, sshd
        self.source, self.ledger = postgres.create_database("source"), postgres.create_database("ledger")
        self.tables = [f"table_{number}" for number in range(tables)]
        for name in self.tables:
            self.source.execute(_TABLE.format(name=name, rows=ROWS, last=tenants * ROWS - 1))
        self.source.execute("CREATE TABLE customer (feed text, id text, value int, remote_dir text, sftp_conn_id text)")
        self.source.execute("VACUUM ANALYZE")
        self.inboxes: dict[Path, list[Path]] = {}  # by feed file, of the tenants whose server answers
        self.airflow_home = folders.scratch("airflow")

    def new_feed(self, tenants: int, *, queried: bool = False, hung: int = 0, **settings: object) -> Path:
        """So many of the queried tenants, spread evenly, have the connection `hung`."""
        folder = folders.scratch("tenants")
        feed = {
            "name": f"bench_{secrets.token_hex(4)}",
            "source_conn_id": "source",
            "ledger_conn_id": "ledger",
            "sftp_conn_id": "sftp",
            "export_location": str(folder),
            "tenant_column": "tenant_id",
            "incremental": True,
            "zip": True,
            "tables": [{"name": name, "cursor": "updated_at"} for name in self.tables],
            "tenants": [
                {"id": f"tenant_{number}", "value": number, "remote_dir": str(self.sshd.new_folder())}
                for number in range(tenants)
            ],
            **settings,
        }
        listed: Any = feed["tenants"]
        silent = listed[:: tenants // hung][:hung] if hung else []
        if queried:
            rows = [{**each, "feed": feed["name"], "sftp_conn_id": "hung" * (each in silent)} for each in listed]
            fill = "INSERT INTO customer SELECT * FROM json_populate_recordset(NULL::customer, %s)"
            self.source.execute(fill, [json.dumps(rows)])
            query = f"SELECT id, value, remote_dir, sftp_conn_id FROM customer WHERE feed = '{feed['name']}' ORDER BY 2"
            feed |= {"tenants": [], "tenants_from": {"query": query}}
        path = folder / "feed.yaml"
        path.write_text(json.dumps(feed, indent=1))
        self.inboxes[path] = [Path(each["remote_dir"]) for each in listed if each not in silent]
        return path

    def environment(self, postgres_port: int | None = None, sftp_port: int | None = None) -> dict[str, str]:
        port = postgres_port or self.postgres.port
        return {
            "AIRFLOW_HOME": str(self.airflow_home),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": self.postgres.admin.at(port).uri.replace("://", "+psycopg2://", 1),
            "AIRFLOW_CONN_SOURCE": self.source.at(port).airflow_connection(),
            "AIRFLOW_CONN_LEDGER": self.ledger.at(port).airflow_connection(),
            "AIRFLOW_CONN_SFTP": self.sshd.airflow_connection(port=sftp_port),
        }

    def run(self, feed: Path, jobs: int, environment: Mapping[str, str] | None = None) -> Sample:
        command = [Path(sys.executable).with_name("airflow"), "etl-feed", "run", feed, "--jobs", jobs]
        sample = measure(command, feed.parent, {**self.environment(), **(environment or {})})
        self.check_deliveries(feed)
        return sample

    def check_deliveries(self, feed: Path) -> None:
        """The first file of each tenant has all its rows, and any later one has none."""
        for inbox in self.inboxes[feed]:
            rows = [count_rows(file) for file in sorted(inbox.glob("*.zip"))]
            require(f"Rows in the files in {inbox}", rows, [ROWS * len(self.tables), *[0] * (len(rows) - 1)])

    @contextmanager
    def peak_connections(self) -> Iterator[Counter[str]]:
        """The most at one time: to each database as Postgres lists them, and to `sftp` as the kernel does."""
        peaks: Counter[str] = Counter()
        ended = threading.Event()

        def watch() -> None:
            nonlocal peaks
            with closing(self.postgres.admin.connect(autocommit=True)) as connection, connection.cursor() as cursor:
                while not ended.wait(0.01):
                    cursor.execute("SELECT datname FROM pg_stat_activity WHERE backend_type = 'client backend'")
                    peaks |= Counter(name for (name,) in cursor) + Counter(sftp=_established_to(self.sshd.port))

        threading.Thread(target=watch).start()
        try:
            yield peaks
        finally:
            ended.set()


def _established_to(port: int) -> int:
    # psutil would also search every process for each socket's owner, which takes longer than a connection lasts.
    sockets = {tuple(line.split()[1:4]) for line in Path("/proc/net/tcp").read_text().splitlines()}
    return sum(remote.endswith(f":{port:04X}") and state == "01" for _, remote, state in sockets)
