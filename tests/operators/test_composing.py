"""The operators in DAGs of their users' own making."""

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.python import BranchPythonOperator, ShortCircuitOperator
from airflow.sdk import DAG, chain

from etl_feed import Feed, feed_task_group
from etl_feed.engine.commands.status import Expected, assess
from etl_feed.engine.ledger import open_ledger
from etl_feed.operators import (
    EtlDeliveryOperator,
    EtlGenerateOperator,
    EtlLogScanOperator,
    EtlReportOperator,
    EtlWindowOperator,
)
from tests.operators.tasks import DagRun, add_globex, dag_of, feed_of

LAYOUTS = pytest.mark.parametrize("layout", ["steps", "compact"])
FEWEST_STEPS = (EtlWindowOperator, EtlGenerateOperator, EtlLogScanOperator, EtlDeliveryOperator)


def run_group(run, group):
    return run.run(*(task.task_id for task in run.dag.topological_sort() if task.task_id.startswith(group.group_id)))


@LAYOUTS
def test_a_feed_that_stands_twice_in_a_row_delivers_twice(rig, layout):
    feed = feed_of(rig, layout=layout)
    with DAG("twice") as dag:
        before, after = feed_task_group(feed, "before"), feed_task_group(feed, "after")
        before >> after
    run = DagRun(dag)
    assert run_group(run, before) == "success"
    rig.source.execute("UPDATE item SET at = now() WHERE id = 1")
    assert run_group(run, after) == "success"
    assert [(event["sequence"], event["tables"][0]["rows"]) for _, event in run.events] == [(1, 2), (2, 1)]
    rig.assert_equal("item")


@LAYOUTS
def test_a_feed_that_stands_twice_side_by_side_is_refused(rig, layout):
    feed = feed_of(rig, layout=layout)
    with DAG("parallel") as dag:
        ShortCircuitOperator(task_id="gate", python_callable=str) >> [
            feed_task_group(feed, "left"),
            feed_task_group(feed, "right"),
        ]
    run = DagRun(dag)
    first, rival = (f"{side}.acme{'.preflight' * (layout == 'steps')}" for side in ("left", "right"))
    run.states[rival] = "queued"
    assert run.run(first) == "failed"
    assert "both run the feed expenses for acme, side by side" in str(run.errors[first])
    assert rig.on_server() == []


def test_a_feed_may_stand_in_both_arms_of_a_branch(rig):
    feed = feed_of(rig)
    with DAG("branched") as dag:
        arms = [feed_task_group(feed, "weekday"), feed_task_group(feed, "sunday")]
        BranchPythonOperator(task_id="choose", python_callable=str) >> arms
    run = DagRun(dag)
    run.states["weekday.acme.preflight"] = "skipped"
    assert run_group(run, arms[1]) == "success"
    rig.assert_equal("item")


def test_a_run_may_name_a_tenant_that_only_one_of_two_feeds_has(rig):
    small = feed_of(rig, name="small", layout="compact")
    add_globex(rig)
    with DAG("two_feeds") as dag:
        feed_task_group(small)
        feed_task_group(feed_of(rig, name="large"))
    run = DagRun(dag, conf={"tenants": ["globex"]})
    run.run()
    assert (run.states["small.roll_up"], run.states["large.roll_up"]) == ("skipped", "success")
    assert rig.ledger.query("SELECT feed, tenant FROM etl_feed.etl_job_status") == [("large", "globex")]
    assert DagRun(dag, "misspelt", conf={"tenants": ["globex", "globx"]}).run("small.acme") == "failed"


def test_a_feed_is_not_skipped_whole_if_that_would_skip_the_next_one(rig):
    small = feed_of(rig, name="small", layout="compact")
    add_globex(rig)
    with DAG("in_a_row") as dag:
        feed_task_group(small) >> feed_task_group(feed_of(rig, name="large"))
    run = DagRun(dag, conf={"tenants": ["globex"]})
    assert run.run("small.acme", "small.roll_up") == "failed"
    assert "would skip the feed large" in str(run.errors["small.roll_up"])
    assert DagRun(dag, "both", conf={"tenants": ["acme", "globex"]}).run() == "success"


