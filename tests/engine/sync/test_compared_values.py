"""A row goes when it differs from what was sent: also if nobody wrote it, and not merely because somebody did."""

import time

import pytest

from etl_feed.engine.commands.preview import check
from tests.engine.sync.observing import ids, moved, open_rejects

CURSOR = {"name": "expense", "cursor": "at", "max_lateness": "1 hour"}


@pytest.fixture
def rig(rig):
    rig.source.execute(
        """CREATE TABLE expense (id int PRIMARY KEY, note text, at timestamptz DEFAULT '2026-01-10Z');
           INSERT INTO expense VALUES (1, 'a'), (2, 'b'), (3, 'c')"""
    )
    rig.configure("expense")
    return rig


def column(rig, name="note"):
    return rig.received(f"SELECT {name} FROM expense ORDER BY id")


@pytest.mark.parametrize("where", ["id IN (SELECT id FROM approval)", "is_approved(id)"])
def test_a_row_enters_and_leaves_a_filter_through_another_table(rig, where):
    rig.source.execute(
        """CREATE TABLE approval AS SELECT 1 AS id;
           CREATE FUNCTION is_approved(int) RETURNS bool STABLE RETURN $1 IN (SELECT id FROM approval)"""
    )
    rig.configure({"name": "expense", "where": where})
    rig.run()
    rig.source.execute("UPDATE approval SET id = 2")
    assert moved(rig) == (1, 1)
    assert ids(rig) == [2]


def test_a_replaced_masking_function_masks_what_was_sent(rig):
    function = "CREATE OR REPLACE FUNCTION mask(text) RETURNS text IMMUTABLE RETURN {}"
    rig.source.execute(function.format("$1"))
    rig.configure({"name": "expense", "expressions": {"note": "mask(note)"}})
    rig.run()
    rig.source.execute(function.format("translate($1, 'ab', '**')"))
    assert moved(rig) == (2, 0)
    assert column(rig) == ["*", "*", "c"]


@pytest.mark.parametrize("run_between", [False, True])
def test_an_unsent_column_behind_an_expression_is_replaced(rig, run_between):
    rig.configure({"name": "expense", "columns": ["id"], "expressions": {"label": "upper(note)"}})
    rig.run()
    rig.source.execute("ALTER TABLE expense ADD fresh text; UPDATE expense SET fresh = note || '2'")
    if run_between:
        rig.run()
    rig.source.execute("ALTER TABLE expense DROP note; ALTER TABLE expense RENAME fresh TO note")
    rig.run()
    assert column(rig, "label") == ["A2", "B2", "C2"]


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE expense DROP note; ALTER TABLE expense ADD note text DEFAULT 'new'",
        "ALTER TABLE expense RENAME note TO x; ALTER TABLE expense RENAME other TO note; "
        "ALTER TABLE expense RENAME x TO other",
    ],
)
def test_a_sent_column_is_replaced_without_a_write(rig, change):
    rig.source.execute("ALTER TABLE expense ADD other text DEFAULT 'other'")
    rig.run()
    rig.source.execute(change)
    rig.run()
    rig.assert_equal("expense")


@pytest.mark.parametrize(
    "rebuild",
    [
        "CREATE TEMP TABLE old AS TABLE expense; TRUNCATE expense; INSERT INTO expense TABLE old ORDER BY id DESC",
        """CREATE TABLE new (LIKE expense INCLUDING ALL); INSERT INTO new TABLE expense; DROP TABLE expense CASCADE;
           ALTER TABLE new RENAME TO expense; CREATE VIEW seen AS TABLE expense;
           CREATE MATERIALIZED VIEW kept AS TABLE expense""",
        "UPDATE expense SET note = note",
    ],
    ids=["reloaded", "swapped", "rewritten"],
)
def test_a_rebuilt_table_and_its_views_send_only_what_differs(rig, rebuild):
    rig.source.execute("CREATE VIEW seen AS TABLE expense; CREATE MATERIALIZED VIEW kept AS TABLE expense")
    rig.configure("expense", {"name": "seen", "key": "id"}, {"name": "kept", "key": "id"})
    rig.run()
    rig.source.execute(f"{rebuild}; UPDATE expense SET note = 'new' WHERE id = 2; REFRESH MATERIALIZED VIEW kept")
    assert rig.run() == {"expense": 1, "seen": 1, "kept": 1}
    assert moved(rig) == (0, 0)
    rig.assert_equal("expense", "seen", "kept")


def test_a_login_with_column_grants_alone_gets_its_changes(rig):
    reader = rig.source.as_new_role()
    rig.source.execute(f"GRANT SELECT (id, note) ON expense TO {reader.user}")
    rig.connect("source", reader.airflow_connection())
    rig.configure({"name": "expense", "columns": ["id", "note"]})
    assert moved(rig) == (3, 0)
    rig.source.execute(
        """UPDATE expense SET at = now(); UPDATE expense SET note = 'new' WHERE id = 1;
           DELETE FROM expense WHERE id = 3"""
    )
    assert [moved(rig), moved(rig)] == [(1, 1), (0, 0)]
    assert column(rig) == ["new", "b"]


