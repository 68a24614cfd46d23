"""One run at a time, take-overs, clearing, and the attach rules of the built-in export."""

import threading
from datetime import UTC, datetime

import psycopg2
import pytest

from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.ledger.session import Session
from etl_feed.engine.model.errors import ClaimBusy, ClaimLost, EtlFeedError, PermanentError
from etl_feed.engine.run import pipeline
from sandbox.processes import wait_until
from tests.support import STEPS


def dag_run(run_id, **options):
    return Holder(dag_id="expenses", dag_run_id=run_id, **options)


def go_silent(rig):
    rig.ledger.execute("UPDATE etl_feed.run SET heard_at = now() - interval '31 min'")


def test_a_second_command_is_refused_and_leaves_no_trace(rig, export_held):
    with export_held(rig.run) as first:
        assert "claimed by run 1 (a command on" in rig.fail().message
        assert rig.statuses() == ["RUNNING"]
    assert first.result() == {"expense": 2}
    assert len(rig.local_files("log")) == 1


def test_the_database_allows_one_claim_and_one_active_watermark(rig):
    rig.run()
    rig.run()
    for statement in ("run SET status = 'RUNNING', holds_claim = true", "watermark SET active = true"):
        with pytest.raises(psycopg2.errors.UniqueViolation):
            rig.ledger.execute(f"UPDATE etl_feed.{statement}")


def test_live_runs_go_before_backfills_and_those_by_date(rig):
    def day(number):
        return {"backfill": (datetime(2026, 1, number, tzinfo=UTC), datetime(2026, 1, number + 1, tzinfo=UTC))}

    rig.tasks("first", "window")
    waiting = {"jan 2": day(2), "jan 1": day(1), "live": {}}
    for run_id, options in waiting.items():
        with pytest.raises(ClaimBusy):
            rig.tasks(run_id, "window", **options)
    rig.tasks("first", "report")
    for expected in ("live", "jan 1", "jan 2"):
        ready = [run_id for run_id in waiting if rig.pipeline(dag_run(run_id)).claim_is_within_reach()]
        assert ready == [expected]
        rig.tasks(expected, *STEPS[1:], **waiting.pop(expected))
    assert [manifest["window"]["kind"] for manifest in rig.manifests()] == ["incremental", "backfill", "backfill"]
    assert rig.delivered() == sorted(rig.delivered())


@pytest.mark.parametrize("reason", ["silent", "DAG run ended", "force_restart"])
def test_a_claim_is_taken_over_and_the_loser_can_publish_nothing(rig, reason):
    rig.tasks("old", *STEPS[:6])
    rig.source.execute("UPDATE expense SET note = 'new'")
    assert isinstance(rig.fail().error, ClaimBusy)
    if reason == "silent":
        go_silent(rig)
        assert rig.statuses() == ["HANGS"]
    rig.run(Holder(force_restart=reason == "force_restart", dag_run_has_ended=lambda *_: reason == "DAG run ended"))
    assert reason in rig.tasks("old", "report").message
    with pytest.raises(PermanentError, match="Clear the task `window`"):
        rig.tasks("old", "deliver")
    assert "cannot be resumed" in rig.tasks("old", "report").message
    assert (rig.statuses(), len(rig.manifests())) == (["ERROR", "OK"], 1)
    rig.assert_equal("expense")


def test_an_export_that_is_taken_over_is_stopped(rig, export_held):
    rig.configure(hang_after="4 s")
    with export_held(rig.pipeline().run) as loser:
        rig.tasks("new", "window", force_restart=True)
        assert "was taken over" in loser.result().message
        wait_until(lambda: not rig.waiting_exports())
    assert rig.local_files() == []


def test_a_loser_that_keeps_its_ledger_session_is_fenced_all_the_same(rig, interrupt):
    """A successor cannot end the session of another role."""
    interrupt("rename", ".json", lambda: rig.ledger.execute("UPDATE etl_feed.run SET holds_claim = false"), after=True)
    assert isinstance(rig.pipeline().run().error, ClaimLost)
    assert rig.watermark() is None


def test_a_long_export_keeps_its_claim_alive(rig, export_held):
    rig.configure(hang_after="4 s")
    with export_held(rig.run):
        go_silent(rig)
        wait_until(lambda: rig.statuses() == ["RUNNING"])


