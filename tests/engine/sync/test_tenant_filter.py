"""No tenant gets another's rows, however the filter is written."""

import pytest


@pytest.fixture
def rig(rig):
    rig.source.execute(
        """CREATE TABLE expense (id int PRIMARY KEY, owner text, state text);
           INSERT INTO expense VALUES (1, '1', 'paid'), (2, '1', 'open'), (3, '2', 'paid'), (4, '2', 'open')"""
    )
    return rig


@pytest.mark.parametrize("deletes", ["ignore", "mirror"])
def test_an_or_in_the_where_stays_inside_the_tenants_rows(rig, deletes):
    table = {"name": "expense", "where": "state = 'paid' OR state = 'open'", "deletes": deletes}
    rig.configure(table, tenant_column="owner")
    assert rig.run() == {"expense": 2}
    rig.source.execute("UPDATE expense SET state = CASE state WHEN 'paid' THEN 'open' ELSE 'paid' END")
    assert rig.run() == {"expense": 2}
    rig.assert_equal("expense", where="owner = '1'")


@pytest.mark.parametrize("value", ["x' OR 'x' = 'x", "back\\slash\\", "100%s :tenant"])
@pytest.mark.parametrize("bound_by", ["tenant_column", "where"])
def test_a_tenants_value_stays_text(rig, value, bound_by):
    rig.source.execute("UPDATE expense SET owner = %s WHERE id = 1", [value])
    rig.settings["tenants"][0]["value"] = value
    if bound_by == "where":
        rig.configure({"name": "expense", "where": "owner = :tenant"})
    else:
        rig.configure("expense", tenant_column="owner")
    rig.run()
    assert rig.received("SELECT id FROM expense") == [1]
