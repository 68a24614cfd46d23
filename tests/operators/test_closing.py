import re
import uuid

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from etl_feed import feed_task_group
from etl_feed.operators import EtlFeedOperator, EtlReportOperator, EtlRollUpOperator, EtlWindowOperator
from sandbox.proxy import Proxy
from tests.operators.tasks import DagRun, add_globex, dag_of, feed_of


@pytest.fixture
def alerts(rig, smtp):
    address = f"{uuid.uuid4().hex}@sender.example"
    rig.connect("smtp_default", smtp.airflow_connection())
    rig.configure(alert_email=address)
    return lambda: [message.get_content() for message in smtp.messages_to(address)]


def cut_off_ledger(rig):
    with Proxy(rig.ledger.port) as proxy:
        rig.connect("ledger", rig.ledger.at(proxy.port).airflow_connection())


@pytest.mark.parametrize("layout", ["steps", "compact"])
def test_the_roll_up_fails_for_good_and_mails_once(rig, alerts, layout):
    add_globex(rig, export_location=str(rig.folder / "not mounted"))
    run = DagRun(dag_of(rig, layout=layout, retries=0))
    run.dag.get_task("roll_up").retries = 3
    assert run.run() == "failed"
    summary, line = str(run.errors["roll_up"]).split("\n", 1)
    assert summary == "1 of 2 tenant(s) failed:"
    assert line.startswith("globex: FAILED at preflight:")
    assert "not mounted" in line
    [(body, footer)] = [text.replace("\r\n", "\n").rsplit("\n\n", 1) for text in alerts()]
    assert body == line
    assert re.match(r"From run \S+ of the DAG expenses, at 20", footer)
    assert run.states.get("globex.report", "failed") == "failed"  # so that it is cleared with the failed tasks
    assert len(rig.manifests()) == 1


def test_a_good_run_mails_no_alert(rig, alerts):
    assert DagRun(dag_of(rig, layout="compact")).run() == "success"
    assert alerts() == []


def test_the_report_records_a_task_that_died_unheard_and_fails_without_a_roll_up(rig):
    acme = {"feed": feed_of(rig), "tenant": "acme", "retries": 2}
    with DAG("composed") as dag:
        EtlWindowOperator(**acme) >> EmptyOperator(task_id="own") >> EtlReportOperator(**acme)
    run = DagRun(dag)
    run.run("window")
    run.states["own"] = "failed"
    assert run.run("report") == "failed"
    [(status, message)] = rig.ledger.query("SELECT status, message FROM etl_feed.etl_job_status")
    assert status == "ERROR"
    assert "The task own failed" in message
    assert DagRun(dag, "next").run("window") == "success"


def test_a_good_run_from_before_a_clear_does_not_pass_for_a_failed_task(rig):
    run = DagRun(dag_of(rig))
    assert run.run() == "success"
    run.clear()
    run.states["acme.preflight"] = "failed"
    assert run.run("acme.report", "roll_up") == "failed"
    assert "acme: FAILED at preflight: The task acme.preflight failed" in str(run.errors["roll_up"])


def test_tasks_marked_successful_do_not_pass_for_a_delivery(rig):
    run = DagRun(dag_of(rig))
    run.run("acme.window")
    run.states = dict.fromkeys(run.dag.task_ids, "success")
    assert run.run("acme.report", "roll_up") == "failed"
    assert "with no delivery" in str(run.errors["roll_up"])


def test_with_the_ledger_down_the_roll_up_still_names_the_failed_task(rig, alerts):
    run = DagRun(dag_of(rig))
    cut_off_ledger(rig)
    run.states = {"acme.window": "success", "acme.generate": "failed", "acme.zip": "upstream_failed"}
    assert run.run("roll_up") == "failed"
    [alert] = alerts()
    assert "acme: FAILED at generate: The task acme.generate failed" in alert
    assert "The ledger cannot say more" in alert


def test_with_the_ledger_down_and_no_failed_task_the_roll_up_retries_before_it_alerts(rig, alerts):
    run = DagRun(dag_of(rig, layout="compact", retries=1))
    run.run("acme")
    cut_off_ledger(rig)
    assert (run.run("roll_up"), alerts()) == ("up_for_retry", [])
    assert (run.run("roll_up"), len(alerts())) == ("failed", 1)


def test_the_roll_up_closes_the_run_of_a_waiting_task_that_was_marked_failed(rig):
    DagRun(dag_of(rig), "holder").run("acme.window")
    run = DagRun(dag_of(rig, layout="compact"))
    assert run.run("acme") == "deferred"
    run.states["acme"] = "failed"
    assert run.run("roll_up") == "failed"
    assert rig.statuses() == ["RUNNING", "ERROR"]


def test_a_group_that_a_branch_skipped_is_skipped_to_its_end(rig):
    with DAG("composed") as dag:
        feed_task_group(feed_of(rig))
    run = DagRun(dag)
    run.states = dict.fromkeys(dag.task_ids, "skipped")
    assert run.run("expenses.acme.report") == run.run("expenses.roll_up") == "skipped"
    assert rig.statuses() == []


def test_the_roll_up_judges_only_the_tenants_upstream_and_hides_no_other_failure(rig):
    add_globex(rig)
    feed = feed_of(rig)
    with DAG("composed") as dag:
        [EtlFeedOperator(feed=feed, tenant="acme"), EmptyOperator(task_id="own")] >> EtlRollUpOperator(feed=feed)
    run = DagRun(dag)
    assert run.run("feed", "roll_up") == "success"
    run.states |= {"own_0": "failed", "own_1": "success"}  # as a mapped task's states are keyed
    assert run.run("roll_up") == "failed"
    assert "The task own failed" in str(run.errors["roll_up"])


@pytest.mark.parametrize("layout", ["steps", "compact"])
def test_a_wrong_date_fails_only_the_tenant_that_was_picked_and_is_recorded_once(rig, alerts, layout):
    add_globex(rig)
    run = DagRun(dag_of(rig, layout=layout), conf={"tenants": "acme", "start_date": "31.01.2026"})
    assert run.run() == "failed"
    assert {state for task_id, state in run.states.items() if task_id.startswith("globex")} == {"skipped"}
    assert str(run.errors["roll_up"]).startswith("1 of 1 tenant(s) failed:\nacme:")
    [(tenant, status, message)] = rig.ledger.query("SELECT tenant, status, message FROM etl_feed.etl_job_status")
    assert (tenant, status, "31.01.2026" in message, len(alerts())) == ("acme", "ERROR", True, 1)


def test_a_step_that_cannot_resume_gives_the_roll_up_its_new_cause(rig, alerts):
    run = DagRun(dag_of(rig, retries=0))
    run.run("acme.preflight", "acme.window", "acme.generate", "acme.wait_done", "acme.scan_log", "acme.zip")
    away = rig.inbox.rename(rig.inbox.with_suffix(".away"))
    assert run.run("acme.deliver", "acme.report", "roll_up") == "failed"
    away.rename(rig.inbox)
    rig.run()

    run.clear("roll_up")
    assert (run.run("roll_up"), len(alerts())) == ("failed", 1)
    assert "A later run has made up for it." in str(run.errors["roll_up"])

    run.clear("acme.deliver", "acme.report", "roll_up")
    assert run.run("acme.deliver", "acme.report", "roll_up") == "failed"
    assert "cannot be resumed" in str(run.errors["roll_up"])
    assert "There is no folder" not in str(run.errors["roll_up"])
    assert len(rig.manifests()) == 1
