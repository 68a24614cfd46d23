"""Feeds under a real scheduler, triggerer and DAG processor. One file, so that one pytest worker starts them once."""

from urllib.parse import quote

import pytest

from sandbox.processes import wait_until
from tests.acceptance.site import ALERTS, DAYS, Site


@pytest.fixture(scope="module")
def site(postgres, sshd, smtp, new_airflow):
    made = Site(postgres, sshd, smtp, new_airflow)
    with made.airflow:
        yield made
    for name in ("external", "killed", "lone_job"):
        made.let_job_end(name)


def test_one_wrong_host_key_fails_its_tenant_and_the_dag_run_while_the_others_deliver(site):
    airflow = site.airflow
    airflow.unpause("after_acme")
    airflow.unpause("after_any")
    run_id = airflow.trigger("three")

    assert airflow.wait_for_run("three", run_id) == "failed"
    assert airflow.metadata.query("SELECT logical_date FROM dag_run WHERE dag_id = 'three'") == [(None,)]
    delivered = [site.deliveries("three", tenant) for tenant in ("acme", "globex", "initech")]
    assert delivered == [[("incremental", 55)], [("incremental", 1)], []]
    assert site.watermarks("three").keys() == {"acme", "globex"}
    assert site.tasks("three", "task_id, try_number", "state = 'failed'") == [
        ("initech.preflight", 1),
        ("initech.report", 1),
        ("roll_up", 1),
    ]
    log = airflow.task_log("three", run_id, "roll_up")
    assert all(line in log for line in ("acme: OK.", "globex: OK.", "initech: FAILED at preflight:", "host key"))
    assert "acme: ETL finished" in airflow.task_log("three", run_id, "acme.generate")
    [alert] = site.smtp.messages_to(ALERTS)
    assert "initech: FAILED at preflight" in alert.get_content()

    assert site.wait_for_runs("after_acme", 1) == ["success"]
    assert site.results("after_acme") == [site.manifests("three")]

    def announced():
        return {manifest["tenant"] for manifests in site.results("after_any") for manifest in manifests}

    wait_until(lambda: announced() == {"acme", "globex"}, "both deliveries to reach the DAG that follows any tenant")


def test_a_broken_feed_file_shows_as_a_failed_dag_beside_the_others(site):
    site.airflow.wait_for_dag("broken_feed.typo.yaml")
    assert site.wait_for_runs("broken_feed.typo.yaml", 1)[0] == "failed"
    assert "typo.yaml:2: incrementl" in site.airflow.api("GET", "/dags/broken_feed.typo.yaml")["description"]
    assert site.airflow.api("GET", "/importErrors")["total_entries"] == 0
    assert not site.airflow.api("GET", "/dags/days")["is_stale"]


def test_a_backfill_delivers_each_day_and_again_when_reprocessed_and_leaves_the_watermark(site):
    site.airflow.unpause("days")
    assert site.wait_for_runs("days", 1) == ["success"]
    watermarks = site.watermarks("days")

    site.airflow.cli("backfill", "create", "--dag-id", "days", "--from-date", "2020-01-01", "--to-date", "2020-01-03")
    assert site.wait_for_runs("days", 4) == ["success"] * 4
    backfilled = {each["window"]["start"][:10]: each["tables"][0]["rows"] for each in site.manifests("days")[1:]}
    assert backfilled == {"2020-01-01": 1, "2020-01-02": 2, "2020-01-03": 3}

    # The scheduler notices the end of a backfill only every half minute, and allows no second one before.
    site.airflow.metadata.execute("UPDATE backfill SET completed_at = now() WHERE dag_id = 'days'")
    site.backfill("days", DAYS[1], DAYS[1], reprocess_behavior="completed")
    site.wait_for_task("days", "try_number = 2")
    assert site.wait_for_runs("days", 4) == ["success"] * 4
    assert site.deliveries("days")[4:] == [("backfill", 2)]
    assert site.watermarks("days") == watermarks


@pytest.mark.timeout(1800)  # with a task for each step, some hundred tasks run one after another
@pytest.mark.heavy
@pytest.mark.parametrize("feed", ["crowd_compact", "crowd_steps"])
def test_ten_backfill_runs_wait_without_slots_and_a_live_run_goes_first(site, feed):
    with site.gate_shut(feed):
        site.airflow.unpause(feed)
        wait_until(lambda: site.queries_at_gate(feed), "the scheduled run's export")
        site.backfill(feed, DAYS[0], DAYS[9], max_active_runs=10, run_backwards=True)
        site.airflow.trigger(feed)
        site.wait_for_task(feed, "state = 'deferred'", count=11)  # with four slots in all
        assert len(site.tasks(feed, "id", "state = 'running'")) == 1

    assert site.wait_for_runs(feed, 12) == ["success"] * 12
    assert site.deliveries(feed) == [("incremental", 55), ("incremental", 0), *(("backfill", n) for n in range(1, 11))]
    assert [status for status, _ in site.statuses(feed)] == ["OK"] * 12
    failed = "SELECT process_name, message FROM etl_feed.etl_audit WHERE feed = %s AND status = 'FAILED'"
    assert site.ledger.query(failed, [feed]) == []