def test_a_tenant_may_be_given_as_itself_or_by_a_numeric_id(rig):
    rig.settings["tenants"][0]["id"] = 7
    feed = feed_of(rig)
    assert {EtlWindowOperator(feed=feed, tenant=tenant).tenant for tenant in (7, "7", feed.tenants[0])} == {"7"}


def test_deliver_closes_its_run_where_no_report_follows(rig):
    with DAG("short") as dag:
        chain(*(step(feed=feed_of(rig), tenant="acme") for step in FEWEST_STEPS))
    assert DagRun(dag).run() == "success"
    assert rig.statuses() == ["OK"]
    rig.assert_equal("item")


def test_deliver_closes_its_run_when_it_alone_was_cleared(rig):
    run = DagRun(dag_of(rig))
    run.run("acme.window", "acme.generate", "acme.scan_log", "acme.report")
    assert rig.statuses() == ["ERROR"]
    assert run.run("acme.deliver") == "success"
    assert rig.statuses() == ["OK"]


def test_a_failed_step_shows_though_no_report_comes_and_keeps_its_claim_for_a_retry(rig):
    run = DagRun(dag_of(rig))
    run.run("acme.window")
    rig.source.execute("ALTER TABLE item RENAME TO away")
    run.run("acme.generate")
    assert rig.statuses() == ["ERROR"]
    with open_ledger(rig.access().connections, "ledger") as ledger:
        [health] = assess(ledger, [Expected(feed="expenses", tenant="acme")])
    assert health.message.endswith("It keeps its claim for as long as Airflow may retry it.")
    assert DagRun(run.dag, "rival").run("acme.window") == "deferred"
    rig.source.execute("ALTER TABLE away RENAME TO item")
    assert run.run("acme.generate") == "success"
    assert rig.statuses() == ["RUNNING", "RUNNING"]


def test_a_failed_step_that_nobody_retries_loses_its_claim_after_hang_after(rig):
    run = DagRun(dag_of(rig))
    run.run("acme.window", "acme.deliver")
    rig.ledger.execute("UPDATE etl_feed.run SET heard_at = now() - hang_after")
    assert DagRun(run.dag, "next").run() == "success"
    assert rig.statuses() == ["ERROR", "OK"]


def test_the_failed_task_that_kept_a_feed_from_running_is_named(rig):
    with DAG("gated") as dag:
        EmptyOperator(task_id="boom") >> EmptyOperator(task_id="between") >> feed_task_group(feed_of(rig))
    run = DagRun(dag)
    run.states = dict.fromkeys(dag.task_ids, "upstream_failed") | {"boom": "failed"}
    assert run.run("expenses.acme.report", "expenses.roll_up") == "failed"
    assert "The task boom failed" in str(run.errors["expenses.roll_up"])
    assert "The task boom failed" in rig.ledger.query("SELECT message FROM etl_feed.etl_job_status")[0][0]


def test_a_report_with_nothing_before_it_says_so(rig):
    with DAG("alone") as dag:
        EtlReportOperator(feed=feed_of(rig), tenant="acme")
    run = DagRun(dag)
    assert run.run() == "failed"
    assert "ended after no step at all" in str(run.errors["report"])


def test_a_chain_that_does_not_wait_for_its_job_is_told_what_it_lacks(rig):
    del rig.settings["db_type"]
    rig.configure(job={"command": 'echo data > "$ETL_OUTPUT_FILE"'})
    with DAG("hasty") as dag:
        chain(*(step(feed=Feed.model_validate(rig.settings), tenant="acme") for step in FEWEST_STEPS))
    run = DagRun(dag)
    run.run()
    assert "An EtlDoneSensor must pass" in str(run.errors["scan_log"])
