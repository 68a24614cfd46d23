"""Tables that inherit, at the source and at the receiver alike."""

import pytest

from tests.engine.formats.test_own_tables import on_both_sides
from tests.receivers.base import LoadError
from tests.receivers.fixtures import only

pytestmark = only("postgres")


@pytest.mark.parametrize("tables", [("city",), ("city", "capital"), ("capital", "city")])
@pytest.mark.parametrize("routed", [False, True])
def test_tables_that_inherit(tenant, tables, routed):
    ddl = """
        CREATE TABLE city (id int PRIMARY KEY, v int);
        CREATE TABLE capital (PRIMARY KEY (id)) INHERITS (city);
    """
    rule = "CREATE RULE route AS ON INSERT TO city WHERE new.id >= 10 DO INSTEAD INSERT INTO capital VALUES (new.*)"
    on_both_sides(tenant, ddl + rule * routed, *tables)
    tenant.source.execute("INSERT INTO city VALUES (1, 0), (2, 0); INSERT INTO capital VALUES (10, 0), (11, 0)")
    for change in (
        "",
        "UPDATE city SET v = 1; DELETE FROM city WHERE id IN (2, 11); INSERT INTO capital VALUES (12, 0)",
    ):
        tenant.source.execute(f"SELECT; {change}")
        tenant.sync()
        for table in {*tables, *["capital"] * routed}:
            tenant.assert_equal(table)


@pytest.mark.parametrize("heirs_key", ["PRIMARY KEY (id)", ""])
@pytest.mark.parametrize("receiver_inherits", [True, False])
def test_rows_move_between_a_table_and_its_heir_and_outlast_its_replacement(tenant, heirs_key, receiver_inherits):
    ddl = f"CREATE TABLE city (id int PRIMARY KEY, v int); CREATE TABLE capital ({heirs_key}) INHERITS (city)"
    on_both_sides(tenant, ddl, "city", "capital")
    if not receiver_inherits:
        tenant.make("ALTER TABLE capital NO INHERIT city")

    def sync():
        assert "differs" not in tenant.receiver.load(tenant.export())
        assert [tenant.assert_equal(table) for table in ("city", "capital")] == [4, 2]

    tenant.source.execute("INSERT INTO city VALUES (1, 0), (2, 0); INSERT INTO capital VALUES (10, 0), (11, 0)")
    sync()
    tenant.source.execute("""
        DELETE FROM city WHERE id IN (1, 10); INSERT INTO capital VALUES (1, 0); INSERT INTO city VALUES (10, 0)
    """)
    sync()
    tenant.rig.pipeline().rewind(None, tables=["city"], replace=True)
    sync()
    assert not any(tenant.rig.run().values())


def test_a_table_without_a_key_is_refused_beside_its_heir_and_the_way_out_works(tenant):
    ddl = """
        CREATE TABLE log (v int); CREATE TABLE faults () INHERITS (log); CREATE TABLE crashes () INHERITS (faults)
    """
    on_both_sides(tenant, ddl, "log", "crashes")
    tenant.source.execute("INSERT INTO log VALUES (1); INSERT INTO crashes VALUES (2)")
    path = tenant.export()
    with pytest.raises(LoadError, match=r"crashes inherits from log.*NO INHERIT"):
        tenant.receiver.load(path)
    tenant.make("ALTER TABLE crashes NO INHERIT faults")
    tenant.receiver.load(path)
    assert [tenant.assert_equal(table) for table in ("log", "crashes")] == [2, 1]
