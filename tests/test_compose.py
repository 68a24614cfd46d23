"""As much of docker-compose.yaml as can be checked without a Docker engine."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import asyncssh
import psycopg2
import pytest
import yaml

from sandbox import tools
from sandbox.postgres import Postgres
from sandbox.processes import run

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def services():
    compose = tools.program("compose", "docker-compose")
    return json.loads(run([compose, "config", "--format", "json"], cwd=ROOT).stdout)["services"]


def test_ports_are_open_to_this_machine_only(services):
    assert {port.get("host_ip") for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


def test_workers_can_be_scaled_and_share_the_export_folder(services):
    worker = services["worker"]
    assert not {"ports", "container_name", "hostname"} & worker.keys()
    volumes = [mount["target"] for mount in worker["volumes"] if mount["type"] == "volume"]
    assert worker["environment"]["ETL_FEED_EXPORTS"] in volumes


def test_mounted_files_and_build_targets_exist(services):
    for service in services.values():
        for mount in service.get("volumes", []):
            assert mount["type"] == "volume" or Path(mount["source"]).exists()
        if build := service.get("build"):
            assert f" AS {build['target']}\n" in (ROOT / build["dockerfile"]).read_text()


def test_the_image_has_the_airflow_that_the_tests_use():
    pins = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().split())
    assert f"FROM apache/airflow:{pins['apache-airflow']} " in (ROOT / "docker/Dockerfile").read_text()


def test_every_connection_of_the_example_feed_points_to_a_service(services):
    feed = yaml.safe_load((ROOT / "dags/feeds/expenses.yaml").read_text())
    conn_ids = [value for key, value in feed.items() if key.endswith("_conn_id")]
    customers = re.findall(r"\(\d, '(\w+)', 'data@", (ROOT / "sandbox/demo/expenses.sql").read_text())
    conn_ids += [f"{slug}_sftp" for slug in customers]
    values = [services["worker"]["environment"][f"AIRFLOW_CONN_{conn_id.upper()}"] for conn_id in conn_ids]
    hosts = {json.loads(value)["host"] if value.startswith("{") else urlsplit(value).hostname for value in values}
    assert hosts == {"postgres", "sftp", "mail"} <= services.keys()


def test_the_init_scripts_give_the_connections_their_rights(services):
    scripts = sorted((m["target"], m["source"]) for m in services["postgres"]["volumes"] if m["type"] == "bind")
    with Postgres() as server:
        seeded = server.create_database(services["postgres"]["environment"]["POSTGRES_DB"])
        for _, script in scripts:
            seeded.psql(Path(script))

        def login(variable):
            url = urlsplit(services["worker"]["environment"][variable])
            return replace(seeded, name=url.path[1:], user=url.username, password=url.password)

        login("AIRFLOW_CONN_ETL_LEDGER").execute("CREATE SCHEMA etl_feed")
        login("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN").execute("CREATE TABLE dag ()")
        assert login("AIRFLOW_CONN_EXPENSES_DB").query("SELECT count(DISTINCT tenant_id) FROM expense") == [(3,)]
        with pytest.raises(psycopg2.errors.InsufficientPrivilege):
            login("AIRFLOW_CONN_EXPENSES_DB").execute("DELETE FROM expense")


def test_the_host_key_is_made_once_and_pinned(tmp_path):
    command = ["sh", ROOT / "docker/make-keys.sh", tmp_path, tmp_path, os.getuid()]
    env = {"PATH": f"{tools.prefix('openssh') / 'bin'}:{os.defpath}"}
    run(command, env=env)
    first_key = asyncssh.read_public_key(tmp_path / "host_key.pub")
    run(command, env=env)
    assert asyncssh.read_known_hosts(str(tmp_path / "known_hosts")).match("sftp", "", None)[0] == [first_key]
