"""The source becomes a standby, a promoted one, a restored one, or another database."""

import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from etl_feed.engine.model.errors import PermanentError
from sandbox import tools
from sandbox.postgres import Postgres
from sandbox.processes import as_server_account, free_port, run, wait_until
from tests.engine.sync.observing import assert_stops_for_accept, moved, read_from

TABLE = """CREATE TABLE expense (id int PRIMARY KEY, tenant_id int, note text, created_at timestamptz);
           INSERT INTO expense SELECT n, 1, 'old', '2026-01-10Z' FROM generate_series(1, 80) n"""
CHANGES = "UPDATE expense SET note = 'new' WHERE id <= 23; DELETE FROM expense WHERE id > 69"
JANUARY = {"start_date": "2026-01-01", "end_date": "2026-02-01"}


@pytest.fixture
def rig(rig):
    rig.source.execute(TABLE)
    rig.configure({"name": "expense", "cursor": "created_at"}, tenant_column="tenant_id")
    return rig


@pytest.fixture
def standby(rig, postgres):
    with postgres.standby() as server:
        server.catch_up_with(postgres)
        yield server


@pytest.fixture
def own_server(rig):
    with Postgres() as server:
        read_from(rig, server.create_database())
        rig.source.execute(TABLE)
        yield server


def test_a_promotion_needs_no_person_and_sends_only_what_differs(rig, standby):
    rig.run()
    standby.promote()
    read_from(rig, rig.source.at(standby.port))
    rig.source.execute(CHANGES)
    assert [moved(rig), moved(rig)] == [(23, 11), (0, 0)]
    rig.assert_equal("expense")


def test_a_promotion_that_loses_delivered_writes_and_reuses_their_transaction_id(rig, standby):
    standby.admin.execute("ALTER SYSTEM SET primary_conninfo = ''")
    standby.restart()
    rig.source.execute(
        """UPDATE expense SET note = 'lost' WHERE id IN (1, 2); DELETE FROM expense WHERE id = 3;
           INSERT INTO expense VALUES (99, 1)"""
    )
    stamp = "SELECT xmin::text::bigint FROM expense WHERE id = 1"
    [(lost,)] = rig.source.query(stamp)
    rig.run()
    standby.promote()
    read_from(rig, rig.source.at(standby.port))
    rig.source.execute(
        f"""DO $$ BEGIN
                WHILE txid_current() < {lost} LOOP COMMIT; END LOOP;
                UPDATE expense SET note = 'other' WHERE id = 1;
            END $$"""
    )
    assert rig.source.query(stamp) == [(lost,)]
    assert moved(rig) == (3, 1)
    rig.assert_equal("expense")


def fall_behind(rig, standby):
    """The feed turns to a standby that lacks what the primary has delivered."""
    standby.admin.execute("SELECT pg_wal_replay_pause()")
    wait_until(lambda: standby.admin.query("SELECT 1 WHERE pg_get_wal_replay_pause_state() = 'paused'"))
    rig.source.execute(CHANGES)
    rig.run()
    rig.connect("source", rig.source.at(standby.port).airflow_connection())


@pytest.mark.parametrize("overrides", [{}, JANUARY, {"incremental": False}], ids=["live", "dated", "full"])
def test_a_standby_that_stays_behind_fails_the_run_until_a_retry(rig, postgres, standby, overrides):
    fall_behind(rig, standby)
    rig.configure(lock_timeout="1 second")
    outcome = rig.fail(**overrides)
    assert not isinstance(outcome.error, PermanentError)
    assert "standby" in outcome.message
    standby.admin.execute("SELECT pg_wal_replay_resume()")
    standby.catch_up_with(postgres)
    rig.run(**overrides)
    assert moved(rig) == (0, 0)
    rig.assert_equal("expense")


def test_accept_does_not_let_an_older_snapshot_through(rig, standby):
    fall_behind(rig, standby)
    rig.configure(lock_timeout="1 second")
    assert "standby" in rig.fail(accept=True).message


@pytest.mark.parametrize("overrides", [{}, JANUARY], ids=["live", "dated"])
def test_a_standby_that_lags_is_waited_for(rig, standby, overrides):
    fall_behind(rig, standby)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(rig.run, **overrides)
        ended_early = wait([running], timeout=2).done
        standby.admin.execute("SELECT pg_wal_replay_resume()")
        running.result()
    assert not ended_early
    rig.assert_equal("expense")


@pytest.mark.parametrize("other", ["database", "cluster"])
def test_another_source_stops_the_feed_until_it_is_accepted(rig, database, request, other):
    rig.run()
    if other == "cluster":
        request.getfixturevalue("own_server")
    else:
        read_from(rig, database(template=rig.source))
    rig.source.execute(CHANGES)
    for _ in range(2):
        assert_stops_for_accept(rig, rows=23, deletes=11)
    rig.fail(**JANUARY)
    assert [moved(rig, accept=True), moved(rig)] == [(23, 11), (0, 0)]
    rig.assert_equal("expense")


def test_another_value_stops_the_tenant_until_it_is_accepted(rig):
    rig.source.execute("UPDATE expense SET tenant_id = 2 WHERE id <= 23")
    rig.run()
    rig.settings["tenants"][0]["value"] = 2
    assert_stops_for_accept(rig, rows=23, deletes=57)
    assert [moved(rig, accept=True), moved(rig)] == [(23, 57), (0, 0)]
    rig.assert_equal("expense", where="tenant_id = 2")


def test_a_source_that_is_restored_from_a_disk_snapshot_takes_the_receiver_back(rig, own_server):
    backup = own_server.folder / "backup"
    own_server.stop()
    run(["cp", "-a", own_server.data, backup])
    own_server.start()
    rig.source.execute(CHANGES)
    rig.run()
    own_server.stop()
    shutil.rmtree(own_server.data)
    backup.rename(own_server.data)
    own_server.start()
    assert [moved(rig, accept=True), moved(rig)] == [(23 + 11, 0), (0, 0)]
    rig.assert_equal("expense")


@pytest.mark.heavy
def test_old_rows_that_change_after_pg_upgrade_arrive(rig, own_server):
    rig.run()
    newer = Postgres(release="postgres-18")
    newer.admin = own_server.admin.at(newer.port)
    newer.start()
    for server in newer, own_server:
        server.stop()
    run([tools.program(newer.release, "pg_checksums"), "--disable", "--no-sync", newer.data], **as_server_account())
    upgrade = [tools.program(newer.release, "pg_upgrade"), "-b", tools.prefix(own_server.release) / "bin", "--no-sync"]
    places = ["-d", own_server.data, "-D", newer.data, "-p", free_port(), "-P", free_port(), "-U", newer.admin.user]
    in_own_folder = {**as_server_account(), "cwd": newer.folder}
    run(["env", f"PGPASSWORD={newer.admin.password}", *upgrade, *places], **in_own_folder)
    with newer:
        read_from(rig, rig.source.at(newer.port))
        rig.source.execute(CHANGES)
        assert_stops_for_accept(rig, rows=23, deletes=11)
        assert [moved(rig, accept=True), moved(rig)] == [(23, 11), (0, 0)]
        rig.assert_equal("expense")
