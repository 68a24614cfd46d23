"""Rights for single DAGs, under the real FAB auth manager."""

import html
import json
import re
import sys
import sysconfig
import venv

import httpx
import pytest

from sandbox.processes import is_listening, run

pytestmark = pytest.mark.heavy

DAGS = """
from pathlib import Path

from etl_feed import feed_dags

airflow_dags = feed_dags(Path(__file__).parent, is_paused_upon_creation=False)
"""
MAY_LOOK = [("can_read", "Website"), ("can_read", "DAG:expenses"), ("can_read", "DAG:travel")]
MAY_RUN_EXPENSES = [*MAY_LOOK, ("can_edit", "DAG:expenses"), ("can_create", "DAG Runs")]


@pytest.fixture
def python(tmp_path):
    """This environment with FAB on top. Installed in this one, it would slow down every Airflow process."""
    venv.create(tmp_path / "venv", symlinks=True)
    [packages] = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    interpreter = tmp_path / "venv" / "bin" / "python"
    run(
        [
            sys.executable,
            "-m",
            "pip",
            "--python",
            interpreter,
            "install",
            "--no-compile",
            "apache-airflow-providers-fab",
        ]
    )
    return interpreter


def test_a_user_sees_the_dags_that_they_may_read_and_repairs_those_that_they_may_run(python, rig, new_airflow):
    dags = rig.folder / "dags"
    dags.mkdir()
    (dags / "feeds.py").write_text(DAGS)
    for name in "expenses", "travel", "payroll":
        rig.configure("item", name=name, layout="compact")
        (dags / f"{name}.yaml").write_text(json.dumps(rig.settings))
    manager = "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"
    airflow = new_airflow(dags, env={**rig.environment, "AIRFLOW__CORE__AUTH_MANAGER": manager}, python=python)
    airflow.cli("fab-db", "migrate")
    airflow.cli("dags", "reserialize")
    names = ("--firstname", "admin", "--lastname", "admin", "--email", "admin@sender.example")
    airflow.cli("users", "create", "--username", "admin", "--role", "Admin", "--password", airflow.password, *names)

    def log_in(user):
        client = httpx.Client(base_url=f"{airflow.url}/etl-feed/", timeout=120, trust_env=False)
        login = client.post(f"{airflow.url}/auth/token", json={"username": user, "password": airflow.password})
        client.cookies["_token"] = login.raise_for_status().json()["access_token"]
        return client

    def add_user(name, rights):
        actions = [{"action": {"name": action}, "resource": {"name": resource}} for action, resource in rights]
        admin.post(f"{airflow.url}/auth/fab/v1/roles", json={"name": name, "actions": actions}).raise_for_status()
        user = {"username": name, "first_name": name, "last_name": name, "email": f"{name}@sender.example"}
        login = {"password": airflow.password, "roles": [{"name": name}]}
        admin.post(f"{airflow.url}/auth/fab/v1/users", json=user | login).raise_for_status()
        return log_in(name)

    def confirm(user, feed):
        return user.get("repair", params={"feed": feed, "tenant": "acme"})

    def press(user, feed):
        """With the call of the administrator's button."""
        [call] = json.loads(html.unescape(re.search('data-calls="(.*?)"', confirm(admin, feed).text)[1]))
        return user.request(call["method"], user.base_url.join(call["address"]), json=call["body"]).status_code

    try:
        airflow.spawn("api-server", "api-server").wait_until_ready(lambda: is_listening(airflow.port))
        admin = log_in("admin")
        reader, operator = add_user("reader", MAY_LOOK), add_user("operator", MAY_RUN_EXPENSES)
        for user, buttons in (reader, []), (operator, ["expenses"]):
            overview = user.get("").raise_for_status().text
            assert re.findall(r'href="./tenant\?feed=(\w+)', overview) == ["expenses", "travel"]
            assert re.findall(r'href="./repair\?feed=(\w+)', overview) == buttons
        feeds = ("expenses", "travel", "payroll")
        assert [confirm(reader, feed).status_code for feed in feeds] == [403, 403, 404]
        assert [confirm(operator, feed).status_code for feed in feeds] == [200, 403, 404]
        assert [press(reader, feed) for feed in feeds] == [403, 403, 403]
        assert [press(operator, feed) for feed in feeds] == [200, 403, 403]
        started = airflow.metadata.query("SELECT dag_id, triggering_user_name, conf FROM dag_run")
        assert started == [("expenses", "operator", {"tenants": ["acme"]})]
    finally:
        airflow.stop()
