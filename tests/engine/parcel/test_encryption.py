import random
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import SigningKey
from etl_feed.engine.model.errors import Cancelled, EtlFeedError, PermanentError
from etl_feed.engine.parcel.encryption import BLOCK_SIZE, check_keys, encrypt
from sandbox import folders
from sandbox.processes import wait_until
from tests.keyring import LONG_AGO

CONTENT = random.Random(1).randbytes(3 * BLOCK_SIZE + 7)


@pytest.fixture(scope="module")
def tenant(keyring):
    return keyring.generate("tenant")


@pytest.fixture(scope="module")
def sender(keyring):
    return keyring.generate("sender", passphrase="sésame ouvre")


@pytest.fixture(autouse=True)
def leftovers(monkeypatch, gpg_on_path):
    """Lists what encryption leaves behind: folders and processes."""
    temporary = folders.scratch("t")
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    def find():
        search = ["grep", "-lsa", f"{temporary}/etl-gp[g]", *Path("/proc").glob("[0-9]*/cmdline")]
        return [*temporary.glob("etl-gpg*"), *subprocess.run(search, capture_output=True).stdout.split()]

    yield find
    wait_until(lambda: not find(), "GnuPG's folders and agents to go")


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "-etl.zip"
    path.write_bytes(CONTENT)
    return path


def encrypted(source, public_key, signing=None):
    blocks = []
    encrypt(source, blocks.append, public_key, signing, Cancellation())
    assert max(map(len, blocks)) <= BLOCK_SIZE
    return b"".join(blocks)


def test_gnupg_decrypts_and_verifies(keyring, tenant, sender, source):
    signing = SigningKey(keyring.private(sender, "sésame ouvre"), "sésame ouvre")
    message = encrypted(source, keyring.public(tenant), signing)
    opened = keyring.gpg("--status-fd=2", "--decrypt", stdin=message)
    assert opened.stdout == CONTENT
    assert CONTENT[:32] not in message
    assert f"VALIDSIG {sender}".encode() in opened.stderr
    assert opened.stderr.count(b"ENC_TO") == 1


def test_each_key_in_a_file_can_decrypt(keyring, tenant, source, tmp_path):
    (tmp_path / "keys.gpg").write_bytes(keyring.gpg("--export", tenant, keyring.generate("second")).stdout)
    opened = keyring.gpg("--status-fd=2", "--decrypt", stdin=encrypted(source, str(tmp_path / "keys.gpg")))
    assert opened.stdout == CONTENT
    assert opened.stderr.count(b"ENC_TO") == 2
    assert b"VALIDSIG" not in opened.stderr


def test_an_expired_key_is_refused_with_its_date(keyring, tenant):
    expired = keyring.generate("expired", *LONG_AGO, kind=("future-default", "default", "1d"))
    with pytest.raises(PermanentError, match=f"{expired} expired on 2020-01-02.*`pgp_public_key`"):
        check_keys(keyring.public(expired), None)
    with pytest.raises(PermanentError, match=r"signing key .* expired on 2020-01-02"):
        check_keys(keyring.public(tenant), SigningKey(keyring.private(expired)))


def test_a_key_needs_a_current_subkey_for_encryption(keyring):
    key = keyring.generate("signs-only", *LONG_AGO, kind=("ed25519", "sign", "never"))
    with pytest.raises(PermanentError, match="not able to encrypt"):
        check_keys(keyring.public(key), None)
    keyring.gpg("--faked-system-time", "20200105T120000", "--quick-add-key", key, "cv25519", "encr", "1d")
    with pytest.raises(PermanentError, match="expired on 2020-01-06"):
        check_keys(keyring.public(key), None)
    keyring.gpg("--quick-add-key", key, "cv25519", "encr", "never")
    check_keys(keyring.public(key), None)


def test_a_revoked_key_is_refused(keyring):
    key = keyring.generate("revoked")
    certificate = (keyring.home / "openpgp-revocs.d" / f"{key}.rev").read_bytes()
    keyring.gpg("--import", stdin=certificate.replace(b":-----BEGIN", b"-----BEGIN"))
    with pytest.raises(PermanentError, match="is revoked"):
        check_keys(keyring.public(key), None)


def test_what_is_not_the_right_kind_of_key_is_refused(keyring, tenant):
    public = keyring.public(tenant)
    for key, signing, message in [
        (public[:200], None, "no key that gpg can read"),
        ("/absent.asc", None, "No such file"),
        (keyring.private(tenant), None, "holds a private key"),
        (public, SigningKey(public), "one armoured PGP private key"),
    ]:
        with pytest.raises(PermanentError, match=message):
            check_keys(key, signing)


@pytest.mark.parametrize("passphrase", [None, "wrong"])
def test_a_wrong_passphrase_is_refused(keyring, tenant, sender, passphrase):
    with pytest.raises(PermanentError, match="password does not unlock"):
        check_keys(keyring.public(tenant), SigningKey(keyring.private(sender, "sésame ouvre"), passphrase))


def test_a_missing_gpg_is_named(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        with pytest.raises(PermanentError, match="Install GnuPG"):
            check_keys("any", None)


def test_failures_midway_stop_gpg(keyring, tenant, source):
    public, cancellation = keyring.public(tenant), Cancellation()
    with pytest.raises(Cancelled):
        encrypt(source, lambda block: cancellation.cancel(), public, None, cancellation)
    with Path("/dev/full").open("wb", buffering=0) as full, pytest.raises(OSError, match="No space"):
        encrypt(source, full.write, public, None, Cancellation())
    with pytest.raises(EtlFeedError, match="Cannot read"):
        encrypted(source.with_name("lost"), public)


def test_a_killed_worker_leaves_no_key_or_agent(keyring, tenant, source):
    """The `leftovers` fixture does the looking."""
    worker = f"""
import os, pathlib, signal
from etl_feed.engine.parcel.encryption import *
die = lambda block: os.killpg(0, signal.SIGKILL)
signing = SigningKey({keyring.private(tenant)!r})
encrypt(pathlib.Path({str(source)!r}), die, {keyring.public(tenant)!r}, signing, Cancellation())
"""
    assert subprocess.run([sys.executable], input=worker, text=True, process_group=0).returncode == -signal.SIGKILL
