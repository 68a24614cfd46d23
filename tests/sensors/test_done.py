from datetime import UTC, datetime, timedelta

import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowSensorTimeout

from etl_feed import Feed, feed_dag
from etl_feed.sensors import EtlDoneSensor
from tests.operators.tasks import DagRun, dag_of, feed_of


def consumer(feed, run_after=None, conf=None, **arguments):
    with DAG("consumer") as dag:
        EtlDoneSensor(feed=feed, tenant="acme", **{"deferrable": True, "retries": 2, **arguments})
    return DagRun(dag, run_after=run_after, conf=conf)


def job_run(rig, ending):
    """A run whose job has started, and ends with `ending` once the returned function is called."""
    go = rig.folder / "go"
    del rig.settings["db_type"]
    rig.configure(job={"command": f"until [ -e '{go}' ]; do sleep 0.05; done; {ending}"})
    run = DagRun(feed_dag(Feed.model_validate(rig.settings)))
    assert run.run("acme.window", "acme.generate", "acme.wait_done") == "deferred"
    return run, go.touch


def test_it_defers_while_the_job_runs(rig):
    run, let_end = job_run(rig, 'echo data > "$ETL_OUTPUT_FILE"')
    began = run.deferrals["acme.wait_done"].trigger.began
    assert run.resume("acme.wait_done", {"began": began}) == "deferred"  # woken too early
    assert run.deferrals["acme.wait_done"].trigger.began == began
    let_end()
    assert run.resume("acme.wait_done") == "success"
    assert run.run("acme.scan_log", "acme.zip", "acme.deliver") == "success"
    assert [path.read_text() for path in rig.delivered()] == ["data\n"]


def test_a_failed_job_fails_the_sensor_without_retries(rig):
    run, let_end = job_run(rig, "exit 3")
    let_end()
    assert run.resume("acme.wait_done") == "failed"
    assert "error code 3" in str(run.errors["acme.wait_done"])


@pytest.mark.parametrize(("soft_fail", "state"), [(False, "failed"), (True, "skipped")])
def test_a_consumer_fails_at_once_on_a_crashed_etl(rig, soft_fail, state):
    DagRun(dag_of(rig)).run("acme.window", "acme.generate")
    rig.ledger.execute("UPDATE etl_feed.run SET etl_ended_at = NULL")
    run = consumer(feed_of(rig), soft_fail=soft_fail, since="2020-01-01")
    assert run.run() == state
    assert soft_fail or "crashed midway" in str(run.errors["wait_done"])


def test_a_consumer_takes_todays_etl_and_not_yesterdays(rig):
    today = datetime.now(UTC)
    DagRun(dag_of(rig, layout="compact")).run()
    feed, tomorrow = feed_of(rig), today + timedelta(days=2)
    assert consumer(feed, today, conf={"tenants": ["its own"], "start_date": "?"}).run() == "success"
    assert consumer(feed, tomorrow).run() == "deferred"
    assert consumer(feed, tomorrow, since="{{ dag_run.run_after.year - 2 }}-01-01").run() == "success"
    assert rig.statuses() == ["OK"]


@pytest.mark.parametrize("conf", [{"start_date": "2020-01-02"}, {"incremental": False}, {"db_type": "sqlite"}])
def test_a_consumer_does_not_take_an_extra_export_for_the_incremental_run(rig, conf):
    assert DagRun(dag_of(rig, layout="compact"), conf=conf).run() == "success"
    assert consumer(feed_of(rig), since="2020-01-01").run() == "deferred"
    assert consumer(feed_of(rig, incremental=False), since="2020-01-01").run() == "success"


@pytest.mark.parametrize(
    ("schedule", "due", "since"),
    [
        ("0 2 * * *", "2026-03-04T03:00+01:00", "2026-03-04T02:00+01:00"),
        ("0 2 * * *", "2026-03-04T02:00+01:00", "2026-03-04T02:00+01:00"),
        ("0 2 * * *", "2026-03-04T00:30+01:00", "2026-03-04T00:00+01:00"),
        ("@hourly", "2026-03-04T15:30+01:00", "2026-03-04T15:00+01:00"),
        ("@quarterly", "2026-04-01T15:30+02:00", "2026-04-01T00:00+02:00"),
        (None, "2026-03-29T23:30+02:00", "2026-03-29T00:00+01:00"),
    ],
)
def test_by_default_it_waits_for_the_etl_last_due_on_its_own_day(rig, schedule, due, since):
    run = consumer(feed_of(rig, schedule=schedule, timezone="Europe/Berlin"), datetime.fromisoformat(due))
    assert run.run() == "deferred"
    assert datetime.fromisoformat(run.deferrals["wait_done"].trigger.since) == datetime.fromisoformat(since)


@pytest.mark.parametrize("since", ["03/04/2026", "", "None"])
def test_a_bad_since_is_refused(rig, since):
    run = consumer(feed_of(rig), since=since)
    assert run.run() == "failed"
    assert "`since` is" in str(run.errors["wait_done"])


def test_the_timeout_counts_from_the_first_deferral(rig):
    run = consumer(feed_of(rig), timeout=600)
    run.run()
    assert run.deferrals["wait_done"].timeout <= timedelta(seconds=600)
    run.resume("wait_done", {"began": run.deferrals["wait_done"].trigger.began - 601})
    assert isinstance(run.errors["wait_done"], AirflowSensorTimeout)


def test_a_consumer_gets_the_run_that_it_waited_for_and_not_a_later_backfill(rig):
    dag = dag_of(rig, layout="compact")
    DagRun(dag).run()
    day = datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 2, tzinfo=UTC)
    assert DagRun(dag, "backfill", run_type="backfill", interval=day).run() == "success"
    run = consumer(feed_of(rig), since="2020-01-01")
    assert run.run() == "success"
    rows = "SELECT affected_rows FROM etl_feed.etl_job_status WHERE run_id = %s"
    assert rig.ledger.query(rows, [run.results["wait_done"]]) == [(2,)]
