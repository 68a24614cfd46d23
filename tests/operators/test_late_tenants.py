"""Operators in users' own DAGs whose `tenant` is a template, comes from XCom, or is mapped."""

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, chain
from airflow.serialization.serialized_objects import DagSerialization

from etl_feed import Feed
from etl_feed.operators import (
    EtlDeliveryOperator,
    EtlFeedOperator,
    EtlGenerateOperator,
    EtlLogScanOperator,
    EtlReportOperator,
    EtlRollUpOperator,
    EtlTenantsOperator,
    EtlWindowOperator,
)
from tests.operators.mapping import Customers, MappedRun
from tests.operators.tasks import add_globex, feed_of
from tests.operators.test_queried_tenants import announced, on_the_page

STEPS = (EtlWindowOperator, EtlGenerateOperator, EtlLogScanOperator, EtlDeliveryOperator, EtlReportOperator)


@pytest.mark.parametrize("source", ["template", "xcom"])
def test_a_tenant_that_is_told_as_the_task_starts(rig, source):
    add_globex(rig)
    feed = feed_of(rig)
    with DAG("on_demand") as dag:
        tenant = "{{ dag_run.conf.who }}" if source == "template" else EmptyOperator(task_id="pick").output
        chain(*(step(feed=feed, tenant=tenant) for step in STEPS), EtlRollUpOperator(feed=feed))

    def run_for(who):
        run = MappedRun(dag, who, conf={"who": who})
        run.results["pick"], run.states["pick"] = who, "success"
        run.run("window", "generate", "scan_log", "deliver", "report", "roll_up")
        return run

    run = run_for("acme")
    assert (run.states["roll_up"], announced(run), on_the_page(run)) == ("success", ["acme"], {"acme": "OK"})
    rig.assert_equal("item")
    run = run_for("acne")
    assert "did you mean `acme`?" in str(run.errors["window"])
    assert run.states["roll_up"] == "failed"


@pytest.mark.parametrize("steps", [STEPS, [EtlFeedOperator]])
def test_mapped_tasks_succeed_and_fail_one_by_one(rig, steps):
    customers = Customers(rig, "acme", "globex", "initech", "unserved")
    customers.change("globex", folder="/absent")
    customers.change("unserved", active=False)
    feed = customers.feed()
    with DAG("mapped") as dag:
        ids = EtlTenantsOperator(feed=feed).output
        chain(*(step.partial(feed=feed).expand(tenant=ids) for step in steps), EtlRollUpOperator(feed=feed))
    run = MappedRun(dag)
    run.run(*dag.task_ids)

    assert str(run.errors["roll_up"]).startswith("1 of 3 tenant(s) failed:\nglobex: FAILED")
    assert [run.states[f"{dag.task_ids[-2]}_{index}"] for index in range(3)] == ["success", "failed", "success"]
    assert announced(run) == ["acme", "initech"]
    assert on_the_page(run) == {"acme": "OK", "globex": "ERROR", "initech": "OK"}


def test_the_roll_up_judges_only_the_tenants_that_were_mapped(rig):
    add_globex(rig)
    feed = feed_of(rig)
    with DAG("some") as dag:
        EtlFeedOperator.partial(feed=feed).expand(tenant=["globex"]) >> EtlRollUpOperator(feed=feed)
    run = MappedRun(dag)
    assert (run.run(), on_the_page(run)) == ("success", {"globex": "OK"})


def test_a_mapped_task_is_serialised_with_what_the_scheduler_needs_and_without_its_feed(rig):
    rig.configure(job={"command": "export", "env": {"TOKEN": "hunter2"}})
    del rig.settings["db_type"]
    with DAG("mapped") as dag:
        for step in (EtlDeliveryOperator, EtlReportOperator):
            step.partial(feed=Feed.model_validate(rig.settings)).expand(tenant=["acme"])
    serialised = DagSerialization.to_dict(dag)
    assert "hunter2" not in str(serialised)
    read = DagSerialization.from_dict(serialised)
    assert read.get_task("report").trigger_rule == "all_done"
    assert "etl-feed://expenses" in str(read.get_task("deliver").outlets)
