"""What the manifest and the run say of a table's columns, and columns that are renamed."""

import pytest

from etl_feed.engine.commands.preview import check


@pytest.fixture
def rig(rig):
    rig.source.execute("""
        CREATE TABLE item (id int PRIMARY KEY, a varchar(5), boss int REFERENCES item, org int DEFAULT 1);
        COMMENT ON COLUMN item.a IS 'What it is called';
        INSERT INTO item VALUES (1, 'x', NULL), (2, 'y', 1), (3, 'z', 2)
    """)
    rig.configure("item")
    rig.run()
    return rig


def changes(rig):
    return [tuple(change.values()) for change in rig.manifests()[-1]["schema_changes"]]


def test_the_manifest_describes_each_table(rig):
    rig.source.execute("DELETE FROM item WHERE id = 3")
    rig.run()
    [table] = rig.manifests()[-1]["tables"]
    assert (table["total"], table["key"], changes(rig)) == (2, ["id"], [])
    assert table["columns"][:2] == [
        {"name": "id", "type": "integer", "comment": None},
        {"name": "a", "type": "character varying(5)", "comment": "What it is called"},
    ]


@pytest.mark.parametrize("policy", ["fail", "ignore", "add"])
def test_a_renamed_column_goes_on_filling_the_receivers(rig, policy):
    rig.configure(on_schema_change=policy)
    rig.source.execute("ALTER TABLE item RENAME a TO b; UPDATE item SET b = 'new' WHERE id = 1")
    assert rig.run() == {"item": 1}
    assert changes(rig) == [("item", "a", "renamed", "b")]
    rig.source.execute("""
        ALTER TABLE item RENAME b TO c; ALTER TABLE item RENAME id TO number; ALTER TABLE item RENAME boss TO chief;
        DELETE FROM item WHERE number > 1; INSERT INTO item VALUES (4, 'w')
    """)
    assert rig.run() == {"item": 1}
    rig.source.execute("""
        CREATE TABLE copy (LIKE item INCLUDING ALL); INSERT INTO copy SELECT number, c || '!', chief FROM item;
        DROP TABLE item; ALTER TABLE copy RENAME TO item
    """)
    rig.run()
    assert changes(rig) == []
    assert rig.received("SELECT item::text FROM item ORDER BY id") == ["(1,new!,,1)", "(4,w!,,1)"]
    assert rig.manifests()[-1]["tables"][0]["key"] == ["id"]


def test_a_new_column_under_the_old_name_takes_the_receivers_column_back(rig):
    rig.configure(on_schema_change="add")
    rig.source.execute("ALTER TABLE item RENAME a TO b")
    rig.run()
    rig.source.execute("ALTER TABLE item ADD a varchar(5) DEFAULT 'fresh'")
    rig.run()
    rig.assert_equal("item")


def test_a_renamed_column_that_the_feed_withholds_stays_behind(rig):
    rig.source.execute("ALTER TABLE item RENAME a TO b; UPDATE item SET b = 'mine'")
    rig.configure({"name": "item", "exclude": ["b"]})
    rig.run()
    assert "mine" not in rig.delivered()[-1].read_text()
    assert changes(rig) == [("item", "a", "dropped", None)]


def test_added_widened_and_dropped_columns_are_told_once(rig):
    rig.configure(on_schema_change="add")
    rig.source.execute("ALTER TABLE item ADD note text, ALTER a TYPE varchar(9), DROP boss")
    rig.run()
    assert changes(rig) == [
        ("item", "a", "retyped", "character varying(9)"),
        ("item", "note", "added", "text"),
        ("item", "boss", "dropped", None),
    ]
    assert "Column item.boss is no longer sent" in rig.local_files("log")[-1].read_text()
    rig.run()
    assert changes(rig) == []


@pytest.mark.parametrize(("feed", "table"), [("fail", "add"), ("add", "fail")])
def test_a_table_has_its_own_on_schema_change(rig, feed, table):
    rig.configure({"name": "item", "on_schema_change": table}, on_schema_change=feed)
    rig.source.execute("ALTER TABLE item ADD n int DEFAULT 1")
    if table == "fail":
        assert "has a new column n" in str(rig.fail())
    else:
        rig.run()
        rig.assert_equal("item")


def test_check_mentions_a_table_of_the_tenants_that_is_not_sent(rig):
    rig.configure(tenant_column="org")
    assert check(rig.access()).warnings == []
    rig.source.execute("""
        CREATE TABLE invoice (org int) PARTITION BY LIST (org); CREATE TABLE invoice_1 PARTITION OF invoice DEFAULT;
        CREATE TABLE currency (code text)
    """)
    assert check(rig.access()).warnings == ["Tables with org that the feed does not send, the newest first: invoice."]
    rig.run()
    assert "invoice" not in rig.local_files("log")[-1].read_text()
