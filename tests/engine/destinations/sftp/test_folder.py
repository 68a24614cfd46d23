import asyncio
import hashlib
import random
import threading

import pytest

from etl_feed.engine.destinations.sftp.upload import BLOCK_SIZE, SIZE_WORTH_EXTRA_CHANNELS
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import Presence
from etl_feed.engine.model.errors import Cancelled, ClaimLost, EtlFeedError, NameTaken, PermanentError
from sandbox.asyncssh_server import Quirks, QuirkyServer
from sandbox.proxy import Proxy
from sandbox.sftp import Sshd

LARGE = random.Random(1).randbytes(SIZE_WORTH_EXTRA_CHANNELS + 12345)
MEDIUM = LARGE[: 6 * BLOCK_SIZE]


def put(folder, content, name, progress=lambda sent: None, **options):
    folder.upload(content, name, hashlib.sha256(content).hexdigest(), progress, **options)


def deliver(folder, content=b"rows"):
    folder.check()
    put(folder, content, "part")
    folder.rename("part", "final")


def files(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def fails_for_now(error):
    return not isinstance(error, PermanentError)


@pytest.mark.parametrize("size", [0, 1, BLOCK_SIZE, BLOCK_SIZE + 1, len(LARGE)])
@pytest.mark.parametrize("spread", [False, True])
def test_a_file_arrives_whole(sshd, connect, tmp_path, size, spread):
    inbox, local, progress = sshd.new_folder(), tmp_path / "file", []
    local.write_bytes(LARGE[:size])
    with connect(sshd, inbox) as folder:
        folder.upload(local, "part", hashlib.sha256(LARGE[:size]).hexdigest(), progress.append, spread=spread)
        folder.rename("part", "ü [*] $(x).txt")
        assert folder.presence("ü [*] $(x).txt") == (Presence.PRESENT, size)
        assert folder.notes == []
    assert files(inbox) == {"ü [*] $(x).txt": LARGE[:size]}
    assert progress == sorted(progress)
    assert progress[-1] == size


@pytest.mark.parametrize(("allowed", "expected"), [("10", 4), ("1", 1)])
def test_spreading_uses_the_channels_that_the_server_allows(running, connect, allowed, expected):
    sshd = running(Sshd(settings={"MaxSessions": allowed, "LogLevel": "VERBOSE"}))
    with connect(sshd, sshd.root) as folder:
        put(folder, LARGE, "part", spread=True)
    assert files(sshd.root) == {"part": LARGE}
    assert sshd.log.read_text().count("Starting session") == expected


def test_it_works_while_an_event_loop_runs_and_leaves_no_thread(sshd, connect):
    inbox = sshd.new_folder()

    async def inside_a_loop():
        with connect(sshd, inbox) as folder:
            deliver(folder)

    asyncio.run(inside_a_loop())
    assert files(inbox) == {"final": b"rows"}
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("ssh ")]


@pytest.mark.parametrize("refuse", [[], ["stat"], ["rename"]], ids=str)
def test_no_file_is_replaced(running, connect, refuse):
    sshd = running(Sshd(refuse=refuse))
    with connect(sshd, sshd.root) as folder:
        put(folder, b"old", "final")
        put(folder, b"new", "part")
        with pytest.raises(NameTaken, match="final"):
            put(folder, b"new", "final")
        with pytest.raises(NameTaken, match="final"):
            folder.rename("part", "final")
    assert files(sshd.root) == {"final": b"old", "part": b"new"}


def test_no_file_is_replaced_by_a_server_that_would_do_so(running, connect):
    server = running(QuirkyServer(Quirks(rename_replaces=True, refuses_exclusive_open=True)))
    with connect(server) as folder:
        deliver(folder, b"old")
        with pytest.raises(NameTaken):
            deliver(folder, b"new")
        with pytest.raises(NameTaken):
            put(folder, b"new", "final")
    assert files(server.inbox)["final"] == b"old"


