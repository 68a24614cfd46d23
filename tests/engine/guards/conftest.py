import pytest


@pytest.fixture
def rig(rig):
    """Tenant 1 is acme, and tenant 2 a stranger. The key is itself private."""
    rig.source.execute(
        """CREATE TABLE person (email text PRIMARY KEY, tenant_id int, card text);
           INSERT INTO person
           VALUES ('ann@acme', 1, 'card-1'), ('bob@acme', 1, 'card-2'), ('eve@stranger', 2, 'card-3')"""
    )
    rig.configure({"name": "person", "deletes": "mirror"}, tenant_column="tenant_id")
    [rig.acme] = rig.settings["tenants"]
    return rig
