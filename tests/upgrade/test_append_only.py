"""A table that only gains rows is neither doubled by the upgrade, nor robbed of rows that the source has lost."""

from datetime import UTC, datetime

import pytest

from etl_feed.engine.model.errors import PermanentError
from tests.engine.sync.observing import ids, moved
from tests.upgrade.steps import TABLES, assert_settled, change, insert


@pytest.mark.parametrize("upgraded", [False, True])
def test_a_changed_row_arrives_as_a_new_one_whichever_release_sent_it_first(rig, old, upgraded):
    (old if upgraded else rig).run()
    rig.source.execute("UPDATE log SET n = 1 WHERE id = 1")
    assert [moved(rig), moved(rig)] == [(1, 0), (0, 0)]
    assert rig.received("SELECT n FROM log WHERE id = 1 ORDER BY n") == [0, 1]


@pytest.mark.parametrize("pruned", [False, True])
def test_a_table_that_sits_out_the_first_runs_gets_only_its_new_rows(rig, old, pruned):
    old.run()
    tables = rig.settings["tables"]
    rig.configure(*tables[:2])
    for row in 1, 2:
        change(rig, row)
        rig.run()
    if pruned:
        assert rig.prune_all().runs
    rig.configure(*tables)
    assert moved(rig) == (2, 0)
    assert_settled(rig)


def test_it_goes_whole_if_the_tenant_rebuilt_its_database_meanwhile(rig, old):
    old.run()
    tables = rig.settings["tables"]
    rig.configure(*tables[:2])
    rig.run()
    rig.load()
    rig.receiver.execute("TRUNCATE log")
    rig.pipeline().rewind(None)
    rig.run()
    rig.configure(*tables)
    rig.run()
    assert_settled(rig)


def test_and_if_the_old_release_had_rewound_it(rig, old):
    old.run()
    rig.empty_inbox()
    old.rewind(None)
    tables = rig.settings["tables"]
    rig.configure(*tables[:2])
    rig.run()
    rig.configure(*tables)
    assert moved(rig) == (3, 0)
    assert_settled(rig)


@pytest.mark.parametrize("rebuilt", [False, True])
@pytest.mark.parametrize("start_date", [None, "2020-02-01"])
def test_a_rewind_of_all_doubles_nothing(rig, old, start_date, rebuilt):
    rig.configure(start_date=start_date)
    old.run()
    rig.source.execute(insert(7))
    old.run()
    rig.source.execute(insert(8))
    rig.run()
    rig.load()
    if rebuilt:
        rig.receiver.execute(f"TRUNCATE {', '.join(TABLES)}")
    rig.pipeline().rewind(None)
    rig.run()
    assert_settled(rig, "id > 1" if start_date else "true")


@pytest.mark.parametrize("cause", ["purged", "pruned", "taken over", "deletes ignored", "no run yet"])
def test_it_is_refused_where_the_tenant_may_keep_rows_that_the_source_has_lost(rig, old, cause):
    if cause == "taken over":  # the other tool sent a row which the source has lost
        rig.source.execute("DELETE FROM log WHERE id = 1")
        old.rewind(datetime(2020, 2, 1, tzinfo=UTC), take_over=True)
    old.run()
    if cause == "pruned":
        old.run()
        assert rig.prune_all().runs
    if cause == "purged":
        rig.source.execute("DELETE FROM log WHERE id = 1")
    if cause == "deletes ignored":
        rig.configure(deletes="ignore")
    if cause != "no run yet":
        rig.run()
    before = ids(rig, "log")
    with pytest.raises(PermanentError, match=r"log \(append_only\).*--replace.*--table mirrored --table plain\.$"):
        rig.pipeline().rewind(None)
    rig.pipeline().rewind(None, tables=["mirrored", "plain"])
    assert rig.run() == {"mirrored": 3, "plain": 3, "log": 0}
    assert ids(rig, "log") == before
    rig.pipeline().rewind(None, tables=["log"], replace=True)
    rig.pipeline().rewind(None)
    rig.run()
    assert_settled(rig)
