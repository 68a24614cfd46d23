"""Scripts keep their own order, and count the receiver's rows."""

import os
import random
import re

import pytest

from tests.engine.formats.turns import (
    TABLES,
    assert_equal,
    assert_refused,
    assert_skipped,
    in_doubt,
    next_file,
    with_items_and_events,  # noqa: F401
)
from tests.receivers.base import LoadError
from tests.receivers.fixtures import all_but, only


@all_but("csv")
def test_an_early_file_is_refused_and_an_old_one_is_skipped(tenant):
    first, second, third = (next_file(tenant) for _ in range(3))
    with pytest.raises(LoadError, match=r"Sequence 3 of expenses comes too early\. Sequence 1 is due"):
        tenant.receiver.load(third)
    tenant.receiver.load(first)
    assert_refused(tenant, third, "Sequence 2 is due")
    assert_skipped(tenant, first)
    tenant.receiver.load(second)
    assert "differs" not in tenant.receiver.load(third)
    for path in (first, second, third):
        assert_skipped(tenant, path)
    assert_equal(tenant)
    assert tenant.position() == [3]


@all_but("csv")
def test_an_old_file_is_skipped_though_its_rows_and_types_no_longer_fit(tenant):
    tenant.rig.configure(on_schema_change="add")
    tenant.create("child", "id int PRIMARY KEY, item int REFERENCES item, code varchar(2)", [(1, 2, "a")])
    tenant.make(
        "CREATE TABLE <item> (<id> int PRIMARY KEY, <v> int, <at> date)",
        "CREATE TABLE <child> (<id> int PRIMARY KEY, <item> int, <code> varchar(8) UNIQUE,"
        " FOREIGN KEY (<item>) REFERENCES <item> (<id>))",
    )
    first = tenant.sync()
    tenant.source.execute("ALTER TABLE child ALTER code TYPE varchar(3); INSERT INTO child VALUES (3, 2, 'b')")
    second = tenant.sync()
    tenant.source.execute("""
        ALTER TABLE child ALTER code TYPE varchar(9); DELETE FROM child; DELETE FROM item WHERE id = 2;
        INSERT INTO child VALUES (2, 1, 'a')
    """)
    tenant.sync()
    assert_skipped(tenant, first)
    assert_skipped(tenant, second)
    if tenant.receiver.dialect != "sybase":  # its columns keep their types
        tenant.insert("child", [(4, 1, "123456789")])
        tenant.sync()
    tenant.assert_equal("child")


@all_but("csv")
def test_another_tenants_file_is_refused_until_the_receiver_allows_it(tenant):
    rig, other = tenant.rig, tenant.rig.sshd.new_folder()
    rig.configure({"name": "item", "where": "id = :tenant"}, {"name": "event", "shared": True, "append_only": True})
    rig.settings["tenants"].append({"id": "globex", "value": 2, "sftp_conn_id": "sftp", "remote_dir": str(other)})
    tenant.sync()
    rig.run(tenant="globex")
    [foreign] = rig.delivered(other)
    refusal = assert_refused(tenant, foreign, "This file is for the tenant globex, and this database holds another")
    step = re.search(r"INSERT INTO .*'globex'\)", refusal)[0]
    tenant.receiver.execute(step.replace("[", '"').replace("]", '"'))
    tenant.receiver.load(foreign)
    tenant.sync()
    assert tenant.assert_equal("item") == 2
    assert sorted(tenant.position()) == [1, 2]


@all_but("csv")
def test_a_table_that_differs_is_printed_and_recorded_but_the_file_loads(tenant):
    tenant.sync()
    tenant.make("INSERT INTO <item> (<id>) VALUES (99)")
    printed = tenant.receiver.load(next_file(tenant))
    assert re.findall(r"The table .*?\.", printed) == [
        "The table item differs: it has 3 rows, and the sender counts 2."
    ]
    assert tenant.held("etl_feed_difference") == [("expenses", "acme", "item", "2", "3")]
    tenant.make("DELETE FROM <item> WHERE <id> = 99")
    assert "differs" not in tenant.receiver.load(next_file(tenant))
    assert tenant.held("etl_feed_difference") == []