@pytest.mark.parametrize(
    ("refuse", "unchecked"),
    [
        ("posix-rename,setstat,fsetstat,lsetstat,mkdir,opendir,readdir,read,realpath,remove,fsync,statvfs", []),
        ("rename", []),
        ("stat,lstat,fstat,posix-rename", ["folder could not be checked", "size could not be checked"]),
    ],
)
def test_a_restricted_server_gets_the_file(running, connect, refuse, unchecked):
    sshd = running(Sshd(refuse=[refuse]))
    with connect(sshd, sshd.root) as folder:
        deliver(folder)
    assert files(sshd.root) == {"final": b"rows"}
    assert all(words in note for words, note in zip(unchecked, folder.notes, strict=True))


@pytest.mark.parametrize("refuse", ["rename,posix-rename", "rename,stat"])
def test_a_server_without_a_safe_rename_needs_direct_upload(running, connect, refuse):
    sshd = running(Sshd(refuse=[refuse]))
    with connect(sshd, sshd.root) as folder, pytest.raises(PermanentError, match="set `upload: direct`"):
        deliver(folder)
    assert list(files(sshd.root)) == ["part"]


def test_a_server_that_collects_on_close_needs_direct_upload(running, connect):
    server = running(QuirkyServer(Quirks(collects_on_close=True)))
    with connect(server) as folder:
        with pytest.raises(PermanentError, match="set `upload: direct`"):
            deliver(folder)
        put(folder, b"rows", "final")
    assert files(server.collected)["final"] == b"rows"
    assert "size could not be checked" in folder.notes[0]


def test_a_file_taken_right_after_the_rename_is_delivered_once(running, connect):
    server = running(QuirkyServer(Quirks(collects_on_rename=True)))
    with connect(server) as folder:
        deliver(folder)
    assert server.collections == ["final"]


def test_renaming_a_file_that_was_removed_can_be_retried(sshd, connect):
    with connect(sshd, sshd.new_folder()) as folder:
        put(folder, b"rows", "part")
        assert [folder.remove("part"), folder.remove("part")] == [Presence.PRESENT, Presence.ABSENT]
        with pytest.raises(EtlFeedError, match="was gone", check=fails_for_now):
            folder.rename("part", "final")


def test_a_refused_removal_is_noted(running, connect):
    sshd = running(Sshd(refuse=["remove"]))
    with connect(sshd, sshd.root) as folder:
        put(folder, b"rows", "part")
        assert [folder.remove("part"), folder.remove("other")] == [Presence.UNKNOWN, Presence.ABSENT]
    assert folder.notes == ["The server refuses to remove part."]


def test_changed_bytes_are_not_left_for_collection(running, connect):
    server = running(QuirkyServer(Quirks(collects_on_close=True)))
    with connect(server) as folder, pytest.raises(PermanentError, match="checksum"):
        folder.upload(MEDIUM, "final", hashlib.sha256(b"other").hexdigest(), lambda sent: None)
    assert files(server.inbox) == files(server.collected) == {}


@pytest.mark.parametrize(
    ("quirks", "message"),
    [(Quirks(max_file_size=BLOCK_SIZE), "No space left"), (Quirks(drops_writes_after=BLOCK_SIZE), "has 1048576 bytes")],
)
def test_a_full_server_keeps_no_part(running, connect, quirks, message):
    server = running(QuirkyServer(quirks, sftp_version=3))
    with connect(server) as folder, pytest.raises(EtlFeedError, match=message, check=fails_for_now):
        put(folder, MEDIUM, "part")
    assert files(server.inbox) == {}


def test_a_missing_or_closed_folder_needs_a_person(sshd, connect):
    inbox = sshd.new_folder()
    with connect(sshd, inbox / "absent") as folder:
        with pytest.raises(PermanentError, match="Correct `remote_dir`"):
            folder.check()
        with pytest.raises(PermanentError, match="Correct `remote_dir`"):
            put(folder, b"rows", "part")
    inbox.chmod(0o555)
    with connect(sshd, inbox) as folder, pytest.raises(PermanentError, match="let this user create files"):
        put(folder, b"rows", "part")


