"""A feed whose tenants come from a table."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from airflow.serialization.serialized_objects import DagSerialization

from etl_feed.page.discovery import read_dag
from etl_feed.page.listed import with_listed_tenants
from etl_feed.page.overview import survey
from etl_feed.page.rendering import render
from sandbox.processes import wait_until
from sandbox.proxy import Proxy
from tests.operators.mapping import QUERY, Customers
from tests.operators.tasks import first_event

ALERTS = "queried@sender.example"


@pytest.fixture
def customers(rig, smtp):
    rig.connect("smtp_default", smtp.airflow_connection())
    return Customers(rig, "acme", "globex", "initech")


@pytest.fixture
def one_shard(customers, monkeypatch):
    monkeypatch.setattr("etl_feed.engine.run.roster.FEW_TENANTS", 1)
    customers.rig.configure(shards=1)
    return customers


def on_the_page(run):
    watched = with_listed_tenants(read_dag(DagSerialization.to_dict(run.dag)["dag"]))
    return {one.health.tenant: one.health.state for one in survey(watched).conditions}


def announced(run):
    return sorted(uri.rpartition("/")[2] for uri, _ in run.events)


def test_a_customer_who_signs_up_gets_a_file_and_one_who_leaves_shows_as_left(customers, database):
    first = customers.dag_run()
    assert first.dag.task_ids == ["tenants", "send", "announce", "roll_up"]
    assert list(on_the_page(first)) == ["(all tenants)"]
    first.run()
    assert set(first.states.values()) == {"success"}
    assert first.results["tenants"] == announced(first) == ["acme", "globex", "initech"]

    customers.sign_up("hooli")
    customers.leave("globex")
    customers.change("initech", active=False)
    second = customers.dag_run("second")
    second.run()

    assert second.states["roll_up"] == "success"
    assert customers.files() == {"acme": 2, "globex": 1, "initech": 1, "hooli": 1}
    customers.assert_equal("hooli", database())
    assert on_the_page(second) == {"acme": "OK", "hooli": "OK", "initech": "PAUSED", "globex": "LEFT"}


def test_clearing_keeps_each_task_with_its_tenant_and_goes_by_todays_rows(customers):
    run = customers.dag_run()
    run.run()
    customers.leave("acme")
    customers.sign_up("aardvark")
    old, customers.inboxes["initech"] = customers.inboxes["initech"], customers.rig.sshd.new_folder()
    customers.change("initech", folder=str(customers.inboxes["initech"]))

    run.clear()
    run.run()

    assert run.results["tenants"] == ["acme", "globex", "initech"]
    assert [run.states[name] for name in ("send_0", "send_1", "roll_up")] == ["skipped", "success", "success"]
    assert customers.files() == {"acme": 1, "globex": 2, "initech": 1, "aardvark": 0}
    assert len(customers.rig.manifests(old)) == 1
    assert customers.dag_run().run("tenants") == "success"  # a new DAG run of the same id


def test_a_bad_row_fails_its_tenant_alone_and_a_mended_one_is_served_by_a_clearing(one_shard, smtp):
    customers = one_shard
    customers.rig.configure(alert_email=ALERTS)
    customers.change("globex", email="a@globex.example\nBcc: b@evil.example")
    customers.sign_up("../{{ 7 }}")
    run = customers.dag_run()
    run.run()

    assert (run.results["tenants"], run.states["send_0"]) == (["acme and 3 more"], "failed")
    verdict = str(run.errors["roll_up"])
    assert "2 of 4 tenant(s) failed" in verdict
    assert "globex: FAILED at preflight: Its row in `tenants_from`: email[0]" in verdict
    assert "is not a tenant id" in verdict
    assert "globex" in smtp.messages_to(ALERTS)[-1]["Subject"]
    assert sorted(path.name for path in customers.rig.exports.iterdir()) == announced(run) == ["acme", "initech"]
    assert on_the_page(run) == {"acme": "OK", "initech": "OK", "globex": "ERROR", "..??? 7 ?? (bad id)": "ERROR"}

    customers.change("globex", email=None)
    customers.leave("../{{ 7 }}")
    run.clear("send_0", "roll_up")
    assert run.run("send_0", "roll_up") == "success"
    assert customers.files() == {"acme": 1, "globex": 1, "initech": 1, "../{{ 7 }}": 0}
    assert announced(run) == ["acme", "globex", "initech"]


def test_a_retry_of_a_shard_tries_only_what_a_retry_may_mend(one_shard):
    customers, rig = one_shard, one_shard.rig
    rig.configure(tenants_from={"query": QUERY.replace(" FROM", ", server AS sftp_conn_id FROM")})
    customers.change("acme", email="nobody")
    customers.change("globex", server="late")
    run = customers.dag_run()
    assert run.run("tenants", "send_0") == "up_for_retry"

    rig.connect("late", rig.sshd.airflow_connection())
    assert run.run("send_0") == "failed"

    assert customers.files() == {"acme": 0, "globex": 1, "initech": 1}
    tries = "SELECT tenant, sum(attempt) FROM etl_feed.run_now GROUP BY 1 ORDER BY 1"
    assert rig.ledger.query(tries) == [("acme", 1), ("globex", 2), ("initech", 1)]


def test_the_tenants_that_a_killed_shard_did_not_reach_fail_by_name(one_shard):
    run = one_shard.dag_run()
    run.run("tenants")
    run.states["send_0"] = "failed"
    assert run.run("roll_up") == "failed"
    assert "3 of 3 tenant(s) failed" in str(run.errors["roll_up"])
    assert set(on_the_page(run).values()) == {"ERROR"}


@pytest.mark.parametrize(
    ("mishap", "says"), [("DELETE FROM customer", "gave no row"), ("DROP TABLE customer", "does not exist")]
)
def test_a_failed_query_fails_the_run_and_removes_nobody(customers, smtp, mishap, says):
    customers.rig.configure(alert_email=ALERTS)
    customers.dag_run().run()
    mails = len(smtp.messages_to(ALERTS))
    customers.rig.source.execute(mishap)
    run = customers.dag_run("second")
    run.run()

    assert (run.states["tenants"], run.states["roll_up"]) == ("failed", "failed")
    [alert] = smtp.messages_to(ALERTS)[mails:]
    assert says in alert.get_content()
    assert on_the_page(run) == {"(all tenants)": "ERROR", "acme": "OK", "globex": "OK", "initech": "OK"}
    found = survey(with_listed_tenants(read_dag(DagSerialization.to_dict(run.dag)["dag"])))
    around = {"filters": {"feed": "", "search": "", "state": ""}, "feeds": [], "broken": [], "page": 1, "more": False}
    html = render("overview", overview=found, shown=found.conditions, rights=None, home="", **around)
    assert html.count('trigger <a href="../dags/expenses"') == 1


def test_rows_that_would_mix_two_customers_up_are_refused(customers):
    customers.sign_up("hooli", "umbrella")
    customers.change("globex", folder=str(customers.inboxes["acme"]))
    customers.change("hooli", id=3, email="not an address")
    run = customers.dag_run()
    run.run()
    assert "shares the folder" in str(run.errors["send_0"])
    assert "initech has the same `value` and source as hooli" in str(run.errors["roll_up"])
    assert [slug for slug, files in customers.files().items() if files] == ["umbrella"]


def test_the_form_picks_queried_tenants_and_a_backfill_has_its_dates(customers):
    assert customers.dag_run("picked", conf={"tenants": "globex"}).run("tenants", "send", "roll_up") == "success"
    assert customers.files() == {"acme": 0, "globex": 1, "initech": 0}
    misspelt = customers.dag_run("misspelt", conf={"tenants": "globx"})
    assert misspelt.run("tenants") == "failed"
    assert "did you mean `globex`?" in str(misspelt.errors["tenants"])

    days = (datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 2, tzinfo=UTC))
    assert customers.dag_run("old", run_type="backfill", interval=days).run("tenants", "send", "roll_up") == "success"
    assert customers.rig.manifests(customers.inboxes["acme"])[0]["window"]["kind"] == "backfill"


@pytest.mark.parametrize("layout", ["mapped", "steps", "compact"])
def test_send_every_counts_scheduled_deliveries_by_the_clock_on_the_wall(customers, layout):
    rig = customers.rig
    del rig.settings["tenants_from"]
    weekly = {"id": "acme", "value": 1, "remote_dir": str(customers.inboxes["acme"]), "send_every": "7 days"}
    paused = {"id": "globex", "value": 2, "remote_dir": str(customers.inboxes["globex"]), "paused": True}
    rig.configure(tenants=[weekly, paused], layout=layout, timezone="Europe/Berlin", keep_for="1 s")
    start, sent = datetime(2026, 3, 25, 1, tzinfo=UTC), []
    for name, kind, later in (
        ("first", "scheduled", timedelta()),
        ("by hand", "manual", timedelta(days=5)),
        ("early", "scheduled", timedelta(days=6)),
        ("in summer time", "scheduled", timedelta(days=7, hours=-1)),
    ):
        run = customers.dag_run(name, run_type=kind, run_after=start + later)
        run.run()
        sent.append((run.states["roll_up"], customers.files()["acme"]))
    assert sent == [("success", 1), ("success", 2), ("skipped", 2), ("success", 3)]
    assert customers.files()["globex"] == 0


def test_a_shard_serves_the_others_and_then_waits_for_a_claim_without_its_slot(one_shard):
    from etl_feed.engine.commands.listing import query_tenants
    from etl_feed.engine.ledger.runs import Holder
    from etl_feed.engine.model.cancellation import Cancellation
    from etl_feed.engine.run.pipeline import Pipeline
    from etl_feed.hooks import AirflowConnections

    feed = query_tenants(one_shard.feed(), AirflowConnections(), Cancellation())
    holder = Holder(dag_id="other", dag_run_id="other")
    rivals = [Pipeline(feed.for_tenant(tenant), AirflowConnections(), holder) for tenant in ("acme", "globex")]
    for rival in rivals:
        rival.window()
    run = one_shard.dag_run()
    assert run.run("tenants", "send_0") == "deferred"
    assert one_shard.files() == {"acme": 0, "globex": 0, "initech": 1}

    for rival, state in zip(reversed(rivals), ("deferred", "success"), strict=True):
        rival.report()
        assert run.resume_instance("send", 0, asyncio.run(first_event(run.deferrals["send_0"].trigger))) == state
    assert set(one_shard.files().values()) == {1}
    assert announced(run) == ["acme", "globex", "initech"]


def test_there_are_no_more_shards_than_tasks_that_can_run_at_once(one_shard, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__PARALLELISM", "2")
    one_shard.rig.configure(shards=8)
    run = one_shard.dag_run()
    run.run("tenants")
    assert run.results["tenants"] == ["acme and 1 more", "globex"]


def test_tenants_whose_server_hangs_do_not_hold_up_their_shard(one_shard):
    from concurrent.futures import ThreadPoolExecutor

    customers, rig = one_shard, one_shard.rig
    query = QUERY.replace(" FROM", ", server AS sftp_conn_id FROM")
    rig.configure(tenants_from={"query": query}, sftp_timeout="1 h", max_sftp_connections=1)
    customers.change("acme", server="silent")
    customers.change("globex", server="silent")
    run = customers.dag_run()
    with ThreadPoolExecutor() as threads, Proxy(rig.sshd.port) as server:
        rig.connect("silent", rig.sshd.airflow_connection(port=server.port))
        server.stall()
        ended = threads.submit(run.run, "tenants", "send_0")
        wait_until(lambda: ended.done() or customers.files()["initech"], "the tenant behind them")
        assert (ended.done(), server.connections) == (False, 1)
        server.resume()
        assert ended.result() == "success"
    assert set(customers.files().values()) == {1}
