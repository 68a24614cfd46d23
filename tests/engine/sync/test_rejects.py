import pytest

from etl_feed.engine.sync import compare, limits, references

OPEN = "SELECT table_name, row_key, column_name, error_code FROM etl_feed.etl_reject WHERE is_open ORDER BY 1, 2"
EVENT = {"name": "event", "references": [{"columns": "person_id", "table": "person"}]}
PERSON = {"name": "person", "cursor": "at", "target_types": {"visits": "integer"}}


@pytest.fixture
def rig(rig):
    rig.source.execute(
        """CREATE TABLE person (id int PRIMARY KEY, visits bigint, at timestamptz DEFAULT now());
           CREATE TABLE event (id int PRIMARY KEY, person_id int, cause_id int REFERENCES event);
           INSERT INTO person VALUES (1, 1), (2, 2); INSERT INTO event VALUES (1, 1), (2, 2), (3, NULL)"""
    )
    rig.configure(EVENT, PERSON)
    return rig


def limit_rejects(monkeypatch, most):
    for module in compare, limits, references:
        monkeypatch.setattr(module, "MOST_REJECTS", most)


def enforce_references(rig):
    rig.run()
    rig.load()
    rig.receiver.execute(
        "ALTER TABLE event ADD FOREIGN KEY (person_id) REFERENCES person, ADD FOREIGN KEY (cause_id) REFERENCES event"
    )


def test_a_counter_that_outgrew_the_receiver_stops_the_run_and_is_named(rig):
    rig.source.execute("UPDATE person SET visits = 2147483648 WHERE id = 2")
    message = rig.fail().message
    assert message.startswith(
        "1 new row(s) were rejected, and max_rejects is 0: table person, key (id)=(2), column visits"
    )
    assert "2147483648" not in message
    assert rig.ledger.query("SELECT row_key FROM etl_feed.etl_reject") == [("2",)]


def test_a_reject_is_counted_kept_at_the_receiver_and_sent_once_mended(rig):
    rig.configure(PERSON, max_rejects=1)
    rig.run()
    rig.source.execute("UPDATE person SET visits = 2147483648 WHERE id = 2")
    rig.run()
    rig.configure(max_rejects=0)  # it is no longer new
    rig.run()
    assert rig.counts(-1) == {"person": (0, 0, 1)}
    audited = "SELECT rows_failed FROM etl_feed.etl_audit WHERE level = 'table' ORDER BY etl_audit_key"
    assert rig.ledger.query(audited) == [(0,), (1,), (1,)]
    assert [row[:3] for row in rig.ledger.query(OPEN)] == [("person", "2", "visits")]
    assert rig.received("SELECT visits FROM person ORDER BY id") == [1, 2]
    rig.source.execute("UPDATE person SET visits = 7 WHERE id = 2")
    rig.run()
    rig.assert_equal("person")
    assert rig.ledger.query(OPEN) == []


def test_a_percentage_is_of_the_runs_rows(rig):
    rig.source.execute("UPDATE person SET visits = 2147483648 WHERE id = 2")
    rig.configure(max_rejects="19%")
    assert "max_rejects is 19%" in rig.fail().message
    rig.configure(max_rejects="20%")
    assert rig.run() == {"person": 1, "event": 3}


def test_an_orphan_is_sent_by_default(rig):
    rig.source.execute("INSERT INTO event VALUES (4, 99)")
    rig.run()
    rig.assert_equal("event")


def test_an_orphan_and_its_descendants_wait_for_the_parent(rig):
    rig.configure(on_orphan="reject")
    enforce_references(rig)
    rig.source.execute("INSERT INTO event VALUES (4, 99, NULL), (5, 1, 4), (6, 1, 5), (7, 1, 1)")
    assert "column person_id: it points to a row of person that this tenant will not have" in rig.fail().message
    rig.configure(max_rejects=3)
    rig.run()
    assert rig.received("SELECT id FROM event ORDER BY 1") == [1, 2, 3, 7]
    rig.source.execute("INSERT INTO person VALUES (99)")
    assert rig.run() == {"person": 1, "event": 3}
    rig.assert_equal("event", "person")


