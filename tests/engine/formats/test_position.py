"""Scripts keep their own order, and count the receiver's rows."""

import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from etl_feed.engine.commands.download import download
from etl_feed.engine.destinations.sftp.folder import SftpFolder
from etl_feed.engine.ledger import open_ledger
from tests.receivers.base import LoadError
from tests.receivers.fixtures import all_but, only
from tests.receivers.servers import SqliteReceiver

TABLES = ("item", "event")


@pytest.fixture
def tenant(tenant):
    tenant.create(
        "item",
        "id int PRIMARY KEY, v int, at date DEFAULT '2026-01-01'",
        [(1, 0), (2, 0)],
        cursor="at",
    )
    tenant.create("event", "v int", [(0,)], append_only=True)
    return tenant


def next_file(tenant, **overrides):
    """Changes a row, replaces another, and adds an event."""
    tenant.source.execute("""
        UPDATE item SET v = v + 1 WHERE id = 1; UPDATE item SET id = id + 1 WHERE id > 1;
        INSERT INTO event SELECT v FROM item WHERE id = 1
    """)
    tenant.rig.run(**overrides)
    return newest(tenant)


def newest(tenant):
    return max(path for path in tenant.rig.inbox.iterdir() if path.suffix == ".txt")


def in_doubt(tenant, monkeypatch):
    """A file that got its name on the server, though the sender never heard of it, and then lost its copy."""
    rig, rename = tenant.rig, SftpFolder.rename

    def cut(folder, *names):
        rename(folder, *names)
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(SftpFolder, "rename", cut)
        with pytest.raises(AssertionError, match="FAILED at deliver"):
            next_file(tenant)
    arrived = newest(tenant)
    rig.local_files()[-1].unlink()
    return arrived.rename(rig.folder / arrived.name)


def state(tenant):
    return [tenant.held(table) for table in (*TABLES, "etl_feed_position")]


def assert_equal(tenant):
    for table in TABLES:
        tenant.assert_equal(table)


def assert_refused(tenant, path, reason):
    before = state(tenant)
    with pytest.raises(LoadError, match=reason) as refusal:
        tenant.receiver.load(path)
    assert state(tenant) == before
    return str(refusal.value)


def assert_skipped(tenant, path):
    before = state(tenant)
    assert tenant.receiver.load(path).count("is skipped: this database is already at sequence") == 1
    assert state(tenant) == before


def empty(tenant):
    tenant.make(*(f"DROP TABLE <{table}>" for table in (*TABLES, "etl_feed_position")))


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


@only("postgres", "mysql")
def test_of_two_loads_at_once_one_is_skipped(tenant):
    tenant.sync()
    tenant.source.execute("INSERT INTO event SELECT generate_series(1, 50000)")
    path = tenant.export()
    with ThreadPoolExecutor() as threads:
        printed = list(threads.map(tenant.receiver.load, [path] * 2))
    assert sorted("is skipped" in text for text in printed) == [False, True]
    assert tenant.assert_equal("event") == 50_001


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


# The flows. Which file may follow which is the same in every dialect, so one real database shows it.
flow = only("postgres")


@flow
@pytest.mark.parametrize("arrived", [True, False])
def test_a_delivery_in_doubt_is_replaced_whether_it_arrived_or_not(tenant, monkeypatch, arrived):
    tenant.sync()
    doubtful = in_doubt(tenant, monkeypatch)
    if arrived:
        tenant.receiver.load(doubtful)
    tenant.receiver.load(next_file(tenant))
    assert tenant.position() == [3]
    assert_skipped(tenant, doubtful)
    assert_equal(tenant)


@flow
def test_dated_runs_take_their_turn_and_another_dialect_does_not(tenant, tmp_path):
    tenant.sync()
    dated = next_file(tenant, start_date="2026-01-01", end_date="2026-01-02")
    aside = next_file(tenant, db_type="sqlite")
    live = next_file(tenant)
    assert_refused(tenant, live, "Sequence 2 is due")
    tenant.receiver.load(dated)
    tenant.receiver.load(live)
    assert_equal(tenant)
    elsewhere = SqliteReceiver(tmp_path)
    elsewhere.load(aside)
    assert elsewhere.rows("item")


@flow
def test_a_restored_receiver_goes_on_after_a_resend_or_a_rewind(tenant):
    rig = tenant.rig
    tenant.sync()
    next_file(tenant), next_file(tenant)
    rig.empty_inbox()
    rig.pipeline().resend(1)
    for path in rig.delivered():
        tenant.receiver.load(path)
    assert_equal(tenant)

    lost, last_loaded = next_file(tenant), rig.manifests()[-2]
    rig.pipeline().rewind(datetime.fromisoformat(last_loaded["window"]["end"]))
    tenant.receiver.load(next_file(tenant, start_date="2026-01-01", end_date="2026-01-02"))
    tenant.receiver.load(next_file(tenant))
    assert [manifest["after"] for manifest in rig.manifests()] == [0, 1, 2, 3, 3, 5]
    assert_skipped(tenant, lost)
    assert_equal(tenant)


