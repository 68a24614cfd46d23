"""The first run after an upgrade loses nothing, doubles nothing, and sends nothing again."""

from contextlib import closing

import pytest

from tests.engine.sync.observing import ids, moved, open_rejects
from tests.upgrade.steps import TABLES, assert_settled, change, insert

JANUARY = {"start_date": "2020-01-01", "end_date": "2020-02-01"}


@pytest.mark.parametrize("settings", [{}, {"batch_size": 2, "zip": True}], ids=["plain", "batches"])
def test_nothing_is_sent_again(rig, old, settings):
    rig.configure(**settings)
    old.run()
    change(rig, 1)
    old.run()
    assert moved(rig) == (0, 0)
    assert_settled(rig)
    assert [manifest["sequence"] for manifest in rig.manifests()] == [1, 2, 3, 4]


def test_what_happened_since_the_last_old_run_is_sent(rig, old):
    old.run()
    change(rig, 1)
    rig.source.execute("UPDATE mirrored SET tenant_id = 3 - tenant_id WHERE id IN (2, 99)")
    rig.source.execute("INSERT INTO log SELECT * FROM log WHERE id = 1")
    assert moved(rig) == (7, 2)
    assert_settled(rig)


def test_rows_from_the_old_release_are_followed_from_then_on(rig, old):
    old.run()
    rig.run()
    change(rig, 1)
    rig.source.execute("DELETE FROM plain WHERE id = 1; UPDATE plain SET n = n; UPDATE log SET n = n")
    assert moved(rig) == (5, 2)
    assert_settled(rig)


def test_one_line_keeps_the_old_default_for_deletes(rig, old):
    old.run()
    rig.configure(deletes="ignore")
    for row in 1, 2:
        rig.source.execute(f"DELETE FROM plain WHERE id = {row}; DELETE FROM mirrored WHERE id = {row}")
        assert moved(rig) == (0, 1)
    assert (ids(rig, "plain"), ids(rig, "mirrored")) == ([1, 2, 3], [3])


@pytest.mark.parametrize("commits_after_runs", [0, 1])
def test_a_transaction_that_is_open_across_the_upgrade_arrives_once(rig, old, commits_after_runs):
    with closing(rig.source.connect()) as writer:
        writer.cursor().execute(f"{insert(7)} UPDATE plain SET n = 7 WHERE id = 1; DELETE FROM mirrored WHERE id = 1")
        rig.source.execute(insert(8))
        old.run()
        for _ in range(commits_after_runs):
            assert moved(rig) == (0, 0)
        writer.commit()
    assert moved(rig) == (4, 1)
    assert_settled(rig)


@pytest.mark.parametrize("settings", [{}, {"deletes": "mirror"}, {"cursor": "at", "max_lateness": "1 hour"}], ids=str)
def test_a_view_loses_no_change_and_then_sends_only_changes(rig, old, settings):
    rig.source.execute("CREATE VIEW seen AS TABLE plain")
    rig.configure({"name": "seen", "key": "id", **settings})
    old.run()
    rig.source.execute("UPDATE plain SET n = 1, at = now() WHERE id = 1")
    rig.run()
    rig.assert_equal("seen", where="tenant_id = 1")
    rig.source.execute("UPDATE plain SET n = 1, at = now() WHERE id = 2")
    assert moved(rig) == (1, 0)
    rig.assert_equal("seen", where="tenant_id = 1")


def test_a_view_without_a_key_is_not_doubled(rig, old):
    rig.source.execute("CREATE VIEW seen AS TABLE log")
    rig.configure({"name": "seen", "append_only": True})
    old.run()
    rig.source.execute(insert(7))
    rig.run()
    rig.assert_equal("seen", where="tenant_id = 1")


def test_a_feed_that_is_not_incremental_goes_on_and_learns_to_delete(rig, old):
    rig.configure(incremental=False)
    old.run()
    rig.run()
    rig.source.execute("DELETE FROM plain WHERE id = 1")
    rig.run()
    rig.assert_equal(*TABLES, where="tenant_id = 1")


def test_rows_before_start_date_stay_behind_until_they_change(rig, old):
    rig.configure(start_date="2020-03-01")
    old.run()
    assert moved(rig) == (0, 0)
    rig.source.execute("UPDATE plain SET n = 1 WHERE id = 1; DELETE FROM mirrored WHERE id = 1")
    assert moved(rig) == (1, 0)
    assert [ids(rig, name) for name in TABLES] == [[3], [1, 3], [3]]


