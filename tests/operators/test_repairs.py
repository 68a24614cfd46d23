"""Repairs as DAG runs, and what clearing or retrying them may not repeat."""

from datetime import UTC, datetime

import pytest
from airflow.sdk import DAG

from etl_feed import feed_dag, feed_task_group
from etl_feed.engine.commands.status import Expected, assess
from etl_feed.engine.ledger import deliveries
from etl_feed.engine.ledger.schema import connect_ledger
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.engine.run.pipeline import Pipeline
from tests.operators.mapping import Customers, MappedRun
from tests.operators.tasks import DagRun, add_globex, dag_of, feed_of

ACME = {"tenants": "acme"}
both_layouts = pytest.mark.parametrize("layout", ["steps", "compact"])


def sequences(rig):
    return [manifest["sequence"] for manifest in rig.manifests()]


def rows_sent(rig):
    return [
        {table["name"]: table["rows"] for table in manifest["tables"] if table["rows"]} for manifest in rig.manifests()
    ]


@both_layouts
def test_a_resend_sends_the_same_bytes_and_nothing_new_and_only_once(rig, layout):
    add_globex(rig)
    dag = dag_of(rig, layout=layout)
    rig.run()
    rig.run()
    second = rig.delivered()[1].read_bytes()
    rig.empty_inbox()
    rig.source.execute("INSERT INTO item VALUES (3)")

    run = DagRun(dag, conf={**ACME, "resend_from": "2"})
    assert run.run() == "success"
    assert [path.read_bytes() for path in rig.delivered()] == [second]
    assert (run.events, rig.watermark("globex")) == ([], None)
    rig.empty_inbox()
    run.clear()
    assert (run.run(), rig.on_server()) == ("success", [])


def test_the_retry_of_a_resend_that_was_cut_short_sends_only_what_is_left(rig, monkeypatch):
    dag = dag_of(rig, layout="compact")
    rig.run()
    rig.run()
    rig.empty_inbox()
    advance = deliveries.advance

    def fail_at_the_second(ledger, delivery, stage):
        if (delivery.sequence, stage) == (2, "announced"):
            raise EtlFeedError("The ledger is gone.")
        advance(ledger, delivery, stage)

    run = DagRun(dag, conf={**ACME, "resend_from": 1})
    with monkeypatch.context() as patched:
        patched.setattr(deliveries, "advance", fail_at_the_second)
        assert (run.run("acme"), sequences(rig)) == ("up_for_retry", [1])
    rig.empty_inbox()
    assert (run.run("acme", "roll_up"), sequences(rig)) == ("success", [2])


@both_layouts
def test_a_rewind_fills_a_new_database_and_is_not_repeated_by_clearing(rig, layout):
    dag = dag_of(rig, layout=layout)
    rig.run()
    rig.empty_inbox()
    run = DagRun(dag, conf={**ACME, "rewind_to": " All"})
    assert run.run() == "success"
    rig.assert_equal("item")

    rig.prune_all()
    run.clear()
    assert run.run() == "success"
    assert rows_sent(rig) == [{"item": 2}, {}]
    assert DagRun(dag, run.run_id, run.conf).run() == "success"  # a new DAG run under the id of a deleted one
    assert rows_sent(rig)[-1] == {"item": 2}


@both_layouts
def test_a_rewind_gets_past_the_check_that_calls_for_it(rig, layout):
    feed_of(rig)
    sent = rig.settings["tenants"]
    rig.configure(tenants=[{"id": "acme", "local_only": True, "value": 1}])
    rig.run()
    dag = dag_of(rig, layout=layout, tenants=sent)
    assert DagRun(dag, "first").run() == "failed"
    assert DagRun(dag, conf={**ACME, "rewind_to": "all"}).run() == "success"
    rig.assert_equal("item")


def test_a_rewind_waits_for_the_claim(rig):
    dag = dag_of(rig)
    rig.run()
    holder, run = DagRun(dag, "holder"), DagRun(dag, conf={**ACME, "rewind_to": "all"})
    holder.run("acme.window")
    assert run.run("acme.preflight", "acme.window") == "deferred"
    holder.run("acme.report")
    assert run.resume("acme.window") == "success"
    assert run.run("acme.generate", "acme.scan_log", "acme.deliver") == "success"
    assert (rows_sent(rig), rig.statuses()) == ([{"item": 2}] * 2, ["OK", "ERROR", "OK", "RUNNING"])


@both_layouts
def test_accept_holds_until_its_run_has_delivered_and_not_for_a_later_stop(rig, layout):
    def dag_with(value):
        rig.settings["tenants"][0]["value"] = value
        return dag_of(rig, layout=layout, retries=0)

    assert DagRun(dag_with(1), "first").run() == "success"
    run = DagRun(dag_with(2), conf={**ACME, "accept": True})
    away = rig.inbox.rename(rig.inbox.with_suffix(".away"))
    assert run.run() == "failed"
    away.rename(rig.inbox)
    run.clear()
    assert run.run() == "success"

    run.dag = dag_with(3)
    run.clear()
    assert (run.run(), sequences(rig)) == ("failed", [1, 2])
    assert "accept" in str(run.errors["roll_up"])


