"""`run --accept`, and `rewind` with `--table` and `--replace`."""

import pytest

from tests.engine.sync.observing import ids, moved


@pytest.fixture
def rig(rig):
    for name in "trip", "leg":
        rig.source.execute(f"CREATE TABLE {name} (LIKE item INCLUDING ALL); INSERT INTO {name} TABLE item")
    rig.configure("item", "trip", "leg")
    rig.run()
    return rig


def test_accept_lets_one_run_pass_max_deletes(cli, rig):
    run = ["run", rig.feed_file(), "--tenant", "acme"]
    rig.source.execute("INSERT INTO trip SELECT generate_series(4, 300), 1")
    rig.run()
    rig.source.execute("TRUNCATE trip")
    assert "--accept" in cli(*run, status=1).out
    assert len(ids(rig, "trip")) == 299
    cli(*run, "--accept")
    assert ids(rig, "trip") == []


def test_rewind_takes_several_tables(cli, rig):
    cli("rewind", rig.feed_file(), "--tenant", "acme", "--all", "--table", "item", "--table", "leg")
    assert rig.run() == {"item": 2, "trip": 0, "leg": 2}


def test_rewind_with_replace_removes_rows_that_the_ledger_does_not_know(cli, rig):
    rig.load()
    rig.receiver.execute("INSERT INTO trip (id) VALUES (7)")
    cli("rewind", rig.feed_file(), "--tenant", "acme", "--all", "--replace")
    rig.run()
    assert moved(rig) == (0, 0)
    rig.assert_equal("item", "trip", "leg", where="tenant_id = 1")
