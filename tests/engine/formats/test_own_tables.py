"""Ordinary changes load into tables that the tenant made, with the source's constraints. None loses a row."""

import secrets

import pytest

from tests.receivers.base import LoadError
from tests.receivers.fixtures import COMMERCIAL, all_but, only

REAL = ("postgres", "mysql", "mariadb", "sqlite")


def on_both_sides(tenant, ddl, *tables):
    """For Postgres, which can have the very tables of the source."""
    tenant.source.execute(ddl)
    tenant.receiver.execute(ddl)
    tenant.rig.configure(*tables)


def people_and_posts(tenant, on_delete=""):
    tenant.create("person", "id int PRIMARY KEY, email varchar(20) UNIQUE", [(1, "a"), (2, "b")])
    tenant.create("post", "id int PRIMARY KEY, author int REFERENCES person", [(1, 1), (2, 2)])
    tenant.create("remark", "id int PRIMARY KEY, post int REFERENCES post", [(1, 1), (2, 2)])
    tenant.make(
        "CREATE TABLE <person> (<id> int PRIMARY KEY, <email> varchar(20) NOT NULL UNIQUE)",
        "CREATE TABLE <post> (<id> int PRIMARY KEY, <author> int,"
        f" FOREIGN KEY (<author>) REFERENCES <person> (<id>) {on_delete})",
        "CREATE TABLE <remark> (<id> int PRIMARY KEY, <post> int,"
        f" FOREIGN KEY (<post>) REFERENCES <post> (<id>) {on_delete})",
    )
    return "person", "post", "remark"


def load_or_fail_whole(tenant, tables):
    """Returns the file if it failed."""
    path, before = tenant.export(), [tenant.held(table) for table in tables]
    try:
        tenant.receiver.load(path)
    except LoadError:
        if tenant.receiver.dialect == "postgres":
            raise
        assert [tenant.held(table) for table in tables] == before
        return path
    for table in tables:
        tenant.assert_equal(table)
    return None


@all_but("csv")
def test_a_new_row_takes_the_unique_value_of_a_deleted_one(tenant):
    tables = people_and_posts(tenant)
    tenant.sync()
    tenant.source.execute("""
        DELETE FROM remark WHERE id = 1; DELETE FROM post WHERE id = 1; DELETE FROM person WHERE id = 1;
        INSERT INTO person VALUES (9, 'a'); UPDATE post SET author = 9
    """)
    tenant.sync()
    assert tenant.held("person", "id") == [("2",), ("9",)]
    assert [tenant.assert_equal(table) for table in tables] == [2, 1, 1]


@all_but("csv")
@pytest.mark.parametrize("source_has_the_key", [True, False])
def test_a_cascade_does_not_reach_the_rows_that_move_to_another_parent(tenant, source_has_the_key):
    tables = people_and_posts(tenant, "ON DELETE CASCADE")
    if not source_has_the_key:
        tenant.source.execute("ALTER TABLE post DROP CONSTRAINT post_author_fkey")
    tenant.sync()
    tenant.source.execute("UPDATE post SET author = 2; DELETE FROM person WHERE id = 1")
    tenant.sync()
    assert [tenant.assert_equal(table) for table in tables] == [1, 2, 2]


@all_but("csv")
def test_an_heir_takes_a_deleted_rows_unique_value_and_its_children(tenant):
    tables = people_and_posts(tenant, "ON DELETE CASCADE")
    tenant.sync()
    tenant.source.execute("""
        INSERT INTO person VALUES (9, 'new'); UPDATE post SET author = 9 WHERE author = 1;
        DELETE FROM person WHERE id = 1; UPDATE person SET email = 'a' WHERE id = 9
    """)
    load_or_fail_whole(tenant, tables)


@all_but("csv")
def test_two_unique_values_swap_or_the_load_fails_whole_and_the_way_out_works(tenant):
    tenant.create("seat", "id int PRIMARY KEY, code varchar(9)", [(1, "a"), (2, "b")])
    tenant.make("CREATE TABLE <seat> (<id> int PRIMARY KEY, <code> varchar(9) NOT NULL)")
    index = "CREATE UNIQUE INDEX one_code ON <seat> (<code>)"
    tenant.make(index)
    tenant.sync()
    tenant.source.execute("UPDATE seat SET code = translate(code, 'ab', 'ba')")
    if failed := load_or_fail_whole(tenant, ["seat"]):
        tenant.make("DROP INDEX one_code" + " ON seat" * (tenant.receiver.dialect == "mysql"))
        tenant.receiver.load(failed)
        tenant.make(index)
    tenant.assert_equal("seat")