def test_a_row_before_start_date_that_went_for_having_changed_is_known(rig, old):
    rig.configure(start_date="2020-03-01")
    old.run()
    rig.source.execute("UPDATE plain SET n = 1 WHERE id = 1; UPDATE mirrored SET n = 1 WHERE id = 1")
    old.run()
    assert moved(rig) == (0, 0)
    rig.source.execute("DELETE FROM plain WHERE id = 1; DELETE FROM mirrored WHERE id = 1")
    assert moved(rig) == (0, 2)
    assert_settled(rig, "id = 3")


def test_rows_after_the_first_runs_end_date_are_still_due(rig, old):
    rig.configure(end_date="2020-03-01")
    old.run()
    assert moved(rig) == (3, 0)
    assert_settled(rig)


def test_rows_that_a_dated_run_sent_are_known(rig, old):
    rig.configure(start_date="2020-03-01")
    old.run()
    old.run(**JANUARY)
    assert moved(rig) == (0, 0)
    rig.run(**JANUARY)
    assert_settled(rig, "id <> 2")
    rig.source.execute("DELETE FROM plain WHERE id = 1; DELETE FROM mirrored WHERE id = 1")
    assert moved(rig) == (0, 2)
    assert_settled(rig, "id <> 2")


def test_a_tenant_that_has_had_only_dated_runs_gets_the_rest(rig, old):
    old.run(**JANUARY)
    rig.source.execute("DELETE FROM mirrored WHERE id = 1")
    rig.run()
    assert_settled(rig)


def test_a_dated_run_may_be_the_first_after_the_upgrade(rig, old):
    old.run()
    change(rig, 1)
    rig.run(**JANUARY)
    rig.run()
    assert_settled(rig)


def test_open_rejects_are_not_new_and_go_once_they_fit(rig, old):
    for table in rig.settings["tables"]:
        table["target_types"] = {"n": "integer"}
        rig.source.execute(f"UPDATE {table['name']} SET n = 1e12 WHERE id = 2")
    rig.configure(max_rejects=3)
    old.run()
    rig.configure(max_rejects=0)
    assert moved(rig) == (0, 0)
    assert [table for table, _ in open_rejects(rig)] == sorted(TABLES)
    rig.load()
    for table in rig.settings["tables"]:
        table["target_types"] = {"n": "bigint"}
        rig.receiver.execute(f"ALTER TABLE {table['name']} ALTER n TYPE bigint")
    assert moved(rig) == (3, 0)
    assert open_rejects(rig) == []
    assert_settled(rig)


@pytest.mark.parametrize("runs_before_the_parent", [0, 1])
@pytest.mark.parametrize("on_orphan", ["set_null", "reject"])
def test_an_orphan_goes_when_its_parent_comes(rig, old, on_orphan, runs_before_the_parent):
    rig.source.execute("UPDATE plain SET n = CASE id WHEN 2 THEN 7 ELSE 1 END")
    rig.settings["tables"][1].update(references=[{"columns": "n", "table": "mirrored"}], on_orphan=on_orphan)
    rig.configure(max_rejects=1)
    old.run()
    for _ in range(runs_before_the_parent):
        rig.run()
    assert rig.received("SELECT n FROM plain WHERE id = 2") == ([None] if on_orphan == "set_null" else [])
    rig.source.execute("INSERT INTO mirrored (id) VALUES (7)")
    assert moved(rig) == (2, 0)
    assert_settled(rig)


def test_a_filter_that_changes_with_the_upgrade_is_followed(rig, old):
    for table in rig.settings["tables"]:
        table["where"] = "id <> 2"
    old.run()
    for table in rig.settings["tables"][:2]:
        del table["where"]
    rig.run()
    rig.assert_equal("mirrored", "plain", where="tenant_id = 1")
    assert ids(rig, "log") == [1, 3]


def test_one_rewind_heals_what_the_old_release_missed(rig, old):
    rig.source.execute("CREATE TABLE approval AS SELECT 1 AS id")
    rig.configure({"name": "plain", "where": "id IN (SELECT id FROM approval)"})
    old.run()
    rig.source.execute("INSERT INTO approval VALUES (2)")
    assert old.run() == {"plain": 0}
    rig.run()
    rig.pipeline().rewind(None)
    rig.run()
    assert ids(rig, "plain") == [1, 2]


def test_a_table_without_a_key_that_was_rewritten_since_the_last_old_run_is_not_doubled(rig, old):
    old.run()
    rig.source.execute("ALTER TABLE log ALTER n TYPE bigint USING n + 0")
    assert "--replace --table log" in rig.fail().message
    rig.pipeline().rewind(None, tables=["log"], replace=True)
    rig.run()
    assert_settled(rig)
