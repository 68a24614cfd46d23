"""The disk, the source and the ledger failing under a run."""

import shutil
import threading
from contextlib import closing
from datetime import timedelta

import psycopg2
import pytest

from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import Cancelled, EtlFeedError, PermanentError
from etl_feed.engine.run import pipeline
from etl_feed.engine.source.snapshot import open_source, take_snapshot
from sandbox.disk import SmallDisk
from sandbox.processes import wait_until
from sandbox.proxy import Proxy
from tests.support import STEPS

MANY = "INSERT INTO expense SELECT i, md5(i::text) FROM generate_series(3, 150000) i"


@pytest.mark.parametrize("zipped", [False, True])
def test_a_full_disk_sends_nothing_and_the_next_run_sends_the_rows(rig, smtp, zipped):
    rig.source.execute(MANY)
    rig.connect("smtp_default", smtp.airflow_connection())
    address = f"full-{zipped}@acme.example"
    with SmallDisk() as disk:
        rig.exports = disk.path
        rig.configure(export_location=disk.path, zip=zipped, email=address, email_file=True)
        disk.fill(leave=1_500_000)
        outcome = rig.fail()
        disk.free()
        assert (outcome.step, "Free some space" in outcome.message) == ("generate", True)
        assert [list(mail.iter_attachments()) for mail in smtp.messages_to(address)] == [[]]
        assert [path.parent.name for path in (disk.path / "acme").rglob("*") if path.is_file()] == ["log"]
        assert rig.run() == {"expense": 150000}


@pytest.mark.parametrize("incremental", [True, False])
def test_a_repeated_export_has_the_rows_written_since_the_first(rig, incremental):
    rig.source.execute("ALTER TABLE expense ADD updated_at timestamptz DEFAULT now()")
    rig.configure({"name": "expense", "cursor": "updated_at"}, incremental=incremental)
    rig.tasks("one", *STEPS[:3])
    shutil.rmtree(rig.exports / "acme/etl")
    rig.source.execute("UPDATE expense SET updated_at = now() WHERE id = 1")
    rig.tasks("one", *STEPS[2:])
    rig.assert_equal("expense")


def test_a_failed_sync_blocks_delivery(rig, monkeypatch):
    """Mocked: no file system here can be made to accept a write and then fail its sync."""

    def fail(descriptor):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr("os.fsync", fail)
    assert "Input/output error" in rig.fail().message


def test_a_keyword_in_a_warning_of_the_source_blocks_but_row_data_does_not(rig):
    rig.source.execute(
        """UPDATE expense SET note = 'No space left on device, stale';
           CREATE FUNCTION fresh() RETURNS bool LANGUAGE plpgsql
           AS $$ BEGIN RAISE WARNING 'STALE'; RETURN true; END $$"""
    )
    rig.configure(keywords="stale")
    rig.run()
    rig.configure({"name": "expense", "where": "fresh()"})
    assert rig.fail().step == "scan_log"
    del rig.settings["keywords"]
    rig.run()


def test_scan_log_off_still_checks_the_checksum(rig):
    rig.configure(scan_log=False)
    rig.tasks("daily", *STEPS[:4])
    rig.local_files("log")[0].unlink()
    rig.tasks("daily", "scan_log")
    rig.local_files()[0].write_text("cut")
    with pytest.raises(PermanentError, match="differs from the ledger's checksum"):
        rig.tasks("daily", "scan_log")


def test_an_export_folder_lost_between_tasks_is_named_and_generate_mends_it(rig):
    rig.tasks("daily", *STEPS[:4])
    shutil.rmtree(rig.exports / "acme")
    with pytest.raises(PermanentError, match="must be a folder that all workers share"):
        rig.tasks("daily", "scan_log")
    rig.tasks("daily", "report", *STEPS[2:])
    rig.assert_equal("expense")


def test_a_source_cut_in_the_middle_of_copy_is_retried(rig):
    rig.source.execute(MANY)
    with Proxy(rig.source.port) as proxy:
        rig.connect("source", rig.source.at(proxy.port).airflow_connection())
        proxy.cut_after(2_000_000)
        outcome = rig.fail()
        assert (outcome.step, isinstance(outcome.error, PermanentError)) == ("generate", False)
        assert rig.local_files() == []
        assert rig.run() == {"expense": 150000}


