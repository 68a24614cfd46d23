import hashlib
import json
import re
import shutil
from unittest.mock import ANY

import pytest

from etl_feed.engine.commands.preview import check
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.model.errors import ClaimLost, EtlFeedError, PermanentError
from sandbox.asyncssh_server import Quirks, QuirkyServer
from sandbox.proxy import Proxy
from sandbox.sftp import Sshd
from tests.support import STEPS

STATS = ["stat", "lstat", "fstat", "opendir", "readdir", "read", "setstat", "fsetstat", "mkdir", "posix-rename"]


def drop_connection():
    raise EtlFeedError("The connection dropped.")


def deliver_to(rig, server, inbox, remote_dir=None):
    rig.connect("sftp", server.airflow_connection())
    rig.inbox = inbox
    rig.settings["tenants"][0]["remote_dir"] = remote_dir or str(inbox)


def test_the_manifest_describes_the_file_and_names_the_one_before(rig):
    rig.configure(zip=True)
    rig.run()
    rig.run()
    first, second = rig.manifests()
    name = first["files"][0]["name"]
    content = (rig.inbox / name).read_bytes()
    assert re.fullmatch(r"etl___\d{8}T\d{12}Z\.zip", name)
    assert first == {
        "version": 1,
        "feed": "expenses",
        "tenant": "acme",
        "sequence": 1,
        "previous": None,
        "after": 0,
        "time": second["after_time"],
        "after_time": None,
        "whole": True,
        "format": ANY,
        "one_off": False,
        "position": ANY,
        "window": {"start": None, "end": second["window"]["start"], "kind": "incremental"},
        "files": [{"name": name, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}],
        "tables": [
            {"name": "expense", "rows": 2, "deleted": 0, "rejected": 0, "total": 2, "key": ["id"], "columns": ANY}
        ],
        "schema_changes": [],
    }
    assert (second["sequence"], second["previous"]) == (2, f"{name}.manifest.json")


@pytest.mark.parametrize("left", ["daily.sql", "daily.sql.manifest.json"])
def test_a_fixed_name_waits_until_the_last_file_is_collected(rig, left):
    rig.configure(to_file="daily.sql")
    rig.run()
    first = (rig.inbox / left).read_bytes()
    rig.collect()
    (rig.inbox / left).write_bytes(first)
    rig.source.execute("INSERT INTO expense VALUES (3)")
    message = rig.fail().message
    assert f"{left} is still in" in message
    assert ("`manifest: false`" in message) == left.endswith(".json")
    assert (rig.inbox / left).read_bytes() == first
    (rig.inbox / left).unlink()
    assert rig.run() == {"expense": 1}
    assert rig.manifests()[0]["sequence"] == 2
    assert len(rig.local_files()) == 3


@pytest.mark.parametrize("suffix", [".txt", ".json"])
@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("folder_lost", [False, True])
def test_a_delivery_in_doubt_is_settled_before_a_new_file_goes(rig, interrupt, suffix, after, folder_lost):
    interrupt("rename", suffix, drop_connection, after=after)
    assert not rig.pipeline().run().ok
    assert rig.watermark() is None
    if folder_lost:
        shutil.rmtree(rig.exports / "acme")
    rig.source.execute("UPDATE expense SET note = 'new' WHERE id = 1")
    replaced = folder_lost and suffix == ".txt" and not after
    assert rig.run() == {"expense": 2 if replaced else 1}
    assert [manifest["sequence"] for manifest in rig.manifests()] == ([2] if replaced else [1, 2])
    assert len(rig.on_server()) == (2 if replaced else 4)
    rig.assert_equal("expense")


def test_a_retry_after_the_rename_delivers_nothing_twice(rig, interrupt):
    interrupt("rename", ".txt", drop_connection, after=True)
    with pytest.raises(EtlFeedError, match="dropped"):
        rig.tasks("daily", *STEPS)
    assert rig.tasks("daily", "deliver", "deliver", "report", "deliver").manifest["sequence"] == 1
    assert len(rig.on_server()) == 2
    assert rig.statuses() == ["OK"]