@only(*REAL)
def test_a_row_that_clashes_with_another_on_a_second_index_fails_the_load(tenant):
    tenant.create("person", "id int PRIMARY KEY, email varchar(9), v int", [(1, "a", 1)])
    resolve = "ON CONFLICT REPLACE" * (tenant.receiver.dialect == "sqlite")
    tenant.make(f"CREATE TABLE person (id int PRIMARY KEY, email varchar(9) UNIQUE {resolve}, v int)")
    tenant.sync()
    tenant.insert("person", [(9, "a", 9)])
    with pytest.raises(LoadError, match=r"(?i)unique"):
        tenant.sync()
    assert tenant.held("person") == [("1", "a", "1")]


@only("postgres")
@pytest.mark.parametrize("on_delete", ["NO ACTION", "CASCADE"])
@pytest.mark.parametrize(
    ("column", "index", "before", "after"),
    [
        ("boolean NOT NULL", "(owner) WHERE v", [False, True, False], [True, False, False]),
        ("boolean NOT NULL", "(owner) WHERE v", [True, False, False], [False, False, True]),
        ("state NOT NULL", "(owner) WHERE v = 'live'", ["draft", "live", "draft"], ["live", "past", "draft"]),
        ("int NOT NULL CHECK (v > 0)", "(owner, v)", [1, 2, 3], [2, 3, 1]),
        ("int NOT NULL CHECK (v < 5)", "(v)", [1, 2, 3], [2, 3, 4]),
        ("varchar(8) NOT NULL", "(lower(v))", ["a", "b", "c"], ["B", "a", "c"]),
        ("text NOT NULL CHECK (v LIKE '%@x')", "(v)", ["a@x", "b@x", "c@x"], ["b@x", "a@x", "c@x"]),
        ("date", "(v)", ["2026-01-01", "2026-01-02", None], ["2026-01-02", "2026-01-01", None]),
    ],
)
def test_unique_values_pass_between_rows_in_postgres(tenant, column, index, before, after, on_delete):
    ddl = f"""
        CREATE TYPE state AS ENUM ('draft', 'live', 'past');
        CREATE TABLE card (id int PRIMARY KEY, v {column}, owner int NOT NULL DEFAULT 1 CHECK (owner = 1));
        CREATE TABLE charge (id int PRIMARY KEY, card int NOT NULL REFERENCES card ON DELETE {on_delete})
    """
    on_both_sides(tenant, ddl, "card", "charge")
    tenant.rig.configure(batch_size=1)
    tenant.make(f"CREATE UNIQUE INDEX ON card {index}")
    tenant.insert("card", list(enumerate(before)))
    tenant.insert("charge", [(n, n) for n in range(3)])
    tenant.sync()
    for number, value in enumerate(after):
        tenant.source.execute("UPDATE card SET v = %s WHERE id = %s", [value, number])
    tenant.sync()
    assert tenant.assert_equal("card") == tenant.assert_equal("charge") == 3


@only("postgres")
def test_two_rows_swap_their_only_partners_and_keep_the_tenants_own_column(tenant):
    ddl = """
        CREATE TABLE desk (id int PRIMARY KEY);
        CREATE TABLE clerk (id int PRIMARY KEY, desk int NOT NULL REFERENCES desk)
    """
    on_both_sides(tenant, ddl, "desk", "clerk")
    tenant.source.execute("INSERT INTO desk VALUES (1), (2); INSERT INTO clerk VALUES (1, 1), (2, 2)")
    tenant.sync()
    tenant.make("ALTER TABLE clerk ADD UNIQUE (desk), ADD own int", "UPDATE clerk SET own = id * 10")
    tenant.source.execute("UPDATE clerk SET desk = 3 - desk")
    tenant.sync()
    assert tenant.held("clerk") == [("1", "2", "10"), ("2", "1", "20")]


@all_but("csv")
@pytest.mark.parametrize("has_child", [False, True])
def test_a_key_changes_only_in_case_where_the_receiver_ignores_case(tenant, has_child):
    blind = {"postgres": "citext", "mysql": "varchar(9) COLLATE utf8mb4_general_ci", "sqlite": "text COLLATE NOCASE"}
    dialect = tenant.receiver.dialect
    text = blind.get(dialect, "varchar_ignorecase(9)")
    tenant.create("tag", "name varchar(9) PRIMARY KEY, v int", [("ann", 1), ("bob", 2)])
    tenant.create(
        "use", "id int PRIMARY KEY, tag varchar(9) REFERENCES tag ON UPDATE CASCADE", [(1, "ann")] * has_child
    )
    link = "CONSTRAINT to_tag FOREIGN KEY (<tag>) REFERENCES <tag> (<name>) ON UPDATE CASCADE"
    tenant.make(
        *["CREATE EXTENSION citext"] * (dialect == "postgres"),
        f"CREATE TABLE <tag> (<name> {text} PRIMARY KEY, <v> int)",
        f"CREATE TABLE <use> (<id> int PRIMARY KEY, <tag> {text}, {link})",
    )
    tenant.sync()
    tenant.source.execute("UPDATE tag SET name = 'Ann' WHERE v = 1")
    if failed := load_or_fail_whole(tenant, ["tag", "use"]):
        assert has_child
        assert dialect in COMMERCIAL  # H2 ignores an update that changes only the case
        tenant.make("ALTER TABLE <use> DROP CONSTRAINT to_tag")
        tenant.receiver.load(failed)
        tenant.make(f"ALTER TABLE <use> ADD {link}")
        assert [tenant.assert_equal(table) for table in ("tag", "use")] == [2, 1]
    tenant.rig.pipeline().rewind(None)
    tenant.sync()
    assert tenant.assert_equal("tag") == 2


