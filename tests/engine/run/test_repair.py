"""`resend`, `rewind` and `prune`."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest

from etl_feed.engine.commands.download import download
from etl_feed.engine.commands.status import Expected, assess
from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.model.errors import ClaimBusy, EtlFeedError, PermanentError
from tests.support import STEPS


def three_runs(rig):
    for note in ("first", "second", "third"):
        rig.source.execute("UPDATE expense SET note = %s WHERE id = 1", [note])
        rig.run()


def drop():
    raise EtlFeedError("dropped")


def state(rig):
    with open_ledger(rig.access().connections, "ledger") as ledger:
        return assess(ledger, [Expected(feed="expenses", tenant="acme")])[0].state


def test_resend_sends_the_same_bytes_through_to_the_latest(rig):
    three_runs(rig)
    sent, watermark = {path.name: path.read_bytes() for path in rig.inbox.iterdir()}, rig.watermark()
    rig.collect()
    assert rig.pipeline().resend(2) == "Sent sequence 2 to 3 again."
    assert rig.pipeline().resend(2).startswith("No file of sequence 2 to 3 was missing. Still on the server, and left")
    assert {path.name: path.read_bytes() for path in rig.inbox.iterdir()} == dict(sorted(sent.items())[2:])
    assert rig.watermark() == watermark


def test_resend_counts_only_the_files_that_it_sent(rig):
    three_runs(rig)
    rig.delivered()[1].unlink()
    assert rig.pipeline().resend(2).startswith("Sent the 1 missing file(s) of sequence 2 to 3 again. Still on")


def test_a_resend_cut_short_is_finished_by_the_next_run(rig, interrupt):
    three_runs(rig)
    rig.collect()
    interrupt("rename", ".json", drop, after=True)
    with pytest.raises(EtlFeedError, match="dropped"):
        rig.pipeline().resend(1)
    assert state(rig) == "ERROR"
    rig.run()
    assert state(rig) == "OK"
    assert [manifest["sequence"] for manifest in rig.manifests()] == [1, 2, 3, 4]
    rig.assert_equal("expense")


def test_resend_sends_nothing_unless_it_can_send_all(rig):
    three_runs(rig)
    rig.collect()
    rig.local_files()[-1].write_text("changed")
    with pytest.raises(PermanentError, match="Nothing was sent: the file of sequence 3"):
        rig.pipeline().resend(1)
    with pytest.raises(PermanentError, match="has had sequences 1 to 3"):
        rig.pipeline().resend(4)
    assert rig.on_server() == []


def test_resend_finds_files_that_a_fixed_name_moved_aside(rig):
    rig.configure(to_file="daily.sql")
    for _ in range(2):
        rig.run()
        rig.collect()
    with pytest.raises(PermanentError, match=r"Sequence 2 of 2 has to wait.*collect it, and then `run`"):
        rig.pipeline().resend(1)
    assert rig.manifests()[0]["tables"][0]["rows"] == 2
    rig.collect()
    rig.pipeline().run()
    assert rig.manifests()[0]["sequence"] == 2


def test_a_damaged_copy_on_the_server_stops_the_resend_but_no_later_run(rig):
    rig.run()
    rig.delivered()[0].write_text("cut")
    with pytest.raises(PermanentError, match="Have the tenant remove it"):
        rig.pipeline().resend(1)
    rig.run()


def test_a_tenant_that_has_a_key_now_gets_no_old_file_in_the_clear(rig):
    rig.run()
    rig.collect()
    rig.configure(pgp_public_key=str(rig.folder / "acme.asc"))
    with pytest.raises(PermanentError, match="may not leave unencrypted"):
        rig.pipeline().resend(1)
    assert rig.on_server() == []
    access = rig.access()
    with open_ledger(access.connections, "ledger") as ledger, pytest.raises(PermanentError, match="unencrypted"):
        download(ledger, access, 1, rig.folder)


def test_repairs_need_the_claim(rig):
    rig.run()
    rig.tasks("daily", "window")
    for repair in (lambda: rig.pipeline().resend(1), lambda: rig.pipeline().rewind(None)):
        with pytest.raises(ClaimBusy):
            repair()


def test_rewind_sends_again_what_changed_since_whatever_its_cursor_says(rig):
    rig.source.execute("ALTER TABLE expense ADD at timestamptz DEFAULT '2020-01-01'")
    rig.configure({"name": "expense", "cursor": "at", "deletes": "mirror"})
    rig.run()
    date = datetime.now(UTC)
    three_runs(rig)
    rig.pipeline().rewind(date)
    assert rig.watermark() == date
    with pytest.raises(PermanentError, match="would skip rows"):
        rig.pipeline().rewind(datetime.now(UTC))
    assert [rig.run(), rig.run()] == [{"expense": 1}, {"expense": 0}]
    rig.source.execute("DELETE FROM expense WHERE id = 2")
    rig.pipeline().rewind(None)
    assert rig.run() == {"expense": 1}
    assert rig.manifests()[-1]["sequence"] == 7
    rig.assert_equal("expense")


def test_rewinding_all_brings_the_old_rows_that_were_ever_sent_also_after_a_prune(rig):
    rig.source.execute("ALTER TABLE expense ADD at timestamptz DEFAULT '2020-01-01'")
    rig.configure({"name": "expense", "cursor": "at"}, start_date="2026-01-01")
    rig.run()
    three_runs(rig)
    rig.prune_all()
    rig.pipeline().rewind(None)
    assert rig.run() == {"expense": 1}


@pytest.mark.parametrize("arrived", [True, False])
def test_a_reference_that_a_lost_file_may_have_set_to_null_is_sent_again(rig, interrupt, arrived):
    rig.source.execute("CREATE TABLE receipt AS SELECT 1 AS id, 2 AS expense_id")
    receipt = {"name": "receipt", "key": "id", "references": {"columns": "expense_id", "table": "expense"}}
    rig.configure({"name": "expense", "deletes": "mirror"}, receipt, on_orphan="set_null")
    rig.run()
    rig.collect()
    rig.source.execute("DELETE FROM expense WHERE id = 2")
    interrupt("rename", ".txt", drop, after=True)
    rig.pipeline().run()
    [file] = rig.inbox.iterdir()
    if arrived:
        rig.receiver.psql("-f", file)
        rig.source.execute("INSERT INTO expense VALUES (2)")
    file.unlink()
    shutil.rmtree(rig.exports / "acme")
    assert [rig.run()["receipt"], rig.run()["receipt"]] == [1, 0]
    assert rig.received("SELECT expense_id FROM receipt") == [2 if arrived else None]


def test_rewind_takes_over_another_tools_watermark(rig):
    rig.source.execute("ALTER TABLE expense ADD at timestamptz; UPDATE expense SET at = make_date(2026, id, 1)")
    rig.configure({"name": "expense", "cursor": "at"})
    assert "add --take-over" in rig.pipeline().rewind(datetime(2026, 1, 15, tzinfo=UTC))
    assert rig.watermark() is None
    rig.pipeline().rewind(datetime(2026, 1, 15, tzinfo=UTC), take_over=True)
    rig.run()
    assert rig.received("SELECT id FROM expense") == [2]


@pytest.mark.parametrize("to_file", ["{timestamp}.sql", "daily.sql"])
def test_prune_keeps_what_the_next_run_needs(rig, to_file):
    rig.configure({"name": "expense", "deletes": "mirror", "where": "id IN (SELECT id FROM shown)"}, to_file=to_file)
    rig.source.execute("CREATE TABLE shown AS SELECT 1 AS id")
    for _ in range(2):
        rig.run()
        rig.collect()
    rig.source.execute("INSERT INTO shown VALUES (2)")
    rig.tasks("abandoned", *STEPS[:3], "report")
    rig.tasks("newest", "preflight", "report")
    assert rig.prune_all().runs == 2
    assert len(rig.local_files()) == 1
    rig.pipeline().resend(2)
    rig.collect()
    assert rig.run() == {"expense": 1}
    rig.assert_equal("expense")


@pytest.mark.parametrize("same_ledger", [True, False])
def test_prune_spares_another_feeds_file_of_the_same_name(rig, database, same_ledger):
    rig.configure(to_file="daily.sql")
    rig.run()
    rig.collect()
    rig.connect("other_ledger", (rig.ledger if same_ledger else database()).airflow_connection())
    rig.configure(name="other", ledger_conn_id="other_ledger")
    rig.run()
    theirs = rig.delivered()[0].read_bytes()
    rig.configure(name="expenses", ledger_conn_id="ledger")
    rig.run(to_file="newest.sql")
    assert rig.prune_all().runs == 1
    assert [file.name for file in rig.local_files()] == ["daily.sql", "newest.sql"]
    assert rig.local_files()[0].read_bytes() == theirs


def test_prune_spares_a_delivery_in_doubt(rig, interrupt):
    interrupt("rename", ".txt", drop)
    rig.pipeline().run()
    rig.tasks("newest", "preflight", "report")
    assert rig.prune_all().runs == 0


def test_keep_for_prunes_after_each_good_run(rig):
    rig.run()
    rig.ledger.execute("UPDATE etl_feed.run SET finished_at = now() - interval '31 days'")
    rig.configure(keep_for="30 days")
    rig.run()
    assert (len(rig.local_files()), len(rig.local_files("log")), rig.statuses()) == (1, 1, ["OK"])


def test_repairs_that_cannot_apply_are_refused_and_change_nothing(rig):
    rig.run()
    watermark = rig.watermark()
    with pytest.raises(PermanentError, match="is in the future"):
        rig.pipeline().rewind(datetime.now(UTC) + timedelta(days=1))
    rig.configure(incremental=False)
    with pytest.raises(PermanentError, match="is not incremental"):
        rig.pipeline().rewind(watermark)
    rig.configure(tenants=[{"id": "acme", "local_only": True}])
    with pytest.raises(PermanentError, match="nowhere to send to"):
        rig.pipeline().resend(1)
    assert rig.watermark() == watermark


def test_a_rewind_frees_a_tenant_whose_interrupted_resend_lost_its_files(rig, interrupt):
    three_runs(rig)
    rig.collect()
    interrupt("rename", ".txt", drop)
    with pytest.raises(EtlFeedError, match="dropped"):
        rig.pipeline().resend(2)
    shutil.rmtree(rig.exports / "acme")
    outcome = rig.pipeline().run()
    assert "The resend cannot go on with sequence 2" in outcome.message
    rig.pipeline().rewind(None)
    assert rig.run() == {"expense": 2}
    assert [manifest["sequence"] for manifest in rig.manifests()] == [4]
    assert len(rig.on_server()) == 2
    rig.assert_equal("expense")
