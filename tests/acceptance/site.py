"""One running Airflow, and a feed for each scenario. All feeds send the table `event`."""

import json
import os
import signal
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from sandbox import folders
from sandbox.sftp import generate_key

ALERTS = "acceptance@sender.example"
DAYS = [datetime(2020, 1, day, tzinfo=UTC) for day in range(1, 12)]

# Day N of January 2020 has N rows of tenant 1. `gate(feed)` blocks while a test keeps that feed's gate shut.
SOURCE = """
    CREATE TABLE event (id serial PRIMARY KEY, tenant_id int NOT NULL, at timestamptz NOT NULL);
    INSERT INTO event (tenant_id, at)
    SELECT 1, make_timestamptz(2020, 1, day, 12, 0, 0, 'UTC') FROM generate_series(1, 10) day, generate_series(1, day);
    INSERT INTO event (tenant_id, at) VALUES (2, now()), (3, now());
    CREATE FUNCTION gate(feed text) RETURNS boolean LANGUAGE sql
    AS 'SELECT pg_advisory_xact_lock_shared(hashtext(feed), 0); SELECT true';
"""

# It notes each start, and ends when the test lets it.
JOB = (
    'echo started >> "$NAME.starts"; until [ -e "$NAME.go" ]; do sleep 0.1; done; echo x > "${ETL_OUTPUT_FILE:-$NAME}"'
)

DAG_FILE = """
import json
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, task

from etl_feed import CommandJob, delivery_asset, feed_dags
from etl_feed.operators import EtlFeedOperator, EtlJobOperator, EtlRollUpOperator, EtlWindowOperator
from etl_feed.sensors import EtlDoneSensor

HERE = Path(__file__).parent
feed_dags(HERE / "feeds")


@task
def manifests(tenant=None, triggering_asset_events=None):
    return [event.extra for event in triggering_asset_events[delivery_asset("three", tenant)]]


with DAG("after_acme", schedule=delivery_asset("three", "acme")):
    manifests("acme")

with DAG("after_any", schedule=delivery_asset("three")):
    manifests()

with DAG("consumer", schedule=None, default_args={"poke_interval": 2}):
    feed = {"feed": HERE / "feeds" / "external.yaml", "tenant": "acme"}
    EtlDoneSensor(task_id="poke", **feed)
    EtlDoneSensor(task_id="reschedule", mode="reschedule", **feed, poke_interval=8)
    an_hour_ago = "{{ dag_run.run_after - macros.timedelta(hours=1) }}"
    EtlDoneSensor(task_id="deferred", deferrable=True, since=an_hour_ago, **feed)

with DAG("holder", schedule=None):  # takes the claim, and then waits for ever
    feed = {"feed": HERE / "feeds" / "held.yaml", "tenant": "acme"}
    EtlWindowOperator(**feed) >> EtlDoneSensor(deferrable=True, **feed)

with DAG("own_mapping", schedule=None):
    feed = HERE / "feeds" / "queried.yaml"
    chosen = task(lambda: ["globex"], task_id="choose")()
    EtlFeedOperator.partial(feed=feed).expand(tenant=chosen) >> EtlRollUpOperator(feed=feed)

with DAG("lone_job", schedule=None):
    job = CommandJob(**json.loads((HERE / "lone_job.json").read_text()))
    EtlJobOperator(task_id="job", job=job, ledger_conn_id="ledger", retries=1, retry_delay=timedelta(0))
"""


