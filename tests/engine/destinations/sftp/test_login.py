import re

import asyncssh
import pytest

from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from sandbox.asyncssh_server import OUTDATED, QuirkyServer
from sandbox.proxy import Proxy
from sandbox.sftp import Sshd, generate_key


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()
    return tmp_path


@pytest.fixture
def log_in(connect):
    def notes_of_a_login(server, **settings):
        with connect(server, ".", **settings) as folder:
            folder.check()
            return folder.notes

    return notes_of_a_login


@pytest.mark.parametrize("key_type", ["rsa", "ecdsa", "ed25519"])
def test_a_host_key_is_read_in_each_usual_form(running, log_in, home, key_type):
    sshd = running(Sshd(host_key_type=key_type))
    forms = [
        sshd.host_key.split()[1],
        f"sftp.acme.example {sshd.host_key} a comment",
        f"{generate_key(home / 'next')}\n{sshd.host_key}",
    ]
    assert [log_in(sshd, host_key=form) for form in forms] == [[], [], []]


def test_an_unknown_host_key_is_refused_with_the_value_to_set(sshd, log_in):
    with pytest.raises(
        PermanentError, match=r"is unknown.*SHA256:.*`host_key` extra of connection 'acme_sftp'"
    ) as error:
        log_in(sshd, host_key=None)
    assert f'"{sshd.host_key}"' in str(error.value)


def test_a_changed_host_key_is_refused(sshd, log_in, home):
    with pytest.raises(PermanentError, match="has changed"):
        log_in(sshd, host_key=generate_key(home / "other"))


def test_a_host_key_of_another_type_is_refused(sshd, running, log_in, home):
    other = generate_key(home / "other", "ecdsa")
    for server in sshd, running(QuirkyServer()):
        with pytest.raises(PermanentError, match="`host_key`"):
            log_in(server, host_key=other)


def test_known_hosts_are_trusted(sshd, log_in, home):
    line = f"[{sshd.host}]:{sshd.port} {sshd.host_key}\n"
    (home / "hosts").write_text(line)
    assert log_in(sshd, host_key=None, known_hosts="~/hosts") == []
    (home / ".ssh/known_hosts").write_text(line)
    assert log_in(sshd, host_key=None) == []


def test_going_without_the_host_key_is_noted(sshd, log_in):
    assert "`no_host_key_check`" in log_in(sshd, host_key=None, no_host_key_check=True)[0]


def test_a_wrong_password_is_not_retried_or_shown(running, log_in):
    with pytest.raises(PermanentError, match=r"refused the login of user 'tenant'.*password") as error:
        log_in(running(QuirkyServer()), password="wrong horse")
    assert "horse" not in str(error.value)


def test_an_encrypted_key_needs_its_passphrase(sshd, log_in):
    key = asyncssh.read_private_key(sshd.key_file).export_private_key("pkcs8-pem", "open sesame").decode()
    assert log_in(sshd, key_file=None, private_key=key, passphrase="open sesame") == []
    for wrong in None, "shut":
        with pytest.raises(PermanentError, match="`private_key_passphrase`"):
            log_in(sshd, key_file=None, private_key=key, passphrase=wrong)


def test_the_users_own_key_serves_when_none_is_given(sshd, log_in, home):
    (home / ".ssh/id_ed25519").write_bytes(sshd.key_file.read_bytes())
    assert log_in(sshd, key_file=None) == []
    with pytest.raises(PermanentError, match="refused the login"):
        log_in(sshd, key_file=None, look_for_keys=False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"host_key": "SHA256:abc"}, "`host_key` extra .* is not a public key"),
        ({"host_key": "ssh-rsa AAAAB3Nz"}, "`host_key` extra .* is not a public key"),
        ({"host_key": None, "known_hosts": "~/absent"}, "`known_hosts`"),
        ({"key_file": "~/absent"}, "`key_file`"),
        ({"ciphers": ["rot13"]}, "rot13"),
        ({"ciphers": ["aes128-ctr"], "disabled_algorithms": {"macs": ["hmac-sha1"], "ciphers": ["aes128-ctr"]}}, "SSH"),
    ],
)
def test_a_bad_setting_is_named(sshd, log_in, settings, message):
    with pytest.raises(PermanentError, match=message):
        log_in(sshd, **settings)


@pytest.mark.parametrize(
    "make",
    [
        lambda: QuirkyServer(**OUTDATED),
        lambda: Sshd(settings={"Ciphers": "aes128-cbc"}),
        lambda: Sshd(settings={"KexAlgorithms": "diffie-hellman-group1-sha1"}),
        lambda: Sshd(host_key_type="rsa", settings={"HostKeyAlgorithms": "ssh-rsa"}),
    ],
    ids=["all", "cipher", "key exchange", "host key"],
)
def test_outdated_algorithms_are_used_only_on_request(running, log_in, make):
    server = running(make())
    with pytest.raises(PermanentError, match=re.escape('"legacy_algorithms": true')):
        log_in(server)
    assert log_in(server, legacy_algorithms=True) == []


def test_a_disabled_algorithm_is_not_used(running, log_in):
    sshd = running(Sshd(settings={"KexAlgorithms": "curve25519-sha256"}))
    with pytest.raises(PermanentError, match="`disabled_algorithms`"):
        log_in(sshd, disabled_algorithms={"kex": ["curve25519-sha256"]})


def test_a_server_that_is_silent_or_down_can_be_retried(sshd, running, log_in):
    proxy = running(Proxy(sshd.port))
    proxy.stall()
    with pytest.raises(EtlFeedError, match=r"did not answer for 0\.3 s.*`conn_timeout`") as silent:
        log_in(sshd, port=proxy.port, conn_timeout=0.3)
    proxy.stop()
    with pytest.raises(EtlFeedError, match="Cannot connect") as down:
        log_in(sshd, port=proxy.port)
    assert silent.type is down.type is EtlFeedError


def test_a_server_without_sftp_says_so(running, log_in):
    with pytest.raises(EtlFeedError, match="started no SFTP session"):
        log_in(running(Sshd(settings={"Subsystem": "other /bin/false"})))


def test_an_rsa_login_that_needs_sha1_is_made_only_on_request(running, log_in, home):
    sshd = running(Sshd(settings={"PubkeyAcceptedAlgorithms": "ssh-rsa"}))
    sshd.key_file.with_suffix(".pub").write_text(generate_key(home / "rsa", "rsa"))
    with pytest.raises(PermanentError, match="legacy_algorithms"):
        log_in(sshd, key_file="~/rsa")
    assert log_in(sshd, key_file="~/rsa", legacy_algorithms=True) == []


def test_ssh_config_is_read_but_cannot_turn_off_the_host_key_check(sshd, log_in, home):
    lines = ["Host alias", f"HostName {sshd.host}", "StrictHostKeyChecking no", "UserKnownHostsFile none"]
    (home / ".ssh/config").write_text("\n".join(lines))
    assert log_in(sshd, host="alias") == []
    with pytest.raises(PermanentError, match="is unknown"):
        log_in(sshd, host="alias", host_key=None)
