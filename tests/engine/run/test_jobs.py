"""A feed whose file another tool writes, and the DONE check."""

import logging
import zipfile
from datetime import UTC, datetime

import pytest

from etl_feed.engine.commands.preview import dry_run
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.ledger.schema import ETL_LOCK
from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from sandbox import folders
from sandbox.processes import wait_until
from sandbox.sftp import Sshd
from tests.support import STEPS

WRITE = 'echo "$ETL_WINDOW_START/$ETL_WINDOW_END" > "$ETL_OUTPUT_FILE"; echo rows_written=7 > "$ETL_COUNTS_FILE"'
FLAGS = "SELECT is_active_script, enddate IS NOT NULL FROM etl_feed.alex_xmdbtool_etl WHERE script_type = 'DONE'"


@pytest.fixture
def job(rig):
    """Sets the feed's command, which first counts its start and waits for the file `go`."""

    def use(command, *, held=False):
        for key in ("tables", "db_type"):
            rig.settings.pop(key, None)
        wait = f"echo >> {rig.folder}/starts; until [ -e {rig.folder}/go ]; do sleep 0.05; done"
        rig.configure(job={"command": f"{wait}; {command}"})
        if not held:
            use.release()

    use.release = (rig.folder / "go").touch
    use.starts = lambda: len((rig.folder / "starts").read_text())
    yield use
    use.release()


def own(rig):
    return rig.pipeline(Holder(dag_id="expenses", dag_run_id="daily"))


def consumer(rig):
    return rig.pipeline(Holder(dag_id="consumer", dag_run_id="daily"))


def test_a_command_gets_the_window_the_zip_and_the_delivery(rig, job):
    job(WRITE)
    rig.configure(zip=True, start_date="2026-01-01")
    rig.run()
    rig.run()
    for manifest in rig.manifests():
        with zipfile.ZipFile(rig.inbox / manifest["files"][0]["name"]) as archive:
            [given] = (archive.read(name).decode().strip().split("/") for name in archive.namelist())
        assert [*map(datetime.fromisoformat, given)] == [
            datetime.fromisoformat(manifest["window"][end]) for end in ("start", "end")
        ]
    assert rig.manifests()[0]["window"]["end"] == rig.manifests()[1]["window"]["start"]
    assert rig.ledger.query("SELECT affected_rows FROM etl_feed.etl_job_status") == [(7,), (7,)]


def test_a_command_on_another_host_has_its_file_fetched_and_delivered(rig, job):
    job(WRITE)
    rig.configure(job={"command": 'echo "rows from $HOME" > "$ETL_OUTPUT_FILE"', "ssh_conn_id": "engine"})
    home = folders.give_to_server(folders.scratch("home"))
    with Sshd(settings={"ForceCommand": f'HOME={home} exec sh -c "$SSH_ORIGINAL_COMMAND"'}) as engine:
        rig.connect("engine", engine.airflow_connection(conn_type="ssh"))
        assert dry_run(rig.access()).window.kind == "incremental"
        rig.run()
    assert [path.read_text() for path in rig.delivered()] == [f"rows from {home}\n"]
    assert rig.fail().step == "preflight"


@pytest.mark.parametrize(
    ("command", "step", "cause"),
    [
        (f"{WRITE}; echo 'sort: no space left on device' >&2", "scan_log", "keyword"),
        (f"{WRITE}; exit 3", "wait_done", "error code 3"),
        ("true", "wait_done", "It must write its output to that file"),
    ],
)
def test_a_bad_job_delivers_nothing(rig, job, command, step, cause):
    job(command)
    outcome = rig.fail()
    assert (outcome.step, cause in outcome.message) == (step, True)


def test_retries_attach_and_the_flag_follows_the_job(rig, job):
    job(WRITE, held=True)
    assert not consumer(rig).check_done()
    rig.tasks("daily", *STEPS[:3], "generate")
    assert rig.ledger.query(FLAGS) == [(0, False)]
    assert not own(rig).check_done()
    assert not consumer(rig).check_done()
    job.release()
    wait_until(own(rig).check_done)
    assert rig.ledger.query(FLAGS) == [(1, True)]
    assert consumer(rig).check_done()
    assert not consumer(rig).check_done(since=datetime.now(UTC))
    assert rig.tasks("daily", *STEPS[2:]).ok
    assert job.starts() == 1