@all_but("csv")
def test_without_a_position_a_script_needs_no_table_of_ours_and_still_counts(tenant):
    tenant.rig.configure(create_tables=False)
    tenant.make("CREATE TABLE <item> (<id> int PRIMARY KEY, <v> int, <at> date)", "CREATE TABLE <event> (<v> int)")
    tenant.make("INSERT INTO <item> (<id>) VALUES (99)")
    path = tenant.export()
    assert "The table item differs: it has 3 rows" in tenant.receiver.load(path)
    assert "etl_feed_position" not in path.read_text().lower()


@only("sqlite")
def test_counting_can_be_turned_off_for_a_table_or_for_all(tenant):
    tenant.sync()
    tenant.make("DELETE FROM item", "DELETE FROM event")
    tenant.rig.settings["tables"][0]["check_totals"] = False
    assert re.findall(r"The table (\w+)", tenant.receiver.load(tenant.export())) == ["event"]
    tenant.rig.configure(check_totals=False)
    assert "differs" not in tenant.receiver.load(tenant.export())
    assert [table["total"] for table in tenant.rig.manifests()[-1]["tables"]] == [2, 1]


@only("postgres", "sqlite")
def test_a_table_without_a_key_is_not_emptied_under_another_tenant(tenant):
    del tenant.rig.settings["tables"][1]["append_only"]
    tenant.sync()
    tenant.make("INSERT INTO etl_feed_position (feed, tenant) VALUES ('expenses', 'globex')")
    tenant.source.execute("UPDATE event SET v = 5")
    refusal = assert_refused(tenant, tenant.export(), "This file would empty event")
    if tenant.receiver.dialect == "sqlite":  # which has no schemas
        assert "a database for each tenant" in refusal
        return
    assert "a target_schema for each tenant, and then for everything again" in refusal
    tenant.rig.configure(target_schema="{tenant}")
    tenant.rig.pipeline().rewind(None)
    assert "differs" not in tenant.receiver.load(tenant.export())
    tenant.make("CREATE TABLE seen AS TABLE acme.event")
    assert tenant.held("seen") == [("5",)]


@all_but("csv")
@pytest.mark.parametrize("seed", range(int(os.environ.get("ANY_ORDER_SEEDS", "1"))))
def test_a_historys_files_in_any_order_end_equal_to_the_source(tenant, seed, monkeypatch):
    rig, chance = tenant.rig, random.Random(f"{seed} {tenant.receiver.dialect}")
    tenant.create("tag", "name varchar(9)", [("a",)])
    files, ends = [], []
    for step in range(9):
        tenant.source.execute(
            chance.choice(["INSERT INTO tag VALUES ('a'), ('b')", "DELETE FROM tag WHERE name = 'a'", "SELECT"])
            + f"; INSERT INTO item VALUES ({1000 * (step + 1)}, 0)"
            + f"; DELETE FROM item WHERE id / 1000 = {chance.randint(1, 9)}"
        )
        kind = chance.choice(["live", "live", "dated", "full", "rewind", "doubt"]) if 0 < step < 8 else "live"
        if kind == "rewind":
            rig.pipeline().rewind(chance.choice([None, *ends]))
        if kind == "doubt":
            files += [in_doubt(tenant, monkeypatch)] * chance.randint(0, 1)
            continue
        dates = {"start_date": "2026-01-01", "end_date": "2026-01-02"}
        files.append(next_file(tenant, **{"dated": dates, "full": {"incremental": False}}.get(kind, {})))
        ends += [rig.watermark()] * (kind == "live")
    waiting = files + chance.choices(files, k=3)
    while waiting:
        chance.shuffle(waiting)
        refused = [path for path in waiting if is_refused(tenant, path)]
        assert len(refused) < len(waiting)
        waiting = refused
    for table in (*TABLES, "tag"):
        tenant.assert_equal(table)
    assert tenant.held("etl_feed_difference") == []


def is_refused(tenant, path):
    try:
        tenant.receiver.load(path)
    except LoadError as error:
        if "comes too early" not in str(error):
            raise
        return True
    return False
