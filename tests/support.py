"""A feed on real servers, driven through the engine without Airflow's scheduler."""

import json
import zipfile
from datetime import timedelta
from pathlib import Path

from etl_feed.engine.commands.prune import prune
from etl_feed.engine.feed import Feed, parse_overrides
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.run.pipeline import Pipeline
from etl_feed.engine.run.work import Access

STEPS = ("preflight", "window", "generate", "wait_done", "scan_log", "zip", "deliver", "report")


class Rig:
    """A source, a ledger and one tenant `acme` (value 1) with a folder on an SFTP server.

    `settings` is the feed file, and `environment` holds its connections as AIRFLOW_CONN_* variables.
    """

    def __init__(self, database, sshd, folder, monkeypatch):
        self._database, self._monkeypatch = database, monkeypatch
        self.source, self.ledger = database(), database()
        self.sshd, self.inbox = sshd, sshd.new_folder()
        self.folder, self.exports = folder, folder / "exports"
        self.exports.mkdir()
        self.environment = {}
        self.connect("source", self.source.airflow_connection())
        self.connect("ledger", self.ledger.airflow_connection())
        self.connect("sftp", sshd.airflow_connection())
        self.settings = {
            "name": "expenses",
            "source_conn_id": "source",
            "ledger_conn_id": "ledger",
            "export_location": str(self.exports),
            "incremental": True,
            "db_type": "postgres",
            "tenants": [{"id": "acme", "value": 1, "sftp_conn_id": "sftp", "remote_dir": str(self.inbox)}],
        }
        self._receiver, self._loaded = None, 0

    def connect(self, conn_id, connection):
        self.environment[f"AIRFLOW_CONN_{conn_id.upper()}"] = connection
        self._monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", connection)

    def configure(self, *tables, **settings):
        """Change the feed. A table is its name, or its entry in a feed file."""
        if tables:
            self.settings["tables"] = [{"name": table} if isinstance(table, str) else table for table in tables]
        self.settings.update(settings)

    def feed_file(self):
        path = self.folder / "feed.yaml"
        path.write_text(json.dumps(self.settings, default=str, indent=1, ensure_ascii=False))
        return path

    def access(self, tenant="acme", **overrides):
        from etl_feed.hooks import AirflowConnections

        feed = Feed.model_validate(self.settings).for_tenant(tenant, parse_overrides(overrides))
        return Access(feed, AirflowConnections(), Cancellation())

    def pipeline(self, holder=None, tenant="acme", **overrides):
        access = self.access(tenant, **overrides)
        return Pipeline(access.feed, access.connections, holder or Holder(), access.cancellation)

    def run(self, holder=None, **overrides):
        """A run that must succeed. Returns the rows sent, by table."""
        outcome = self.pipeline(holder, **overrides).run()
        assert outcome.ok, outcome
        return {table.name: table.rows for table in outcome.tables}

    def fail(self, holder=None, **overrides):
        """A run that must fail, and leave the server and the watermark as they were. Returns its `Outcome`."""
        before = self.on_server(), self.watermark()
        outcome = self.pipeline(holder, **overrides).run()
        assert not outcome.ok, outcome
        assert (self.on_server(), self.watermark()) == before
        return outcome

    def tasks(self, dag_run_id, *steps, **holder):
        """Run steps as a DAG run's separate tasks would. Returns the last one's result."""
        for step in steps:
            pipeline = self.pipeline(Holder(dag_id="expenses", dag_run_id=dag_run_id, **holder))
            result = getattr(pipeline, step)() if step in ("preflight", "window", "report") else pipeline.step(step)
        return result

    def prune_all(self):
        return prune(self.access(), timedelta(0))

    def on_server(self):
        return sorted(path.name for path in self.inbox.iterdir())

    def manifests(self, inbox=None):
        found = [json.loads(path.read_text()) for path in (inbox or self.inbox).glob("*.manifest.json")]
        return sorted(found, key=lambda manifest: manifest["sequence"])

    def counts(self, index):
        """One manifest's rows, deleted and rejected, by table."""
        return {t["name"]: (t["rows"], t["deleted"], t["rejected"]) for t in self.manifests()[index]["tables"]}

    def delivered(self, inbox=None):
        """The delivered files in order. A script is unpacked and joined; of data files in parts, it is the first."""
        folder = inbox or self.inbox
        return [self._whole([folder / file["name"] for file in each["files"]]) for each in self.manifests(inbox)]

    def _whole(self, parts):
        if self.settings.get("format", "sql") != "sql":
            return parts[0]
        if len(parts) == 1:
            return self._unpacked(parts[0])
        joined = self.folder / f"{parts[0].name}.joined"
        joined.write_bytes(b"".join(self._unpacked(part).read_bytes() for part in parts))
        return joined

    def _unpacked(self, path):
        if path.suffix != ".zip":
            return path
        with zipfile.ZipFile(path) as archive:
            [member] = archive.namelist()
            return Path(archive.extract(member, self.folder / "unpacked"))

    @property
    def receiver(self):
        """The tenant's own Postgres."""
        self._receiver = self._receiver or self._database()
        return self._receiver

    def load(self):
        """Load with psql whatever has arrived since the last call."""
        for path in self.delivered()[self._loaded :]:
            self.receiver.psql("-f", path)
            self._loaded += 1

    def collect(self):
        """Load what has arrived, and take it off the server."""
        self.load()
        self.empty_inbox()

    def empty_inbox(self):
        for path in self.inbox.iterdir():
            path.unlink()
        self._loaded = 0

    def assert_equal(self, *tables, where="true"):
        self.load()
        for table in tables:
            query = f"SELECT to_jsonb(t)::text FROM {table} t WHERE {{}} ORDER BY 1"
            assert self.receiver.query(query.format("true")) == self.source.query(query.format(where))

    def received(self, query):
        """The first column of a query at the receiver, after loading."""
        self.load()
        return [row[0] for row in self.receiver.query(query)]

    def watermark(self, tenant="acme"):
        if not self.ledger.query("SELECT FROM pg_views WHERE viewname = 'alex_xmdbtool_etl'"):
            return None
        rows = self.ledger.query(
            """SELECT startdate FROM etl_feed.alex_xmdbtool_etl
               WHERE tenant = %s AND script_type = 'INCREMENTAL' AND isactive = 1""",
            [tenant],
        )
        return rows[0][0] if rows else None

    def statuses(self):
        """Of all runs, the oldest first."""
        return [row[0] for row in self.ledger.query("SELECT status FROM etl_feed.etl_job_status ORDER BY run_id")]

    def local_files(self, kind="etl", tenant="acme"):
        return sorted((self.exports / tenant / kind).iterdir())
