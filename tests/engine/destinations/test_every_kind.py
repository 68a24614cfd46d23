"""What every kind of destination promises. A new kind joins by adding its `Site` to the fixture `site`."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from etl_feed.engine.commands.preview import check
from etl_feed.engine.destinations.bucket.destination import TRIAL
from etl_feed.engine.model.errors import ClaimLost, EtlFeedError, PermanentError
from etl_feed.engine.run.attempt import RunAttempt
from sandbox.smtp import MailSink
from tests.support import STEPS


@dataclass
class Site:
    """The tenant's end."""

    settings: dict
    received: Callable[[], dict[str, bytes]]  # by name


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*")}


def attachments(sink):
    parts = [part for mail in sink.messages for part in mail.iter_attachments()]
    return {part.get_filename(): part.get_payload(decode=True) for part in parts}


def handed_over(folder):
    """A local file counts only once a manifest lies beside it."""
    files = files_in(folder)
    return files if any(name.endswith(".manifest.json") for name in files) else {}


def bucket_site(request, rig):
    store, _, login = request.param.partition("-")
    server = request.getfixturevalue(store)
    bucket = server.new_bucket()
    rig.connect("store", server.airflow_connection(login or "owner"))
    settings = {"destination": f"{server.scheme}://{bucket}/{{feed}}/{{tenant}}", "destination_conn_id": "store"}

    def received():
        files = server.files(bucket, "expenses/acme/")
        return {name: content for name, content in files.items() if not (login == "writer" and name == TRIAL)}

    return Site(settings, received)


@pytest.fixture(params=["sftp", "sftp-direct", "mail", "local", "s3", "s3-writer", "azurite", "azurite-writer"])
def site(request, rig):
    rig.source.execute("CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (1), (2)")
    sftp = {"sftp_conn_id": "sftp", "remote_dir": str(rig.inbox)}
    with MailSink() as sink:
        rig.connect("smtp_default", sink.airflow_connection())
        site = {
            "sftp": Site(sftp, lambda: files_in(rig.inbox)),
            "sftp-direct": Site({**sftp, "upload": "direct"}, lambda: files_in(rig.inbox)),
            "mail": Site({"email": "data@acme.example", "email_file": True}, lambda: attachments(sink)),
            "local": Site({"local_only": True}, lambda: handed_over(rig.exports / "acme/etl")),
        }.get(request.param) or bucket_site(request, rig)
        rig.configure("note", tenants=[{"id": "acme", **site.settings}])
        yield site


def assert_whole_deliveries(rig, site, count):
    received = site.received()
    manifests = [json.loads(content) for name, content in received.items() if name.endswith(".manifest.json")]
    manifests.sort(key=lambda manifest: manifest["sequence"])
    assert [manifest["sequence"] for manifest in manifests] == [*range(1, count + 1)]
    assert len(received) == 2 * count
    for manifest in manifests:
        [listed] = manifest["files"]
        assert hashlib.sha256(received[listed["name"]]).hexdigest() == listed["sha256"]
        (script := rig.folder / "script.sql").write_bytes(received[listed["name"]])
        rig.receiver.psql("-f", script)
    assert rig.receiver.query("TABLE note ORDER BY 1") == rig.source.query("TABLE note ORDER BY 1")


def fail_once_at(monkeypatch, stage, error, *, recorded):
    advance = RunAttempt.advance

    def failing(attempt, delivery, reached):
        if recorded or reached != stage:
            advance(attempt, delivery, reached)
        if reached == stage:
            monkeypatch.setattr(RunAttempt, "advance", advance)
            raise error

    monkeypatch.setattr(RunAttempt, "advance", failing)


def test_check_leaves_nothing_and_a_run_leaves_the_file_and_its_manifest(rig, site):
    assert check(rig.access()).problems == []
    assert site.received() == {}
    rig.run()
    assert_whole_deliveries(rig, site, 1)


def test_nothing_shows_before_the_ledger_knows_of_it(rig, site, monkeypatch):
    fail_once_at(monkeypatch, "announced", ClaimLost("Taken over."), recorded=False)
    assert rig.fail().step == "deliver"
    assert site.received() == {}


def test_a_delivery_in_doubt_is_finished_before_the_next(rig, site, monkeypatch):
    fail_once_at(monkeypatch, "announced", EtlFeedError("The worker died."), recorded=True)
    rig.fail()
    rig.source.execute("INSERT INTO note VALUES (3)")
    assert rig.run() == {"note": 1}
    assert_whole_deliveries(rig, site, 2)


def test_a_file_that_changed_after_its_scan_does_not_leave(rig, site):
    rig.tasks("daily", *STEPS[: STEPS.index("deliver")])
    [file] = rig.local_files()
    file.write_bytes(file.read_bytes().swapcase())
    with pytest.raises(PermanentError, match="checksum"):
        rig.tasks("daily", "deliver")
    assert site.received() == {}
    assert rig.watermark() is None


def test_a_delivery_may_have_several_files(rig, site):
    rig.source.execute("INSERT INTO note SELECT generate_series(3, 9000)")
    rig.configure(max_file_size="25 kB", to_file="notes.sql")
    rig.run()
    received = site.received()
    listed = json.loads(received.pop("notes.0001.sql.manifest.json"))["files"]
    assert len(listed) > 2
    assert {file["name"]: file["sha256"] for file in listed} == {
        name: hashlib.sha256(content).hexdigest() for name, content in received.items()
    }
    rig.receiver.psql("-f", "-", input=b"".join(received[file["name"]] for file in listed).decode())
    assert rig.receiver.query("SELECT count(*) FROM note") == [(9000,)]
