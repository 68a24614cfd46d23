import copy
import json
import socket
import sys
from datetime import timedelta

import psycopg2
import pytest
from airflow.sdk import DAG, CronDataIntervalTimetable
from airflow.serialization.serialized_objects import DagSerialization

import etl_feed
from etl_feed import EtlFeedError, Feed, feed_dag, feed_dags, feed_task_group
from etl_feed.engine.feed import Overrides
from etl_feed.form import read_overrides
from sandbox.processes import run
from tests.support import STEPS

SETTINGS = {
    "name": "expenses",
    "source_conn_id": "source",
    "ledger_conn_id": "ledger",
    "export_location": "/exports",
    "local_only": True,
    "tenant_column": "tenant_id",
    "tables": [{"name": "report"}],
    "tenants": [{"id": "acme"}, {"id": "007", "late_after": "2h"}],
}


def feed(**settings):
    return Feed.model_validate(SETTINGS | settings)


def write(path, **settings):
    path.write_text(json.dumps(SETTINGS | settings))
    return path


def serialised_tasks(dag):
    return {task["__var"]["task_id"]: task["__var"] for task in DagSerialization.to_dict(dag)["dag"]["tasks"]}


def test_importing_the_package_loads_nothing_else():
    script = "import sys, etl_feed; print([name for name in sys.modules if name.startswith(('airflow', 'etl_feed.'))])"
    assert run([sys.executable, "-c", script]).stdout.strip() == "[]"
    assert [getattr(etl_feed, name).__name__ for name in etl_feed.__all__] == etl_feed.__all__


def test_each_tenant_has_a_chain_of_steps_that_ends_in_the_roll_up():
    dag = feed_dag(feed())
    assert list(dag.task_group.children) == ["acme", "007", "roll_up"]
    chain = [*(f"acme.{step}" for step in STEPS), "roll_up"]
    assert [dag.get_task(task_id).downstream_task_ids for task_id in chain[:-1]] == [{each} for each in chain[1:]]
    always = [task.task_id for task in dag.tasks if task.trigger_rule == "all_done"]
    assert always == ["acme.report", "007.report", "roll_up"]
    assert dag.get_task("acme.wait_done").deferrable
    assert feed_dag(feed(layout="compact")).task_ids == ["acme", "007", "roll_up"]


def test_the_dag_takes_its_settings_from_the_feed():
    settings = {"retries": 5, "retry_delay": "1 min", "pool": "feeds", "queue": "big", "owner": "data", "tags": ["a"]}
    dag = feed_dag(feed(schedule="0 2 * * *", timezone="Europe/Berlin", **settings))
    assert dag.timetable == CronDataIntervalTimetable("0 2 * * *", timezone="Europe/Berlin")
    assert (dag.catchup, dag.start_date, dag.tags) == (False, None, {"a"})
    found = {(task.retries, task.retry_delay, task.pool, task.queue, task.owner) for task in dag.tasks}
    assert found == {(5, timedelta(minutes=1), "feeds", "big", "data")}


def test_a_task_group_prefers_what_the_feed_states_and_then_the_dags_defaults():
    with DAG("composed", default_args={"retries": 7, "owner": "them", "pool": "theirs"}) as dag:
        feed_task_group(feed(name="expenses.eu", pool="ours"))
    task = dag.get_task("expenses_eu.acme.generate")
    assert (task.retries, task.owner, task.pool, task.retry_delay) == (7, "them", "ours", timedelta(minutes=5))
    assert copy.deepcopy(dag).get_task(task.task_id).feed == task.feed


def test_the_untouched_form_overrides_nothing():
    dag = feed_dag(feed(zip=True), params={"own": 1})
    assert read_overrides(dag, dag.params.validate()) == Overrides()
    fields = [dag.params.get_param(name) for name in Overrides.model_fields]
    assert all(field.description and field.schema["title"] for field in fields)


@pytest.mark.parametrize(
    "conf", [{"zip": False, "tenants": ["007"]}, {"zip": "no", "tenants": "007", "start_date": "", "db_type": None}]
)
def test_the_form_takes_values_as_the_ui_or_a_script_sends_them(conf):
    dag = feed_dag(feed())
    DagSerialization.from_dict(DagSerialization.to_dict(dag)).params.deep_merge(conf).validate()
    assert read_overrides(dag, conf) == Overrides(zip=False, tenants=["007"])


def test_the_serialised_dag_tells_the_monitoring_page_of_the_feed(tmp_path):
    file = write(tmp_path / "{{ odd }}.yaml", schedule="@daily")
    dag = feed_dag(file, render_template_as_native_obj=True)
    for task in dag.tasks:
        task.render_template_fields({})
    tasks = serialised_tasks(dag)
    assert {(task["feed_name"], task["ledger_conn_id"]) for task in tasks.values()} == {("expenses", "ledger")}
    assert {task.get("tenant") for task in tasks.values()} == {"acme", "007", None}
    common = {"schedule": "@daily", "timezone": "UTC", "window": "full", "feed_file": str(file)}
    common |= {"paused": False, "send_every": None}
    assert {task_id: task["monitoring"] for task_id, task in tasks.items() if "monitoring" in task} == {
        "acme.report": {**common, "late_after": None},
        "007.report": {**common, "late_after": 7200},
    }
    assert all(task["_operator_extra_links"] for task in tasks.values())


@pytest.mark.parametrize("layout", ["steps", "compact"])
def test_many_tenants_open_no_connection_and_make_no_task_larger(layout, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was opened"))
    monkeypatch.setattr(psycopg2, "connect", lambda *_, **__: pytest.fail("a connection was opened"))
    tables, tenants = [{"name": f"table_{n}"} for n in range(20)], [{"id": f"tenant_{n}"} for n in range(200)]
    dag = feed_dag(feed(layout=layout, tables=tables, tenants=tenants))
    assert dag.max_active_tasks >= 200
    assert max(len(json.dumps(task)) for task in serialised_tasks(dag).values()) < 1000


def test_a_broken_file_becomes_a_dag_that_fails_with_its_problems(tmp_path):
    write(tmp_path / "good.yml")
    write(tmp_path / "new feed..yaml", name="new", zipp=True)
    for ignored in ("notes.txt", ".#good.yaml"):
        (tmp_path / ignored).write_text("?")
    broken, good = feed_dags(tmp_path)
    assert (broken.dag_id, good.dag_id) == ("broken_feed.new-20-feed-2e2e-yaml", "expenses")
    with pytest.raises(Exception, match=r"new feed\.\.yaml:1: zipp: unknown key"):
        broken.tasks[0].execute({})


def test_of_two_files_with_one_name_only_the_one_named_after_it_runs(tmp_path):
    write(tmp_path / "a.yaml")
    write(tmp_path / "b.yaml")
    dags = feed_dags(tmp_path)
    assert [dag.dag_id for dag in dags] == ["broken_feed.a.yaml", "broken_feed.b.yaml"]
    assert "the name expenses is also in b.yaml" in dags[0].description
    (tmp_path / "b.yaml").rename(tmp_path / "expenses.yaml")
    assert [dag.dag_id for dag in feed_dags(tmp_path)] == ["broken_feed.a.yaml", "expenses"]


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(EtlFeedError, match="cannot read this folder"):
        feed_dags(tmp_path / "absent")
