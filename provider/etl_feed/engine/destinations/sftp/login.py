"""Logging in, and saying what to set when that fails."""

import base64
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import asyncssh
from asyncssh.encryption import get_default_encryption_algs
from asyncssh.kex import get_default_kex_algs
from asyncssh.mac import get_default_mac_algs
from asyncssh.packet import SSHPacket
from asyncssh.public_key import get_default_public_key_algs

from etl_feed.engine.destinations.sftp.dialogue import Dialogue
from etl_feed.engine.destinations.sftp.server import SshServer
from etl_feed.engine.model.errors import PermanentError

FASTEST_CIPHERS = ["aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr"]

# By the kinds that `disabled_algorithms` uses: asyncssh's option, its defaults, and what `legacy_algorithms` adds.
ALGORITHMS: dict[str, tuple[str, Callable[[], list[bytes]], list[str]]] = {
    "kex": ("kex_algs", get_default_kex_algs, ["diffie-hellman-group-exchange-sha1", "diffie-hellman-group1-sha1"]),
    "ciphers": ("encryption_algs", get_default_encryption_algs, ["aes256-cbc", "aes192-cbc", "aes128-cbc", "3des-cbc"]),
    "macs": ("mac_algs", get_default_mac_algs, ["hmac-sha1-96", "hmac-md5"]),
    "keys": ("server_host_key_algs", get_default_public_key_algs, ["ssh-rsa", "ssh-dss"]),
    "pubkeys": ("signature_algs", get_default_public_key_algs, ["ssh-rsa", "ssh-dss"]),
}


async def log_in(server: SshServer) -> asyncssh.SSHClientConnection:
    keys = _given_keys(server)
    dialogue = Dialogue(server)
    try:
        return await asyncssh.connect(
            server.host,
            server.port,
            client_factory=lambda: dialogue,
            username=server.username or (),
            known_hosts=_known_hosts(server),
            compression_algs=["none", "zlib@openssh.com", "zlib"],
            login_timeout=0,  # the session keeps the time
            gss_host=None,
            x509_trusted_certs=None,
            utf8_decode_errors="replace",
            **_key_options(server, keys),
            **_algorithms(server),
        )
    except asyncssh.HostKeyNotVerifiable as error:
        raise _untrusted(server, dialogue.untrusted_key, error.reason) from None
    except asyncssh.KeyExchangeFailed as error:
        raise _no_common_algorithm(server, error.reason) from None
    except (asyncssh.PermissionDenied, asyncssh.IllegalUserName):
        raise _refused(server, dialogue) from None
    except asyncssh.ProtocolError as error:
        if "authentication failures" not in error.reason:  # OpenSSH's words once MaxAuthTries is used up
            raise
        raise _refused(server, dialogue) from None
    except ValueError as error:
        raise PermanentError(f"The SSH settings of {server.connection} cannot be used: {error}.") from None


def _key_options(server: SshServer, keys: Sequence[asyncssh.SSHKeyPair]) -> dict[str, Any]:
    # Offering other keys before the given credentials can use up the server's allowance of tries.
    if keys:
        return {"client_keys": keys, "agent_path": None}
    return {"client_keys": () if server.look_for_keys and not server.password else None}


def _given_keys(server: SshServer) -> Sequence[asyncssh.SSHKeyPair]:
    if not (server.private_key or server.key_file):
        return []
    passphrase = server.passphrase or server.password
    text = server.private_key or ""
    try:
        if text:
            return asyncssh.load_keypairs([asyncssh.import_private_key(text, passphrase)])
        path = Path(server.key_file or "").expanduser()
        text = path.read_text(errors="replace")
        return asyncssh.load_keypairs([path], passphrase)  # by its path, which also finds its certificate
    except OSError as error:
        fault = f"({error}). Give each worker that file, and the right to read it."
    except ValueError as error:
        fault = (
            f"({error}). It needs a private key in OpenSSH or PEM form and, if that is encrypted, "
            "the `private_key_passphrase` extra."
        )
    if "PuTTY-User-Key-File" in text:
        fault = (
            "(it is in PuTTY's form). Convert it with `puttygen KEY.ppk -O private-openssh -o KEY`, "
            "or in PuTTYgen with Conversions > Export OpenSSH key."
        )
    extra = "private_key" if server.private_key else "key_file"
    raise PermanentError(f"The `{extra}` extra of {server.connection} gives no usable key {fault}")