@pytest.mark.parametrize(
    ("conf", "said"),
    [
        ({"accept": True}, "Name them in `tenants`"),
        ({"resend_from": 1, "tenants": ""}, "Name them in `tenants`"),
        ({"rewind_to": "all"}, "Name them in `tenants`"),
        ({**ACME, "rewind_to": "everything"}, "or write all"),
        ({**ACME, "rewind_to": "all", "resend_from": 1}, "keep one of them"),
        ({**ACME, "rewind_tables": "item"}, "needs `rewind_to`"),
        ({**ACME, "rewind_to": "2020-01-01", "replace": True}, "must be all"),
        ({**ACME, "rewind_to": "all", "db_type": "mysql"}, "a run of its own"),
        ({**ACME, "resend_from": 2}, "There is no sequence 2"),
    ],
)
def test_a_repair_that_is_not_clear_changes_nothing(rig, conf, said):
    run = DagRun(dag_of(rig, layout="compact"), conf=conf)
    rig.run()
    rig.empty_inbox()
    assert (run.run(), rig.on_server()) == ("failed", [])
    assert said in str(run.errors["roll_up"])
    assert not any(rig.run().values())


def test_a_resend_that_fails_shows_and_is_offered_again_as_a_resend(rig):
    run = DagRun(dag_of(rig, layout="compact", retries=0), conf={**ACME, "resend_from": 1})
    rig.run()
    rig.connect("sftp", "{")
    assert run.run() == "failed"
    with connect_ledger("the ledger", rig.ledger.params) as ledger:
        [health] = assess(ledger, [Expected(feed="expenses", tenant="acme")])
    assert (health.state, health.repair.overrides) == ("ERROR", {"resend_from": 1})


def test_a_backfill_cannot_repair(rig):
    day = datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 2, tzinfo=UTC)
    run = DagRun(dag_of(rig, layout="compact"), conf={**ACME, "rewind_to": "all"}, run_type="backfill", interval=day)
    assert (run.run(), rig.on_server()) == ("failed", [])
    assert "Trigger a single run" in str(run.errors["roll_up"])


def test_among_several_feeds_a_repair_must_name_its_own(rig):
    with DAG("both") as dag:
        for name in "expenses", "payroll":
            feed_task_group(feed_of(rig, name=name, layout="compact"))
    unclear = DagRun(dag, "unclear", conf={**ACME, "rewind_to": "all"})
    assert (unclear.run(), rig.on_server()) == ("failed", [])
    assert "only_feed" in str(unclear.errors["payroll.acme"])
    DagRun(dag, conf={**unclear.conf, "only_feed": "payroll"}).run()
    assert [manifest["feed"] for manifest in rig.manifests()] == ["payroll"]


def test_a_rewind_can_replace_one_table_and_leave_the_others(rig):
    rig.source.execute("CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)")
    feed_of(rig, layout="compact")
    rig.configure(*rig.settings["tables"], "other")
    rig.run()
    rig.collect()
    rig.receiver.execute("DELETE FROM item WHERE id = 1; INSERT INTO item VALUES (9)")
    conf = {**ACME, "rewind_to": "all", "rewind_tables": "item", "replace": True}
    assert DagRun(feed_dag(rig.feed_file()), conf=conf).run() == "success"
    assert rows_sent(rig) == [{"item": 2}]
    rig.assert_equal("item", "other")


@pytest.mark.parametrize("repair", [{"resend_from": 1}, {"rewind_to": "all"}])
def test_a_tenant_from_a_query_is_repaired_alone_and_once(rig, database, repair):
    customers = Customers(rig, "acme", "globex")
    assert customers.dag_run("first").run() == "success"
    for path in customers.inboxes["acme"].iterdir():
        path.unlink()
    run = customers.dag_run(conf={**ACME, **repair})
    assert (run.run(), customers.files()) == ("success", {"acme": 1, "globex": 1})
    customers.assert_equal("acme", database())

    for path in customers.inboxes["acme"].iterdir():
        path.unlink()
    run.clear()
    assert run.run() == "success"
    assert not any(table["rows"] for each in rig.manifests(customers.inboxes["acme"]) for table in each["tables"])


def test_a_shard_that_dies_right_after_its_rewind_still_owes_the_file(rig, database, monkeypatch):
    customers = Customers(rig, "acme")
    customers.dag_run("first").run()
    for path in customers.inboxes["acme"].iterdir():
        path.unlink()
    run, rewind = customers.dag_run(conf={**ACME, "rewind_to": "all"}), Pipeline.rewind

    def rewind_and_die(*arguments, **options):
        rewind(*arguments, **options)
        raise EtlFeedError("The ledger is gone.")

    with monkeypatch.context() as patched:
        patched.setattr(Pipeline, "rewind", rewind_and_die)
        assert run.run("tenants", "send_0") == "up_for_retry"
    assert run.run("send_0", "roll_up") == "success"
    customers.assert_equal("acme", database())


@pytest.mark.parametrize(
    ("layout", "asked"),
    [("steps", {"resend_from": 1}), ("compact", {"rewind_to": "all"}), ("mapped", {"accept": True}), ("steps", {})],
)
def test_a_run_that_names_a_paused_tenant_fails_for_it_alone(rig, layout, asked):
    add_globex(rig, local_only=False, sftp_conn_id="sftp", remote_dir=str(rig.sshd.new_folder()))
    feed_of(rig)
    rig.run(), rig.run(tenant="globex")
    rig.empty_inbox()
    rig.settings["tenants"][0]["paused"] = True

    run = MappedRun(dag_of(rig, layout=layout), conf={"tenants": "acme, globex", **asked})
    run.run()
    assert (run.states["roll_up"], rig.on_server()) == ("failed", [])
    assert "1 of 2 tenant(s) failed:\nacme: FAILED at preflight: It is paused" in str(run.errors["roll_up"])
