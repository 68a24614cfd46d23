"""A table without a key is replaced when it must be, and never holds a row too often."""

from contextlib import closing

import pytest

from tests.engine.sync.observing import commit_one_by_one, moved, open_rejects

APPEND_ONLY = {"name": "visit", "cursor": "at", "append_only": True}
KEYLESS = {"name": "visit", "cursor": "at"}
either_kind = pytest.mark.parametrize("table", [KEYLESS, APPEND_ONLY], ids=["keyless", "append_only"])


@pytest.fixture
def rig(rig):
    rig.source.execute(
        """CREATE TABLE visit (n bigint, at timestamptz DEFAULT '2026-01-10Z');
           INSERT INTO visit VALUES (1), (1), (2)"""
    )
    rig.configure(KEYLESS)
    return rig


def numbers(rig):
    return rig.received("SELECT n FROM visit ORDER BY 1")


@either_kind
def test_new_rows_are_added_even_if_equal_to_old_ones(rig, table):
    rig.configure(table)
    rig.run()
    rig.source.execute("INSERT INTO visit VALUES (1), (3)")
    assert [rig.run(), rig.run()] == [{"visit": 2}, {"visit": 0}]
    rig.assert_equal("visit")


@pytest.mark.parametrize(
    "change", ["UPDATE visit SET n = 3 WHERE n = 2", "DELETE FROM visit WHERE ctid = '(0,1)'", "TRUNCATE visit"]
)
def test_the_table_is_replaced_when_a_row_changed_or_left(rig, change):
    rig.run()
    rig.source.execute(change)
    rig.run()
    rig.assert_equal("visit")
    assert moved(rig) == (0, 0)
    rig.assert_equal("visit")


def test_replacing_a_table_for_one_row_is_no_mass_delete(rig):
    rig.source.execute("INSERT INTO visit SELECT generate_series(3, 2000)")
    rig.run()
    rig.source.execute("DELETE FROM visit WHERE n = 2")
    rig.run()
    rig.assert_equal("visit")


def test_an_append_only_table_only_gains_rows(rig):
    rig.configure(APPEND_ONLY)
    rig.run()
    rig.source.execute("DELETE FROM visit WHERE n = 1; UPDATE visit SET n = 3")
    assert moved(rig) == (1, 0)
    assert numbers(rig) == [1, 1, 2, 3]


@either_kind
def test_rows_that_are_written_again_are_not_sent_again(rig, table):
    rig.configure(table)
    rig.run()
    rig.source.execute("UPDATE visit SET n = n")
    rig.source.execute("VACUUM FULL visit")
    assert moved(rig) == (0, 0)
    rig.assert_equal("visit")


@either_kind
def test_a_full_run_replaces_the_table(rig, table):
    rig.configure(table, incremental=False)
    rig.run()
    rig.run()
    rig.assert_equal("visit")
    rig.source.execute("DELETE FROM visit WHERE n = 2")
    rig.run()
    rig.assert_equal("visit")


@either_kind
def test_a_full_run_only_adds_where_deletes_are_ignored(rig, table):
    rig.configure({**table, "deletes": "ignore"}, incremental=False)
    rig.run()
    rig.source.execute("UPDATE visit SET n = 3 WHERE n = 2")
    rig.run()
    assert numbers(rig) == [1, 1, 2, 3]


@either_kind
def test_dated_runs_and_live_runs_send_each_row_once(rig, table):
    january = {"start_date": "2026-01-01", "end_date": "2026-02-01"}
    rig.source.execute("INSERT INTO visit VALUES (9, '2026-03-01Z')")
    rig.configure(table)
    assert [moved(rig, **january), moved(rig), moved(rig, **january)] == [(3, 0), (1, 0), (0, 0)]
    rig.assert_equal("visit")


@pytest.mark.parametrize("run_between", [False, True])
def test_a_partition_that_is_detached_and_attached_is_not_doubled(rig, run_between):
    attach = "ALTER TABLE log ATTACH PARTITION visit DEFAULT"
    rig.source.execute(f"CREATE TABLE log (LIKE visit) PARTITION BY RANGE (n); {attach}")
    rig.configure({"name": "log", "append_only": True})
    rig.run()
    rig.source.execute("ALTER TABLE log DETACH PARTITION visit")
    if run_between:
        rig.run()
    rig.source.execute(attach)
    rig.run()
    rig.assert_equal("log")


