"""Key ranges, resuming after a crash, and parallel readers."""

import csv
import io
import zipfile

import pytest

from etl_feed.engine.source import pieces

BATCHES = """SELECT batch_id, first_extracted_event_id, last_extracted_event_id, batch_last_event_id, rows_written
             FROM etl_feed.etl_audit WHERE process_name = 'line' AND batch_id IS NOT NULL AND status = 'FINISHED'
             AND run_id = (SELECT max(run_id) FROM etl_feed.etl_audit) ORDER BY 1"""


@pytest.fixture
def rig(rig):
    """Reading line 70 fails for as long as the table `trap` has a row."""
    rig.source.execute(
        """CREATE TABLE report (id text PRIMARY KEY); INSERT INTO report VALUES ('a');
           CREATE TABLE line (id int PRIMARY KEY, report_id text REFERENCES report, note text);
           INSERT INTO line SELECT i * 10, 'a', 'old' FROM generate_series(1, 8) i;
           CREATE TABLE trap (); CREATE FUNCTION trip(id int) RETURNS bool LANGUAGE sql COST 10000 AS $$
               SELECT CASE WHEN id = 70 AND current_query() ~ 'etl_key,' AND EXISTS (SELECT FROM trap)
                      THEN pg_terminate_backend(pg_backend_pid()) ELSE true END $$"""
    )
    line = {"name": "line", "batch_size": 3, "where": "trip(id)"}
    rig.configure("report", line, zip=True)
    return rig


def crash(rig):
    rig.source.execute("INSERT INTO trap DEFAULT VALUES")
    assert "Lost the connection to the source" in rig.fail().message
    rig.source.execute("DELETE FROM trap")


def assert_lines_arrived(rig):
    query = "SELECT (id, report_id, note)::text FROM line ORDER BY id"
    assert rig.received(query) == [row[0] for row in rig.source.query(query)]


def test_each_batch_has_its_audit_row(rig):
    assert rig.run() == {"report": 1, "line": 8}
    assert rig.ledger.query(BATCHES) == [(1, 10, 30, 40, 3), (2, 40, 60, 70, 3), (3, 70, 80, None, 2)]
    assert_lines_arrived(rig)
    assert rig.run() == {"report": 0, "line": 0}


