"""No committed row is lost, and none goes twice without need."""

from contextlib import closing

import pytest

from sandbox import tools
from sandbox.postgres import Postgres
from sandbox.processes import as_server_account, run


@pytest.fixture
def rig(rig):
    rig.source.execute(
        """CREATE TABLE expense (id int PRIMARY KEY, tenant_id int, note text, updated_at timestamptz DEFAULT now());
           INSERT INTO expense (id, tenant_id, note) VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 2, 'another tenant')"""
    )
    rig.configure({"name": "expense", "cursor": "updated_at"}, tenant_column="tenant_id")
    return rig


def assert_in_step(rig):
    rig.assert_equal("expense", where="tenant_id = 1")


@pytest.mark.parametrize("zipped", [False, True])
def test_a_second_run_sends_only_what_changed(rig, zipped):
    rig.configure(zip=zipped)
    assert rig.run() == {"expense": 2}
    rig.source.execute("UPDATE expense SET note = 'changed' WHERE id IN (2, 3)")
    assert rig.run() == {"expense": 1}
    assert rig.run() == {"expense": 0}
    assert_in_step(rig)


@pytest.mark.parametrize(
    "late",
    [
        "INSERT INTO expense VALUES (10, 1, 'late')",
        "SAVEPOINT s; INSERT INTO expense VALUES (10, 1, 'late'); RELEASE s",
        "SAVEPOINT s; UPDATE expense SET note = 'undone'; ROLLBACK TO s; UPDATE expense SET note = 'late' WHERE id = 1",
    ],
)
def test_a_transaction_open_across_runs_is_sent_once_it_commits(rig, late):
    rig.run()
    with closing(rig.source.connect()) as writer:
        writer.cursor().execute(late)
        rig.source.execute("INSERT INTO expense VALUES (11, 1, 'overtakes it')")
        assert rig.run() == {"expense": 1}
        assert rig.run() == {"expense": 0}
        writer.commit()
    assert rig.run() == {"expense": 1}
    assert_in_step(rig)


def test_a_prepared_transaction_is_sent_once_it_commits(rig):
    rig.source.execute(f"BEGIN; INSERT INTO expense VALUES (10, 1, 'late'); PREPARE TRANSACTION '{rig.source.name}'")
    try:
        rig.source.execute("INSERT INTO expense VALUES (11, 1, 'overtakes it')")
        assert rig.run() == {"expense": 3}
    finally:
        rig.source.execute(f"COMMIT PREPARED '{rig.source.name}'")
    assert rig.run() == {"expense": 1}
    assert_in_step(rig)


@pytest.mark.parametrize("cursor", ["NULL", "'2001-01-01'", "'2101-01-01'"])
def test_the_cursor_of_a_changed_row_does_not_matter(rig, cursor):
    rig.run()
    rig.source.execute(f"INSERT INTO expense VALUES (10, 1, 'odd', {cursor})")
    assert rig.run() == {"expense": 1}
    assert_in_step(rig)


def test_a_widened_filter_sends_the_rows_that_it_adds(rig):
    rig.configure({"name": "expense", "where": "note = 'a' -- for now"})
    assert rig.run() == {"expense": 1}
    rig.configure({"name": "expense", "where": "note = 'a' OR note <> 'a'"})
    assert [rig.run(), rig.run()] == [{"expense": 1}, {"expense": 0}]
    assert_in_step(rig)


def test_select_is_the_only_right_needed(rig):
    reader = rig.source.as_new_role()
    rig.source.execute(f"REVOKE TEMP ON DATABASE {reader.name} FROM PUBLIC; GRANT SELECT ON expense TO {reader.user}")
    rig.connect("source", reader.airflow_connection())
    rig.configure("expense", parallelism=2)
    with closing(rig.source.connect()) as writer:
        writer.cursor().execute("INSERT INTO expense VALUES (10, 1, 'late'); DELETE FROM expense WHERE id = 1")
        rig.run()
        writer.commit()
    assert rig.run() == {"expense": 1}
    assert_in_step(rig)


def test_old_rows_in_a_newly_attached_partition_are_sent(rig):
    rig.source.execute(
        """CREATE TABLE pay (id int PRIMARY KEY, tenant_id int) PARTITION BY RANGE (id);
           CREATE TABLE pay_1 PARTITION OF pay FOR VALUES FROM (0) TO (10); INSERT INTO pay VALUES (1, 1);
           CREATE TABLE pay_2 (LIKE pay); INSERT INTO pay_2 VALUES (11, 1), (12, 1)"""
    )
    rig.configure("pay")
    rig.run()
    rig.source.execute("ALTER TABLE pay ATTACH PARTITION pay_2 FOR VALUES FROM (10) TO (20)")
    assert [rig.run(), rig.run()] == [{"pay": 2}, {"pay": 0}]
    rig.assert_equal("pay")


def test_a_table_swapped_for_an_older_one_is_sent(rig):
    rig.source.execute("CREATE TABLE staged (LIKE expense INCLUDING ALL); INSERT INTO staged VALUES (1, 1), (2, 1)")
    rig.run()
    rig.source.execute("DROP TABLE expense; ALTER TABLE staged RENAME TO expense")
    rig.run()
    assert_in_step(rig)