def test_marking_a_task_failed_stops_its_query_and_clearing_it_resumes_the_run(site):
    airflow = site.airflow
    with site.gate_shut("stopped"):
        run_id = airflow.trigger("stopped")
        wait_until(lambda: site.queries_at_gate("stopped"), "the export's query")
        task = f"/dags/stopped/dagRuns/{quote(run_id)}/taskInstances/acme.generate"
        airflow.api("PATCH", task, json={"new_state": "failed"})
        wait_until(lambda: not site.queries_at_gate("stopped"), "the query to stop")
        assert airflow.wait_for_run("stopped", run_id) == "failed"
    assert [status for status, _ in site.statuses("stopped")] == ["ERROR"]
    assert site.deliveries("stopped") == []

    assert site.clear("stopped", run_id, "acme.generate") == "success", airflow.task_log("stopped", run_id, "roll_up")
    assert [status for status, _ in site.statuses("stopped")] == ["OK"]
    assert site.deliveries("stopped") == [("incremental", 55)]


@pytest.mark.heavy
def test_after_a_delivery_clearing_a_later_step_repeats_nothing_and_clearing_window_opens_a_new_run(site):
    run_id = site.airflow.trigger("cleared")
    assert site.airflow.wait_for_run("cleared", run_id) == "success"
    assert site.clear("cleared", run_id, "acme.deliver") == "success"
    assert site.events("cleared") == [("acme", 1)]
    assert site.clear("cleared", run_id, "acme.window") == "success"
    assert site.deliveries("cleared") == [("incremental", 55), ("incremental", 0)]
    assert site.events("cleared") == [("acme", 1), ("acme", 2)]


def test_a_waiting_run_takes_the_claim_over_once_its_holders_dag_run_has_ended(site):
    holder = site.airflow.trigger("holder")
    site.wait_for_task("holder", "state = 'deferred'")
    site.airflow.trigger("held")
    site.wait_for_task("held", "state = 'deferred'")

    site.airflow.api("PATCH", f"/dags/holder/dagRuns/{quote(holder)}", json={"state": "failed"})
    assert site.wait_for_runs("held", 1) == ["success"]
    [(status, message), (successor, _)] = site.statuses("held")
    assert (status, successor) == ("ERROR", "OK")
    assert "Its DAG run ended" in message


def test_the_sensor_waits_for_an_external_job_in_every_mode(site):
    site.airflow.trigger("external")
    site.wait_for_task("external", "state = 'deferred'")
    site.airflow.trigger("consumer")
    site.wait_for_task("consumer", "(task_id, state) = ('deferred', 'deferred')")
    site.wait_for_task("consumer", "(task_id, state) = ('reschedule', 'up_for_reschedule')")
    site.wait_for_task("consumer", "(task_id, state) = ('poke', 'running')")
    assert site.manifests("external") == []

    site.let_job_end("external")
    assert site.wait_for_runs("external", 1) == site.wait_for_runs("consumer", 1) == ["success"]
    assert len(site.manifests("external")) == site.job_starts("external") == 1


@pytest.mark.parametrize("dag_id", ["killed", "lone_job"])
def test_a_job_outlives_its_killed_worker_and_runs_once(site, dag_id):
    site.airflow.trigger(dag_id)
    wait_until(lambda: site.job_starts(dag_id), "the job's start")
    site.kill_running_task(dag_id)
    site.wait_for_task(dag_id, "try_number = 2 AND state = 'running'")

    site.let_job_end(dag_id)
    assert site.wait_for_runs(dag_id, 1) == ["success"]
    assert site.job_starts(dag_id) == 1
    assert [status for status, _ in site.statuses(dag_id)] == ["OK"]


def test_queried_tenants_get_labelled_tasks_and_a_mended_row_is_served_by_clearing_what_failed(site):
    airflow = site.airflow
    run_id = airflow.trigger("queried")
    assert airflow.wait_for_run("queried", run_id) == "failed"
    states = airflow.task_states("queried", run_id)
    assert {task for task, state in states.items() if state != "success"} == {"send[acme]", "roll_up"}
    assert "send[globex]" in states

    site.source.execute("UPDATE customer SET email = NULL")
    airflow.api("POST", "/dags/queried/clearTaskInstances", json={"dag_run_id": run_id, "dry_run": False})
    site.wait_for_task("queried", "task_id = 'roll_up' AND try_number = 2")
    assert airflow.wait_for_run("queried", run_id) == "success"
    assert site.events("queried") == [("globex", 1), ("acme", 1)]
    assert [site.deliveries("queried", tenant) for tenant in ("acme", "globex")] == [
        [("incremental", n)] for n in (55, 1)
    ]

    run_id = airflow.trigger("own_mapping")
    assert airflow.wait_for_run("own_mapping", run_id) == "success"
    assert list(airflow.task_states("own_mapping", run_id)) == ["choose", "feed[globex]", "roll_up"]
    assert site.events("own_mapping") == [("globex", 2)]
