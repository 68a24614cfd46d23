import shutil

import pytest

from tests.support import STEPS


@pytest.fixture
def rig(rig):
    rig.source.execute(
        """CREATE TABLE report (id int PRIMARY KEY, tenant_id int, gone bool DEFAULT false, at timestamptz);
           CREATE TABLE line (report_id int REFERENCES report ON DELETE CASCADE, code text,
                              PRIMARY KEY (report_id, code));
           INSERT INTO report VALUES (1, 1, false, '2026-01-01Z'), (2, 1, false, '2026-02-01Z'), (3, 2, false, NULL);
           INSERT INTO line VALUES (1, 'a,"b"'), (1, 'NULL'), (2, E'x\\\\\\n{}'), (2, ''), (3, 'theirs')"""
    )
    rig.configure(
        {"name": "line", "where": MINE.format(":tenant")},
        {"name": "report", "where": "NOT gone", "cursor": "at"},
        tenant_column="tenant_id",
    )
    return rig


MINE = "report_id IN (SELECT id FROM report WHERE tenant_id = {} AND NOT gone)"


def assert_mirrored(rig):
    rig.assert_equal("report", where="tenant_id = 1 AND NOT gone")
    rig.assert_equal("line", where=MINE.format(1))


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM report WHERE id IN (1, 2)",
        "UPDATE line SET code = code || '!'",
        "UPDATE report SET tenant_id = 3 - tenant_id",
        "UPDATE report SET gone = id = 2",
        "TRUNCATE report CASCADE",
    ],
)
def test_the_receiver_follows(rig, change):
    rig.run()
    rig.load()
    rig.receiver.execute("ALTER TABLE line ADD FOREIGN KEY (report_id) REFERENCES report")
    shutil.rmtree(rig.exports / "acme")
    rig.source.execute(change)
    rig.run()
    assert_mirrored(rig)
    rig.run()
    assert [(table["rows"], table["deleted"]) for table in rig.manifests()[-1]["tables"]] == [(0, 0), (0, 0)]


def test_more_changes_than_are_fetched_by_key_are_found_by_reading_all(rig):
    rig.run()
    rig.source.execute("INSERT INTO line SELECT 1, n FROM generate_series(1, 10001) n; DELETE FROM report WHERE id = 2")
    assert rig.run() == {"report": 0, "line": 10_001}
    assert_mirrored(rig)


def test_a_key_sent_by_a_dated_run_is_deleted_too(rig):
    rig.configure(start_date="2026-01-15")
    rig.run()
    assert rig.received("SELECT id FROM report") == [2]
    rig.run(start_date="2026-01-01", end_date="2026-01-02")
    assert rig.received("SELECT id FROM report ORDER BY 1") == [1, 2]
    rig.source.execute("DELETE FROM report WHERE id = 1")
    rig.run()
    assert_mirrored(rig)


def test_an_export_that_is_never_delivered_counts_for_nothing(rig):
    rig.run()
    rig.source.execute("UPDATE report SET tenant_id = 1 WHERE id = 3; DELETE FROM report WHERE id = 1")
    rig.tasks("abandoned", *STEPS[:3], "report")
    rig.run()
    assert_mirrored(rig)


@pytest.mark.parametrize(("kind", "respelled"), [("numeric", "0.000"), ("real", "-0"), ("double precision", "-0")])
def test_one_number_in_two_spellings_is_one_key(rig, kind, respelled):
    rig.source.execute(f"CREATE TABLE rate (id {kind} PRIMARY KEY); INSERT INTO rate VALUES (0.0), (0.1)")
    rig.configure({"name": "rate", "shared": True})
    rig.run()
    rig.source.execute("DELETE FROM rate WHERE id <> 0; UPDATE rate SET id = %s", [respelled])
    rig.run()
    assert rig.received("SELECT id FROM rate") == [0]