def test_a_failed_job_is_submitted_again_by_generate_only(rig, job):
    job(f"[ -e {rig.folder}/mended ] || exit 1; {WRITE}")
    rig.tasks("daily", *STEPS[:3])
    wait_until(lambda: not own(rig).etl_is_pending())
    with pytest.raises(EtlFeedError, match="error code 1"):
        own(rig).check_done()
    with pytest.raises(PermanentError, match="crashed midway"):
        consumer(rig).check_done()
    (rig.folder / "mended").touch()
    assert rig.tasks("daily", *STEPS[2:]).ok
    assert job.starts() == 2


def test_the_job_of_a_run_that_is_given_up_is_stopped(rig, job):
    job(WRITE, held=True)
    rig.tasks("daily", *STEPS[:3], "report")
    wait_until(lambda: not consumer(rig).etl_is_pending())
    assert rig.local_files() == []


def test_the_built_in_export_is_waited_for_and_its_death_is_seen_at_once(rig, export_held):
    with export_held(rig.pipeline().run) as run:
        assert not consumer(rig).check_done()
        rig.source.execute("SELECT pg_terminate_backend(%s)", rig.waiting_exports()[0])
        run.result()
    with pytest.raises(PermanentError, match="crashed midway: its DONE flag is 0, and its process is gone"):
        consumer(rig).check_done()


def test_a_backfill_does_not_pass_for_the_etl_that_a_consumer_waits_on(rig):
    rig.run(Holder(dag_id="expenses", dag_run_id="old", backfill=(datetime(2026, 1, 1, tzinfo=UTC), datetime.now(UTC))))
    assert not consumer(rig).check_done()


def test_a_process_that_outlives_its_flag_gives_a_warning(rig, caplog):
    rig.run()
    with rig.ledger.connect() as lingering, caplog.at_level(logging.WARNING, "etl_feed"):
        lingering.cursor().execute("SELECT pg_advisory_xact_lock(%s, 1)", [ETL_LOCK])
        assert consumer(rig).check_done()
    lingering.close()
    assert "its process is still there" in caplog.text


def test_a_file_changed_after_the_scan_gets_no_new_checksum_by_being_zipped(rig, job):
    job(WRITE)
    rig.configure(zip=True)
    rig.tasks("daily", *STEPS[:5])
    [path] = rig.local_files()
    path.write_bytes(path.read_bytes().swapcase())
    with pytest.raises(PermanentError, match="differs from the ledger's checksum"):
        rig.tasks("daily", "zip")
    assert rig.local_files() == [path]


def test_the_built_in_export_goes_on_from_what_a_job_has_sent(rig, job):
    rig.source.execute(
        """CREATE TABLE keyed (id int PRIMARY KEY, n int); CREATE TABLE keyless (n int);
           CREATE TABLE appended (n int, at timestamptz DEFAULT '2020-01-01Z');
           INSERT INTO keyed VALUES (1, 1); INSERT INTO keyless VALUES (1); INSERT INTO appended VALUES (1)"""
    )
    tables = "keyed", "keyless", {"name": "appended", "cursor": "at", "append_only": True}
    rig.configure(*tables)
    rig.run()
    change = "UPDATE keyed SET n = 2; INSERT INTO keyless VALUES (2); INSERT INTO appended VALUES (2, '2020-01-02Z');"
    rig.source.execute(change)
    job(f'echo "{change}" > "$ETL_OUTPUT_FILE"')
    rig.run()
    del rig.settings["job"]
    rig.configure(*tables, db_type="postgres")
    rig.source.execute("UPDATE keyed SET n = 1; INSERT INTO appended VALUES (3, now())")
    rig.run()
    rig.assert_equal("keyed", "keyless", "appended")
    assert not any(rig.run().values())
