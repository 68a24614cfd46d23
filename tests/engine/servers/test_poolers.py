"""The source and the ledger behind a real PgBouncer."""

from contextlib import ExitStack, closing

import pytest

from etl_feed.engine.commands import preview
from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.source import pieces
from sandbox.processes import wait_until

SESSION = "SELECT pg_backend_pid(), name, setting FROM pg_settings WHERE name <> 'application_name' ORDER BY name"


def test_a_ledger_in_session_mode_outlasts_its_heartbeats(rig, pooled):
    pooled("ledger", "session")
    rig.configure({"name": "expense", "where": "(SELECT pg_sleep(1.5)) IS NOT NULL"}, hang_after="2s")
    assert rig.run() == {"expense": 2}
    rig.assert_equal("expense")
    assert rig.ledger.query("SELECT FROM pg_locks WHERE locktype = 'advisory'") == []


def test_a_full_pool_in_session_mode_is_not_taken_for_transaction_mode(rig, pooled):
    pooled("ledger", "session", default_pool_size=1)
    with open_ledger(rig.access().connections, "ledger") as ledger:
        assert ledger.value("SELECT count(*) FROM etl_feed.run") == 0


@pytest.mark.parametrize(("sessions", "round_robin"), [(1, 0), (3, 0), (2, 1), (3, 1)])
def test_a_ledger_in_transaction_mode_is_refused_before_anything_is_done(rig, pooled, sessions, round_robin):
    ledger = pooled("ledger", "transaction", default_pool_size=sessions, server_round_robin=round_robin)
    with ExitStack() as busy:
        for client in [busy.enter_context(closing(ledger.connect())) for _ in range(sessions)]:
            client.cursor().execute("SELECT")
            busy.callback(client.commit)
    [problem] = preview.check(rig.access()).problems
    assert "`pool_mode = session`" in str(problem)
    assert "transaction mode" in rig.fail().message
    assert ledger.query("SELECT to_regnamespace('etl_feed'), current_setting('jit')") == [(None, "on")]


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_pooled_source_is_left_as_it_was(rig, pooled, mode):
    rig.source.execute(
        f"""ALTER DATABASE {rig.source.name} SET IntervalStyle = sql_standard;
            ALTER DATABASE {rig.source.name} SET DateStyle = German;
            ALTER DATABASE {rig.source.name} SET TimeZone = 'Asia/Tokyo'"""
    )
    source = pooled("source", mode, default_pool_size=1)
    before = source.query(SESSION)
    assert rig.run() == {"expense": 2}
    assert source.query(SESSION) == before
    source.execute("INSERT INTO expense VALUES (3)")
    assert rig.run() == {"expense": 1}
    rig.source.execute(f"ALTER DATABASE {rig.source.name} RESET ALL")
    rig.assert_equal("expense")


def test_parallel_readers_share_one_snapshot_through_a_pooler(rig, pooled, monkeypatch):
    monkeypatch.setattr(pieces, "_PAGES_PER_PIECE", 5)
    monkeypatch.setattr(pieces, "_FEWEST_ROWS_TO_SPLIT", 1)
    rig.source.execute("INSERT INTO expense SELECT n, n, now(), '1 h' FROM generate_series(3, 5000) n")
    source = pooled("source", "transaction", default_pool_size=3, server_round_robin=1)
    seen_by = {"pid": "pg_backend_pid()", "began": "pg_current_snapshot()::text", "zone": "current_setting('TimeZone')"}
    rig.configure({"name": "expense", "expressions": seen_by}, parallelism=2)
    assert rig.run() == {"expense": 5000}
    assert rig.received("SELECT (count(DISTINCT pid), count(DISTINCT began), max(zone))::text FROM expense") == [
        "(2,1,UTC)"
    ]
    for number in range(6):
        source.execute("INSERT INTO expense VALUES (%s)", [-number])


def test_a_full_pool_is_quoted_and_retried(rig, pooled):
    source = pooled("source", "transaction", default_pool_size=1, query_wait_timeout=1)
    with closing(source.connect()) as other:
        other.cursor().execute("SELECT")
        outcome = rig.fail()
    assert "query_wait_timeout" in outcome.message
    assert not isinstance(outcome.error, PermanentError)
    assert rig.run() == {"expense": 2}


def test_a_query_behind_a_pooler_is_stopped_when_we_give_up(rig, pooled):
    pooled("source", "transaction")
    rig.configure({"name": "expense", "where": "(SELECT pg_sleep(600)) IS NOT NULL"}, query_timeout="1s")
    assert "query_timeout" in rig.fail().message
    wait_until(lambda: not rig.source.query("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
