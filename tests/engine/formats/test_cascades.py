"""Rows that a receiver's ON DELETE CASCADE took go again when their parent returns."""

import pytest

from tests.engine.formats.test_own_tables import on_both_sides
from tests.receivers.fixtures import only

pytestmark = only("postgres")


def teams(tenant, team="id int PRIMARY KEY", staff="id int PRIMARY KEY", **options):
    """Teams 1 and 2 have staff, and 3 has none. A team leaves the feed while its id is in `hidden`."""
    ddl = f"""
        CREATE TABLE team ({team}, v int);
        CREATE TABLE staff ({staff}, team int REFERENCES team (id) ON DELETE CASCADE)
    """
    on_both_sides(tenant, ddl, {"name": "team", "where": "id NOT IN (TABLE hidden)"}, {"name": "staff", **options})
    tenant.source.execute("""
        CREATE TABLE hidden (id int); INSERT INTO team VALUES (1), (2), (3); INSERT INTO staff VALUES (1, 1), (2, 2)
    """)
    tenant.sync()


def sync(tenant, change):
    tenant.source.execute(change)
    tenant.sync()


@pytest.mark.parametrize("is_new_month", [True, False])
def test_a_parent_returns_after_years(tenant, is_new_month):
    teams(tenant)
    ledger = tenant.rig.ledger
    sync(tenant, "INSERT INTO hidden VALUES (1), (3)")
    assert len(tenant.held("staff")) == 1
    ledger.execute("UPDATE etl_feed.milestone SET noted_at = noted_at - interval '2 years'")
    checked = "now() - interval '40 days'" if is_new_month else "now()"
    ledger.execute(f"UPDATE etl_feed.record SET head = head || jsonb_build_object('checked_at', {checked})")
    sync(tenant, "UPDATE team SET v = 1")
    if is_new_month:  # team 3 is forgotten
        assert ledger.query("SELECT size FROM etl_feed.chunk WHERE target = 'team'") == [(2,)]
    sync(tenant, "DELETE FROM hidden")
    assert tenant.assert_equal("staff") == 2


def test_a_parent_returns_that_a_replacement_left_out(tenant):
    teams(tenant)
    tenant.rig.pipeline().rewind(None, tables=["team"], replace=True)
    sync(tenant, "INSERT INTO hidden VALUES (1)")
    assert len(tenant.held("staff")) == 1
    sync(tenant, "DELETE FROM hidden")
    assert tenant.assert_equal("staff") == 2


def test_a_parent_without_a_key_is_replaced(tenant):
    teams(tenant, team="id int UNIQUE")
    sync(tenant, "UPDATE team SET v = 1 WHERE id = 1")
    assert tenant.rig.manifests()[-1]["tables"][0]["replace"]
    assert tenant.assert_equal("staff") == 2
    sync(tenant, "INSERT INTO hidden VALUES (1)")
    sync(tenant, "DELETE FROM hidden")
    assert tenant.assert_equal("staff") == 2


def append_only_staff(tenant, cascades):
    teams(tenant, staff="id int", append_only=True)
    if not cascades:
        tenant.make("ALTER TABLE staff DROP CONSTRAINT staff_team_fkey")


@pytest.mark.parametrize("cascades", [True, False])
def test_append_only_children_return_once(tenant, cascades):
    append_only_staff(tenant, cascades)
    sync(tenant, "INSERT INTO hidden VALUES (1)")
    sync(tenant, "DELETE FROM hidden")
    assert tenant.assert_equal("staff") == 2
    assert not any(tenant.rig.run().values())


@pytest.mark.parametrize("cascades", [True, False])
def test_an_append_only_table_that_the_source_has_pruned_is_neither_emptied_nor_doubled(tenant, cascades):
    append_only_staff(tenant, cascades)
    sync(tenant, "INSERT INTO hidden VALUES (1); DELETE FROM staff WHERE id = 2")
    sync(tenant, "DELETE FROM hidden")
    assert tenant.held("staff", "id") == [("1",), ("2",)][cascades:]
    assert tenant.held("etl_feed_difference", "table_name") == [("staff",)] * cascades


@pytest.mark.parametrize("way", ["live", "dated", "replaced"])
def test_descendants_return_within_a_table_and_without_a_key(tenant, way):
    ddl = """
        CREATE TABLE team (id int PRIMARY KEY, at date DEFAULT '2026-01-01');
        CREATE TABLE staff (
            id int PRIMARY KEY, team int REFERENCES team ON DELETE CASCADE, boss int REFERENCES staff ON DELETE CASCADE,
            at date DEFAULT '2025-01-01'
        );
        CREATE TABLE shift (staff int REFERENCES staff ON DELETE CASCADE, at date DEFAULT '2025-01-01')
    """
    on_both_sides(tenant, ddl)
    rig = tenant.rig
    rig.configure(*({"name": name, "cursor": "at"} for name in ("team", "staff", "shift")))
    rig.settings["tables"][0]["where"] = "id NOT IN (TABLE hidden)"
    tenant.source.execute("""
        CREATE TABLE hidden (id int); INSERT INTO team VALUES (1), (2); INSERT INTO staff VALUES (0, 2), (1, 1);
        INSERT INTO staff SELECT n, NULL, n - 1 FROM generate_series(2, 40) n; INSERT INTO shift VALUES (0), (40), (40)
    """)
    tenant.sync()
    if way == "replaced":
        rig.pipeline().rewind(None, tables=["team"], replace=True)
    else:
        tenant.source.execute("INSERT INTO hidden VALUES (1)")
        tenant.sync()
        assert len(tenant.held("staff")) == 1
        tenant.source.execute("DELETE FROM hidden")
    if way == "dated":
        rig.run(start_date="2026-01-01", end_date="2026-01-02")
        tenant.receiver.load(rig.delivered()[-1])
    tenant.sync()
    assert [tenant.assert_equal(table) for table in ("team", "staff", "shift")] == [2, 41, 3]
    assert not any(rig.run().values())