def _known_hosts(server: SshServer) -> object:
    if server.host_key:
        return _pinned_keys(server, server.host_key), [], []
    if server.no_host_key_check:
        return None
    path = Path(server.known_hosts or "~/.ssh/known_hosts").expanduser()
    try:
        return asyncssh.read_known_hosts(str(path)) if server.known_hosts or path.exists() else ([], [], [])
    except OSError as error:
        raise PermanentError(
            f"Cannot read {path}: {error.strerror}. Correct the `known_hosts` extra of {server.connection}, "
            "or set `host_key`."
        ) from None


def _pinned_keys(server: SshServer, text: str) -> list[asyncssh.SSHKey]:
    """Each key names its own type, so the words around it (a type, a host, a comment) do not matter."""
    try:
        keys = [
            asyncssh.import_public_key(SSHPacket(base64.b64decode(word)).get_string() + b" " + word.encode())
            for word in text.split()
            if word.startswith("AAAA")
        ]
    except ValueError:
        keys = []
    if not keys:
        raise PermanentError(
            f"The `host_key` extra of {server.connection} is not a public key. It should read like "
            f"'ssh-ed25519 AAAAC3...', as `ssh-keyscan -p {server.port} {server.host}` prints it."
        )
    return keys


def _algorithms(server: SshServer) -> dict[str, Any]:
    options = {}
    for kind, (option, defaults, legacy) in ALGORITHMS.items():
        disabled = server.disabled_algorithms.get(kind, ())
        names = [name.decode() for name in defaults()] + (legacy if server.legacy_algorithms else [])
        if kind == "ciphers":
            names = list(server.ciphers) or FASTEST_CIPHERS + names
        elif not disabled and not server.legacy_algorithms:
            continue
        options[option] = [name for name in dict.fromkeys(names) if name not in disabled]
    return options


def _refused(server: SshServer, dialogue: Dialogue) -> PermanentError:
    has_key = server.private_key or server.key_file
    start = f"{server.address} refused the login of user {server.username!r}."
    if dialogue.notice:
        start += f" It said: {dialogue.notice}."
    if dialogue.unanswered:
        return PermanentError(
            f"{start} After the password it asks {dialogue.unanswered}, which only a person can answer. Renew the "
            "password if it has expired, or ask the server's owner for a login that needs only a key or a password."
        )
    if server.password and not dialogue.gave_password and not has_key:
        return PermanentError(
            f"{start} It takes no password. Set the `private_key` or `key_file` extra of {server.connection}."
        )
    may_be_old = has_key and not server.legacy_algorithms
    return PermanentError(
        f"{start} Correct the login and the password, or the `private_key` or `key_file` extra, of {server.connection}."
        + (' An old server may take an RSA key only with "legacy_algorithms": true.' if may_be_old else "")
    )


def _untrusted(server: SshServer, key: asyncssh.SSHKey | None, reason: str) -> PermanentError:
    if key is None:
        return PermanentError(
            f"The host key of {server.address} is not accepted ({reason}). Get its public key from the server's "
            f"owner, and set it as the `host_key` extra of {server.connection}."
        )
    fault = "has changed: it is not the pinned one" if server.host_key else "is unknown, or differs from known_hosts"
    return PermanentError(
        f"The host key of {server.address} {fault}. Have the server's owner confirm the fingerprint "
        f"{key.get_fingerprint()}, then set the `host_key` extra of {server.connection} to "
        f'"{key.export_public_key().decode().strip()}".'
    )


def _no_common_algorithm(server: SshServer, reason: str) -> PermanentError:
    ways = ["ask the server's owner to enable current algorithms"]
    if server.ciphers or server.disabled_algorithms:
        ways.insert(0, f"widen the `ciphers` and `disabled_algorithms` extras of {server.connection}")
    if not server.legacy_algorithms:
        ways.insert(0, f'set the extra "legacy_algorithms": true on {server.connection}')
    if "host key" in reason:
        ways.insert(0, "set `host_key` to a key of a type that the server offers, once its owner has confirmed it")
    offer = re.sub(r"sent \S+ and received", "it offers", reason)
    return PermanentError(
        f"{server.address} has no algorithm in common with us ({offer}). Either {', or '.join(ways)}."
    )
