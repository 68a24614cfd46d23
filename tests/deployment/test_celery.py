"""Feeds on CeleryExecutor, with Redis and two workers."""

import json
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from sandbox import folders
from sandbox.celery import Celery
from sandbox.processes import LOOPBACK
from sandbox.proxy import Proxy
from tests.operators.mapping import Customers
from tests.support import Rig

pytestmark = pytest.mark.heavy

WORKERS = ("left", "right")
OWN_FOLDER = "/proc/self/cwd/exports"  # one path, and another folder on each worker

SOURCE = """
    CREATE TABLE expense (id int PRIMARY KEY, tenant_id int NOT NULL, note text);
    INSERT INTO expense SELECT n, 1 + n % 2, md5(n::text) FROM generate_series(1, 20000) n;
"""
CHANGES = """
    UPDATE expense SET note = 'changed' WHERE id <= 10;
    DELETE FROM expense WHERE id BETWEEN 11 AND 20;
"""

# Left to chance, one worker might get all of a tenant's tasks. So queues say where each one runs.
DAG_FILE = """
from itertools import cycle
from pathlib import Path

from airflow.sdk import DAG

from etl_feed import feed_dag

HERE = Path(__file__).parent
compact = feed_dag(HERE / "compact.yaml")
queried = feed_dag(HERE / "queried.yaml")

shared = feed_dag(HERE / "shared.yaml")
for task, queue in zip(shared.tasks, cycle(["left", "right"])):
    task.queue = queue

# Each tenant is named after the step at which it moves to the other worker.
unshared = feed_dag(HERE / "unshared.yaml")
for tenant, group in unshared.task_group.children.items():
    if tenant != "roll_up":
        queue = "left"
        for task in group:
            task.queue = queue = "right" if task.task_id == f"{tenant}.{tenant}" else queue
"""
MOVES = ("generate", "scan_log", "deliver")
CUSTOMERS = [f"customer_{number}" for number in range(1, 19)]


class Cluster:
    """Four feeds, each with a `Rig` of its own. The SFTP server of `compact` lies behind `proxy`."""

    def __init__(self, postgres, sshd, new_airflow, proxy, monkeypatch):
        self.proxy, self.rigs, self.environment = proxy, {}, {}
        self.dags = folders.scratch("dags")
        (self.dags / "feeds.py").write_text(DAG_FILE)
        for name in ("shared", "compact", "unshared", "queried"):
            self.rigs[name] = Rig(postgres.create_database, sshd, folders.scratch(name), monkeypatch)
        moving = [
            {"id": step, "value": 1, "sftp_conn_id": "sftp", "remote_dir": str(sshd.new_folder())} for step in MOVES
        ]
        for twin in moving[1:]:
            twin["same_customer_as"] = moving[0]["id"]
        self._declare("shared", sshd.airflow_connection(), retries=0)
        self._declare("compact", sshd.airflow_connection(port=proxy.port), layout="compact", export_location=OWN_FOLDER)
        self._declare("unshared", sshd.airflow_connection(), export_location=OWN_FOLDER, tenants=moving)
        self._declare_queried(sshd)
        self.airflow = new_airflow(self.dags, connections=self.environment)
        self.celery = Celery(self.airflow)
        self.disks = {worker: folders.scratch(worker) for worker in WORKERS}
        for disk in self.disks.values():
            (disk / "exports").mkdir()

    def _declare(self, name, sftp, **settings):
        rig = self.rigs[name]
        rig.source.execute(SOURCE)
        connections = {f"{name}_source": rig.source, f"{name}_ledger": rig.ledger}
        self.environment |= {conn_id: database.airflow_connection() for conn_id, database in connections.items()}
        self.environment[f"{name}_sftp"] = sftp
        rig.configure({"name": "expense", "deletes": "mirror"}, name=name, tenant_column="tenant_id", zip=True)
        rig.configure(source_conn_id=f"{name}_source", ledger_conn_id=f"{name}_ledger", retry_delay="0 s", **settings)
        for tenant in rig.settings["tenants"]:
            tenant["sftp_conn_id"] = f"{name}_sftp"
        (self.dags / f"{name}.yaml").write_text(json.dumps(rig.settings))

    def _declare_queried(self, sshd):
        """An export waits for as long as a test holds the advisory lock of its tenant's value."""
        rig = self.rigs["queried"]
        self.customers = Customers(rig, *CUSTOMERS, name="queried", shards=2, export_location=OWN_FOLDER)
        rig.source.execute(
            """CREATE FUNCTION gate(tenant int) RETURNS boolean LANGUAGE sql
               AS 'SELECT pg_advisory_xact_lock_shared(tenant); SELECT true'"""
        )
        rig.configure({"name": "item", "where": "gate(:tenant)"}, retry_delay="0 s")
        servers = {"source": rig.source, "ledger": rig.ledger, "sftp": sshd}
        self.environment |= {f"queried_{kind}": server.airflow_connection() for kind, server in servers.items()}
        rig.configure(**{f"{kind}_conn_id": f"queried_{kind}" for kind in servers})
        (self.dags / "queried.yaml").write_text(json.dumps(rig.settings))

    def start_worker(self, name):
        self.celery.start_worker(name, self.disks[name])

    def run(self, dag_id):
        return self.airflow.wait_for_run(dag_id, self.airflow.trigger(dag_id))

    def tasks(self, dag_id, columns, condition):
        query = f"SELECT {columns} FROM task_instance WHERE dag_id = %s AND {condition} ORDER BY start_date"
        return self.airflow.metadata.query(query, [dag_id])

    def exports_on(self, worker):
        return {path.name for path in (self.disks[worker] / "exports").glob("acme/etl/*.zip")}