def test_the_child_of_a_rejected_parent_is_an_orphan(rig):
    rig.configure(on_orphan="reject", max_rejects=2)
    rig.source.execute("UPDATE person SET visits = 2147483648 WHERE id = 2")
    enforce_references(rig)
    assert rig.ledger.query(OPEN)[0] == ("event", "2", "person_id", "orphan")


def test_a_parent_from_before_start_date_is_absent_until_it_changes(rig):
    rig.source.execute("UPDATE person SET at = '2020-01-01' WHERE id = 2")
    rig.configure(on_orphan="reject", max_rejects=1, start_date="2026-01-01")
    enforce_references(rig)
    assert rig.run() == {"person": 0, "event": 0}
    rig.source.execute("UPDATE person SET visits = 3 WHERE id = 2")
    assert rig.run() == {"person": 1, "event": 1}
    rig.source.execute("INSERT INTO event VALUES (4, 2)")
    assert rig.run() == {"person": 0, "event": 1}
    rig.assert_equal("event")


def test_set_null_follows_a_parent_that_goes_and_comes_back(rig):
    rig.configure({**EVENT, "on_orphan": "set_null"}, PERSON)
    enforce_references(rig)
    rig.source.execute("DELETE FROM person WHERE id = 2")
    assert [rig.run()["event"], rig.run()["event"]] == [1, 0]
    assert rig.received("SELECT person_id FROM event ORDER BY id") == [1, None, None]
    rig.source.execute("INSERT INTO person VALUES (2)")
    rig.run()
    rig.assert_equal("event", "person")


def test_a_deleted_parent_stays_while_a_rejected_child_points_to_it(rig):
    rig.configure(EVENT, PERSON, on_orphan="reject", max_rejects=1)
    enforce_references(rig)
    rig.source.execute("DELETE FROM person WHERE id = 2")
    rig.run()
    assert rig.received("SELECT id FROM person ORDER BY 1") == [1, 2]
    rig.source.execute("DELETE FROM event WHERE id = 2")
    rig.run()
    rig.assert_equal("event", "person")


def test_a_named_key_must_be_filled_and_unique(rig):
    rig.configure({"name": "event", "key": "person_id"})
    assert "key (person_id)=(NULL), column person_id: is NULL, and a key cannot be" in rig.fail().message
    rig.source.execute("UPDATE event SET person_id = 1 WHERE id = 3")
    assert "has several rows with the key (person_id)=(1)" in rig.fail().message


def test_a_row_without_a_key_can_be_rejected_too(rig):
    rig.source.execute("UPDATE person SET visits = 2147483648 WHERE id = 2")
    rig.configure({**PERSON, "append_only": True}, max_rejects=1)
    assert [rig.run(), rig.run()] == [{"person": 1}, {"person": 0}]
    assert len(rig.ledger.query(OPEN)) == 1


def test_more_rejects_than_can_be_tracked_are_refused(rig, monkeypatch):
    limit_rejects(monkeypatch, 1)
    rig.source.execute("UPDATE person SET visits = 2147483648")
    rig.configure(max_rejects="100%")
    assert "More than 1 rows of person do not fit the receiver" in rig.fail().message


def test_a_parent_that_is_held_back_keeps_its_own_parents(rig):
    rig.source.execute("CREATE TABLE team (id int PRIMARY KEY); INSERT INTO team VALUES (7)")
    rig.source.execute("ALTER TABLE person ADD team_id int DEFAULT 7 REFERENCES team")
    mirrored = [EVENT, PERSON, "team"]
    rig.configure(*mirrored, on_orphan="reject", max_rejects=2)
    enforce_references(rig)
    rig.receiver.execute("ALTER TABLE person ADD FOREIGN KEY (team_id) REFERENCES team")
    rig.source.execute("DELETE FROM person; DELETE FROM team")
    rig.run()
    assert rig.received("SELECT id FROM team") == [7]
    rig.source.execute("DELETE FROM event")
    rig.run()
    rig.assert_equal("team", "person", "event")


