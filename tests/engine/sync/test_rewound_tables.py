"""`rewind` for some tables, and with `replace`."""

import pytest

from etl_feed.engine.model.errors import PermanentError
from tests.engine.sync.observing import ids, moved

TABLES = ("trip", "leg", "stay")


@pytest.fixture
def rig(rig):
    for name in TABLES:
        rig.source.execute(f"CREATE TABLE {name} (id int PRIMARY KEY, trip_id int)")
        rig.source.execute(f"INSERT INTO {name} VALUES (1, 1), (2, 1)")
    rig.configure(*TABLES)
    rig.run()
    rig.collect()
    return rig


def test_only_the_named_tables_go_whole_again(rig):
    rig.receiver.execute("TRUNCATE trip, leg")
    rig.source.execute("INSERT INTO stay VALUES (3)")
    rig.pipeline().rewind(None, tables=["trip", "leg"])
    assert rig.run() == {"trip": 2, "leg": 2, "stay": 1}
    assert moved(rig) == (0, 0)
    rig.assert_equal(*TABLES)


def test_a_table_rewound_to_a_date_repeats_its_rows_and_deletes_since(rig):
    before = rig.watermark()
    for name in TABLES:
        rig.source.execute(f"UPDATE {name} SET id = 3 WHERE id = 2")
    rig.run()
    rig.load()
    rig.receiver.execute("UPDATE leg SET id = 2 WHERE id = 3")
    rig.pipeline().rewind(before, tables=["leg"])
    assert [moved(rig), moved(rig)] == [(1, 1), (0, 0)]
    rig.assert_equal(*TABLES)


def test_a_table_that_the_feed_lacks_is_refused_and_nothing_is_rewound(rig):
    with pytest.raises(PermanentError, match="legs"):
        rig.pipeline().rewind(None, tables=["trip", "legs"])
    assert moved(rig) == (0, 0)


def test_replace_repairs_the_receiver_after_the_ledger_was_restored(rig, database):
    rig.source.execute("CREATE TABLE visit AS SELECT 1 AS id")
    rig.configure(*TABLES, {"name": "visit", "append_only": True})
    rig.run()
    rig.collect()
    rig.receiver.execute("ALTER TABLE leg ADD FOREIGN KEY (trip_id) REFERENCES trip")
    rig.settings["tables"][1]["references"] = [{"columns": "trip_id", "table": "trip"}]
    backup = database(template=rig.ledger)
    for name in "trip", "leg", "visit":
        rig.source.execute(f"INSERT INTO {name} VALUES (7)")
        rig.run()
    rig.collect()
    rig.source.execute("DELETE FROM trip WHERE id = 7; DELETE FROM leg WHERE id = 7")
    rig.ledger = backup
    rig.connect("ledger", backup.airflow_connection())

    rig.pipeline().rewind(None, replace=True)
    rig.run()
    rig.assert_equal(*TABLES, "visit")
    rig.source.execute("INSERT INTO stay VALUES (8)")
    assert moved(rig) == (1, 0)
    rig.assert_equal(*TABLES, "visit")


def test_replace_repairs_the_receiver_after_the_ledger_was_lost(rig):
    rig.run()
    rig.collect()
    rig.source.execute("DELETE FROM trip WHERE id = 1; TRUNCATE stay")
    rig.ledger.execute("DROP SCHEMA etl_feed CASCADE")
    rig.pipeline().rewind(None, replace=True)
    rig.run()
    rig.assert_equal(*TABLES)


def test_replace_empties_only_the_named_table_even_if_the_source_has_no_rows(rig):
    rig.receiver.execute("INSERT INTO leg VALUES (7); INSERT INTO stay VALUES (7)")
    rig.source.execute("TRUNCATE leg")
    rig.pipeline().rewind(None, tables=["leg"], replace=True)
    rig.run()
    assert (ids(rig, "leg"), ids(rig, "stay")) == ([], [1, 2, 7])


def test_replace_outlasts_a_dated_run_and_an_export_that_never_left(rig):
    rig.receiver.execute("INSERT INTO leg VALUES (7)")
    rig.pipeline().rewind(None, replace=True)
    rig.tasks("abandoned", "preflight", "window", "generate", "report")
    rig.run(start_date="2026-01-01")
    rig.run()
    rig.assert_equal(*TABLES)
