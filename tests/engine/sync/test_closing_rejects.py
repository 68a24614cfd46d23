"""A reject is open for as long as the tenant lacks its row, and something can be done about that."""

import pytest

from tests.engine.sync.observing import open_rejects
from tests.support import STEPS

NARROW = {"name": "note", "target_types": {"body": "varchar(2)"}}


@pytest.fixture
def rig(rig):
    rig.source.execute(
        """CREATE TABLE author (id int PRIMARY KEY, active bool);
           CREATE TABLE note (id int PRIMARY KEY, body text, author_id int REFERENCES author);
           INSERT INTO author VALUES (1, false); INSERT INTO note VALUES (1, 'long', 1)"""
    )
    rig.configure("author", NARROW, max_rejects=1)
    return rig


def test_it_leaves_the_feed_with_its_table_and_returns_with_it(rig):
    rig.run()
    rig.configure("author")
    rig.run()
    assert open_rejects(rig) == []
    rig.configure("author", NARROW)
    rig.run()
    assert open_rejects(rig) == [("note", "1")]


def test_it_is_closed_by_the_run_that_prune_has_passed_it_to(rig):
    rig.run()
    rig.run()
    rig.source.execute("UPDATE note SET body = 'ok'")
    rig.tasks("daily", *STEPS[:2])
    assert rig.prune_all().runs == 1
    rig.tasks("daily", *STEPS[2:])
    rig.assert_equal("note")
    assert open_rejects(rig) == []


def test_a_reference_left_null_is_filled_though_its_changes_are_ignored(rig):
    note = {"name": "note", "ignore_changes": ["author_id"], "on_orphan": "set_null"}
    rig.configure({"name": "author", "where": "active"}, note)
    rig.run()
    rig.source.execute("UPDATE author SET active = true")
    rig.run()
    rig.assert_equal("note")
