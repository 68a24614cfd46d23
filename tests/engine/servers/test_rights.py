"""A login that may read only some columns, or only some rows."""

import pytest

from etl_feed.engine.source import pieces
from tests.engine.sync.observing import ids, moved


def test_select_on_the_sent_columns_is_enough(rig, reader):
    rig.source.execute(
        f"""CREATE TABLE log (tenant_id int, line text, card text) PARTITION BY LIST (tenant_id);
            CREATE TABLE log_rest PARTITION OF log DEFAULT; INSERT INTO log VALUES (1, 'ours', 'x'), (2, 'theirs', 'y');
            GRANT SELECT (id, note) ON expense TO {reader.user};
            GRANT SELECT (tenant_id, line) ON log TO {reader.user}"""
    )
    expense = {"name": "expense", "columns": ["id", "note"], "shared": True}
    rig.configure(expense, {"name": "log", "exclude": ["card"]}, tenant_column="tenant_id", parallelism=2)
    assert [moved(rig), moved(rig)] == [(3, 0), (0, 0)]
    rig.source.execute("UPDATE expense SET note = 'bus' WHERE id = 1; DELETE FROM expense WHERE id = 2")
    rig.source.execute("UPDATE log SET card = 'z'; INSERT INTO log VALUES (1, 'more')")
    assert moved(rig) == (2, 1)
    assert rig.received("SELECT e::text FROM expense e") == ["(1,bus)"]
    assert rig.received("SELECT l::text FROM log l ORDER BY 1") == ["(1,more)", "(1,ours)"]


def test_a_column_that_is_not_granted_is_named_with_a_grant_of_it_alone(rig, reader):
    rig.source.execute(f"GRANT SELECT (id, note) ON expense TO {reader.user}")
    rig.configure({"name": "expense", "exclude": ["took"]})
    advice, _, grant = rig.fail().message.partition("or run: ")
    assert "may not read: spent_at. Leave them out" in advice
    rig.source.execute(grant)
    assert moved(rig) == (2, 0)
    assert reader.query("SELECT has_column_privilege('expense', 'took', 'SELECT')") == [(False,)]


@pytest.fixture
def policy(rig, reader):
    rig.source.execute(
        f"""GRANT SELECT ON expense TO {reader.user}; ALTER TABLE expense ENABLE ROW LEVEL SECURITY;
            CREATE POLICY shown ON expense USING (true)"""
    )
    return lambda condition: rig.source.execute(f"ALTER POLICY shown ON expense USING ({condition})")


def test_a_policy_is_refused_until_the_feed_says_to_apply_it(rig, policy):
    assert "`row_security: apply`" in rig.fail().message
    rig.configure(row_security="apply")
    rig.run()
    rig.assert_equal("expense")


def test_the_receiver_follows_a_policy_that_changes_while_no_row_does(rig, policy):
    rig.settings["tenants"][0]["row_security"] = "apply"
    policy("id = 1")
    assert (moved(rig), ids(rig)) == ((1, 0), [1])
    policy("id = 2")
    assert (moved(rig), ids(rig)) == ((1, 1), [2])


def test_parallel_readers_apply_the_policy_too(rig, policy, monkeypatch):
    monkeypatch.setattr(pieces, "_PAGES_PER_PIECE", 2)
    monkeypatch.setattr(pieces, "_FEWEST_ROWS_TO_SPLIT", 1)
    rig.source.execute("INSERT INTO expense SELECT generate_series(3, 2000)")
    policy("id % 2 = 0")
    rig.configure(row_security="apply", parallelism=2)
    rig.run()
    rig.assert_equal("expense", where="id % 2 = 0")
