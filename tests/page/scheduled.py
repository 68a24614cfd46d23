"""Small feeds under a real scheduler, for tests that press Airflow's buttons and ours."""

import json
import uuid
from contextlib import closing, contextmanager

TENANTS = ("acme", "globex")
DAGS = """
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, CronDataIntervalTimetable, task
from pendulum import datetime

from etl_feed import feed_dag
from etl_feed.engine.feed import load_feed

# With an end date in the past, the schedule starts no run of its own.
feed_dag(Path(__file__).parent / "daily.yaml", end_date=datetime(2021, 1, 1), is_paused_upon_creation=False)
feed_dag(Path(__file__).parent / "manual.yaml", is_paused_upon_creation=False)
feed_dag(Path(__file__).parent / "stepped.yaml", is_paused_upon_creation=False)
feed_dag(Path(__file__).parent / "mapped.yaml", is_paused_upon_creation=False)
feed_dag(Path(__file__).parent / "hasty.yaml", dagrun_timeout=timedelta(seconds=2), is_paused_upon_creation=False)
feed_dag(load_feed(Path(__file__).parent / "in_python.yaml"), is_paused_upon_creation=False)

with DAG("not_ours", schedule=CronDataIntervalTimetable("@daily", timezone="UTC"), params={"tenants": "all"}):
    task(lambda: None, task_id="nothing")()
"""


class Site:
    def __init__(self, rig, smtp, new_airflow):
        self.rig, self.inboxes = rig, {tenant: rig.sshd.new_folder() for tenant in TENANTS}
        rig.source.execute(
            """CREATE TABLE note (id text PRIMARY KEY, owner text, at timestamptz DEFAULT '2020-01-01 12:00Z');
               INSERT INTO note VALUES ('row of acme', 'acme'), ('row of globex', 'globex')"""
        )
        self.smtp, self.alert_email = smtp, f"{uuid.uuid4().hex}@sender.example"
        rig.connect("smtp_default", smtp.airflow_connection())
        dags = rig.folder / "dags"
        dags.mkdir()
        (dags / "feeds.py").write_text(DAGS)
        rig.configure({"name": "note", "cursor": "at"}, tenant_column="owner", incremental=False, sftp_conn_id="sftp")
        rig.configure(alert_email=self.alert_email)
        tenants = [{"id": tenant, "remote_dir": str(inbox)} for tenant, inbox in self.inboxes.items()]
        feeds = {
            "manual": {},
            "daily": {"schedule": "@daily"},
            "stepped": {"layout": "steps", "tenants": tenants[:1]},
            "mapped": {"layout": "mapped", "tenants": tenants[:1]},
            "hasty": {"tenants": tenants[:1]},
            "in_python": {"incremental": True},
        }
        for name, more in feeds.items():
            (rig.exports / name).mkdir()
            own = {"name": name, "export_location": str(rig.exports / name), "layout": "compact", "retries": 0}
            (dags / f"{name}.yaml").write_text(json.dumps({**rig.settings, **own, "tenants": tenants, **more}))
        self.airflow = new_airflow(dags, env=rig.environment)

    def collect(self):
        """Takes all files off the server. Returns their bytes by tenant, for those that got any."""
        found = {}
        for tenant, inbox in self.inboxes.items():
            for path in inbox.iterdir():
                found[tenant] = found.get(tenant, b"") + path.read_bytes()
                path.unlink()
        return found

    def files(self, tenant="acme"):
        return {path.name: path.read_bytes() for path in self.inboxes[tenant].iterdir()}

    def alerts(self, feed):
        mails = self.smtp.messages_to(self.alert_email)
        return [mail.get_content() for mail in mails if mail["Subject"].startswith(f"{feed}:")]

    def states(self, feed):
        """In the ledger, the oldest first."""
        runs = "SELECT tenant || ' ' || status FROM etl_feed.etl_job_status WHERE feed = %s ORDER BY run_id"
        return [state for (state,) in self.rig.ledger.query(runs, [feed])]

    @contextmanager
    def inbox_away(self, tenant="acme"):
        away = self.inboxes[tenant].rename(self.inboxes[tenant].with_suffix(".away"))
        try:
            yield
        finally:
            away.rename(self.inboxes[tenant])

    @contextmanager
    def source_locked(self):
        """Gives a function that tells whether a run is waiting for the lock."""
        with closing(self.rig.source.connect()) as holder:
            holder.cursor().execute("LOCK note")
            yield lambda: self.rig.source.query("SELECT FROM pg_locks WHERE NOT granted")