@pytest.fixture(scope="module")
def cluster(postgres, sshd, new_airflow):
    with Proxy(sshd.port) as proxy, pytest.MonkeyPatch.context() as monkeypatch:
        made = Cluster(postgres, sshd, new_airflow, proxy, monkeypatch)
        with made.celery, made.airflow:
            for worker in WORKERS:
                made.start_worker(worker)
            yield made


def test_steps_pass_from_worker_to_worker_through_a_shared_folder(cluster):
    assert cluster.run("shared") == "success"

    assert [queue for (queue,) in cluster.tasks("shared", "queue", "task_id <> 'roll_up'")] == [*WORKERS] * 4
    cluster.rigs["shared"].assert_equal("expense", where="tenant_id = 1")


def test_steps_without_a_shared_folder_fail_at_once_and_say_so(cluster):
    rig = cluster.rigs["unshared"]
    assert cluster.run("unshared") == "failed"

    runs = rig.ledger.query("SELECT tenant, status, message FROM etl_feed.etl_job_status WHERE tenant <> 'generate'")
    assert sorted(run[:2] for run in runs) == [("deliver", "ERROR"), ("scan_log", "ERROR")]
    for *_, message in runs:
        assert "export_location must be a folder that all workers share; without one, set `layout: compact`" in message
    assert cluster.tasks("unshared", "task_id", "try_number > 1") == []
    # A tenant whose file happens to stay on one worker is served.
    inboxes = {tenant["id"]: list(Path(tenant["remote_dir"]).iterdir()) for tenant in rig.settings["tenants"]}
    assert {tenant: len(files) for tenant, files in inboxes.items()} == {"generate": 2, "scan_log": 0, "deliver": 0}
    assert [tenant for tenant in MOVES if rig.watermark(tenant)] == ["generate"]


