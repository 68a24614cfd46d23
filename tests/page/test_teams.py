"""Multi-team Airflow, where one connection id means another ledger for each team."""

import json

import httpx
import pytest

from sandbox.processes import is_listening

pytestmark = pytest.mark.heavy

DAG_FILE = """
from pathlib import Path

from etl_feed import feed_dag

airflow_dag = feed_dag(Path(__file__).with_name("feed.yaml"))
"""


def test_the_page_reads_each_teams_own_ledger(rig, database, new_airflow):
    rig.source.execute("CREATE TABLE expense (id int PRIMARY KEY); INSERT INTO expense VALUES (1)")
    bundles, env = [], {"AIRFLOW__CORE__MULTI_TEAM": "true"}
    for team in "north", "south":
        ledger = database().airflow_connection()
        rig.connect("ledger", ledger)
        env[f"AIRFLOW_CONN__{team.upper()}___TEAM_LEDGER"] = ledger
        rig.configure("expense", name=f"{team}_feed")
        rig.run()
        folder = rig.folder / team
        folder.mkdir()
        (folder / "feed.yaml").write_text(json.dumps({**rig.settings, "ledger_conn_id": "team_ledger"}))
        (folder / "feed.py").write_text(DAG_FILE)
        kind = "airflow.dag_processing.bundles.local.LocalDagBundle"
        bundles.append({"name": team, "classpath": kind, "kwargs": {"path": str(folder)}, "team_name": team})
    airflow = new_airflow(rig.folder / "north", env=env)
    for team in "north", "south":
        airflow.cli("teams", "create", team)
    airflow.env["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"] = json.dumps(bundles)
    (airflow.home / "passwords.json").write_text(json.dumps({"admin": airflow.password}))
    try:
        server = airflow.spawn("api-server", "api-server")
        airflow.cli("dags", "reserialize")
        server.wait_until_ready(lambda: is_listening(airflow.port))
        with httpx.Client(base_url=airflow.url, timeout=120, trust_env=False) as browser:
            login = browser.post("/auth/token", json={"username": "admin", "password": airflow.password})
            browser.cookies["_token"] = login.raise_for_status().json()["access_token"]
            assert "team_ledger" not in browser.get("/etl-feed/").raise_for_status().text
            for manifest in rig.manifests():
                page = browser.get("/etl-feed/run", params={"feed": manifest["feed"], "tenant": "acme", "id": 1})
                assert manifest["files"][0]["sha256"] in page.raise_for_status().text
            assert len(rig.manifests()) == 2
    finally:
        airflow.stop()
