"""Mapped tasks that failed without a word in the ledger. Airflow's part is given here, and real in test_buttons."""

from datetime import UTC, datetime

from airflow.serialization.serialized_objects import DagSerialization

from etl_feed.page.dag_runs import Asked, FailedRun
from etl_feed.page.discovery import read_dag
from etl_feed.page.listed import with_listed_tenants
from etl_feed.page.overview import survey
from tests.operators.mapping import Customers


def test_the_tenants_of_a_failed_task_turn_red_and_no_others(rig):
    customers = Customers(rig, "acme", "globex", "initech")
    customers.dag_run("first").run()
    customers.change("initech", active=False)
    run, started_at = customers.dag_run("second"), datetime.now(UTC)
    run.run("tenants")

    def red(positions, **conf):
        asked = Asked(dag_id="expenses", run_id="second", conf=conf, backfill=None)
        facts = {"started_at": started_at, "has_ended": True, "is_newest": True, "tenants": {}}
        watched = with_listed_tenants(read_dag(DagSerialization.to_dict(run.dag)["dag"]))
        found = survey(watched, [FailedRun(asked=asked, positions=positions, **facts)])
        return [one.health.tenant for one in found.conditions if one.is_problem], len(found.failed_runs)

    assert red({1}) == (["globex"], 0)
    assert red({-1}) == (["acme", "globex"], 0)
    assert red({-1}, tenants="acmee") == ([], 1)
    run.run("send_1")
    assert red({0, 1}) == (["acme"], 0)
