import asyncio
import logging
import os
import signal
import threading
from contextlib import closing
from datetime import UTC, datetime

import pytest
from airflow.sdk import DAG, Param
from airflow.sdk.exceptions import AirflowTaskTimeout

from etl_feed import EtlFeedError, delivery_asset, feed_task_group, override_params
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.hooks.dag_runs import dag_run_has_ended
from etl_feed.operators import EtlWindowOperator, running
from sandbox.processes import wait_until
from sandbox.proxy import Proxy
from tests.operators.tasks import DagRun, add_globex, dag_of, feed_of, first_event

LAYOUTS = pytest.mark.parametrize("layout", ["steps", "compact"])


@LAYOUTS
def test_a_delivery_is_announced_with_its_manifest_and_an_empty_run_is_not(rig, layout):
    dag = dag_of(rig, layout=layout, send_empty=False)
    first, second = DagRun(dag, "first"), DagRun(dag, "second")
    assert first.run() == second.run() == "success"
    rig.assert_equal("item")
    assert first.events == [(delivery_asset("expenses", "acme").uri, rig.manifests()[0])]
    assert first.events[0][0] == "etl-feed://expenses/acme"
    assert second.events == []


def test_a_retry_of_deliver_makes_up_for_a_lost_event_and_a_cleared_one_repeats_none(rig):
    run = DagRun(dag_of(rig))
    run.run()
    run.events.clear()  # as if the worker had died before Airflow heard of them
    run.run("acme.deliver")
    assert len(run.events) == 1
    run.clear("acme.deliver")
    assert run.run("acme.deliver") == "success"
    assert len(run.events) == len(rig.manifests()) == 1


def test_one_task_delivers_once_for_its_retries_and_anew_when_cleared_or_recreated(rig):
    run = DagRun(dag_of(rig, layout="compact"))
    run.run("acme", "acme")
    assert len(rig.manifests()) == 1
    run.clear()
    run.run()
    assert len(rig.manifests()) == 2
    DagRun(run.dag, "recreated").run()
    DagRun(run.dag, "recreated").run()
    assert len(rig.manifests()) == 4


def test_a_backfill_run_needs_a_data_interval(rig):
    run = DagRun(dag_of(rig, layout="compact"), run_type="backfill")
    assert run.run("acme") == "failed"
    assert "CronDataIntervalTimetable" in str(run.errors["acme"])


@LAYOUTS
def test_tenants_that_are_not_selected_are_skipped_and_leave_nothing(rig, layout):
    add_globex(rig)
    run = DagRun(dag_of(rig, layout=layout), conf={"tenants": ["acme"], "start_date": "2020-01-02", "zip": "yes"})
    assert run.run() == "success"
    assert {state for task_id, state in run.states.items() if task_id.startswith("globex")} == {"skipped"}
    assert rig.ledger.query("SELECT tenant, affected_rows FROM etl_feed.etl_job_status") == [("acme", 1)]
    assert rig.on_server()[0].endswith(".zip")


@pytest.mark.parametrize(
    ("conf", "complaint"),
    [({"start_dat": "2020-01-02"}, "did you mean `start_date`"), ({"tenants": ["acmee"]}, "has no tenant")],
)
def test_a_misspelt_override_fails_without_retries_and_sends_nothing(rig, conf, complaint):
    run = DagRun(dag_of(rig), conf=conf)
    assert run.run() == run.states["acme.preflight"] == "failed"
    assert complaint in str(run.errors["acme.preflight"])
    assert complaint in str(run.errors["roll_up"])
    assert rig.on_server() == []


@pytest.mark.parametrize("form", [{}, override_params()], ids=["without our form", "with our form"])
def test_a_composed_dag_keeps_its_own_params(rig, form):
    with DAG("composed", params={**form, "start_date": Param("today"), "region": "eu"}) as dag:
        feed_task_group(feed_of(rig, layout="compact"))
    conf = {"start_date": "last week", "region": "us", "to_file": "chosen.sql"}
    assert DagRun(dag, conf=conf).run() == "success"
    [manifest] = rig.manifests()
    assert (manifest["window"]["kind"], manifest["files"][0]["name"]) == ("incremental", "chosen.sql")
    assert DagRun(dag, "other", conf={"undeclared": 1}).run() == ("failed" if form else "success")


def test_only_errors_that_a_retry_may_mend_are_retried_and_each_is_one_message(rig):
    run = DagRun(dag_of(rig, layout="compact"))
    rig.source.execute("DROP TABLE item")
    assert run.run("acme") == "failed"
    assert "item" in str(run.errors["acme"])
    assert (run.errors["acme"].__cause__, run.errors["acme"].__suppress_context__) == (None, True)

    with Proxy(rig.source.port) as proxy:
        rig.connect("source", rig.source.at(proxy.port).airflow_connection())
    assert DagRun(run.dag, "source down").run("acme") == "up_for_retry"


def test_a_second_run_waits_deferred_also_through_a_ledger_outage(rig):
    dag = dag_of(rig, hang_after="1 h")
    first, second = DagRun(dag, "first"), DagRun(dag, "second")

    async def outage(proxy):
        waiting = asyncio.create_task(first_event(second.deferrals["acme.window"].trigger))
        await asyncio.sleep(1.2)
        assert not waiting.done()
        proxy.stop()
        await asyncio.sleep(1.2)
        assert not waiting.done()
        proxy.start()
        await asyncio.to_thread(first.run, "acme.report")
        return await waiting

    with Proxy(rig.ledger.port) as proxy:
        rig.connect("ledger", rig.ledger.at(proxy.port).airflow_connection())
        assert (first.run("acme.window"), second.run("acme.window")) == ("success", "deferred")
        assert second.resume("acme.window", asyncio.run(outage(proxy))) == "success"
    assert rig.statuses() == ["ERROR", "RUNNING"]