def test_an_attempt_that_wakes_up_late_cannot_rename(rig, interrupt):
    def successor():
        rig.source.execute("UPDATE expense SET note = 'newer'")
        rig.run(Holder(force_restart=True))
        rig.collect()

    interrupt("rename", ".txt", successor)
    assert isinstance(rig.pipeline().run().error, ClaimLost)
    assert rig.on_server() == []
    rig.assert_equal("expense")


def test_a_direct_upload_that_wakes_up_late_leaves_its_successors_file_alone(rig):
    def freeze_once(*_):
        if not rig.manifests():
            rig.run(Holder(force_restart=True))
            raise EtlFeedError("Woke up.")

    rig.configure(upload="direct")
    zombie = rig.pipeline()
    zombie.progress = lambda doing, *_: doing.startswith("upload") and freeze_once()
    assert isinstance(zombie.run().error, ClaimLost)
    assert len(rig.on_server()) == 4
    rig.assert_equal("expense")


@pytest.mark.parametrize("then", ["direct", "rename"])
def test_half_a_direct_upload_that_cannot_be_removed_holds_up_no_later_run(rig, then):
    rig.source.execute("INSERT INTO expense SELECT i, md5(i::text) FROM generate_series(3, 30000) i")
    with Sshd(refuse=["remove"]) as server, Proxy(server.port) as proxy:
        deliver_to(rig, server, server.new_folder())
        rig.connect("sftp", server.airflow_connection(port=proxy.port))
        rig.configure(upload="direct")
        proxy.cut_after(600_000)
        assert rig.pipeline().run().step == "deliver"
        rig.configure(upload=then)
        rig.run()
        assert [manifest["sequence"] for manifest in rig.manifests()] == [2]
        rig.assert_equal("expense")
    assert "perhaps half of our upload, stays on the server" in rig.local_files("log")[-1].read_text()


def test_a_cut_upload_leaves_no_litter_once_the_next_run_is_done(rig):
    rig.source.execute("INSERT INTO expense SELECT i, md5(i::text) FROM generate_series(3, 30000) i")
    with Proxy(rig.sshd.port) as proxy:
        rig.connect("sftp", rig.sshd.airflow_connection(port=proxy.port))
        proxy.cut_after(600_000)
        assert rig.pipeline().run().step == "deliver"
        assert [name[-5:] for name in rig.on_server()] == [".part"]
        rig.run()
    assert len(rig.on_server()) == 2
    rig.assert_equal("expense")


def test_a_server_that_shows_nothing_gets_its_file_once_and_the_audit_says_so(rig, interrupt):
    with Sshd(refuse=STATS) as server:
        deliver_to(rig, server, server.new_folder())
        interrupt("rename", ".txt", drop_connection, after=True)
        assert not rig.pipeline().run().ok
        rig.run()
        assert len(rig.on_server()) == 4
        rig.assert_equal("expense")
    notes = "SELECT message FROM etl_feed.etl_audit WHERE process_name = 'deliver' AND status = 'FINISHED'"
    assert "size" in rig.ledger.query(notes)[0][0]


def test_a_server_that_shows_nothing_cannot_hide_an_uncollected_file(rig):
    with Sshd(refuse=STATS) as server:
        deliver_to(rig, server, server.new_folder())
        rig.configure(to_file="daily.sql")
        rig.run()
        rig.source.execute("INSERT INTO expense VALUES (3)")
        rig.fail()
        rig.fail()
        rig.collect()
        rig.run()
        assert rig.manifests()[0]["sequence"] == 2
        rig.assert_equal("expense")


