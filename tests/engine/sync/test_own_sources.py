"""A schema or a database for each tenant, and a plan of its own."""

import pytest

TABLES = """
    CREATE TABLE invoice (id int PRIMARY KEY, note text, is_final bool DEFAULT true);
    CREATE TABLE line (id int PRIMARY KEY, invoice_id int REFERENCES invoice);
    INSERT INTO invoice VALUES (1, '{0}'), ({1}, '{0}');
    INSERT INTO line VALUES (1, 1), (2, {1});
"""
LINES = {"name": "line", "where": "invoice_id IN (SELECT id FROM invoice WHERE id > 1)"}


@pytest.fixture
def rig(rig):
    """acme has the schema `T 1`, and globex `T 2`. `public` has tables of the same names."""
    rig.source.execute(TABLES.format("public", 9))
    for value, tenant in ((1, "acme"), (2, "globex")):
        schema = f'"T {value}"'
        rig.source.execute(f"CREATE SCHEMA {schema}; SET search_path = {schema}; {TABLES.format(tenant, value + 1)}")
    rig.settings["tenants"].append({"id": "globex", "value": 2, "local_only": True})
    rig.configure("invoice", LINES, source_schema="T {value}")
    return rig


@pytest.mark.parametrize("settings", [{}, {"parallelism": 2, "batch_size": 1}, {"tenant_column": "tenant_id"}])
def test_names_are_found_in_the_tenants_schema_also_in_where(rig, settings):
    rig.configure(**settings)
    assert rig.run() == {"invoice": 2, "line": 1}
    assert rig.received("SELECT note FROM invoice") == ["acme", "acme"]
    assert rig.received("SELECT invoice_id FROM line") == [2]


def test_what_the_schema_lacks_is_not_taken_from_public(rig):
    rig.source.execute('ALTER TABLE "T 1".invoice RENAME TO away')
    assert "Table invoice is not in the source (connection source, schema T 1)" in rig.fail().message
    rig.configure(LINES)
    assert 'relation "invoice" does not exist' in rig.fail().message


def test_a_schema_that_two_customers_have_is_no_tenant_test(rig):
    rig.settings["tenants"][1]["source_schema"] = "t 1"
    assert "has the same `source_schema` and source as globex" in rig.fail().message
    rig.configure(tenant_column="tenant_id")
    assert "has no column tenant_id, so every tenant would get all its rows" in rig.fail().message


def test_a_qualified_table_still_needs_its_test(rig):
    rig.configure("public.invoice", tenant_column="tenant_id")
    assert "has no column tenant_id" in rig.fail().message


def test_a_changed_schema_needs_a_persons_word(rig):
    rig.run()
    rig.source.execute(f"CREATE SCHEMA moved; SET search_path = moved; {TABLES.format('moved', 5)}")
    rig.settings["tenants"][0]["source_schema"] = "moved"
    assert "`source_schema` or `value` has changed" in rig.fail().message
    rig.run(accept=True)
    assert rig.received("SELECT id || note FROM invoice ORDER BY 1") == ["1moved", "5moved"]


def test_a_database_for_each(rig, database):
    own = database()
    own.execute(TABLES.format("own", 7))
    rig.connect("own", own.airflow_connection())
    rig.connect("again", own.airflow_connection())
    rig.configure(source_schema=None)
    rig.settings["tenants"][0]["source_conn_id"] = "own"
    rig.settings["tenants"][1]["source_conn_id"] = "again"
    assert "has the same tables and source as globex" in rig.fail().message

    rig.connect("again", rig.source.airflow_connection())
    rig.run()
    assert rig.received("SELECT note FROM invoice") == ["own", "own"]


def test_a_table_that_a_tenant_loses_is_left_as_it_is_and_catches_up_when_it_is_back(rig):
    rig.configure("invoice", {"name": "line", "references": {"columns": "invoice_id", "table": "invoice"}})
    rig.run()
    rig.source.execute(
        """SET search_path = "T 1"; INSERT INTO invoice VALUES (3, 'new'); UPDATE invoice SET note = 'x' WHERE id = 1;
           DELETE FROM line WHERE id = 2; DELETE FROM invoice WHERE id = 2; INSERT INTO line VALUES (3, 3)"""
    )
    rig.settings["tenants"][0]["skip_tables"] = "invoice"
    assert rig.run() == {"line": 1}
    assert rig.received("SELECT id || note FROM invoice ORDER BY 1") == ["1acme", "2acme"]

    rig.settings["tenants"][0]["skip_tables"] = []
    assert rig.run() == {"invoice": 2, "line": 0}
    assert rig.received("SELECT id || note FROM invoice ORDER BY 1") == ["1x", "3new"]