@flow
def test_a_rewind_that_does_not_go_back_far_enough_is_refused(tenant):
    tenant.sync()
    next_file(tenant), next_file(tenant)
    tenant.rig.pipeline().rewind(datetime.fromisoformat(tenant.rig.manifests()[1]["window"]["end"]))
    assert_refused(tenant, next_file(tenant), "Sequence 2 is due")
    tenant.rig.pipeline().rewind(None, tables=["item"])
    assert_refused(tenant, next_file(tenant), "Sequence 2 is due")


@flow
@pytest.mark.parametrize("way", ["rewind", "full run"])
def test_an_emptied_receiver_takes_a_file_that_has_every_row(tenant, way):
    tenant.sync()
    empty(tenant)
    with pytest.raises(LoadError, match="Sequence 1 is due"):
        tenant.receiver.load(next_file(tenant))
    if way == "rewind":
        tenant.rig.pipeline().rewind(None)
    whole = next_file(tenant, incremental=way == "rewind")
    later = next_file(tenant)
    with pytest.raises(LoadError, match="Sequence 3 is due"):
        tenant.receiver.load(later)
    tenant.receiver.load(whole)
    tenant.receiver.load(later)
    assert_equal(tenant)


@flow
def test_an_export_that_was_downloaded_does_not_hide_the_delivery_of_its_number(tenant, tmp_path):
    rig = tenant.rig
    tenant.sync()
    tenant.source.execute("UPDATE item SET v = 7; INSERT INTO item VALUES (50, 0); INSERT INTO event VALUES (7)")
    rig.tasks("by hand", "preflight", "window", "generate", "wait_done", "scan_log", "report")
    access = rig.access()
    with open_ledger(access.connections, "ledger") as ledger:
        copy = download(ledger, access, None, tmp_path / "copy")
    tenant.receiver.load(copy.file)
    tenant.source.execute("UPDATE item SET v = 0; DELETE FROM item WHERE id = 50")
    tenant.sync()
    assert_equal(tenant)


@flow
def test_a_new_database_at_a_new_place_takes_the_first_file_of_a_corrected_feed(tenant):
    rig = tenant.rig
    rig.settings["tables"][0]["where"] = "id <> :tenant"
    rig.run()
    rig.inbox = rig.sshd.new_folder()
    rig.settings["tenants"][0] |= {"value": 99, "remote_dir": str(rig.inbox)}
    tenant.receiver.load(next_file(tenant, accept=True))
    assert_equal(tenant)


@flow
def test_a_fixed_file_name_cannot_hide_a_gap(tenant):
    rig, files = tenant.rig, []
    rig.configure(to_file="daily.txt")
    for number in range(3):
        files.append(next_file(tenant).rename(rig.folder / f"{number}.txt"))
        rig.empty_inbox()
    tenant.receiver.load(files[0])
    assert_refused(tenant, files[2], "Sequence 2 is due")
    for path in files:
        tenant.receiver.load(path)
    assert_equal(tenant)


@flow
def test_after_a_lost_ledger_the_numbers_start_again(tenant):
    tenant.rig.settings["tables"].pop()
    old = [tenant.sync() for _ in range(3)]
    tenant.rig.ledger.execute("DROP SCHEMA etl_feed CASCADE")
    tenant.source.execute("UPDATE item SET v = 9")
    tenant.rig.run()
    first, second = newest(tenant), next_file(tenant)
    with pytest.raises(LoadError, match="Sequence 1 is due"):
        tenant.receiver.load(second)
    for path in (first, second, *old):
        tenant.receiver.load(path)
    assert tenant.position() == [2]
    tenant.assert_equal("item")


@flow
def test_after_a_restored_ledger_the_file_that_replaces_all_loads(tenant, database):
    rig = tenant.rig
    tenant.sync()
    rig.connect("ledger", (backup := database(template=rig.ledger)).airflow_connection())
    rig.ledger, older = backup, rig.ledger
    for _ in range(2):
        tenant.receiver.load(next_file(tenant))
    rig.ledger = older
    rig.connect("ledger", older.airflow_connection())
    rig.pipeline().rewind(None, replace=True)
    tenant.receiver.load(next_file(tenant))
    assert tenant.position() == [2]
    assert_equal(tenant)


@flow
def test_the_first_script_with_a_position_loads_after_those_without(tenant):
    for tracked in (False, True, True, False, True):
        tenant.rig.configure(track_position=tracked)
        tenant.receiver.load(next_file(tenant))
    assert tenant.position() == [5]
    assert [manifest["after"] for manifest in tenant.rig.manifests()] == [0, 1, 2, 3, 4]
    assert_equal(tenant)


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
