"""The settings of an SSH login."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import RemoteFolder, RemoteShell


@dataclass(frozen=True, kw_only=True)
class SshServer:
    """A `Server`. The optional fields are named after the connection extras in docs/connections.md."""

    host: str
    port: int = 22
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    private_key: str | None = field(default=None, repr=False)
    key_file: str | None = None
    passphrase: str | None = field(default=None, repr=False)
    look_for_keys: bool = True
    host_key: str | None = None
    known_hosts: str | None = None
    no_host_key_check: bool = False
    legacy_algorithms: bool = False
    ciphers: Sequence[str] = ()
    disabled_algorithms: Mapping[str, Sequence[str]] = field(default_factory=dict)
    conn_timeout: float | None = None
    conn_id: str | None = None  # only for messages

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def login(self) -> str:
        return f"{self.username or ''}@{self.host.lower().rstrip('.')}:{self.port}"

    @property
    def connection(self) -> str:
        """Where a person changes these settings."""
        return f"connection {self.conn_id!r}" if self.conn_id else "the connection"

    @contextmanager
    def folder(self, path: str, timeout: timedelta, cancellation: Cancellation) -> Iterator[RemoteFolder]:
        from etl_feed.engine.destinations.sftp.folder import SftpFolder
        from etl_feed.engine.destinations.sftp.session import Session

        with Session(self, timeout, cancellation) as session:
            yield SftpFolder(session, path)

    @contextmanager
    def shell(self, timeout: timedelta, cancellation: Cancellation) -> Iterator[RemoteShell]:
        from etl_feed.engine.destinations.sftp.session import Session
        from etl_feed.engine.destinations.sftp.shell import SshShell

        with Session(self, timeout, cancellation) as session:
            yield SshShell(session)
