"""A reject without a key is known by its values, also when those are spelled anew."""

import pytest

from tests.engine.sync.people import EVENT, OPEN, PERSON, limit_rejects, with_people


@pytest.fixture
def rig(rig):
    return with_people(rig)


def test_a_row_without_a_key_can_be_rejected_too(rig):
    rig.source.execute("UPDATE person SET visits = 2147483648 WHERE id = 2")
    rig.configure({**PERSON, "append_only": True}, max_rejects=1)
    assert [rig.run(), rig.run()] == [{"person": 1}, {"person": 0}]
    assert len(rig.ledger.query(OPEN)) == 1


def test_a_reject_without_a_key_is_found_again_after_its_columns_changed(rig):
    rig.source.execute("UPDATE person SET visits = 2147483648 WHERE id = 2")
    rig.configure({**PERSON, "append_only": True}, max_rejects=1, on_schema_change="add")
    rig.run()
    rig.configure(max_rejects=0)
    rig.source.execute("ALTER TABLE person ADD level int DEFAULT 3")
    assert (rig.run(), len(rig.ledger.query(OPEN))) == ({"person": 0}, 1)
    rig.settings["tables"][0]["expressions"] = {"visits": "least(visits, 9)"}
    rig.run()
    assert (rig.received("SELECT visits FROM person ORDER BY id"), rig.ledger.query(OPEN)) == ([1, 9], [])


@pytest.mark.parametrize(
    "change",
    [
        "SET TimeZone = 'UTC'; ALTER TABLE visit ALTER at TYPE timestamptz",
        "ALTER TYPE mood RENAME VALUE 'low' TO 'tired'",
        "ALTER TYPE spot ADD ATTRIBUTE z int",
        "ALTER TABLE visit DROP at",
        "ALTER TABLE visit RENAME at TO seen",
        "CLUSTER visit USING by_count",
        "ALTER TABLE visit ADD level int DEFAULT 1; CLUSTER visit USING by_count",
    ],
)
def test_a_reject_without_a_key_is_found_again_when_respelled_or_moved(rig, change):
    rig.source.execute(
        """CREATE TYPE mood AS ENUM ('low'); CREATE TYPE spot AS (x int, y int);
           CREATE TABLE visit (n bigint, at timestamp, mood mood, spot spot); CREATE INDEX by_count ON visit (n);
           INSERT INTO visit VALUES (1e12, now(), 'low', (1, 2)), (1, now(), 'low', (1, 2))"""
    )
    visit = {"name": "visit", "append_only": True, "columns": ["n"], "target_types": {"n": "integer"}}
    rig.configure(visit, max_rejects=1)
    rig.run()
    rig.source.execute(change)
    rig.configure(max_rejects=0)
    assert (rig.run(), [row[3] for row in rig.ledger.query(OPEN)]) == ({"visit": 0}, ["out_of_range"])
    rig.configure({**visit, "expressions": {"n": "least(n, 9)"}})
    rig.run()
    assert (rig.received("SELECT n FROM visit ORDER BY 1"), rig.ledger.query(OPEN)) == ([1, 9], [])


@pytest.mark.parametrize("settings", [{"target_types": {"person_id": "smallint"}}, {"on_orphan": "reject"}])
def test_identical_rejects_count_as_one_and_hide_no_other(rig, settings):
    rig.source.execute("CREATE TABLE call AS SELECT unnest('{70000, 70000, 70000, 80000, 1}'::int[]) AS person_id")
    rig.configure({**EVENT, "name": "call", "append_only": True, **settings}, PERSON, max_rejects=2)
    rig.run()
    assert rig.received("SELECT person_id FROM call") == [1]


def test_rows_that_differ_only_in_a_column_newer_than_an_open_reject_are_told_apart(rig):
    rig.source.execute("CREATE TABLE visit (n bigint); INSERT INTO visit VALUES (1e12)")
    visit = {"name": "visit", "append_only": True, "target_types": {"n": "integer"}}
    rig.configure(visit, max_rejects=1, on_schema_change="add")
    rig.run()
    rig.configure({**visit, "target_types": {"n": "integer", "level": "smallint"}})
    for change, rows in [
        ("ALTER TABLE visit ADD level int; INSERT INTO visit VALUES (1, 1)", 1),
        ("INSERT INTO visit VALUES (1, 2), (1, 77777)", 1),
        ("DELETE FROM visit WHERE level = 77777", 0),
    ]:
        rig.source.execute(change)
        assert rig.run() == {"visit": rows}
    assert (rig.received("SELECT level FROM visit ORDER BY 1"), len(rig.ledger.query(OPEN))) == ([1, 2], 1)


def test_a_views_reject_stays_listed_when_the_view_gets_other_columns(rig):
    rig.source.execute("UPDATE person SET visits = 1e12, at = '2020-01-01' WHERE id = 2")
    rig.source.execute("CREATE VIEW seen AS SELECT visits, at FROM person")
    rig.configure({**PERSON, "name": "seen", "append_only": True, "max_lateness": "1 h"})
    rig.configure(max_rejects=1, on_schema_change="ignore")
    rig.run()
    rig.source.execute("DROP VIEW seen; CREATE VIEW seen AS SELECT visits, id, at FROM person")
    rig.run()
    assert [row[3] for row in rig.ledger.query(OPEN)] == ["out_of_range"]


def test_old_orphans_without_a_key_hide_no_new_one(rig, monkeypatch):
    limit_rejects(monkeypatch, 1)
    rig.configure({**EVENT, "append_only": True}, PERSON, on_orphan="reject")
    rig.run()
    rig.source.execute("DELETE FROM person; INSERT INTO event VALUES (4, 99)")
    assert "More than 1 rows of event" in rig.fail().message


@pytest.mark.parametrize(("way_on", "ids"), [("replace", [1, 2]), ("accept", [1, 1, 2])])
def test_rows_without_a_key_that_cannot_be_recognised_stop_the_run(rig, way_on, ids):
    rig.source.execute("UPDATE person SET visits = 2147483648 WHERE id = 2")
    rig.configure({"name": "person", "append_only": True, "target_types": PERSON["target_types"]})
    rig.configure(max_rejects=1, on_schema_change="ignore")
    rig.run()
    rig.source.execute("ALTER TABLE person DROP visits; CLUSTER person USING person_pkey")
    assert "2 row(s) cannot be told from those that the tenant has" in rig.fail().message
    if way_on == "replace":
        rig.pipeline().rewind(None, tables=["person"], replace=True)
    assert (rig.run(accept=way_on == "accept"), rig.ledger.query(OPEN)) == ({"person": 2}, [])
    assert rig.received("SELECT id FROM person ORDER BY 1") == ids
