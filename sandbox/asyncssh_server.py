"""An SFTP server with password login and the quirks that OpenSSH cannot imitate."""

import asyncio
import json
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import asyncssh

from sandbox import folders
from sandbox.processes import Server, free_port

OUTDATED = {"kex_algs": ["diffie-hellman-group1-sha1"], "encryption_algs": ["aes128-cbc"], "mac_algs": ["hmac-md5"]}


@dataclass
class Quirks:
    """May be changed while the server runs."""

    collects_on_close: bool = False  # moves a file to `collected` as soon as it is closed
    collects_on_rename: bool = False
    refuses_rename: bool = False
    rename_replaces: bool = False
    refuses_exclusive_open: bool = False
    max_file_size: int | None = None  # a write past this fails, as on a full disk
    drops_writes_after: int | None = None  # a write past this is acknowledged, and lost
    stalls_after: int | None = None  # a write past this is never answered
    # Keyboard-interactive rounds in place of the password. Each lists (prompt, is the answer shown, right answer).
    challenges: list[list[tuple[bytes, bool, str]]] | None = None
    key_step: Literal["first", "last"] | None = None  # a key, any key, is needed as well
    password_has_expired: bool = False
    turns_away_with: str | None = None  # the reason with which it hangs up on every login


class QuirkyServer(Server):
    """Serves `root` as `/`. It has one folder, `inbox`, whose `remote_dir` is `/inbox`.

    :param options: for `asyncssh.listen`, such as `OUTDATED`.
    """

    user = "tenant"
    password = "correct horse"
    remote_dir = "/inbox"

    def __init__(self, quirks: Quirks | None = None, *, host_key_type: str = "ssh-ed25519", **options: Any) -> None:
        self.quirks = quirks or Quirks()
        self.port = free_port()
        folder = folders.scratch("sftp")
        self.root = folder / "root"
        self.inbox = self.root / "inbox"
        self.collected = folder / "collected"
        self.inbox.mkdir(parents=True)
        self.collected.mkdir()
        self.collections: list[str] = []  # names in order, with repeats
        self.answers: list[str] = []  # every password and answer that it was given
        self.stalled = threading.Event()
        key = asyncssh.generate_private_key(host_key_type)
        self.host_key = key.export_public_key().decode().strip()
        self._options = {"server_host_keys": [key], **options}
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listening)], daemon=True)
        self._thread.start()
        if not listening.wait(60):
            raise TimeoutError("The SFTP server did not start.")

    def stop(self) -> None:
        if self._thread:
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()
            self._thread = None

    def airflow_connection(self, *, port: int | None = None, password: str | None = None, **extra: object) -> str:
        """A value for an AIRFLOW_CONN_* variable, with the host key pinned."""
        login = {"login": self.user, "password": password or self.password}
        extra = {"host_key": self.host_key, **extra}
        return json.dumps({"conn_type": "sftp", "host": self.host, "port": port or self.port, **login, "extra": extra})

    def collect(self, path: Path) -> None:
        self.collections.append(path.name)
        path.replace(self.collected / path.name)

    async def _serve(self, listening: threading.Event) -> None:
        self._loop = asyncio.get_running_loop()
        self._stopping = asyncio.Event()
        connections: list[asyncssh.SSHServerConnection] = []
        listener = await asyncssh.listen(
            self.host,
            self.port,
            server_factory=lambda: _Login(connections, self),
            sftp_factory=lambda channel: _Files(channel, self),
            gss_host=None,
            **self._options,
        )
        listening.set()
        await self._stopping.wait()
        listener.close()
        for connection in connections:
            connection.abort()