class Site:
    def __init__(self, postgres, sshd, smtp, new_airflow):
        self.sshd, self.smtp = sshd, smtp
        self.source, self.ledger = postgres.create_database(), postgres.create_database()
        self.source.execute(SOURCE)
        self.folder = folders.scratch("acceptance")
        self.dags, self.inboxes = self.folder / "dags", {}
        (self.dags / "feeds").mkdir(parents=True)
        self._write_dags()
        connections = {
            "source": self.source.airflow_connection(),
            "ledger": self.ledger.airflow_connection(),
            "smtp_default": smtp.airflow_connection(),
            "sftp": sshd.airflow_connection(),
            "wrong_key": sshd.airflow_connection(host_key=generate_key(self.folder / "other_key")),
        }
        self.airflow = new_airflow(self.dags, connections=connections, env={"HOME": str(self.folder)})

    def _write_dags(self):
        tenants = [
            {"id": "acme"},
            {"id": "globex", "value": 2},
            {"id": "initech", "value": 3, "sftp_conn_id": "wrong_key"},
        ]
        daily = {"schedule": "@daily", "layout": "compact"}
        self._feed("three", tenants=tenants, alert_email=ALERTS)
        self._feed("days", **daily)
        self._gated_feed("crowd_compact", **daily)
        self._gated_feed("crowd_steps", schedule="@daily")
        self._gated_feed("stopped", retries=0)
        self._feed("cleared")
        self._queried_feed()
        self._feed("held", layout="compact")
        self._feed("external", job=self._job("external"))
        self._feed("killed", job=self._job("killed"), layout="compact")
        (self.dags / "feeds" / "typo.yaml").write_text("name: typo\nincrementl: true\n")
        (self.dags / "lone_job.json").write_text(json.dumps(self._job("lone_job")))
        (self.dags / "all_dags.py").write_text(DAG_FILE)

    def _queried_feed(self):
        self._feed("queried", tenants=(), tenants_from={"query": "SELECT * FROM customer ORDER BY value"})
        self.source.execute("CREATE TABLE customer (id text, value int, remote_dir text, email text)")
        for value, (tenant, email) in enumerate({"acme": "nobody", "globex": None}.items(), start=1):
            self.inboxes["queried", tenant] = inbox = self.sshd.new_folder()
            self.source.execute("INSERT INTO customer VALUES (%s, %s, %s, %s)", [tenant, value, str(inbox), email])

    def _job(self, name):
        return {"command": JOB, "env": {"NAME": str(self.folder / name)}}

    def _gated_feed(self, name, **settings):
        self._feed(name, tables=[{"name": "event", "cursor": "at", "where": f"gate('{name}')"}], **settings)

    def _feed(self, name, tenants=({"id": "acme"},), **settings):
        (self.folder / name).with_suffix(".exports").mkdir()
        self.inboxes |= {(name, tenant["id"]): self.sshd.new_folder() for tenant in tenants}
        feed = {
            "name": name,
            "source_conn_id": "source",
            "ledger_conn_id": "ledger",
            "sftp_conn_id": "sftp",
            "export_location": str(self.folder / f"{name}.exports"),
            "incremental": True,
            "retries": 1,
            "retry_delay": "0 s",
            "tenants": [{"value": 1, "remote_dir": str(self.inboxes[name, each["id"]]), **each} for each in tenants],
        }
        if "job" not in settings:
            feed |= {"db_type": "postgres", "tenant_column": "tenant_id", "tables": [{"name": "event", "cursor": "at"}]}
        (self.dags / "feeds" / f"{name}.yaml").write_text(json.dumps(feed | settings))

    def manifests(self, feed, tenant="acme"):
        found = [json.loads(path.read_text()) for path in self.inboxes[feed, tenant].glob("*.manifest.json")]
        return sorted(found, key=lambda manifest: manifest["sequence"])

    def deliveries(self, feed, tenant="acme"):
        """The kind of each delivery's window, and its number of rows."""
        return [(each["window"]["kind"], each["tables"][0]["rows"]) for each in self.manifests(feed, tenant)]

    def watermarks(self, feed):
        active = """SELECT tenant, startdate FROM etl_feed.alex_xmdbtool_etl
                    WHERE feed = %s AND script_type = 'INCREMENTAL' AND isactive = 1"""
        return dict(self.ledger.query(active, [feed]))

    def statuses(self, feed):
        runs = "SELECT status, message FROM etl_feed.etl_job_status WHERE feed = %s ORDER BY run_id"
        return self.ledger.query(runs, [feed])

    @contextmanager
    def gate_shut(self, feed):
        with closing(self.source.connect(autocommit=True)) as holder:
            holder.cursor().execute("SELECT pg_advisory_lock(hashtext(%s), 0)", [feed])
            yield

    def queries_at_gate(self, feed):
        waiting = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = hashtext(%s)::oid AND NOT granted"
        return self.source.query(waiting, [feed])

    def job_starts(self, name):
        starts = self.folder / f"{name}.starts"
        return len(starts.read_text().splitlines()) if starts.exists() else 0

    def let_job_end(self, name):
        (self.folder / f"{name}.go").touch()

    def tasks(self, dag_id, columns, condition="true"):
        """Of all the DAG's runs."""
        query = f"SELECT {columns} FROM task_instance WHERE dag_id = %s AND {condition} ORDER BY run_id, task_id"
        return self.airflow.metadata.query(query, [dag_id])

    def wait_for_task(self, dag_id, condition, count=1):
        self.airflow.wait_until(
            lambda: len(self.tasks(dag_id, "id", condition)) >= count, dag_id, f"to have {condition}"
        )

    def kill_running_task(self, dag_id):
        [(pid,)] = self.tasks(dag_id, "pid", "state = 'running'")
        os.kill(pid, signal.SIGKILL)

    def wait_for_runs(self, dag_id, count):
        """The states in which they end."""
        self.airflow.wait_until(lambda: len(self.airflow.runs(dag_id)) >= count, dag_id, f"to have {count} runs")
        return [self.airflow.wait_for_run(dag_id, run_id) for run_id in self.airflow.runs(dag_id)]

    def backfill(self, dag_id, first, last, **options):
        dates = {"from_date": first.isoformat(), "to_date": last.isoformat()}
        self.airflow.api("POST", "/backfills", json={"dag_id": dag_id, **dates, **options})

    def clear(self, dag_id, run_id, task_id):
        """As the UI does, with all tasks downstream. Returns the state in which the DAG run ends."""
        chosen = {"dag_run_id": run_id, "task_ids": [task_id], "include_downstream": True, "only_failed": False}
        [(tries,)] = self.tasks(dag_id, "try_number", f"task_id = '{task_id}'")
        self.airflow.api("POST", f"/dags/{dag_id}/clearTaskInstances", json={**chosen, "dry_run": False})
        self.wait_for_task(dag_id, f"task_id = '{task_id}' AND try_number > {tries}")
        return self.airflow.wait_for_run(dag_id, run_id)

    def events(self, feed):
        """The tenant and sequence of each asset event."""
        query = "SELECT extra::jsonb FROM asset_event WHERE source_dag_id = %s ORDER BY id"
        return [(extra["tenant"], extra["sequence"]) for (extra,) in self.airflow.metadata.query(query, [feed])]

    def results(self, dag_id):
        query = "SELECT value FROM xcom WHERE dag_id = %s AND key = 'return_value' ORDER BY timestamp"
        return [value for (value,) in self.airflow.metadata.query(query, [dag_id])]