@pytest.mark.parametrize(
    "layout",
    [
        "CREATE FOREIGN TABLE spread (id int, note text) {}",
        """CREATE TABLE spread (id int, note text) PARTITION BY RANGE (id);
           CREATE FOREIGN TABLE shard PARTITION OF spread DEFAULT {}""",
        "CREATE TABLE spread (id int, note text); CREATE FOREIGN TABLE chunk () INHERITS (spread) {}",
    ],
    ids=["foreign", "sharded", "chunked"],
)
def test_rows_that_are_stored_elsewhere_are_compared_by_value(rig, database, layout):
    """As with Citus's shards and Timescale's compressed chunks, their xmin says nothing. postgres_fdw stands in."""
    far = database()
    far.execute("CREATE TABLE stored AS SELECT n AS id, 'a' AS note FROM generate_series(1, 3) n")
    rig.source.execute(
        f"""CREATE EXTENSION postgres_fdw;
            CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (host %(host)s, port '%(port)s', dbname %(dbname)s);
            CREATE USER MAPPING FOR PUBLIC SERVER far OPTIONS (user %(user)s, password %(password)s);
            {layout.format("SERVER far OPTIONS (table_name 'stored')")}""",
        far.params,
    )
    rig.configure({"name": "spread", "key": "id"})
    rig.run()
    far.execute("UPDATE stored SET note = 'b' WHERE id = 1; DELETE FROM stored WHERE id = 2")
    assert [moved(rig), moved(rig)] == [(1, 1), (0, 0)]
    rig.assert_equal("spread")


def test_an_ignored_column_sends_no_row_but_goes_with_one(rig):
    rig.configure({"name": "expense", "ignore_changes": ["at"]})
    rig.run()
    rig.source.execute("UPDATE expense SET at = '2027-01-10Z'")
    assert moved(rig) == (0, 0)
    rig.source.execute("UPDATE expense SET note = 'new' WHERE id = 2")
    assert moved(rig) == (1, 0)
    assert column(rig, "extract(year FROM at)") == [2026, 2027, 2026]
    rig.configure("expense")
    rig.run()
    rig.assert_equal("expense")


def test_check_proposes_to_ignore_a_load_time(rig):
    def proposals():
        return [warning for warning in check(rig.access()).warnings if "ignore_changes" in warning]

    table = {"name": "expense", "expressions": {"loaded_at": "now()", "shouted": "upper(note)"}}
    rig.configure(table)
    [proposal] = proposals()
    assert "loaded_at" in proposal
    assert "shouted" not in proposal
    assert [moved(rig), moved(rig)] == [(3, 0), (3, 0)]
    rig.configure({**table, "ignore_changes": ["loaded_at"]})
    assert proposals() == []
    rig.run()
    assert moved(rig) == (0, 0)


def test_a_misspelt_ignored_column_is_refused(rig):
    rig.configure({"name": "expense", "ignore_changes": ["notes"]})
    message = rig.fail().message
    assert "notes" in message
    assert "ignore_changes" in message


def test_a_row_that_max_lateness_missed_comes_with_the_full_check(rig):
    rig.configure(CURSOR)
    rig.run()
    rig.source.execute("UPDATE expense SET note = 'late' WHERE id = 1; INSERT INTO expense VALUES (4, 'd', now())")
    assert moved(rig) == (1, 0)
    assert column(rig) == ["a", "b", "c", "d"]
    rig.configure({**CURSOR, "full_check_every": "1 second"})
    time.sleep(1)
    assert moved(rig) == (1, 0)
    rig.assert_equal("expense")


def test_the_full_check_comes_round_again(rig):
    rig.configure({**CURSOR, "full_check_every": "1 second"})
    rig.run()
    for gone in 2, 3:
        rig.source.execute("UPDATE expense SET note = note || '!' WHERE id = 1")
        rig.source.execute("DELETE FROM expense WHERE id = %s", [gone])
        time.sleep(1)
        assert moved(rig) == (1, 1)
        rig.assert_equal("expense")


def test_a_second_row_with_a_declared_key_does_not_overwrite_one_outside_max_lateness(rig):
    rig.source.execute("ALTER TABLE expense DROP CONSTRAINT expense_pkey")
    rig.configure({**CURSOR, "key": "id"}, max_rejects=2)
    rig.run()
    rig.source.execute("INSERT INTO expense VALUES (1, 'usurper', now())")
    outcome = rig.pipeline().run()
    assert column(rig) == ["a", "b", "c"]
    if outcome.ok:
        assert ("expense", "1") in open_rejects(rig)
    else:
        assert "several rows with the key" in outcome.message


@pytest.mark.parametrize("name", ["totals", "over_totals"])
def test_a_materialized_view_that_is_not_populated_names_the_way_out(rig, name):
    rig.source.execute("CREATE MATERIALIZED VIEW totals AS SELECT 1 AS id; CREATE VIEW over_totals AS TABLE totals")
    rig.configure({"name": name, "key": "id"})
    rig.run()
    rig.source.execute("REFRESH MATERIALIZED VIEW totals WITH NO DATA")
    message = rig.fail().message
    assert '"totals" has not been populated' in message
    assert "REFRESH MATERIALIZED VIEW" in message
    rig.source.execute("REFRESH MATERIALIZED VIEW totals")
    assert rig.run() == {name: 0}