@pytest.mark.parametrize("on_orphan", ["reject", "set_null"])
def test_a_parent_that_goes_bad_leaves_its_old_children_alone(rig, on_orphan):
    rig.configure(EVENT, PERSON, on_orphan=on_orphan, max_rejects=1)
    enforce_references(rig)
    rig.source.execute("UPDATE person SET visits = 2147483648 WHERE id = 2")
    assert rig.run() == {"person": 0, "event": 0}


@pytest.mark.parametrize("on_orphan", ["reject", "set_null"])
def test_an_old_child_without_a_key_keeps_its_parent_and_is_not_repeated(rig, on_orphan):
    rig.configure({**EVENT, "append_only": True}, PERSON, on_orphan=on_orphan)
    rig.run()
    rig.source.execute("DELETE FROM person WHERE id = 2")
    rig.run()
    rig.assert_equal("event")
    assert rig.received("SELECT id FROM person ORDER BY 1") == [1, 2]


def test_an_orphan_without_a_key_waits_for_its_parent_instead_of_losing_its_pointer(rig):
    rig.configure({**EVENT, "append_only": True}, PERSON, on_orphan="set_null", max_rejects=1)
    rig.source.execute("INSERT INTO event VALUES (4, 99)")
    assert rig.run()["event"] == 3
    assert [row[2:] for row in rig.ledger.query(OPEN)] == [("person_id", "orphan")]
    rig.source.execute("INSERT INTO person VALUES (99)")
    rig.run()
    rig.assert_equal("event", "person")


def mirror_both(rig, on_orphan, **reference):
    rig.source.execute("ALTER TABLE event ADD size bigint")
    event = {"name": "event", "target_types": {"size": "integer"}, "references": EVENT["references"][0] | reference}
    rig.configure(event, PERSON, on_orphan=on_orphan, max_rejects=1)


@pytest.mark.parametrize(
    ("on_orphan", "change"),
    [("reject", "person_id = 1, size = 1e12"), ("reject", "person_id = 99"), ("set_null", "size = 1e12")],
)
def test_deletes_wait_while_the_receiver_has_an_older_version_of_a_rejected_child(rig, on_orphan, change):
    mirror_both(rig, on_orphan)
    enforce_references(rig)
    rig.source.execute(f"UPDATE event SET {change} WHERE id = 2")
    rig.run()
    rig.source.execute("DELETE FROM person WHERE id = 2")
    rig.run()
    assert rig.received("SELECT id FROM person ORDER BY 1") == [1, 2]
    assert "1 delete(s) waiting for their children" in rig.local_files("log")[-1].read_text()
    [(message,)] = rig.ledger.query("SELECT message FROM etl_feed.etl_job_status ORDER BY run_id DESC LIMIT 1")
    assert message.endswith("1 rejected, 1 delete(s) waiting for their children.")
    rig.source.execute("UPDATE event SET person_id = 1, size = 0 WHERE id = 2")
    rig.run()
    rig.assert_equal("event", "person")


@pytest.mark.parametrize("cause", ["INSERT INTO event VALUES (4, 99)", "DELETE FROM person WHERE id = 2"])
def test_a_reject_that_is_new_or_unchanged_holds_no_other_delete_back(rig, cause):
    mirror_both(rig, "reject")
    enforce_references(rig)
    rig.source.execute(cause)
    rig.configure(max_rejects=0)
    rig.fail()
    rig.configure(max_rejects=1)
    rig.run()
    rig.run(start_date="2020-01-01")
    rig.source.execute("DELETE FROM event WHERE id = 1; DELETE FROM person WHERE id = 1")
    rig.run()
    assert rig.received("SELECT id FROM person") == [2]


def test_a_parent_is_kept_for_a_child_that_points_to_another_column_than_its_key(rig):
    mirror_both(rig, "reject", key="visits")
    rig.run()
    rig.load()
    rig.receiver.execute("ALTER TABLE person ADD UNIQUE (visits)")
    rig.receiver.execute("ALTER TABLE event ADD FOREIGN KEY (person_id) REFERENCES person (visits)")
    rig.source.execute("DELETE FROM person WHERE id = 2")
    rig.run()
    assert rig.received("SELECT id FROM person ORDER BY 1") == [1, 2]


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


