"""A feed with a PGP key, from the source to a receiver that decrypts with GnuPG."""

import hashlib
import json
import zipfile

import pytest

from etl_feed.engine.commands.download import download
from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.model.errors import PermanentError
from sandbox.smtp import MailSink
from tests.keyring import LONG_AGO
from tests.support import STEPS

ROWS = "SELECT * FROM expense ORDER BY id"


@pytest.fixture(scope="module")
def key(keyring):
    return keyring.generate("acme")


@pytest.fixture
def rig(rig, keyring, key, gpg_on_path):
    rig.configure(pgp_public_key=keyring.public(key))
    return rig


def opened(rig, keyring, message):
    """The clear file, with a zip's one member taken out."""
    clear = rig.folder / message.stem
    clear.write_bytes(keyring.gpg("--decrypt", message).stdout)
    if clear.suffix != ".zip":
        return clear
    with zipfile.ZipFile(clear) as archive:
        [member] = archive.namelist()
        return rig.folder / archive.extract(member, rig.folder)


@pytest.mark.parametrize(("zipped", "ending"), [(False, ".txt.pgp"), (True, ".zip.pgp")])
def test_only_the_encrypted_file_leaves_and_it_loads(rig, keyring, zipped, ending):
    rig.configure(zip=zipped, email="data@acme.example", email_file=True)
    with MailSink() as sink:
        rig.connect("smtp_default", sink.airflow_connection())
        rig.run()
        mailed = [part.get_content() for mail in sink.messages for part in mail.iter_attachments()]
    [message], [manifest] = rig.delivered(), rig.manifests()
    assert message.name.endswith(ending)
    assert rig.on_server() == [message.name, f"{message.name}.manifest.json"]
    assert manifest["files"][0]["sha256"] == hashlib.sha256(message.read_bytes()).hexdigest()
    assert message.read_bytes() in mailed
    rig.receiver.psql("-f", opened(rig, keyring, message))
    assert rig.receiver.query(ROWS) == rig.source.query(ROWS)


def test_a_file_changed_after_the_scan_gets_no_new_checksum_by_being_encrypted(rig):
    rig.tasks("daily", *STEPS[:5])
    [path] = rig.local_files()
    path.write_bytes(path.read_bytes().swapcase())
    with pytest.raises(PermanentError, match="differs from the ledger's checksum"):
        rig.tasks("daily", "zip")
    assert rig.local_files() == [path]


def test_the_signing_key_comes_from_a_connection(rig, keyring):
    signer = keyring.generate("operator", passphrase="secret")
    extra = {"private_key": keyring.private(signer, "secret")}
    rig.connect("signing", json.dumps({"conn_type": "generic", "password": "secret", "extra": extra}))
    rig.configure(pgp_signing_conn_id="signing")
    rig.run()
    assert f"VALIDSIG {signer}".encode() in keyring.gpg("--status-fd=2", "--decrypt", *rig.delivered()).stderr

    rig.connect("signing", json.dumps({"conn_type": "generic", "password": "secret"}))
    assert "`private_key` extra must hold" in rig.fail().message


def test_an_expired_key_fails_in_preflight(rig, keyring):
    expired = keyring.generate("lapsed", *LONG_AGO, kind=("future-default", "default", "1d"))
    rig.configure(pgp_public_key=keyring.public(expired))
    outcome = rig.fail()
    assert outcome.step == "preflight"
    assert "expired on 2020-01-02" in outcome.message


def test_an_external_jobs_file_is_zipped_and_then_encrypted(rig, keyring):
    del rig.settings["tables"], rig.settings["db_type"]
    rig.configure(zip=True, job={"command": 'echo rows > "$ETL_OUTPUT_FILE"'})
    rig.run()
    assert opened(rig, keyring, *rig.delivered()).read_text() == "rows\n"


def test_a_file_that_is_not_encrypted_yet_cannot_leave(rig):
    rig.tasks("daily", *STEPS[: STEPS.index("zip")])
    access = rig.access()
    with open_ledger(access.connections, "ledger") as ledger, pytest.raises(PermanentError, match="not been encrypted"):
        download(ledger, access, None, rig.folder)
    with pytest.raises(PermanentError, match="zip"):
        rig.tasks("daily", "deliver")
    assert rig.on_server() == []


def test_resend_and_download_refuse_a_file_for_a_key_that_was_replaced(rig, keyring, key):
    rig.source.execute("INSERT INTO expense SELECT n, repeat('x', 2000) FROM generate_series(3, 1000) n")
    rig.run()
    sent = rig.delivered()[0].read_bytes()
    rig.empty_inbox()
    successor = keyring.generate("successor")
    rig.configure(pgp_public_key=keyring.public(successor))
    with pytest.raises(PermanentError, match="is encrypted to a key that pgp_public_key no longer holds"):
        rig.pipeline().resend(1)
    access = rig.access()
    with open_ledger(access.connections, "ledger") as ledger, pytest.raises(PermanentError, match="no longer holds"):
        download(ledger, access, 1, rig.folder)
    assert rig.on_server() == []

    rig.configure(pgp_public_key=keyring.public(successor, key))
    rig.pipeline().resend(1)
    assert rig.delivered()[0].read_bytes() == sent


@pytest.mark.parametrize("zipped", [False, True])
def test_prune_leaves_no_clear_copy_of_a_pruned_run(rig, zipped):
    rig.configure(zip=zipped)
    rig.run()
    first = rig.local_files()
    rig.run()
    second = sorted({*rig.local_files()} - {*first})
    rig.prune_all()
    assert rig.local_files() == second
