"""Servers that OpenSSH's `sftp` gets into, and what we say of those that nobody unattended does."""

import socket
import threading

import asyncssh
import pytest

from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from sandbox import folders, tools
from sandbox.asyncssh_server import Quirks, QuirkyServer
from sandbox.processes import LOOPBACK, run
from sandbox.sftp import Sshd, generate_key

PASSWORD = QuirkyServer.password


def hidden(prompt, encoding="utf-8", answer=PASSWORD):
    return prompt.encode(encoding), False, answer


@pytest.fixture
def key_file(tmp_path):
    generate_key(tmp_path / "key")
    return str(tmp_path / "key")


def assert_openssh_gets_in(server, key_file, folder):
    person = folder / "person"
    person.write_text(f'#!/bin/sh\ncase "$1" in *Benutzer*) echo {server.user};; *) echo "{PASSWORD}";; esac\n')
    person.chmod(0o700)
    (folder / "hosts").write_text(f"[{server.host}]:{server.port} {server.host_key}\n")
    options = ["-F", "none", "-S", tools.program("openssh", "ssh"), "-i", key_file, "-P", server.port]
    options += ["-o", f"UserKnownHostsFile={folder / 'hosts'}", "-o", "IdentitiesOnly=yes"]
    command = [tools.program("openssh", "sftp"), *options, f"{server.user}@{server.host}"]
    assert "Remote working directory" in (
        run(command, input="pwd\n", env={"SSH_ASKPASS": str(person), "SSH_ASKPASS_REQUIRE": "force"}).stdout
    )


@pytest.mark.parametrize(
    ("quirks", "password"),
    [
        pytest.param(Quirks(challenges=[[hidden("Passwort:")]]), PASSWORD, id="German"),
        pytest.param(Quirks(challenges=[[hidden("Passwort für tenant:", "latin-1")]]), PASSWORD, id="Latin-1"),
        pytest.param(Quirks(challenges=[[], [hidden("パスワード:", "shift-jis")], []]), PASSWORD, id="among notices"),
        pytest.param(Quirks(challenges=[[(b"Benutzer:", True, "tenant"), hidden("Kennwort:")]]), PASSWORD, id="two"),
        pytest.param(Quirks(challenges=[[(b"Password:", True, PASSWORD)]]), PASSWORD, id="shown"),
        pytest.param(Quirks(key_step="first", challenges=[[]]), None, id="key, empty challenge"),
        pytest.param(Quirks(key_step="first", challenges=[[hidden("Mot de passe :")]]), PASSWORD, id="key, challenge"),
        pytest.param(Quirks(key_step="first"), PASSWORD, id="key, password"),
        pytest.param(Quirks(key_step="last"), PASSWORD, id="password, key"),
    ],
)
def test_we_log_in_where_openssh_does(running, connect, key_file, tmp_path, quirks, password):
    server = running(QuirkyServer(quirks))
    assert_openssh_gets_in(server, key_file, tmp_path)
    with connect(server, password=password, key_file=key_file if quirks.key_step else None) as folder:
        folder.check()
        assert folder.notes == []


def test_a_greeting_and_a_banner_may_be_in_any_encoding(running, connect, tmp_path):
    banner = folders.give_to_server(folders.scratch("banner")) / "banner"
    banner.write_bytes("Nur für Befugte\n".encode("latin-1"))
    sshd = running(Sshd(settings={"Banner": str(folders.give_to_server(banner)), "VersionAddendum": "Müller"}))
    assert_openssh_gets_in(sshd, sshd.key_file, tmp_path)
    with connect(sshd, ".") as folder:
        folder.check()
    with pytest.raises(PermanentError, match=r'It said: "Nur f.r Befugte"'), connect(sshd, ".", username="other"):
        pass


def test_a_status_in_latin_1_is_understood(running, connect, monkeypatch):
    def missing(*_):
        raise asyncssh.SFTPNoSuchFile("Datei nicht gefunden: ungültig".encode("latin-1"))

    monkeypatch.setattr(asyncssh.SFTPServer, "stat", missing)
    with connect(running(QuirkyServer())) as folder, pytest.raises(PermanentError, match="There is no folder"):
        folder.check()


@pytest.mark.parametrize("challenges", [None, [[hidden("Passwort:")]]])
def test_a_wrong_password_is_given_once(running, connect, challenges):
    server = running(QuirkyServer(Quirks(challenges=challenges)))
    with pytest.raises(PermanentError, match="Correct the login"), connect(server, password="wrong"):
        pass
    assert server.answers == ["wrong"]


@pytest.mark.parametrize(
    ("quirks", "question"),
    [
        (Quirks(challenges=[[hidden("Passwort:")], [hidden("Einmalcode:", answer="123456")]]), "Einmalcode:"),
        (Quirks(password_has_expired=True), "Your password has expired"),
    ],
)
def test_a_question_for_a_person_is_quoted_and_the_password_is_not_blamed(running, connect, quirks, question):
    server = running(QuirkyServer(quirks))
    with pytest.raises(PermanentError, match=f'asks "{question}"') as error, connect(server):
        pass
    assert "Correct the login" not in str(error.value)
    assert server.answers == [PASSWORD]


def test_a_server_that_takes_only_keys_says_so(sshd, connect):
    with pytest.raises(PermanentError, match="takes no password"), connect(sshd, key_file=None, password="any"):
        pass


def test_using_up_the_servers_tries_is_a_refused_login(running, connect, key_file):
    sshd = running(Sshd(settings={"MaxAuthTries": "1"}))
    with pytest.raises(PermanentError, match="refused the login"), connect(sshd, key_file=key_file):
        pass


def test_a_busy_server_is_quoted_and_retried(running, connect):
    server = running(QuirkyServer(Quirks(turns_away_with="Zu viele Verbindungen")))
    with pytest.raises(EtlFeedError, match="Zu viele Verbindungen") as error, connect(server):
        pass
    assert error.type is EtlFeedError
    assert "network" not in str(error.value)


def test_a_server_that_hangs_up_at_once_is_retried(sshd, connect):
    with socket.create_server((LOOPBACK, 0)) as listener:
        threading.Thread(target=lambda: listener.accept()[0].close(), daemon=True).start()
        with pytest.raises(EtlFeedError, match="hung up") as error, connect(sshd, port=listener.getsockname()[1]):
            pass
    assert error.type is EtlFeedError


@pytest.mark.parametrize("extra", ["private_key", "key_file"])
def test_a_putty_key_names_its_conversion(sshd, connect, tmp_path, extra):
    key = tmp_path / "key.ppk"
    key.write_bytes(b"PuTTY-User-Key-File-3: ssh-ed25519\r\nEncryption: none\r\nComment: feed\r\nPublic-Lines: 2\r\n")
    settings = {"key_file": None, extra: key.read_text() if extra == "private_key" else str(key)}
    with pytest.raises(PermanentError, match=f"`{extra}`.*puttygen .* private-openssh"), connect(sshd, **settings):
        pass


@pytest.mark.parametrize("settings", [{}, {"legacy_algorithms": True}, {"disabled_algorithms": {"keys": ["ssh-rsa"]}}])
def test_any_one_of_a_servers_host_keys_may_be_pinned(running, connect, settings):
    keys = [asyncssh.generate_private_key(kind) for kind in ("ssh-rsa", "ecdsa-sha2-nistp256", "ssh-ed25519")]
    server = running(QuirkyServer(server_host_keys=keys))
    for key in keys:
        with connect(server, host_key=key.export_public_key().decode(), **settings) as folder:
            folder.check()
            assert folder.notes == []
