"""The tables that scripts create are fit for use, and stay out of the tenant's way."""

import re
import secrets

import pytest

from tests.engine.formats.writing import LITERAL_DIALECTS
from tests.receivers.fixtures import all_but, only

SHOP = """
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE country (code text PRIMARY KEY, slug text UNIQUE);
    CREATE TABLE shop (
        id int PRIMARY KEY, country text REFERENCES country, slug text REFERENCES country (slug), mood mood
    );
    INSERT INTO country VALUES ('de', 'x'), ('DE', 'y'); INSERT INTO shop VALUES (1, 'de', 'y', 'sad')
"""


def definitions(script, column):
    """What each CREATE TABLE says of the columns of this name, but for whether they may be NULL."""
    script = re.sub(r'(?<=[(,]) (?="\w+" [a-z])', "\n  ", script)  # ASE has them on one line
    found = re.findall(rf"(?im)^(?:\|\| ')?  [\"`\[]{column}[\"`\]] ([a-z][^,\n]*?)(?: NOT NULL| NULL|,|'?\n)", script)
    return {definition.removesuffix("'") for definition in found}


@pytest.mark.parametrize("dialect", LITERAL_DIALECTS)
def test_a_foreign_key_has_its_parents_type_and_an_enum_is_short(rig, dialect):
    rig.source.execute(SHOP)
    rig.configure("country", "shop", db_type=dialect)
    rig.run()
    script = rig.delivered()[0].read_text()
    [key] = definitions(script, "code")
    assert definitions(script, "country") == definitions(script, "slug") == {key}
    [enum] = definitions(script, "mood")
    assert dialect == "sqlite" or all(re.search(r"char2?\(\d+", each) for each in (key, enum))


@all_but("csv")
def test_such_tables_load(tenant):
    tenant.source.execute(SHOP)
    tenant.rig.configure("country", "shop")
    tenant.sync()
    assert [tenant.assert_equal(table) for table in ("country", "shop")] == [2, 1]


def test_a_table_that_the_tenant_already_has_keeps_its_types(rig):
    rig.source.execute(SHOP + "; ALTER TABLE shop DROP CONSTRAINT shop_country_fkey, ALTER mood TYPE text")
    rig.configure("country", "shop", db_type="oracle")
    rig.run()
    rig.source.execute("""
        ALTER TABLE shop ADD FOREIGN KEY (country) REFERENCES country, ALTER mood TYPE mood USING mood::mood,
            DROP CONSTRAINT shop_slug_fkey
    """)
    rig.run()
    first, second = (path.read_text() for path in rig.delivered())
    assert definitions(second, "country") == definitions(second, "mood") == {"clob"}
    assert definitions(second, "slug") == definitions(first, "slug") == {"varchar2(255 char)"}
    assert "ALTER TABLE" not in second


@only("mssql")
def test_a_varchar_key_gets_literals_that_its_index_can_use(tenant):
    rows = [("plain", "é"), ("a$(x)\n.", None), ("gone", "")]
    tenant.create("tag", "name text PRIMARY KEY, v text", rows, target_types={"name": "varchar(20)"})
    script = tenant.sync().read_text()
    tenant.source.execute("DELETE FROM tag WHERE name = 'gone'")
    script += tenant.sync().read_text()
    assert re.findall(r"\w*'(?:plain|gone)'", script) == ["'plain'", *["'gone'"] * 5]
    assert tenant.assert_equal("tag") == 2


@all_but("csv", "sqlite")
def test_target_schema_keeps_a_feeds_tables_apart(tenant):
    receiver, suffix = tenant.receiver, secrets.token_hex(3)
    tenant.rig.configure(target_schema=f"{{feed}}_{{tenant}}_{suffix}", on_schema_change="add")
    tenant.create(
        "person",
        "id int PRIMARY KEY, boss int REFERENCES person, n smallint",
        [(1, None, 1), (2, 1, 1)],
    )
    tenant.make("CREATE TABLE <person> (<own> int)", "INSERT INTO <person> VALUES (7)")
    schema = receiver.quote(f"expenses_acme_{suffix}")
    if receiver.dialect in ("oracle", "db2", "sybase"):  # a user, or made by the server
        tenant.make(f"CREATE SCHEMA {schema}")
    first = tenant.sync()
    tenant.source.execute("ALTER TABLE person ADD v int DEFAULT 5, ALTER n TYPE int; DELETE FROM person WHERE id = 2")
    assert "differs" not in receiver.load(tenant.export())
    assert "is skipped" in receiver.load(first)
    tenant.make(f"CREATE TABLE <seen> AS SELECT <id>, <v> FROM {schema}.<person>")
    assert (tenant.held("seen"), tenant.held("person")) == ([("1", "5")], [("7",)])