def test_many_commits_beside_an_open_writer_arrive_once(rig):
    rig.configure(APPEND_ONLY)
    with closing(rig.source.connect()) as writer:
        writer.cursor().execute("INSERT INTO visit VALUES (0)")
        commit_one_by_one(rig.source, "INSERT INTO visit VALUES (n)", 60_000)
        assert [rig.run()["visit"] for _ in range(3)] == [60_003, 0, 0]
        writer.commit()
    assert rig.run() == {"visit": 1}
    rig.assert_equal("visit")


@either_kind
def test_a_mended_reject_whose_file_was_lost_comes_after_a_rewind(rig, table):
    rig.source.execute("INSERT INTO visit VALUES (1e12)")
    rig.configure({**table, "target_types": {"n": "integer"}}, max_rejects=1)
    rig.run()
    rig.collect()
    before = rig.watermark()
    rig.receiver.execute("ALTER TABLE visit ALTER n TYPE bigint")
    rig.configure({**table, "target_types": {"n": "bigint"}})
    rig.run()
    rig.empty_inbox()
    rig.pipeline().rewind(before)
    rig.run()
    rig.assert_equal("visit")
    assert open_rejects(rig) == []


def test_a_rewind_doubles_nothing_if_the_file_had_arrived_after_all(rig):
    rig.run()
    before = rig.watermark()
    rig.source.execute("INSERT INTO visit VALUES (3)")
    rig.run()
    rig.pipeline().rewind(before)
    rig.run()
    rig.assert_equal("visit")


def test_a_rewind_past_a_full_run_loses_no_row_that_an_append_only_table_has_gathered_since(rig):
    rig.configure(APPEND_ONLY)
    rig.run(incremental=False)
    rig.source.execute("INSERT INTO visit VALUES (3)")
    rig.run()
    rig.source.execute("TRUNCATE visit")
    rig.pipeline().rewind(None)
    rig.run()
    assert numbers(rig) == [1, 1, 2, 3]


def test_a_table_that_gains_a_key_is_replaced(rig):
    rig.receiver.execute("CREATE TABLE visit (n bigint, at timestamptz, id int UNIQUE)")
    rig.configure(create_tables=False, on_schema_change="add")
    rig.run()
    rig.source.execute("ALTER TABLE visit ADD id serial PRIMARY KEY")
    rig.run()
    rig.assert_equal("visit")
    assert moved(rig) == (0, 0)


def test_a_derived_column_is_filled_under_its_new_name(rig):
    for name in ("twice", "double"):
        rig.configure({**KEYLESS, "expressions": {name: "2 * n"}})
        rig.run()
    assert rig.received('SELECT "double" FROM visit ORDER BY 1') == [2, 2, 4]


def test_the_clock_makes_no_appended_row_look_new(rig):
    rig.configure({**APPEND_ONLY, "expressions": {"loaded_at": "now()"}})
    rig.run()
    rig.source.psql("-c", "VACUUM FULL visit", "-c", "INSERT INTO visit VALUES (3)")
    rig.run()
    assert numbers(rig) == [1, 1, 2, 3]


def test_a_recent_row_goes_though_only_its_unsent_cursor_tells_it_from_an_old_one(rig):
    rig.configure({**APPEND_ONLY, "exclude": ["at"], "max_lateness": "1 day"})
    rig.run()
    rig.source.execute("INSERT INTO visit VALUES (2, now())")
    rig.run()
    assert numbers(rig) == [1, 1, 2, 2]


def test_rows_are_known_again_after_their_enum_labels_were_swapped_and_their_table_rewritten(rig):
    rig.source.execute("""CREATE TYPE mood AS ENUM ('calm', 'it''s "bad"'); CREATE TABLE log (n int, mood mood);
                          INSERT INTO log VALUES (1, 'calm'), (2, 'it''s "bad"'), (3, NULL)""")
    rig.configure({"name": "log", "append_only": True})
    rig.run()
    rig.source.execute("""ALTER TYPE mood RENAME VALUE 'calm' TO 'x';
                          ALTER TYPE mood RENAME VALUE 'it''s "bad"' TO 'calm'; INSERT INTO log VALUES (4, 'x')""")
    rig.source.execute("VACUUM FULL log")
    assert rig.run() == {"log": 1}
    assert rig.run() == {"log": 0}
