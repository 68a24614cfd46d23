"""A row that the receiver cannot hold stays behind, is listed, and goes once it is mended."""

import pytest

from tests.engine.sync.people import OPEN, PERSON, limit_rejects, with_people


@pytest.fixture
def rig(rig):
    return with_people(rig)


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


def test_a_named_key_must_be_filled_and_unique(rig):
    rig.configure({"name": "event", "key": "person_id"})
    assert "key (person_id)=(NULL), column person_id: is NULL, and a key cannot be" in rig.fail().message
    rig.source.execute("UPDATE event SET person_id = 1 WHERE id = 3")
    assert "has several rows with the key (person_id)=(1)" in rig.fail().message


def test_more_rejects_than_can_be_tracked_are_refused(rig, monkeypatch):
    limit_rejects(monkeypatch, 1)
    rig.source.execute("UPDATE person SET visits = 2147483648")
    rig.configure(max_rejects="100%")
    assert "More than 1 rows of person do not fit the receiver" in rig.fail().message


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
