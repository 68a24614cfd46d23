"""Logging in, and saying what to set when that fails."""

import base64
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import asyncssh
from asyncssh.encryption import get_default_encryption_algs
from asyncssh.kex import get_default_kex_algs
from asyncssh.mac import get_default_mac_algs
from asyncssh.packet import SSHPacket
from asyncssh.public_key import get_default_public_key_algs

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


class _Client(asyncssh.SSHClient):
    untrusted_key: asyncssh.SSHKey | None = None

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        """asyncssh asks only about a key that it does not know."""
        self.untrusted_key = key
        return False


async def log_in(server: SshServer) -> asyncssh.SSHClientConnection:
    client = _Client()
    try:
        return await asyncssh.connect(
            server.host,
            server.port,
            client_factory=lambda: client,
            username=server.username or (),
            password=server.password,
            known_hosts=_known_hosts(server),
            compression_algs=["none", "zlib@openssh.com", "zlib"],
            login_timeout=0,  # the session keeps the time
            gss_host=None,
            x509_trusted_certs=None,
            **_credentials(server),
            **_algorithms(server),
        )
    except asyncssh.HostKeyNotVerifiable as error:
        raise _untrusted(server, client.untrusted_key, error.reason) from None
    except asyncssh.KeyExchangeFailed as error:
        raise _no_common_algorithm(server, error.reason) from None
    except asyncssh.PermissionDenied:
        may_be_old = (server.private_key or server.key_file) and not server.legacy_algorithms
        raise PermanentError(
            f"{server.address} refused the login of user {server.username!r}. Correct the login and the password, "
            f"or the `private_key` or `key_file` extra, of {server.connection}."
            + (' An old server may take an RSA key only with "legacy_algorithms": true.' if may_be_old else "")
        ) from None
    except ValueError as error:
        raise PermanentError(f"The SSH settings of {server.connection} cannot be used: {error}.") from None


def _credentials(server: SshServer) -> dict[str, Any]:
    # Offering other keys before the given credentials can use up the server's allowance of tries.
    if not (server.private_key or server.key_file):
        return {"client_keys": () if server.look_for_keys and not server.password else None}
    passphrase = server.passphrase or server.password
    try:
        if server.private_key:
            keys = asyncssh.load_keypairs([asyncssh.import_private_key(server.private_key, passphrase)])
        else:
            keys = asyncssh.load_keypairs([Path(server.key_file or "").expanduser()], passphrase)
    except (OSError, ValueError) as error:
        extra = "private_key" if server.private_key else "key_file"
        raise PermanentError(
            f"The `{extra}` extra of {server.connection} gives no usable key ({error}). It needs a private key in "
            "OpenSSH or PEM form and, if that is encrypted, the `private_key_passphrase` extra."
        ) from None
    return {"client_keys": keys, "agent_path": None}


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