def test_compact_needs_no_shared_folder_and_survives_a_worker_killed_mid_upload(cluster):
    airflow, rig = cluster.airflow, cluster.rigs["compact"]
    cluster.proxy.stall_after(100_000)
    run_id = airflow.trigger("compact")
    airflow.wait_until(cluster.proxy.tripped.is_set, "compact", "to reach its upload")
    [(pid,)] = cluster.tasks("compact", "pid", "state = 'running'")
    victim = cluster.celery.worker_of(pid)
    [survivor] = set(WORKERS) - {victim}
    [half_sent] = rig.on_server()
    assert half_sent.endswith(".part")

    cluster.celery.kill_worker(victim)
    cluster.proxy.cut()
    cluster.proxy.resume()
    assert airflow.wait_for_run("compact", run_id) == "success"

    assert cluster.tasks("compact", "try_number", "task_id = 'acme'") == [(2,)]
    assert len(cluster.exports_on(victim)) == 1
    [delivered] = cluster.exports_on(survivor)
    assert rig.on_server() == [delivered, f"{delivered}.manifest.json"]
    rig.assert_equal("expense", where="tenant_id = 1")

    # The other worker has never seen that file, and knows from the ledger alone what the tenant holds.
    rig.source.execute(CHANGES)
    cluster.celery.kill_worker(survivor)
    cluster.start_worker(victim)
    assert cluster.run("compact") == "success"
    cluster.start_worker(survivor)

    assert rig.counts(-1) == {"expense": (5, 5, 0)}
    assert rig.manifests()[-1]["files"][0]["name"] in cluster.exports_on(victim) - cluster.exports_on(survivor)
    rig.assert_equal("expense", where="tenant_id = 1")


def test_a_shard_goes_on_after_its_worker_is_killed_and_a_customer_who_signs_up_gets_a_file(cluster, database):
    airflow, customers, source = cluster.airflow, cluster.customers, cluster.rigs["queried"].source
    first_shard = CUSTOMERS[::2]
    with closing(source.connect(autocommit=True)) as gate:
        gate.cursor().execute("SELECT pg_advisory_lock(9)")
        run_id = airflow.trigger("queried")

        def only_the_first_shard_is_left():
            is_at_gate = source.query("SELECT FROM pg_stat_activity WHERE wait_event = 'advisory'")
            return is_at_gate and cluster.tasks("queried", "map_index", "map_index = 1 AND state = 'success'")

        airflow.wait_until(only_the_first_shard_is_left, "queried", "to reach the middle of a shard")
        assert [customers.files()[slug] for slug in first_shard] == [1] * 4 + [0] * 5
        [(pid,)] = cluster.tasks("queried", "pid", "state = 'running'")
        victim = cluster.celery.worker_of(pid)
        cluster.celery.kill_worker(victim)
    assert airflow.wait_for_run("queried", run_id) == "success"

    assert cluster.tasks("queried", "rendered_map_index, try_number", "map_index = 0") == [("customer_1 and 8 more", 2)]
    assert customers.files() == dict.fromkeys(CUSTOMERS, 1)
    events = airflow.metadata.query("SELECT extra::jsonb ->> 'tenant' FROM asset_event WHERE source_dag_id = 'queried'")
    assert sorted(tenant for (tenant,) in events) == sorted(CUSTOMERS)

    cluster.start_worker(victim)
    customers.sign_up("newcomer")
    source.execute("UPDATE item SET at = now() WHERE tenant_id = 9")
    assert cluster.run("queried") == "success"
    assert customers.files() == {**dict.fromkeys(CUSTOMERS, 2), "newcomer": 1}
    for slug in ("customer_1", "customer_9", "newcomer"):
        customers.assert_equal(slug, database())


def test_the_cluster_listens_on_loopback_only(cluster):
    ours = {process.pid for process in psutil.Process().children(recursive=True)}
    listening = [each.laddr for each in psutil.net_connections() if each.pid in ours and each.status == "LISTEN"]
    assert {cluster.airflow.port, cluster.celery.port} <= {address.port for address in listening}
    assert {address.ip for address in listening} == {LOOPBACK}
