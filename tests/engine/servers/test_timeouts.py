"""Limits that a server sets, and what we say when it ends a session."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from etl_feed.engine.database import Database, DatabaseError
from etl_feed.engine.model.errors import PermanentError
from sandbox.processes import free_port, wait_until
from sandbox.proxy import Proxy

TIMEOUTS = "SELECT name FROM pg_settings WHERE name ~ '^(statement|transaction|idle.*session)_timeout$'"
MANY_ROWS_THEN = "COPY (SELECT n, CASE WHEN n = 5000 THEN {} END FROM generate_series(1, 9000) n) TO STDOUT"


def test_no_timeout_of_the_source_or_the_ledger_ends_a_run(rig):
    rig.configure({"name": "expense", "where": "(SELECT pg_sleep(1.5)) IS NOT NULL"})
    for database in rig.source, rig.ledger:
        timeouts = [f"ALTER DATABASE {database.name} SET {name} = '1s'" for (name,) in database.query(TIMEOUTS)]
        database.execute("; ".join(timeouts))
    assert rig.run() == {"expense": 2}
    assert rig.received("SELECT count(*) FROM expense") == [2]


@pytest.mark.parametrize("in_main_thread", [True, False])
def test_each_silent_query_is_given_up_in_any_thread(rig, in_main_thread):
    def wait_twice():
        with Database("the source", rig.source.params) as source:
            source.limit_waiting(timedelta(seconds=1))
            for _ in range(2):
                with pytest.raises(DatabaseError, match="Nothing came from the source for 1 s"):
                    source.execute("SELECT pg_sleep(200)")
                assert source.value("SELECT 1") == 1
                time.sleep(1.2)  # with nothing to watch

    with ThreadPoolExecutor() as threads:
        wait_twice() if in_main_thread else threads.submit(wait_twice).result()


def test_a_session_that_was_ended_while_idle_is_opened_again(rig):
    with Database("the source", {**rig.source.params, "options": "-c idle_session_timeout=300"}) as source:
        first = source.backend_pid
        wait_until(lambda: not rig.source.query("SELECT FROM pg_stat_activity WHERE pid = %s", [first]))
        assert source.backend_pid != first


@pytest.mark.parametrize("in_copy", [False, True])
def test_a_server_that_ends_the_session_is_quoted_and_the_network_is_not_blamed(rig, capfd, in_copy):
    end = "pg_terminate_backend(pg_backend_pid())"
    with Database("the source", rig.source.params) as source, pytest.raises(DatabaseError) as error:
        source.copy_out(MANY_ROWS_THEN.format(end), len) if in_copy else source.execute(f"SELECT {end}")
    assert str(error.value) == (
        "Lost the connection to the source: terminating connection due to administrator command. "
        "The next attempt starts again."
    )
    assert not isinstance(error.value, PermanentError)
    assert "Error" not in capfd.readouterr().err


def test_a_standby_that_cancels_a_query_names_its_settings(rig, postgres):
    with postgres.standby() as standby:
        standby.admin.execute("ALTER SYSTEM SET max_standby_streaming_delay = 0")
        standby.restart()
        standby.catch_up_with(postgres)

        def read_across_a_truncate(source):
            with source.transaction():
                source.execute("SELECT FROM expense")
                rig.source.execute("TRUNCATE expense")
                source.copy_out("COPY (SELECT pg_sleep(200)) TO STDOUT", len)

        with (
            Database("the source", rig.source.at(standby.port).params) as source,
            pytest.raises(DatabaseError, match=r"conflict with recovery.*`hot_standby_feedback`") as error,
        ):
            read_across_a_truncate(source)
    assert not isinstance(error.value, PermanentError)


def test_a_connection_that_is_cut_says_that_there_was_no_reason(rig):
    with (
        Proxy(rig.source.port) as proxy,
        Database("the source", rig.source.at(proxy.port).params) as source,
        pytest.raises(DatabaseError, match="which gave no reason"),
        source.transaction(),
    ):
        proxy.stop()


def test_a_refused_login_a_full_server_and_an_absent_one_are_told_apart(rig, reader):
    def refusal(**keywords):
        with pytest.raises(DatabaseError) as error:
            Database("the source", {**reader.params, **keywords})
        return isinstance(error.value, PermanentError), str(error.value).rpartition(". ")[2]

    assert refusal(password="wrong") == (True, "Correct the connection, or its role's rights.")
    assert refusal(port=free_port()) == (False, "If this lasts, check its host and port, and the network.")
    rig.source.execute(f"ALTER ROLE {reader.user} CONNECTION LIMIT 0")
    assert refusal() == (False, "If this lasts, look in that server's log.")