@pytest.mark.parametrize("name", ["../up", "/top", "..", ""])
def test_a_name_cannot_leave_the_folder(sshd, connect, name):
    with connect(sshd, sshd.new_folder()) as folder, pytest.raises(PermanentError, match="bare file name"):
        put(folder, b"rows", name)


def test_a_lost_local_file_is_named(sshd, connect, tmp_path):
    with connect(sshd, sshd.new_folder()) as folder, pytest.raises(EtlFeedError, match=r"Cannot read .*lost\.zip"):
        folder.upload(tmp_path / "lost.zip", "part", "", lambda sent: None)


def test_silence_mid_upload_ends_at_the_deadline(sshd, running, connect):
    proxy = running(Proxy(sshd.port))
    proxy.stall_after(BLOCK_SIZE)
    with (
        connect(sshd, sshd.new_folder(), timeout=2, conn_timeout=60, port=proxy.port) as folder,
        pytest.raises(EtlFeedError, match="did not answer for 2 s", check=fails_for_now),
    ):
        put(folder, LARGE, "part")


def test_a_dropped_connection_can_be_retried(sshd, running, connect, caplog):
    proxy, inbox = running(Proxy(sshd.port)), sshd.new_folder()
    proxy.cut_after(3 * BLOCK_SIZE)
    with connect(sshd, inbox, port=proxy.port) as folder:
        with pytest.raises(EtlFeedError, match="Lost the connection", check=fails_for_now):
            put(folder, LARGE, "part", spread=True)
        with pytest.raises(EtlFeedError, match="Lost the connection"):
            folder.presence("part")
    assert not [each for each in caplog.records if "socket.send" in each.message and "ssh" in each.threadName]
    with connect(sshd, inbox, port=proxy.port) as folder:
        assert folder.remove("part") is Presence.PRESENT
        deliver(folder)
    assert files(inbox) == {"final": b"rows"}


def test_cancelling_stops_the_upload_and_removes_the_part(sshd, connect):
    inbox, cancellation = sshd.new_folder(), Cancellation()
    with connect(sshd, inbox, cancellation=cancellation) as folder:
        with pytest.raises(Cancelled):
            put(folder, LARGE, "part", lambda sent: cancellation.cancel())
        assert files(inbox) == {}


def test_a_cancelled_run_renames_nothing(sshd, connect):
    inbox, cancellation = sshd.new_folder(), Cancellation()
    with connect(sshd, inbox, cancellation=cancellation) as folder:
        put(folder, b"rows", "part")
        cancellation.cancel()
        with pytest.raises(Cancelled):
            folder.rename("part", "final")
    assert list(files(inbox)) == ["part"]


def test_cancelling_ends_the_wait_for_a_stalled_server(running, connect, monkeypatch):
    monkeypatch.setattr("etl_feed.engine.destinations.sftp.session.TIDYING_SECONDS", 0.2)
    server, cancellation = running(QuirkyServer(Quirks(stalls_after=0))), Cancellation()
    threading.Thread(target=lambda: server.stalled.wait(60) and cancellation.cancel()).start()
    with connect(server, timeout=3600, cancellation=cancellation) as folder, pytest.raises(Cancelled):
        put(folder, b"rows", "part")


@pytest.mark.parametrize("error", [ClaimLost("taken over"), OSError("the caller's own")])
def test_an_error_from_progress_comes_out_unchanged(sshd, connect, tmp_path, error):
    def progress(sent):
        raise error

    inbox, local = sshd.new_folder(), tmp_path / "file"
    local.write_bytes(MEDIUM)
    with connect(sshd, inbox) as folder, pytest.raises(type(error)):
        folder.upload(local, "part", hashlib.sha256(MEDIUM).hexdigest(), progress)
    assert files(inbox) == {}