def test_reordering_the_columns_of_a_key_loses_no_reject_and_no_delete(rig):
    rig.source.execute(
        """CREATE TABLE pair (a int, b text, n bigint, PRIMARY KEY (a, b));
           INSERT INTO pair VALUES (1, 'x', 1e12), (2, 'y', 0), (3, 'z', 0)"""
    )
    pair = {"name": "pair", "target_types": {"n": "integer"}}
    rig.configure(pair, max_rejects=1)
    rig.run()
    rig.source.execute("DELETE FROM pair WHERE a = 2")
    rig.configure({**pair, "columns": ["b", "a", "n"]}, max_rejects=0)
    rig.run()
    assert (rig.received("SELECT a FROM pair"), rig.ledger.query(OPEN)[0][1]) == ([3], "1, x")


def test_a_dated_run_does_not_let_a_waiting_orphan_go(rig):
    rig.source.execute("UPDATE person SET at = '2020-01-01' WHERE id = 2")
    rig.configure(on_orphan="reject", max_rejects=1, start_date="2026-01-01")
    enforce_references(rig)
    rig.run(start_date="2026-02-01")
    assert rig.received("SELECT id FROM event ORDER BY 1") == [1, 3]
    assert len(rig.ledger.query(OPEN)) == 1


def start_after_all_events(rig, on_orphan):
    """The receiver has both persons and no event, and enforces its foreign keys. Event n is of the year 2010 + n."""
    rig.source.execute("ALTER TABLE event ADD at date; UPDATE event SET at = make_date(2010 + id, 6, 1)")
    event = {**EVENT, "cursor": "at"}
    rig.configure(event, PERSON, start_date="2020-01-01", on_orphan=on_orphan, max_rejects=9)
    enforce_references(rig)


@pytest.mark.parametrize(("on_orphan", "persons", "pointer"), [("reject", [1], 1), ("set_null", [], None)])
def test_a_child_that_a_dated_run_sent_holds_its_parent_like_any_other(rig, on_orphan, persons, pointer):
    start_after_all_events(rig, on_orphan)
    rig.run(start_date="2011-01-01", end_date="2012-01-01")
    rig.source.execute("DELETE FROM person")
    for _ in range(2):
        rig.run()
        assert rig.received("SELECT id FROM person") == persons
        assert rig.received("SELECT person_id FROM event") == [pointer]


def test_a_reference_that_a_dated_run_set_to_null_stays_so(rig):
    rig.source.execute("UPDATE event SET person_id = 9 WHERE id = 1")
    start_after_all_events(rig, "set_null")
    rig.run(start_date="2011-01-01", end_date="2012-01-01")
    rig.run()
    assert rig.received("SELECT person_id FROM event") == [None]


def test_a_dated_run_does_not_restore_a_reference_to_a_parent_that_never_went(rig):
    rig.source.execute("ALTER TABLE event ADD at date DEFAULT now(); UPDATE person SET at = '2019-01-01' WHERE id = 1")
    rig.configure({**EVENT, "cursor": "at"}, PERSON, start_date="2020-01-01", on_orphan="set_null")
    enforce_references(rig)
    rig.run(start_date="2021-01-01")
    assert rig.received("SELECT person_id FROM event ORDER BY id") == [None, 2, None]


@pytest.mark.parametrize("incremental", [False, True])
def test_references_set_to_null_do_not_pile_up_and_keep_no_old_run_from_being_pruned(rig, incremental):
    rig.source.execute("DELETE FROM person WHERE id = 1")
    rig.configure(on_orphan="set_null", incremental=incremental)
    rig.run()
    rig.run(incremental=False)
    rig.run(incremental=False)
    assert rig.prune_all().runs == 2
    rig.source.execute("INSERT INTO person VALUES (1)")
    rig.run()
    rig.assert_equal("event")
    assert rig.ledger.query("SELECT key FROM etl_feed.reject WHERE open") == []