def test_clearing_window_opens_a_new_run_and_a_later_step_resumes(rig):
    rig.tasks("daily", *STEPS[:3], "report")
    [file] = rig.local_files()
    assert rig.tasks("daily", *STEPS[2:]).manifest["files"][0]["name"] == file.name
    assert rig.tasks("daily", *STEPS[1:]).manifest["sequence"] == 2
    assert rig.statuses() == ["OK", "OK"]


def test_a_retry_does_not_export_again_unless_the_file_is_damaged(rig):
    rig.tasks("daily", *STEPS[:3])
    rig.source.execute("INSERT INTO expense VALUES (3)")
    assert rig.tasks("daily", "generate").tables[0].rows == 2
    rig.local_files()[0].write_text("cut")
    assert rig.tasks("daily", "generate").tables[0].rows == 3


@pytest.mark.parametrize("fails", [False, True])
def test_a_retry_waits_for_an_export_that_is_still_running(rig, export_held, in_background, fails):
    rig.tasks("daily", "window")
    with export_held(lambda: rig.tasks("daily", "generate")):
        waiting = rig.pipeline(dag_run("daily"))
        has_waited, sleep = threading.Event(), waiting.cancellation.sleep
        waiting.cancellation.sleep = lambda seconds: has_waited.set() or sleep(seconds)
        retry = in_background(waiting.step, "generate")
        wait_until(has_waited.is_set)
        if fails:
            rig.source.execute("SELECT pg_terminate_backend(%s)", rig.waiting_exports()[0])
    if fails:
        with pytest.raises(EtlFeedError, match="is not submitted again"):
            retry.result()
    else:
        assert retry.result().tables[0].rows == 2
    assert rig.local_files("log")[0].read_text().count("ETL started") == 1


def test_the_retry_of_a_one_task_run_resumes_it_and_a_cleared_one_starts_anew(rig, interrupt):
    def drop():
        raise EtlFeedError("dropped")

    interrupt("presence", ".txt", drop)
    assert rig.fail(dag_run("daily", series="a")).step == "deliver"
    rig.source.execute("INSERT INTO expense VALUES (3)")
    assert rig.run(dag_run("daily", series="a")) == rig.run(dag_run("daily", series="a")) == {"expense": 2}
    assert rig.run(dag_run("daily", series="b")) == {"expense": 1}
    assert (rig.statuses(), len(rig.manifests())) == (["OK", "OK"], 2)


def test_a_frozen_run_does_not_keep_the_last_connection_slot(rig, interrupt, monkeypatch):
    def successor():
        go_silent(rig)
        rig.run()

    monkeypatch.setattr(Session, "_beat", lambda *_: None)
    rig.configure(max_sftp_connections=1)
    interrupt("presence", ".txt", successor)
    assert isinstance(rig.pipeline().run().error, ClaimLost)
    assert rig.statuses() == ["ERROR", "OK"]


def test_connections_to_the_source_stay_within_the_setting(rig, export_held, in_background):
    tenants = [*rig.settings["tenants"], {"id": "globex", "local_only": True}]
    rig.settings["tables"][0]["shared"] = True
    rig.configure(tenants=tenants, max_source_connections=1)
    with export_held(rig.run):
        second = in_background(rig.run, tenant="globex")
        asking = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND query LIKE '%= 1702128692%'"
        wait_until(lambda: len(rig.statuses()) == 2 and rig.ledger.query(asking + " AND pid <> pg_backend_pid()"))
        ours = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name ~ '^etl-feed'"
        assert len(rig.source.query(ours)) == 1
        assert not second.done()
    assert second.result() == {"expense": 2}


def test_a_run_that_stalls_before_it_resumes_cannot_deliver_without_its_journal(rig, monkeypatch):
    rig.tasks("stalled", *STEPS[: STEPS.index("deliver")], "report")
    take_claim = pipeline.take_claim

    def after_another_export(*arguments, **options):
        rig.tasks("other", *STEPS[:3], "report")
        take_claim(*arguments, **options)

    monkeypatch.setattr(pipeline, "take_claim", after_another_export)
    with pytest.raises(PermanentError, match="cannot be resumed"):
        rig.tasks("stalled", "deliver")
    assert rig.on_server() == []
