"""status, resend, rewind, download, prune and migrate."""

import shlex
from datetime import UTC, datetime

import pytest

from etl_feed.engine.model.errors import PermanentError


def test_status_names_the_trouble_and_its_command_mends_it(cli, rig):
    rig.configure(schedule="@daily")
    rig.run()

    late = cli("status", rig.feed_file(), status=1).out
    assert [line.split()[:2] for line in late.splitlines()[1:3]] == [["globex", "LATE"], ["acme", "OK"]]
    mend = cli("status", rig.feed_file(), "--output", "json", status=1).tenants["globex"]["mend"]
    assert f"Once the cause is gone: {mend}\n" in late

    cli(*shlex.split(mend)[2:])
    acme = cli("status", rig.feed_file(), "--output", "json").tenants["acme"]
    assert (acme["status"], acme["rows"], acme["last_sequence"]) == ("OK", 2, 1)
    assert datetime.fromisoformat(acme["watermark"]) == rig.watermark()


def test_an_unreachable_ledger_is_a_message(cli, rig):
    rig.connect("ledger", rig.ledger.at(1).airflow_connection())
    for command in (["status"], ["migrate"], ["prune", "--older-than", "1d"], ["download", "--tenant", "acme"]):
        ended = cli(*command, rig.feed_file(), "--output", "json", status=1)
        assert ended.json["ok"] is False
        assert "Cannot connect to the ledger" in ended.out
        assert rig.ledger.password not in ended.out + ended.err


def test_resend_sends_the_same_files_again(cli, rig):
    rig.run(), rig.run()
    sent = {path.name: path.read_bytes() for path in rig.inbox.iterdir()}
    for name in sent:
        (rig.inbox / name).unlink()

    assert "--every-tenant" in cli("resend", rig.feed_file(), "--from-sequence", 1, status=2).err
    assert "no sequence 3" in cli("resend", rig.feed_file(), "--tenant", "acme", "--from-sequence", 3, status=1).out
    assert rig.on_server() == []

    cli("resend", rig.feed_file(), "--tenant", "acme", "--from-sequence", 1)
    assert {path.name: path.read_bytes() for path in rig.inbox.iterdir()} == sent


def test_rewind_reads_dates_as_a_feed_file_does_and_needs_a_named_tenant(cli, rig):
    rig.configure(timezone="Europe/Berlin")
    cli("run", rig.feed_file())
    before = rig.watermark(), rig.watermark("globex")
    for flags, message in [
        (["--all"], "--every-tenant"),
        (["--all", "--tenant", "acme", "--every-tenant"], "not both"),
        (["--tenant", "acme"], "either --to DATE or --all"),
        (["--tenant", "acme", "--all", "--to", "2025-01-01"], "either --to DATE or --all"),
        (["--tenant", "acme", "--to", ""], "not an ISO 8601 date"),
        (["--tenant", "acme", "--to", "03/04/2025"], "not an ISO 8601 date"),
        (["--tenant", "acme", "--to", "2025-03-30 02:30"], "is skipped"),
    ]:
        assert message in cli("rewind", rig.feed_file(), *flags, status=2).err
    assert (rig.watermark(), rig.watermark("globex")) == before

    cli("rewind", rig.feed_file(), "--tenant", "acme", "--to", "2025-02-01 00:00")
    assert (rig.watermark(), rig.watermark("globex")) == (datetime(2025, 1, 31, 23, tzinfo=UTC), before[1])

    rig.tasks("scheduled", "preflight", "window")
    assert "--force-restart" in cli("rewind", rig.feed_file(), "--tenant", "acme", "--all", status=1).out
    cli("rewind", rig.feed_file(), "--every-tenant", "--all", "--force-restart")
    assert (rig.watermark(), rig.watermark("globex")) == (None, None)


