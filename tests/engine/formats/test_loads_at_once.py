"""Two loads at once never both apply. Each is held at a gate, so that they meet where it is hardest."""

import contextlib
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox.processes import wait_until
from tests.engine.formats.turns import (
    assert_equal,
    next_file,
    with_items_and_events,  # noqa: F401
)
from tests.receivers.base import LoadError
from tests.receivers.fixtures import COMMERCIAL, only

SERVERS = ("postgres", "mysql", "mariadb")
POLL = 0.15  # InnoDB renews its list of transactions only when nobody has read it for 0.1 s
BEFORE_THE_TRANSACTION, BEFORE_THE_COMMIT = r"^(?=BEGIN ISOL|START TRANS)", r"^(?=UPDATE .*sequence. = \d)"


class PostgresGates:
    close, open = "SELECT pg_advisory_lock({})", "SELECT pg_advisory_unlock({})"
    waits = """
        SELECT locktype = 'advisory' FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE NOT granted AND datname = current_database()
    """


class MySqlGates:
    close, open = "DO get_lock(concat(database(), {}), 600)", "DO release_lock(concat(database(), {}))"
    waits = """
        SELECT state = 'User lock' FROM information_schema.processlist
        LEFT JOIN information_schema.innodb_trx ON trx_mysql_thread_id = id
        WHERE db = database() AND (state = 'User lock' OR trx_state = 'LOCK WAIT')
    """


def gated(tenant, path, place, gate, name):
    script, count = re.subn(place, gate + "\n", path.read_text(), flags=re.MULTILINE)
    assert count == 1
    (tenant.rig.folder / name).write_text(script)
    return tenant.rig.folder / name


def race(tenant, winner, loser, isolation):
    """The loser starts first. It begins its transaction when the winner is about to commit. Returns what it printed."""
    receiver = tenant.receiver
    gates = PostgresGates if receiver.dialect == "postgres" else MySqlGates
    default = "CHARACTERISTICS AS " * (receiver.dialect == "postgres")
    session = f"SET SESSION {default}TRANSACTION ISOLATION LEVEL {isolation};"
    loser = gated(tenant, loser, BEFORE_THE_TRANSACTION, gates.close.format(1) + ";", "loser")
    loser = gated(tenant, loser, r"(?<=\.\n)(?=-- Load with)", session, "loser")
    winner = gated(tenant, winner, BEFORE_THE_COMMIT, gates.close.format(2) + ";", "winner")

    # The connection closes first, which opens the gates even if the test fails.
    with ThreadPoolExecutor() as threads, contextlib.closing(receiver.connect()) as keeper, keeper.cursor() as cursor:

        def waiting():
            """For each load that waits, whether it does so at a gate."""
            cursor.execute(gates.waits)
            return sorted(bool(at_gate) for (at_gate,) in cursor.fetchall())

        for gate in 1, 2:
            cursor.execute(gates.close.format(gate))
        losing = threads.submit(receiver.load, loser)
        wait_until(lambda: waiting() == [True], interval=POLL)
        winning = threads.submit(receiver.load, winner)
        wait_until(lambda: waiting() == [True, True], interval=POLL)
        cursor.execute(gates.open.format(1))
        wait_until(lambda: losing.done() or waiting() == [False, True], interval=POLL)
        cursor.execute(gates.open.format(2))
        assert "is skipped" not in winning.result()
        return losing.result()


@only(*SERVERS)
@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_of_two_loads_of_one_file_the_second_is_skipped(tenant, isolation):
    first = tenant.sync()
    tenant.make(*(f"DELETE FROM {table}" for table in ("item", "event", "etl_feed_position")))
    for path in first, next_file(tenant):
        assert race(tenant, path, path, isolation).count("is skipped") == 1
    assert_equal(tenant)


@only(*SERVERS)
def test_of_two_tenants_first_files_the_second_is_refused(tenant):
    rig, other = tenant.rig, tenant.rig.sshd.new_folder()
    rig.configure({"name": "item", "where": "id = :tenant"})
    rig.settings["tenants"].append({"id": "globex", "value": 2, "sftp_conn_id": "sftp", "remote_dir": str(other)})
    ours = tenant.sync()
    tenant.make("DELETE FROM item", "DELETE FROM etl_feed_position")
    rig.run(tenant="globex")
    with pytest.raises(LoadError, match="This file is for the tenant globex"):
        race(tenant, ours, *rig.delivered(other), "READ COMMITTED")
    assert tenant.assert_equal("item", "id = 1") == 1


@only("sqlite")
def test_in_sqlite_the_second_load_waits_for_the_database(tenant):
    tenant.sync()
    path, gate = next_file(tenant), tenant.rig.folder / "gate"
    os.mkfifo(gate)
    with ThreadPoolExecutor() as threads:
        winning = threads.submit(tenant.receiver.load, gated(tenant, path, BEFORE_THE_COMMIT, f".read {gate}", "first"))
        with gate.open("w"):  # returns once the winner has come to the gate
            losing = threads.submit(tenant.receiver.load, path)
            with pytest.raises(TimeoutError):
                losing.result(0.3)
        assert ["is skipped" in load.result() for load in (winning, losing)] == [False, True]
    assert_equal(tenant)


@only(*COMMERCIAL)
def test_a_script_reads_the_position_again_once_it_has_the_lock(tenant):
    def restore(position):
        tenant.make("DELETE FROM <etl_feed_position>", f"INSERT INTO <etl_feed_position> SELECT * FROM {position}")

    for position in "first_position", "second_position":
        tenant.receiver.load(path := next_file(tenant))
        tenant.make(f"CREATE TABLE {position} AS SELECT * FROM <etl_feed_position>")
    restore("first_position")
    tenant.receiver.while_waiting_for_the_lock = lambda: restore("second_position")
    assert tenant.receiver.load(path).count("is skipped") == 1
    assert_equal(tenant)
