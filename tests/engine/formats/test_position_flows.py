"""Every documented flow loads. Which file may follow which is the same in every dialect, so one database shows it."""

from datetime import datetime

import pytest

from etl_feed.engine.commands.download import download
from etl_feed.engine.ledger import open_ledger
from tests.engine.formats.turns import (
    assert_equal,
    assert_refused,
    assert_skipped,
    empty,
    in_doubt,
    newest,
    next_file,
    with_items_and_events,  # noqa: F401
)
from tests.receivers.base import LoadError
from tests.receivers.fixtures import only
from tests.receivers.servers import SqliteReceiver

pytestmark = only("postgres")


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


def test_a_rewind_that_does_not_go_back_far_enough_is_refused(tenant):
    tenant.sync()
    next_file(tenant), next_file(tenant)
    tenant.rig.pipeline().rewind(datetime.fromisoformat(tenant.rig.manifests()[1]["window"]["end"]))
    assert_refused(tenant, next_file(tenant), "Sequence 2 is due")
    tenant.rig.pipeline().rewind(None, tables=["item"])
    assert_refused(tenant, next_file(tenant), "Sequence 2 is due")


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


def test_a_new_database_at_a_new_place_takes_the_first_file_of_a_corrected_feed(tenant):
    rig = tenant.rig
    rig.settings["tables"][0]["where"] = "id <> :tenant"
    rig.run()
    rig.inbox = rig.sshd.new_folder()
    rig.settings["tenants"][0] |= {"value": 99, "remote_dir": str(rig.inbox)}
    tenant.receiver.load(next_file(tenant, accept=True))
    assert_equal(tenant)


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


def test_the_first_script_with_a_position_loads_after_those_without(tenant):
    for tracked in (False, True, True, False, True):
        tenant.rig.configure(track_position=tracked)
        tenant.receiver.load(next_file(tenant))
    assert tenant.position() == [5]
    assert [manifest["after"] for manifest in tenant.rig.manifests()] == [0, 1, 2, 3, 4]
    assert_equal(tenant)