@only("mssql")
def test_a_binary_key_with_one_more_zero_byte_overwrites_no_row(tenant):
    """H2 compares bytes exactly, unless they are padded to one length, which is how SQL Server compares them."""
    tenant.create("blob", "k bytea PRIMARY KEY, v int", [(b"\1\0", 1)])
    tenant.make("CREATE TABLE <blob> (<k> binary(2) PRIMARY KEY, <v> int)")
    tenant.sync()
    tenant.insert("blob", [(b"\1", 2)])
    with pytest.raises(LoadError, match="primary key"):
        tenant.sync()
    assert tenant.held("blob", "v") == [("1",)]


@only("postgres")
@pytest.mark.parametrize("key_type", ["citext", "ltree"])
def test_a_key_of_an_extension_that_is_off_the_search_path(tenant, key_type):
    ddl = f"""
        CREATE SCHEMA extensions; CREATE EXTENSION {key_type} SCHEMA extensions;
        CREATE TABLE node (path extensions.{key_type} PRIMARY KEY, v int);
        CREATE TABLE leaf (id int PRIMARY KEY, node extensions.{key_type} REFERENCES node)
    """
    on_both_sides(tenant, ddl, "node", "leaf")
    tenant.source.execute("INSERT INTO node VALUES ('a', 1), ('a.b', 2), ('c', 3); INSERT INTO leaf VALUES (1, 'c')")
    tenant.sync()
    tenant.source.execute("""
        UPDATE node SET path = 'A' WHERE v = 1; UPDATE node SET v = 5 WHERE v = 2;
        UPDATE leaf SET node = 'a.b'; DELETE FROM node WHERE v = 3
    """)
    tenant.sync()
    assert tenant.assert_equal("node") == 2


@only(*REAL)
def test_rows_that_a_cascade_took_return_with_their_parent(tenant):
    tables = people_and_posts(tenant, "ON DELETE CASCADE")
    tenant.source.execute("ALTER TABLE person ADD active boolean DEFAULT true")
    tenant.rig.settings["tables"][0] |= {"where": "active", "exclude": ["active"]}
    tenant.sync()
    tenant.source.execute("UPDATE person SET active = false WHERE id = 1")
    tenant.sync()
    assert [len(tenant.held(table)) for table in tables] == [1, 1, 1]
    tenant.source.execute("UPDATE person SET active = true")
    assert tenant.rig.run() == dict.fromkeys(tables, 1)
    tenant.receiver.load(tenant.rig.delivered()[-1])
    assert [tenant.assert_equal(table) for table in tables[1:]] == [2, 2]


@only("postgres", "mysql")  # our MariaDB runs without logins
def test_a_login_that_may_only_write_rows(tenant):
    tenant.create("item", "id int PRIMARY KEY, v int", [(1, 1), (2, 2)])
    tenant.make("CREATE TABLE item (id int PRIMARY KEY, v int)")
    owner, login, first = tenant.receiver, f"writer_{secrets.token_hex(4)}", tenant.export()
    with pytest.raises(LoadError, match="create_tables"):
        owner.as_writer(login).load(first)
    owner.load(first)
    tenant.source.execute("UPDATE item SET v = 3; DELETE FROM item WHERE id = 1")
    second, writer = tenant.export(), owner.as_writer(login + "2")
    writer.load(second)
    assert "is skipped" in writer.load(first)
    assert tenant.assert_equal("item") == 1


@only("postgres", "sqlite")
@pytest.mark.parametrize(
    ("key_type", "before", "after"),
    [("interval", "1 day", "24 hours"), ("jsonb", '{"a": 1}', '{"a": 1.0}'), ("numeric[]", "{1}", "{1.0}")],
)
def test_a_key_gets_another_spelling_of_the_same_value(tenant, key_type, before, after):
    tenant.create("plan", f"k {key_type} PRIMARY KEY, v int", [(before, 1)])
    if tenant.receiver.dialect == "postgres":  # whose foreign key holds the old row back until the new one is there
        ddl = f"CREATE TABLE use (k {key_type} REFERENCES plan); INSERT INTO use SELECT k FROM plan"
        tenant.sync()
        tenant.make(ddl)
    tenant.sync()
    tenant.source.execute("UPDATE plan SET k = %s", [after])
    tenant.sync()
    assert tenant.assert_equal("plan") == 1