def test_download_copies_a_delivery_and_never_overwrites(cli, rig, tmp_path):
    rig.configure(zip=True)
    download = ["download", rig.feed_file(), "--tenant", "acme", "--to", tmp_path / "out"]
    assert "no export yet" in cli(*download, status=1).out
    assert "Name one tenant" in cli("download", rig.feed_file(), status=2).err
    rig.run(), rig.run()

    assert cli(*download, "--output", "json").tenants["acme"]["sequence"] == 2
    cli(*download, "--sequence", 1)
    copies = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert copies == {path.name: path.read_bytes() for path in rig.inbox.iterdir()}

    mine = tmp_path / "out" / max(copies)
    mine.with_name(mine.name.removesuffix(".manifest.json")).unlink()
    mine.write_text("mine")
    assert "exists" in cli(*download, status=1).out
    assert (mine.read_text(), len(list(mine.parent.iterdir()))) == ("mine", 3)
    assert "has had sequences 1 to 2" in cli(*download, "--sequence", 3, status=1).out


def test_download_needs_a_passed_scan_and_a_matching_checksum(cli, rig, tmp_path):
    out = tmp_path / "out"
    download = ["download", rig.feed_file(), "--tenant", "acme", "--to", out]
    rig.tasks("one", "preflight", "window", "generate")
    assert "has not been scanned" in cli(*download, status=1).out

    rig.tasks("one", "scan_log")
    [file] = rig.local_files()
    content = file.read_bytes()
    file.write_bytes(content.swapcase())
    assert "differs from the ledger's checksum" in cli(*download, status=1).out
    assert list(out.iterdir()) == []

    file.write_bytes(content)
    assert "no sequence or manifest" in cli(*download).out
    assert [path.read_bytes() for path in out.iterdir()] == [content]

    (out / file.name).unlink()
    with rig.local_files("log")[0].open("a") as log:
        log.write("write: No space left on device\n")
    with pytest.raises(PermanentError):
        rig.tasks("one", "scan_log")
    assert "failed its scan" in cli(*download, status=1).out
    assert list(out.iterdir()) == []


def test_download_finds_a_file_whose_fixed_name_was_used_again(cli, rig, tmp_path):
    rig.configure(to_file="rows.sql")
    rig.run(tenant="globex")
    first = (rig.exports / "globex/etl/rows.sql").read_bytes()
    (rig.exports / "globex/etl/rows.sql.manifest.json").unlink()
    rig.run(tenant="globex")

    cli("download", rig.feed_file(), "--tenant", "globex", "--sequence", 1, "--to", tmp_path / "out")
    assert (tmp_path / "out/rows.sql").read_bytes() == first


def test_prune_needs_an_age_and_keeps_the_newest_delivery(cli, rig):
    assert "keep_for" in cli("prune", rig.feed_file(), status=2).err
    assert "has no unit" in cli("prune", rig.feed_file(), "--older-than", "90", status=2).err
    rig.run(), rig.run()
    old, new = rig.local_files()

    assert "Removed 0 runs" in cli("prune", rig.feed_file(), "--tenant", "acme", "--older-than", "90d").out
    assert f"\n  {old}\n" in cli("prune", rig.feed_file(), "--older-than", "0s", "--dry-run").out
    assert rig.local_files() == [old, new]

    rig.settings["tenants"][0]["keep_for"] = "0.01 s"
    ended = cli("prune", rig.feed_file())
    assert "acme: OK. Removed 1 run and 2 files" in ended.out
    assert "globex: OK. Kept all" in ended.out
    assert (rig.local_files(), rig.statuses()) == ([new], ["OK"])
    assert "was pruned" in cli("download", rig.feed_file(), "--tenant", "acme", "--sequence", 1, status=1).out


def test_migrate_applies_what_its_dry_run_lists(cli, rig):
    pending = cli("migrate", rig.feed_file(), "--dry-run", "--output", "json").json["migrations"]
    assert pending[0] == "0001_tables.sql"
    assert cli("migrate", rig.feed_file(), "--output", "json").json["migrations"] == pending
    assert cli("migrate", rig.feed_file()).out == "The ledger (connection ledger) is up to date.\n"
    assert rig.statuses() == []