def test_a_crashed_export_resumes_and_catches_up(rig):
    rig.receiver.execute(
        """CREATE TABLE report (id text PRIMARY KEY);
           CREATE TABLE line (id int PRIMARY KEY, report_id text REFERENCES report, note text)"""
    )
    crash(rig)
    rig.source.execute(
        """INSERT INTO report VALUES ('b'); UPDATE line SET report_id = 'b', note = 'new' WHERE id IN (10, 80);
           DELETE FROM line WHERE id = 20; INSERT INTO line VALUES (5, 'b'), (65, 'b')"""
    )
    assert rig.run() == {"report": 2, "line": 9}
    assert rig.ledger.query(BATCHES) == [(3, 70, 80, None, 2)]
    assert_lines_arrived(rig)
    assert [path for path in (rig.exports / "acme/work").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("mishap", ["damaged", "lost", "other feed"])
def test_batches_that_cannot_be_trusted_are_written_afresh(rig, mishap):
    crash(rig)
    [spool] = (rig.exports / "acme/work/expenses").glob("batches-*")
    if mishap == "damaged":
        spool.write_bytes(spool.read_bytes().replace(b"old", b"odd"))
    elif mishap == "lost":
        spool.unlink()
    else:
        rig.settings["tables"][1]["where"] = "id > 0"
    rig.run()
    assert len(rig.ledger.query(BATCHES)) == 3
    assert_lines_arrived(rig)


@pytest.mark.parametrize("change", ["DELETE FROM line WHERE id = 20", "INSERT INTO line VALUES (5), (81)"])
def test_a_resumed_file_has_only_rows_of_its_own_snapshot(rig, change):
    rig.configure(deletes="ignore")
    crash(rig)
    rig.source.execute(change)
    rig.run()
    assert len(rig.ledger.query(BATCHES)) == 1
    assert_lines_arrived(rig)


def test_rows_that_no_stamp_vouches_for_are_read_afresh(rig):
    rig.source.execute("CREATE FUNCTION mask(text) RETURNS text RETURN $1")
    rig.settings["tables"][1]["expressions"] = {"note": "mask(note)"}
    crash(rig)
    rig.source.execute("CREATE OR REPLACE FUNCTION mask(text) RETURNS text RETURN '*'")
    rig.run()
    assert rig.received("SELECT DISTINCT note FROM line") == ["*"]


@pytest.mark.parametrize("deletes", ["mirror", "ignore"])
def test_a_row_that_enters_a_finished_batch_without_changing_is_not_missed(rig, deletes):
    rig.settings["tables"][1]["deletes"] = deletes
    rig.source.execute("CREATE TABLE hidden AS SELECT 20 AS id")
    rig.settings["tables"][1]["where"] = "trip(id) AND id NOT IN (SELECT id FROM hidden)"
    crash(rig)
    rig.source.execute("DELETE FROM hidden")
    rig.run()
    assert_lines_arrived(rig)


def test_a_row_changed_while_out_of_view_for_one_attempt_is_written_again(rig):
    rig.source.execute("CREATE TABLE hidden (id int)")
    rig.settings["tables"][1]["where"] = "trip(id) AND id NOT IN (SELECT id FROM hidden)"
    crash(rig)
    rig.source.execute("UPDATE line SET note = 'new' WHERE id = 10; INSERT INTO hidden VALUES (10)")
    crash(rig)
    rig.source.execute("DELETE FROM hidden")
    rig.run()
    assert_lines_arrived(rig)


def test_a_resumed_csv_has_one_member_and_one_header_a_table(rig):
    del rig.settings["db_type"]
    rig.configure(format="csv")
    crash(rig)
    rig.source.execute("INSERT INTO report VALUES ('b')")
    rig.run()
    with zipfile.ZipFile(rig.delivered()[0]) as archive:
        assert archive.namelist() == ["report.csv", "line.csv", "line.deleted.csv", "report.deleted.csv"]
        assert archive.read("report.csv") == b"id\r\na\r\nb\r\n"
        assert len(list(csv.DictReader(io.TextIOWrapper(archive.open("line.csv"))))) == 8


@pytest.mark.parametrize("batch_size", [None, 1500])
def test_parallel_readers_give_the_same_rows(rig, monkeypatch, batch_size):
    monkeypatch.setattr(pieces, "_PAGES_PER_PIECE", 5)
    monkeypatch.setattr(pieces, "_FEWEST_ROWS_TO_SPLIT", 1)
    rig.source.execute("INSERT INTO line SELECT i, 'a', pg_backend_pid() FROM generate_series(100, 5000) i")
    line = {"name": "line", "expressions": {"pid": "pg_backend_pid()", "snapshot": "pg_current_snapshot()::text"}}
    rig.configure(
        "report", line, parallelism=3, max_source_connections=3, **({"batch_size": batch_size} if batch_size else {})
    )
    rig.run()
    assert_lines_arrived(rig)
    assert rig.receiver.query("SELECT count(DISTINCT pid), count(DISTINCT snapshot) FROM line") == [(2, 1)]


def test_a_readers_failure_fails_the_run(rig):
    rig.configure(parallelism=2)
    crash(rig)
    rig.run()
    assert_lines_arrived(rig)


def test_rows_with_several_parents_go_after_them_and_a_loop_ends(rig):
    rig.source.execute(
        """CREATE TABLE person (id int PRIMARY KEY, made_by int REFERENCES person, changed_by int REFERENCES person);
           INSERT INTO person VALUES (4, 1, 3), (3, 2, 1), (2, 1, NULL), (1, 1, 1), (5, 1, 6), (6, 5, 5);
           INSERT INTO person SELECT i, 5, 6 FROM generate_series(7, 300) i"""
    )
    rig.configure("person")
    assert rig.run() == {"person": 300}
    assert rig.received("SELECT id FROM person ORDER BY ctid LIMIT 4") == [1, 2, 3, 4]