class _Login(asyncssh.SSHServer):
    def __init__(self, connections: list[asyncssh.SSHServerConnection], server: QuirkyServer) -> None:
        self._connections, self._server, self._quirks = connections, server, server.quirks
        self._steps = {None: ["secret"], "first": ["key", "secret"], "last": ["secret", "key"]}[self._quirks.key_step]
        self._rounds: list[list[tuple[bytes, bool, str]]] = []

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connections.append(conn)
        self._connection = conn
        let_in = conn.send_userauth_success

        async def end_step() -> None:
            self._steps.pop(0)
            if self._steps:
                conn.send_userauth_failure(partial_success=True)
            else:
                await let_in()

        conn.send_userauth_success = end_step  # asyncssh's server knows no login of several steps

    def begin_auth(self, username: str) -> bool:
        if self._quirks.turns_away_with:
            self._connection.disconnect(asyncssh.DISC_TOO_MANY_CONNECTIONS, self._quirks.turns_away_with)
        return True

    def public_key_auth_supported(self) -> bool:
        return self._steps[0] == "key"

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        return True

    def password_auth_supported(self) -> bool:
        return self._steps[0] == "secret" and self._quirks.challenges is None

    def validate_password(self, username: str, password: str) -> bool:
        self._server.answers.append(password)
        if self._quirks.password_has_expired:
            raise asyncssh.PasswordChangeRequired("Your password has expired")
        return (username, password) == (QuirkyServer.user, QuirkyServer.password)

    def kbdint_auth_supported(self) -> bool:
        return self._steps[0] == "secret" and self._quirks.challenges is not None

    def get_kbdint_challenge(self, username: str, lang: str, submethods: str) -> Any:
        self._rounds = list(self._quirks.challenges or [])
        return self._next_challenge()

    def validate_kbdint_response(self, username: str, responses: Any) -> Any:
        self._server.answers += responses
        return list(responses) == [answer for _, _, answer in self._rounds.pop(0)] and self._next_challenge()

    def _next_challenge(self) -> Any:
        return ("", "", "", [(prompt, is_shown) for prompt, is_shown, _ in self._rounds[0]]) if self._rounds else True


class _Files(asyncssh.SFTPServer):
    def __init__(self, channel: asyncssh.SSHServerChannel[bytes], server: QuirkyServer) -> None:
        super().__init__(channel, chroot=os.fsencode(server.root))
        self._server = server
        self._paths: dict[object, Path] = {}

    def open(self, path: bytes, pflags: int, attrs: asyncssh.SFTPAttrs) -> object:
        if self._server.quirks.refuses_exclusive_open and pflags & asyncssh.FXF_EXCL:
            raise asyncssh.SFTPOpUnsupported("Exclusive open is not supported")
        file = super().open(path, pflags, attrs)
        self._paths[file] = self._local(path)
        return file

    async def write(self, file_obj: object, offset: int, data: bytes) -> int:
        def past(limit: int | None) -> bool:
            return limit is not None and offset + len(data) > limit

        quirks = self._server.quirks
        if past(quirks.stalls_after):
            self._server.stalled.set()
            try:
                await asyncio.Event().wait()
            finally:
                super().close(file_obj)
        if past(quirks.max_file_size):
            raise asyncssh.SFTPFailure("No space left on device")
        if not past(quirks.drops_writes_after):
            super().write(file_obj, offset, data)
        return len(data)

    def close(self, file_obj: object) -> None:
        super().close(file_obj)
        path = self._paths.pop(file_obj)
        if self._server.quirks.collects_on_close and path.exists():
            self._server.collect(path)

    def rename(self, oldpath: bytes, newpath: bytes) -> None:
        self._rename(super().posix_rename if self._server.quirks.rename_replaces else super().rename, oldpath, newpath)

    def posix_rename(self, oldpath: bytes, newpath: bytes) -> None:
        self._rename(super().posix_rename, oldpath, newpath)

    def _rename(self, rename: Any, oldpath: bytes, newpath: bytes) -> None:
        if self._server.quirks.refuses_rename:
            raise asyncssh.SFTPPermissionDenied("Renaming is not allowed")
        rename(oldpath, newpath)
        if self._server.quirks.collects_on_rename:
            self._server.collect(self._local(newpath))

    def _local(self, path: bytes) -> Path:
        return Path(os.fsdecode(self.map_path(path)))
