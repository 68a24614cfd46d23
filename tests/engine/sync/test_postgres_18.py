"""Virtual columns and temporal keys."""

import pytest

from sandbox.postgres import Postgres
from tests.engine.sync.observing import moved

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def postgres():
    with Postgres(release="postgres-18") as server:
        yield server


def test_a_virtual_column_gets_a_new_expression(rig):
    rig.source.execute(
        """CREATE TABLE expense (id int PRIMARY KEY, net int, gross int GENERATED ALWAYS AS (net * 2) VIRTUAL);
           INSERT INTO expense VALUES (1, 0), (2, 10), (3, 20)"""
    )
    rig.configure("expense")
    rig.run()
    rig.source.execute("ALTER TABLE expense ALTER gross SET EXPRESSION AS (net * 3)")
    assert moved(rig) == (2, 0)
    rig.assert_equal("expense")


@pytest.mark.parametrize("on_orphan", ["send", "reject", "set_null"])
def test_a_period_foreign_key_orders_the_tables_and_makes_no_orphans(rig, on_orphan):
    for database in rig.source, rig.receiver:
        database.execute(
            """CREATE EXTENSION btree_gist;
               CREATE TABLE rate (id int PRIMARY KEY, code int, valid daterange, UNIQUE (code, valid WITHOUT OVERLAPS));
               CREATE TABLE trip (id int PRIMARY KEY, code int, during daterange,
                                  FOREIGN KEY (code, PERIOD during) REFERENCES rate (code, PERIOD valid))"""
        )
    rig.source.execute(
        """INSERT INTO rate VALUES (1, 7, '[2026-01-01,2026-02-01)'), (2, 7, '[2026-02-01,2026-03-01)');
           INSERT INTO trip VALUES (1, 7, '[2026-01-05,2026-01-09)'), (2, 7, '[2026-01-30,2026-02-03)')"""
    )
    rig.configure("trip", "rate", on_orphan=on_orphan)
    assert moved(rig) == (4, 0)
    rig.assert_equal("rate", "trip")


def test_a_table_with_a_temporal_primary_key_follows_its_source(rig):
    rig.source.execute(
        """CREATE EXTENSION btree_gist;
           CREATE TABLE rate (code int, valid daterange, PRIMARY KEY (code, valid WITHOUT OVERLAPS));
           INSERT INTO rate VALUES (7, '[2026-01-01,2026-02-01)'), (7, '[2026-02-01,)')"""
    )
    rig.configure("rate")
    rig.run()
    rig.source.execute("UPDATE rate SET valid = '[2026-02-01,2026-03-01)' WHERE upper_inf(valid)")
    assert moved(rig) == (1, 1)
    rig.assert_equal("rate")
