"""Foreign keys and rejects, when a feed or a run covers only a part of the source."""

import pytest

from tests.engine.sync.observing import open_rejects


def test_a_dated_run_of_fewer_tables_leaves_the_rejects_of_the_others_open(rig):
    rig.source.execute(
        """CREATE TABLE trip (id int PRIMARY KEY, at timestamptz); INSERT INTO trip VALUES (1, '2026-01-10Z');
           CREATE TABLE page (id int PRIMARY KEY, views bigint); INSERT INTO page VALUES (1, 1), (2, 1e12)"""
    )
    trip, page = {"name": "trip", "cursor": "at"}, {"name": "page", "target_types": {"views": "integer"}}
    rig.configure(trip, page, max_rejects=1)
    rig.run()
    rig.configure(trip, max_rejects=0)
    rig.run(start_date="2026-01-01")
    assert open_rejects(rig) == [("page", "2")]
    rig.configure(trip, page)
    rig.run()
    assert open_rejects(rig) == [("page", "2")]
    rig.load()
    rig.receiver.execute("ALTER TABLE page ALTER views TYPE bigint")
    rig.configure(trip, {**page, "target_types": {"views": "bigint"}})
    rig.run()
    assert open_rejects(rig) == []
    rig.assert_equal("trip", "page")


@pytest.fixture
def without_tenant_column(rig):
    """Each tenant counts its ids from 1, and its own database has no use for the tenant column."""
    rig.source.execute(
        """CREATE TABLE trip (tenant_id int, id int, open bool, PRIMARY KEY (tenant_id, id));
           CREATE TABLE leg (tenant_id int, id int, trip_id int, PRIMARY KEY (tenant_id, id),
                             FOREIGN KEY (tenant_id, trip_id) REFERENCES trip ON DELETE CASCADE);
           INSERT INTO trip VALUES (1, 1, true), (1, 2, true), (2, 1, true), (2, 2, true);
           INSERT INTO leg SELECT tenant_id, id, id FROM trip"""
    )
    rig.receiver.execute(
        """CREATE TABLE trip (id int PRIMARY KEY, open bool);
           CREATE TABLE leg (id int PRIMARY KEY, trip_id int REFERENCES trip)"""
    )
    common = {"key": "id", "exclude": ["tenant_id"]}
    rig.configure({"name": "leg", **common}, {"name": "trip", "where": "open", **common}, tenant_column="tenant_id")
    return rig


@pytest.mark.parametrize("on_orphan", ["send", "reject", "set_null"])
def test_a_foreign_key_orders_the_tables_though_its_tenant_column_is_not_sent(without_tenant_column, on_orphan):
    rig = without_tenant_column
    rig.configure(on_orphan=on_orphan)
    rig.run()
    assert rig.received("SELECT trip_id FROM leg ORDER BY id") == [1, 2]
    rig.source.execute("DELETE FROM trip WHERE id = 1")
    rig.run()
    assert rig.received("SELECT id FROM trip") == rig.received("SELECT trip_id FROM leg") == [2]


def test_such_a_foreign_key_still_finds_a_real_orphan(without_tenant_column):
    rig = without_tenant_column
    rig.source.execute("UPDATE trip SET open = false WHERE (tenant_id, id) = (1, 2)")
    rig.configure(on_orphan="reject", max_rejects=1)
    rig.run()
    assert open_rejects(rig) == [("leg", "2")]
    assert rig.received("SELECT id FROM leg") == [1]