@pytest.mark.parametrize("server", ["source", "ledger"])
@pytest.mark.parametrize("ended_by", ["deadline", "stop"])
def test_a_database_that_falls_silent_with_its_socket_open_is_given_up(rig, monkeypatch, server, ended_by):
    def in_silence(work):
        with work.source() as (source, _):
            silent = source if server == "source" else work.session.ledger
            if ended_by == "deadline":
                silent.limit_waiting(timedelta(seconds=1))
            else:
                threading.Timer(0.5, work.cancellation.cancel).start()
            proxy.stall()
            try:
                silent.execute("SELECT")
            finally:
                proxy.cut()
                proxy.resume()

    monkeypatch.setattr("etl_feed.engine.database.connection._SECONDS_TO_FINISH", 2)
    with Proxy(rig.source.port) as proxy, monkeypatch.context() as patch:
        rig.connect(server, getattr(rig, server).at(proxy.port).airflow_connection())
        patch.setitem(pipeline._LATER_STEPS, "generate", in_silence)
        expected = f"Nothing came from the {server}" if ended_by == "deadline" else "The run was told to stop"
        assert rig.fail().message.startswith(expected)
    assert rig.statuses() == ["ERROR"]


@pytest.mark.parametrize("parallelism", [1, 2])
def test_query_timeout_ends_a_query_that_brings_nothing(rig, export_held, parallelism):
    rig.configure(query_timeout="3 s", parallelism=parallelism)
    with export_held(rig.fail) as outcome:
        assert "raise `query_timeout`" in outcome.result().message
        wait_until(lambda: not rig.waiting_exports())


def test_a_lock_that_never_comes_is_named(rig):
    rig.configure(lock_timeout="1 s")
    rig.tasks("daily", "preflight", "window")
    with closing(rig.source.connect()) as migration:
        migration.cursor().execute("LOCK expense")
        for step in ("generate", "preflight"):
            with pytest.raises(EtlFeedError, match=rf"expense \(by process {migration.get_backend_pid()}\)"):
                rig.tasks("daily", step)


def test_a_truncate_and_reload_is_never_read_as_an_empty_table(rig, in_background):
    rig.tasks("daily", "preflight", "window")
    with closing(rig.source.connect()) as reload:
        reload.cursor().execute("TRUNCATE expense; INSERT INTO expense VALUES (7, 'reloaded')")
        export = in_background(rig.tasks, "daily", *STEPS[2:])
        wait_until(
            lambda: rig.source.query("SELECT FROM pg_locks WHERE NOT granted AND relation = 'expense'::regclass")
        )
        reload.commit()
    export.result()
    assert rig.received("SELECT id FROM expense") == [7]


def test_no_table_can_be_truncated_between_the_snapshot_and_its_first_read(rig):
    with (
        closing(open_source("the source", rig.source.params, timedelta(seconds=9), Cancellation())) as source,
        take_snapshot(source, ["SELECT * FROM expense"]),
        pytest.raises(psycopg2.errors.LockNotAvailable),
    ):
        rig.source.execute("SET lock_timeout = 1; TRUNCATE expense")


def test_all_tables_are_of_one_instant(rig, export_held):
    rig.source.execute("CREATE TABLE later (id int PRIMARY KEY)")
    rig.settings["tables"].append({"name": "later"})
    with export_held(rig.run) as run:
        rig.source.execute("INSERT INTO expense VALUES (3); INSERT INTO later VALUES (3)")
    assert run.result() == {"expense": 2, "later": 0}
    assert rig.run() == {"expense": 1, "later": 1}


def test_stopping_a_run_stops_its_query(rig, export_held):
    running = rig.pipeline()
    with export_held(running.run) as outcome:
        running.cancellation.cancel()
        assert isinstance(outcome.result().error, Cancelled)
        wait_until(lambda: not rig.waiting_exports())
    assert rig.statuses() == ["ERROR"]


@pytest.mark.parametrize("step", STEPS[2:])
def test_the_ledger_going_down_at_a_step_loses_nothing(rig, monkeypatch, step):
    rig.run()
    rig.source.execute("UPDATE expense SET note = 'new'")
    with Proxy(rig.ledger.port) as proxy, monkeypatch.context() as patch:
        patch.setenv("AIRFLOW_CONN_LEDGER", rig.ledger.at(proxy.port).airflow_connection())
        original = pipeline.report if step == "report" else pipeline._LATER_STEPS[step]

        def without_ledger(work, **options):
            proxy.stop()
            original(work, **options)

        if step == "report":
            patch.setattr(pipeline, "report", without_ledger)
        else:
            patch.setitem(pipeline._LATER_STEPS, step, without_ledger)
        assert "the ledger (connection ledger)" in rig.pipeline().run().message
        for early_step in ("preflight", "window"):
            with pytest.raises(EtlFeedError, match="Cannot connect to the ledger"):
                rig.tasks("daily", early_step)
    assert rig.run() == {"expense": 0 if step == "report" else 2}
    assert rig.statuses() == ["OK", "OK" if step == "report" else "ERROR", "OK"]
    rig.assert_equal("expense")
