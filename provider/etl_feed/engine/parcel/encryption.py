"""OpenPGP encryption and signing, by the gpg program."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import SigningKey
from etl_feed.engine.model.errors import EtlFeedError, PermanentError

BLOCK_SIZE = 1024 * 1024
GPG_OPTIONS = ["--batch", "--no-tty", "--no-options", "--disable-dirmngr", "--trust-model", "always"]
# Waits for its input to end, so it also clears up after a worker that was killed.
JANITOR = 'read -r line; gpgconf --homedir "$1" --kill gpg-agent; rm -rf "$1"'
NEW_PUBLIC_KEY = "Ask the tenant for a current public key, and set it as `pgp_public_key`."
NEW_SIGNING_KEY = "Correct the connection that `pgp_signing_conn_id` names."

# Columns of gpg's --with-colons listing.
KIND, VALIDITY, KEY_ID, EXPIRY, USER_ID, CAPABILITIES = 0, 1, 4, 6, 9, 11
Key = list[list[str]]  # the records of one key, the primary first


def check_keys(public_key: str, signing: SigningKey | None) -> None:
    """Raise `PermanentError` unless `encrypt` would work with these keys."""
    encrypt(Path(os.devnull), lambda block: None, public_key, signing, Cancellation())


def most_added(size: int, public_key: str, signing: SigningKey | None) -> int:
    """The most bytes that `encrypt` adds to a file of this size."""
    of_nothing: list[bytes] = []
    encrypt(Path(os.devnull), of_nothing.append, public_key, signing, Cancellation())
    # The message also holds the file's name, and a few bytes for every 8 kB.
    return sum(map(len, of_nothing)) + 500 + size // 500


def encrypt(
    source: Path,
    write: Callable[[bytes], object],
    public_key: str,
    signing: SigningKey | None,
    cancellation: Cancellation,
) -> None:
    """Stream `source` to `write` as a binary OpenPGP message. `public_key` is an armoured block or an absolute path."""
    with _private_home() as home, closing(_Gpg(home)) as gpg:
        arguments = gpg.add_recipients(_read_public_key(public_key))
        arguments += gpg.add_signer(signing) if signing else ["--no-autostart"]
        # gpg's compression is many times slower than the `zip` setting's.
        gpg.stream([*arguments, "--compress-algo", "none", "--output", "-", "--encrypt"], source, write, cancellation)


def is_only_for(message: Path, public_key: str) -> bool:
    """Whether every key that can decrypt the message is part of `public_key`, expired or not."""
    with _private_home() as home, closing(_Gpg(home)) as gpg, message.open("rb") as content:
        parts = [record for key in gpg.import_public(_read_public_key(public_key)) for record in key]
        recipients = gpg.recipients(content.read(BLOCK_SIZE))
        return bool(recipients) and recipients <= {record[KEY_ID] for record in parts}


class _Gpg:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._pipes: list[int] = []
        self._command = ["gpg", "--homedir", str(home), *GPG_OPTIONS]
        self._environment = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}

    def import_public(self, public_key: bytes) -> list[Key]:
        if b"PRIVATE KEY BLOCK" in public_key:
            raise PermanentError(f"`pgp_public_key` holds a private key, which must stay secret. {NEW_PUBLIC_KEY}")
        self._run("--no-autostart", "--import", stdin=public_key)
        keys = self._list("--no-autostart", "--list-keys")
        if not keys:
            raise PermanentError(f"`pgp_public_key` holds no key that gpg can read. {NEW_PUBLIC_KEY}")
        return keys

    def recipients(self, message_start: bytes) -> set[str]:
        status = self._run("--no-autostart", "--status-fd", "1", "--list-only", "--decrypt", stdin=message_start)
        return {line.split()[2] for line in status.stdout.decode().splitlines() if line.startswith("[GNUPG:] ENC_TO ")}

    def add_recipients(self, public_key: bytes) -> list[str]:
        keys = self.import_public(public_key)
        for key in keys:
            if fault := _fault(key, "encrypt"):
                raise PermanentError(f"The PGP key {_fingerprint(key)} {fault}. {NEW_PUBLIC_KEY}")
        return [word for key in keys for word in ("--recipient", _fingerprint(key))]

    def add_signer(self, signing: SigningKey) -> list[str]:
        imported = self._run("--import", stdin=signing.private_key.encode())
        keys = self._list("--list-secret-keys")
        if len(keys) != 1:
            raise PermanentError(
                f"The `private_key` extra must hold one armoured PGP private key, but gpg found {len(keys)} "
                f"({_complaint(imported.stderr)}). {NEW_SIGNING_KEY}"
            )
        if fault := _fault(keys[0], "sign"):
            raise PermanentError(f"The signing key {_fingerprint(keys[0])} {fault}. {NEW_SIGNING_KEY}")
        # Through a pipe, so that the passphrase is neither in the process list nor on disk beside its key.
        reader, writer = os.pipe()
        self._pipes.append(reader)
        with os.fdopen(writer, "w", encoding="utf-8") as pipe:
            pipe.write(f"{signing.passphrase or ''}\n")
        unlock = ["--pinentry-mode", "loopback", "--passphrase-fd", str(reader)]
        return [*unlock, "--local-user", _fingerprint(keys[0]), "--sign"]

    def close(self) -> None:
        for pipe in self._pipes:
            os.close(pipe)

    def stream(
        self, arguments: list[str], source: Path, write: Callable[[bytes], object], cancellation: Cancellation
    ) -> None:
        try:
            plain = source.open("rb")
        except OSError as error:
            raise EtlFeedError(f"Cannot read {source}: {error.strerror}. If it is lost, start a new run.") from None
        log = self._home / "log"
        command = [*self._command, "--log-file", str(log), "--set-filename", source.name, *arguments]
        with (
            plain,
            subprocess.Popen(
                command, stdin=plain, stdout=subprocess.PIPE, env=self._environment, pass_fds=self._pipes
            ) as gpg,
        ):
            assert gpg.stdout
            try:
                with cancellation.interrupting(gpg.kill):
                    while block := gpg.stdout.read(BLOCK_SIZE):
                        cancellation.check()
                        write(block)
                    gpg.wait()
            finally:
                gpg.kill()
        cancellation.check()
        if gpg.returncode:
            raise _failure(gpg.returncode, log.read_bytes())

    def _list(self, *arguments: str) -> list[Key]:
        keys: list[Key] = []
        for line in self._run("--with-colons", *arguments).stdout.splitlines():
            record = line.decode(errors="replace").split(":")
            if record[KIND] in ("pub", "sec"):
                keys.append([])
            if keys:
                keys[-1].append(record)
        return keys

    def _run(self, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        return subprocess.run([*self._command, *arguments], input=stdin, capture_output=True, env=self._environment)


@contextmanager
def _private_home() -> Iterator[Path]:
    if not shutil.which("gpg"):
        raise PermanentError("`pgp_public_key` needs the gpg program. Install GnuPG 2.2 or later on every worker.")
    home = tempfile.mkdtemp(prefix="etl-gpg-")
    janitor = subprocess.Popen(
        ["/bin/sh", "-c", JANITOR, "sh", home],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": f"{os.environ.get('PATH', '')}:{os.defpath}".lstrip(":")},
        start_new_session=True,
    )
    try:
        yield Path(home)
    finally:
        janitor.communicate(b"\n")


def _read_public_key(public_key: str) -> bytes:
    if not public_key.startswith("/"):
        return public_key.encode()
    try:
        return Path(public_key).read_bytes()
    except OSError as error:
        raise PermanentError(f"Cannot read `pgp_public_key` from {public_key}: {error.strerror}.") from None


def _fingerprint(key: Key) -> str:
    return next(record[USER_ID] for record in key if record[KIND] == "fpr")


def _fault(key: Key, use: str) -> str | None:
    """Why the key cannot "encrypt" or "sign". gpg writes a part's uses in lower case, the whole key's in capitals."""
    if use[0].upper() in key[0][CAPABILITIES]:
        return None
    subkeys = [record for record in key if record[KIND] in ("sub", "ssb") and use[0] in record[CAPABILITIES]]
    for part in key[0], *reversed(subkeys):
        if part[VALIDITY] == "r":
            return "is revoked"
        if part[VALIDITY] == "e":
            return f"expired on {datetime.fromtimestamp(int(part[EXPIRY]), UTC):%Y-%m-%d}"
    return f"is not able to {use}"


def _failure(status: int, log: bytes) -> EtlFeedError:
    if b"Bad passphrase" in log or b"No passphrase given" in log:
        return PermanentError(f"The signing connection's password does not unlock its key. {NEW_SIGNING_KEY}")
    kind = PermanentError if b"Unusable" in log or b"secret key" in log else EtlFeedError
    return kind(f"gpg failed with status {status}: {_complaint(log)}.")


def _complaint(log: bytes) -> str:
    return "; ".join(log.decode(errors="replace").splitlines()[-3:])
