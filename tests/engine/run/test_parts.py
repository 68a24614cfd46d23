"""A delivery in parts: on its way, and under the commands."""

import pytest

from etl_feed.engine.commands.download import download
from etl_feed.engine.commands.verify import verify
from etl_feed.engine.destinations.sftp.folder import SftpFolder
from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.model.connections import Presence
from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from tests.support import STEPS


@pytest.fixture
def rig(rig):
    rig.source.execute("INSERT INTO expense SELECT n, md5(n::text) FROM generate_series(3, 2500) n")
    rig.configure(max_file_size="25 kB", to_file="day{sequence}.sql")
    return rig


@pytest.fixture
def uploads(monkeypatch):
    """The names of the local files that were uploaded whole. The first try at a third part breaks off."""
    done, upload, broken = [], SftpFolder.upload, []

    def counted(folder, content, *arguments, **options):
        if ".0003." in getattr(content, "name", "") and not broken:
            broken.append(content)
            raise EtlFeedError("The line is cut.")
        upload(folder, content, *arguments, **options)
        done.append(getattr(content, "name", "manifest"))

    monkeypatch.setattr(SftpFolder, "upload", counted)
    return done


def names(rig, index=-1):
    return [file["name"] for file in rig.manifests()[index]["files"]]


def copy(rig, sequence):
    access = rig.access()
    with open_ledger(access.connections, "ledger") as ledger:
        return download(ledger, access, sequence, rig.folder / "copy")


@pytest.mark.parametrize("server", ["usual", "direct", "blind"])
def test_a_retry_sends_only_the_missing_parts(rig, uploads, monkeypatch, server):
    rig.configure(upload="direct" if server == "direct" else "rename")
    if server == "blind":  # as to a login that may only write
        monkeypatch.setattr(SftpFolder, "presence", lambda folder, name: (Presence.UNKNOWN, None))
    assert not rig.pipeline().run().ok
    assert rig.on_server() == ["day1.0001.sql", "day1.0002.sql"]
    assert rig.run() == {"expense": 0}
    assert uploads == [*names(rig, 0), "manifest", "day2.0001.sql", "manifest"]
    rig.assert_equal("expense")


def test_a_part_that_was_taken_away_before_the_manifest_goes_again(rig, uploads):
    assert not rig.pipeline().run().ok
    (rig.inbox / "day1.0001.sql").unlink()
    rig.run()
    assert uploads[:4] == ["day1.0001.sql", "day1.0002.sql", "day1.0001.sql", "day1.0003.sql"]
    rig.assert_equal("expense")


def test_parts_that_cannot_be_finished_are_covered_by_the_next_delivery(rig, uploads):
    assert not rig.pipeline().run().ok
    rig.local_files()[-1].unlink()
    assert rig.run() == {"expense": 2500}
    assert [manifest["sequence"] for manifest in rig.manifests()] == [2]
    rig.assert_equal("expense")
    verdict = verify(rig.inbox)
    assert not verdict.faults
    assert [load.file for load in verdict.chains[0].load] == names(rig)


def test_a_retry_that_must_export_again_takes_new_names(rig, uploads):
    rig.configure(to_file="{timestamp}.sql")
    holder = Holder(dag_id="expenses", dag_run_id="daily")
    assert not rig.pipeline(holder).run(last_attempt=False).ok
    left_behind = rig.on_server()
    rig.local_files()[2].unlink()
    assert rig.run(holder) == {"expense": 2500}
    assert min(names(rig)) > max(left_behind)
    rig.assert_equal("expense")


def test_no_part_shows_while_the_name_of_another_is_taken(rig):
    rig.configure(to_file="feed.sql", incremental=False)
    rig.run()
    for path in rig.inbox.iterdir():
        if path.name != "feed.0003.sql":
            path.unlink()
    assert "feed.0003.sql" in rig.fail().message
    rig.empty_inbox()
    rig.run()
    rig.assert_equal("expense")
    rig.prune_all()
    assert [path.name for path in rig.local_files()] == names(rig)


def test_a_part_that_changed_fails_the_scan(rig):
    rig.tasks("daily", *STEPS[: STEPS.index("scan_log")])
    rig.local_files()[2].write_text("changed")
    with pytest.raises(PermanentError, match=r"0003\.sql differs"):
        rig.tasks("daily", "scan_log")


def test_the_commands_know_parts(rig):
    rig.configure(zip=True, max_file_size="20 kB")
    outcome = rig.pipeline().run()
    parts = names(rig)
    assert f"day1.0001.zip and {len(parts) - 1} more file(s)" in outcome.message
    assert [file["name"] for file in outcome.manifest["files"]] == parts

    (rig.inbox / parts[1]).unlink()
    assert verify(rig.inbox).faults == [f"expenses for acme, sequence 1: {parts[1]} is missing."]
    assert verify(rig.inbox).chains[0].load == []
    assert "Sent the 1 missing file(s) of sequence 1" in rig.pipeline().resend(1)
    assert not verify(rig.inbox).faults
    rig.assert_equal("expense")

    local = rig.local_files()[2]
    content = local.read_bytes()
    local.write_bytes(content[::-1])
    with pytest.raises(PermanentError, match="checksum"):
        copy(rig, 1)
    assert list((rig.folder / "copy").iterdir()) == []
    with pytest.raises(PermanentError, match="Nothing was sent"):
        rig.pipeline().resend(1)
    local.write_bytes(content)
    assert [path.name for path in copy(rig, 1).files] == parts
    assert not verify(rig.folder / "copy").faults

    rig.run()
    rig.prune_all()
    assert [path.name for path in rig.local_files()] == ["day2.0001.zip"]