def test_force_restart_takes_the_claim(rig):
    dag = dag_of(rig)
    DagRun(dag, "first").run("acme.window")
    assert DagRun(dag, "second", conf={"force_restart": True}).run() == "success"
    assert rig.statuses() == ["ERROR", "OK"]


def test_a_dag_run_has_not_ended_if_airflow_cannot_be_asked():
    assert dag_run_has_ended("expenses", "any") is False


@pytest.mark.parametrize("how", ["on_kill", "execution_timeout"])
def test_a_signal_stops_an_export_that_is_blocked_in_a_query(rig, how):
    run = DagRun(dag_of(rig))
    run.run("acme.window")
    task = run.dag.get_task("acme.generate").prepare_for_execution()
    blocked = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"

    def signal_when_blocked():
        wait_until(lambda: rig.source.query(blocked), "the export to block")
        os.kill(os.getpid(), signal.SIGUSR1)

    def time_out():
        raise AirflowTaskTimeout

    before = signal.signal(signal.SIGUSR1, lambda *_: task.on_kill() if how == "on_kill" else time_out())
    with closing(rig.source.connect()) as locker:
        locker.cursor().execute("LOCK item")
        threading.Thread(target=signal_when_blocked).start()
        try:
            state = run.attempt(task)
        except AirflowTaskTimeout:
            state = "timed out"
        finally:
            signal.signal(signal.SIGUSR1, before)
        assert state == ("up_for_retry" if how == "on_kill" else "timed out")
        wait_until(lambda: not rig.source.query(blocked), "the query to stop")
    assert "stop" in rig.ledger.query("SELECT message FROM etl_feed.etl_job_status")[0][0]


def test_work_that_ignores_the_order_to_stop_is_left_behind(monkeypatch):
    monkeypatch.setattr(running, "GRACE_SECONDS", 0.1)
    cancellation, never = Cancellation(), threading.Event()
    with pytest.raises(EtlFeedError, match="told to stop"):
        running.run_stoppably(lambda: (cancellation.cancel(), never.wait()), cancellation)
    never.set()


def test_progress_is_logged_now_and_then(rig, monkeypatch, caplog):
    dag = dag_of(rig, layout="compact")
    with caplog.at_level(logging.INFO, "etl_feed"):
        DagRun(dag, "quick").run()
        assert "export item" not in caplog.text
        monkeypatch.setattr(running, "PROGRESS_SECONDS", 0)
        DagRun(dag, "slow", conf={"incremental": "no"}).run()
    assert "export item: 2 rows" in caplog.text


def test_an_unknown_tenant_is_refused_when_the_dag_is_read(rig):
    with pytest.raises(EtlFeedError, match=r"no tenant .acm.; did you mean"):
        EtlWindowOperator(feed=feed_of(rig), tenant="acm")


def test_openlineage_follows_the_rows_from_the_tables_to_the_server(rig):
    from airflow.providers.openlineage.extractors.base import DefaultExtractor

    def datasets(task):
        found = DefaultExtractor(task).extract()
        return [[(each.namespace, each.name) for each in side] for side in (found.inputs, found.outputs)]

    tables = [(f"postgres://{rig.source.host}:{rig.source.port}", f"{rig.source.name}.public.item")]
    local = [("file", f"{rig.exports}/acme/etl")]
    remote = [(f"file://{rig.sshd.host}:{rig.sshd.port}", str(rig.inbox))]
    steps = dag_of(rig)
    assert datasets(steps.get_task("acme.generate")) == [tables, local]
    assert datasets(steps.get_task("acme.deliver")) == [local, remote]
    assert datasets(dag_of(rig, layout="compact").get_task("acme")) == [tables, remote]


def test_a_scheduled_run_follows_the_watermark_and_only_a_backfill_its_interval(rig):
    dag, day = dag_of(rig, layout="compact"), (datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 2, tzinfo=UTC))
    for run_type in ("scheduled", "backfill"):
        DagRun(dag, run_type, run_type=run_type, interval=day).run()
    sent = [(each["window"]["kind"], each["tables"][0]["rows"]) for each in rig.manifests()]
    assert sent == [("incremental", 2), ("backfill", 1)]


def test_events_and_lineage_name_a_bucket(rig, s3):
    from airflow.providers.openlineage.extractors.base import DefaultExtractor

    bucket = s3.new_bucket()
    rig.connect("s3", s3.airflow_connection())
    rig.configure(
        tenants=[{"id": "acme", "value": 1}], destination=f"s3://{bucket}/{{tenant}}", destination_conn_id="s3"
    )
    run = DagRun(dag_of(rig, layout="compact"))
    run.run()
    [(_, extra)] = run.events
    assert extra["destination"] == f"s3://{bucket}/acme"
    assert extra["files"][0]["name"] in s3.files(bucket, "acme/")
    [output] = DefaultExtractor(run.dag.get_task("acme")).extract().outputs
    assert (output.namespace, output.name) == (f"s3://{bucket}", "acme")
