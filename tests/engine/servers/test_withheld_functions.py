"""Managed services withhold functions. None of them runs here, so the tests revoke the functions, or make them fail."""

from contextlib import closing

import pytest

from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.sync import survey
from sandbox.postgres import Postgres
from sandbox.processes import wait_until
from tests.engine.sync.observing import moved

OF_THE_LOG = ["pg_current_wal_lsn", "pg_walfile_name", "pg_last_wal_replay_lsn"]
OF_THE_CONTROL_FILE = ["pg_control_system", "pg_control_checkpoint", "pg_control_recovery"]
ALL = [*OF_THE_LOG, *OF_THE_CONTROL_FILE, "pg_postmaster_start_time", "pg_export_snapshot", "pg_cancel_backend"]
AS_ON_AURORA = """
    CREATE OR REPLACE FUNCTION pg_catalog.pg_current_wal_lsn() RETURNS pg_lsn LANGUAGE plpgsql
    AS $$ BEGIN RAISE object_not_in_prerequisite_state USING MESSAGE = 'wal_level must be set to ''logical'''; END $$
"""


@pytest.fixture
def withhold(rig, reader):
    rig.source.execute(f"GRANT SELECT ON expense TO {reader.user}")
    return lambda names: rig.source.execute(f"REVOKE EXECUTE ON FUNCTION {', '.join(names)} FROM PUBLIC")


@pytest.fixture
def standby(postgres, withhold):
    with postgres.standby() as server:
        yield server


@pytest.fixture(scope="module")
def other_cluster():
    with Postgres() as server:
        yield server


@pytest.fixture
def ledger_elsewhere(other_cluster):
    """In the source's cluster, the ledger's own transactions would give a lag away."""
    return other_cluster.create_database()


def pause(standby, primary):
    standby.catch_up_with(primary)
    standby.admin.execute("SELECT pg_wal_replay_pause()")
    wait_until(lambda: standby.admin.query("SELECT 1 WHERE pg_get_wal_replay_pause_state() = 'paused'"))


def change_and_run(rig, number):
    rig.source.execute("UPDATE expense SET note = %s WHERE id = 1", [f"change {number}"])
    assert moved(rig) == (1, 0)
    rig.assert_equal("expense")


def test_functions_may_be_withheld_one_after_another_and_come_back(rig, withhold):
    rig.run()
    rig.source.execute(AS_ON_AURORA)
    change_and_run(rig, "Aurora")
    for name in ALL:
        withhold([name])
        change_and_run(rig, name)
    rig.source.execute(f"GRANT EXECUTE ON FUNCTION {', '.join(ALL)} TO PUBLIC")
    change_and_run(rig, "granted")


def test_a_feed_with_parallelism_starts_with_none_of_them(rig, withhold):
    withhold(ALL)
    rig.configure(parallelism=2)
    assert [moved(rig), moved(rig)] == [(2, 0), (0, 0)]
    rig.source.execute("DELETE FROM expense WHERE id = 2")
    assert moved(rig) == (0, 1)
    rig.assert_equal("expense")


@pytest.mark.parametrize("withheld", [OF_THE_LOG, ALL], ids=["log", "all"])
def test_a_standby_that_lacks_only_a_late_commit_puts_no_old_row_back(
    rig, reader, withhold, postgres, standby, ledger_elsewhere, withheld
):
    """Its newest ended transaction is the primary's too, so only the log's position would show the lag."""
    withhold(withheld)
    rig.connect("ledger", ledger_elsewhere.airflow_connection())
    rig.configure(lock_timeout="1s")
    with closing(rig.source.connect()) as slow:
        slow.cursor().execute("UPDATE expense SET note = 'late' WHERE id = 1")
        rig.source.execute("UPDATE expense SET note = 'early' WHERE id = 2")
        pause(standby, postgres)
        slow.commit()
    rig.run()

    rig.connect("source", reader.at(standby.port).airflow_connection())
    error = rig.fail().error
    assert (error.code, isinstance(error, PermanentError)) == ("standby_lags", False)
    standby.admin.execute("SELECT pg_wal_replay_resume()")
    standby.catch_up_with(postgres)
    assert moved(rig) == (0, 0)
    rig.assert_equal("expense")


def test_an_open_transaction_does_not_hold_up_the_standby_that_served_last(rig, reader, withhold, postgres, standby):
    withhold(OF_THE_LOG)
    rig.connect("source", reader.at(standby.port).airflow_connection())
    rig.configure(lock_timeout="1s")
    with closing(rig.source.connect()) as slow:
        slow.cursor().execute("INSERT INTO expense VALUES (3)")
        for note in "first", "second":
            rig.source.execute("UPDATE expense SET note = %s", [note])
            standby.catch_up_with(postgres)
            assert moved(rig) == (2, 0)
    rig.assert_equal("expense")


def test_the_snapshot_is_checked_too_as_a_pooler_may_take_it_on_another_standby(
    rig, reader, postgres, standby, monkeypatch
):
    pause(standby, postgres)
    rig.source.execute("UPDATE expense SET note = 'new'")
    rig.run()
    rig.connect("source", reader.at(standby.port).airflow_connection())
    monkeypatch.setattr(survey, "wait_for_standby", lambda source, last, *_: last)  # answered by a server that is ahead
    assert rig.fail().error.code == "standby_lags"