@pytest.mark.parametrize(
    ("quirks", "upload"),
    [(Quirks(collects_on_rename=True), "rename"), (Quirks(collects_on_close=True, refuses_rename=True), "direct")],
)
def test_a_server_that_takes_files_away_at_once_gets_each_once(rig, quirks, upload):
    with QuirkyServer(quirks) as server:
        deliver_to(rig, server, server.collected, server.remote_dir)
        rig.configure(upload=upload, to_file="{sequence}.sql")
        rig.run()
        rig.run()
        assert server.collections == ["1.sql", "1.sql.manifest.json", "2.sql", "2.sql.manifest.json"]
        rig.assert_equal("expense")


@pytest.mark.parametrize("quirks", [Quirks(refuses_rename=True), Quirks(collects_on_close=True)])
def test_check_finds_a_server_that_needs_direct_uploads(rig, quirks):
    with QuirkyServer(quirks) as server:
        deliver_to(rig, server, server.root / "inbox", server.remote_dir)
        [problem] = check(rig.access()).problems
        assert ("`upload: direct`" in str(problem), rig.on_server()) == (True, [])


def test_a_server_without_rename_points_to_direct_and_uses_up_no_sequence(rig):
    with QuirkyServer(Quirks(refuses_rename=True)) as server:
        deliver_to(rig, server, server.inbox, server.remote_dir)
        assert "upload: direct" in rig.fail().message
        rig.configure(upload="direct")
        rig.run()
        assert [manifest["sequence"] for manifest in rig.manifests()] == [1]


@pytest.mark.parametrize("upload", ["rename", "direct"])
def test_a_file_changed_after_the_scan_does_not_leave(rig, upload):
    rig.configure(upload=upload)
    rig.tasks("daily", *STEPS[:6])
    [path] = rig.local_files()
    path.write_bytes(path.read_bytes().replace(b"\ta\n", b"\tx\n"))
    with pytest.raises(PermanentError, match="checksum"):
        rig.tasks("daily", "deliver")
    assert rig.on_server() == []
    rig.tasks("daily", *STEPS[2:])
    rig.assert_equal("expense")


def test_a_file_changed_after_the_scan_gets_no_local_manifest(rig):
    rig.configure(tenants=[{"id": "acme", "local_only": True}])
    rig.tasks("daily", *STEPS[:6])
    [path] = rig.local_files()
    path.write_bytes(path.read_bytes().swapcase())
    with pytest.raises(PermanentError, match="checksum"):
        rig.tasks("daily", "deliver")
    assert (rig.local_files(), rig.watermark()) == ([path], None)


@pytest.mark.parametrize("step", ["zip", "deliver"])
def test_a_failed_scan_marked_as_success_lets_nothing_leave(rig, step):
    rig.tasks("daily", *STEPS[:4])
    with rig.local_files("log")[0].open("a") as log:
        log.write("No space left on device\n")
    with pytest.raises(PermanentError, match="keyword"):
        rig.tasks("daily", "scan_log")
    with pytest.raises(PermanentError, match="failed its scan"):
        rig.tasks("daily", step)
    assert rig.on_server() == []


def test_no_step_can_be_left_out_of_a_composed_dag(rig):
    with pytest.raises(PermanentError, match="Clear the task `window`, or add one"):
        rig.tasks("daily", "generate")
    with pytest.raises(PermanentError, match="has not been scanned"):
        rig.tasks("daily", "window", "generate", "deliver")
    assert rig.on_server() == []


def test_local_only_leaves_the_manifest_beside_the_file(rig):
    rig.configure(tenants=[{"id": "acme", "local_only": True}])
    rig.run()
    file, manifest = rig.local_files()
    assert json.loads(manifest.read_text())["files"][0]["name"] == file.name
    assert rig.watermark()


@pytest.mark.parametrize(("to_file", "name"), [("{tenant}.{sequence}", "acme.1.zip"), ("a.b.sql", "a.b.zip")])
def test_a_zip_drops_only_an_extension_from_the_name(rig, to_file, name):
    rig.configure(zip=True, to_file=to_file)
    rig.run()
    assert rig.on_server()[0] == name
