"""Rows whose parent the tenant will not have, and the deletes that wait for them."""

import pytest

from tests.engine.sync.people import EVENT, OPEN, PERSON, enforce_references, with_people


@pytest.fixture
def rig(rig):
    return with_people(rig)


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