def test_a_renamed_enum_label_reaches_the_receiver_and_a_new_one_resends_nothing(rig):
    rig.source.execute("CREATE TYPE state AS ENUM ('new'); ALTER TABLE expense ADD state state DEFAULT 'new'")
    rig.run()
    rig.source.execute("ALTER TYPE state ADD VALUE 'paid'")
    assert rig.run() == {"expense": 0}
    rig.source.execute("ALTER TYPE state RENAME VALUE 'new' TO 'open'")
    assert rig.run() == {"expense": 2}
    assert_in_step(rig)


def test_max_lateness_bounds_how_old_a_changed_row_may_look(rig):
    rig.configure({"name": "expense", "cursor": "updated_at", "max_lateness": "1 hour"}, deletes="ignore")
    rig.run()
    rig.source.execute(
        """INSERT INTO expense VALUES (10, 1, '', now() - interval '50 min'), (11, 1, '', now() - interval '2 h'),
                                      (12, 1, '', NULL)"""
    )
    rig.run()
    assert rig.received("SELECT id FROM expense ORDER BY 1") == [1, 2, 10, 12]


def test_a_policy_that_would_hide_rows_stops_the_feed(rig):
    reader = rig.source.as_new_role()
    rig.source.execute(f"GRANT SELECT ON expense TO {reader.user}; ALTER TABLE expense ENABLE ROW LEVEL SECURITY")
    rig.connect("source", reader.airflow_connection())
    assert "BYPASSRLS" in rig.fail().message


def test_a_standby_serves_as_source_also_after_its_promotion(rig):
    with Postgres() as primary:
        source = primary.create_database()
        source.execute("CREATE TABLE expense (id int PRIMARY KEY, tenant_id int, updated_at timestamptz DEFAULT now())")
        with primary.standby() as standby, closing(source.connect()) as writer:
            rig.source = source.at(standby.port)
            rig.connect("source", rig.source.airflow_connection())
            writer.cursor().execute("SAVEPOINT s; INSERT INTO expense VALUES (1, 1); RELEASE s")
            source.execute("INSERT INTO expense VALUES (2, 1)")
            standby.catch_up_with(primary)
            assert rig.run() == {"expense": 1}
            writer.commit()
            standby.catch_up_with(primary)
            assert rig.run() == {"expense": 1}

            standby.promote()
            rig.source.execute("INSERT INTO expense VALUES (3, 1)")
            assert rig.run() == {"expense": 1}
            assert_in_step(rig)


@pytest.mark.parametrize("append_only", [False, True])
def test_nothing_is_lost_when_transaction_ids_wrap_around(rig, append_only):
    rig.configure({"name": "expense", "append_only": append_only})
    start = str(2**32 - 2**15)  # the last page of the commit log
    with Postgres(settings={"autovacuum": "off"}) as server:
        rig.source = server.create_database()
        rig.source.execute("VACUUM FREEZE")
        server.stop()
        reset = [tools.program("postgres", "pg_resetwal"), "-e", "1", "-x", start, "-u", start, server.data]
        run(reset, **as_server_account())
        run(["truncate", "--size=256K", server.data / "pg_xact/0FFF"], **as_server_account())
        server.start()
        rig.connect("source", rig.source.airflow_connection())
        rig.source.execute("CREATE TABLE expense (id int PRIMARY KEY, tenant_id int, updated_at timestamptz)")
        rig.source.execute("INSERT INTO expense VALUES (1, 1)")
        rig.run()
        with closing(rig.source.connect()) as writer:
            writer.cursor().execute("INSERT INTO expense VALUES (2, 1)")
            rig.source.execute("DO $$ BEGIN FOR i IN 1..33000 LOOP PERFORM txid_current(); COMMIT; END LOOP; END $$")
            rig.source.execute("INSERT INTO expense VALUES (3, 1)")
            assert rig.source.query("SELECT txid_current() >> 32") == [(2,)]
            assert rig.run() == {"expense": 1}
            writer.commit()
        assert [rig.run(), rig.run()] == [{"expense": 1}, {"expense": 0}]
        assert_in_step(rig)


def test_an_old_row_with_the_id_of_an_open_transaction_does_not_hide_it(rig):
    with Postgres(settings={"autovacuum": "off"}) as server:
        rig.source = server.create_database()
        rig.source.execute("CREATE TABLE expense (id int PRIMARY KEY, tenant_id int, updated_at timestamptz)")
        rig.source.execute("INSERT INTO expense VALUES (1, 1)")
        [(old_id,)] = rig.source.query("SELECT xmin::text FROM expense")
        rig.source.execute("VACUUM FREEZE")
        server.stop()
        run([tools.program("postgres", "pg_resetwal"), "-e", "1", "-x", old_id, server.data], **as_server_account())
        server.start()
        rig.connect("source", rig.source.airflow_connection())
        with closing(rig.source.connect()) as writer:
            writer.cursor().execute("INSERT INTO expense VALUES (2, 1)")
            rig.source.execute("INSERT INTO expense VALUES (3, 1)")
            rig.run()
            writer.cursor().execute("UPDATE expense SET updated_at = now() WHERE id = 1")
            writer.commit()
        assert rig.source.query("SELECT count(DISTINCT xmin::text) FROM expense WHERE id < 3") == [(1,)]
        rig.run()
        assert_in_step(rig)
