"""The connections that the engine is handed. `etl_feed.hooks` supplies them from Airflow."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum
from pathlib import Path
from typing import Any, Protocol

from etl_feed.engine.model.buckets import ObjectStore
from etl_feed.engine.model.cancellation import Cancellation


class Presence(Enum):
    PRESENT = "present"
    ABSENT = "absent"
    UNKNOWN = "unknown"  # the server would not say


class RemoteFolder(Protocol):
    """An open session on a tenant's folder. Names are bare. Every failure is an `EtlFeedError`."""

    notes: list[str]  # what this server did not let us check, for the audit

    def check(self) -> None:
        """Fail if the folder is missing or, as far as can be told without writing, takes no files."""

    def presence(self, name: str) -> tuple[Presence, int | None]:
        """Whether the file is there, and its size if the server tells."""

    def upload(
        self,
        content: Path | bytes,
        name: str,
        sha256: str,
        progress: Callable[[int], None],
        *,
        spread: bool = False,
        before_removing: Callable[[], None] = lambda: None,
    ) -> None:
        """Create `name`, never over an existing file (`NameTaken`), and check its size.

        The bytes are hashed as they are sent; a mismatch is a `PermanentError`. After a failure the file is removed,
        as far as the server allows, unless `before_removing` raises. `progress` gets the bytes sent so far. `spread`
        allows writing through several handles, which is faster on a long line: only for a temporary name, which the
        tenant does not collect.
        """

    def rename(self, old: str, new: str) -> None:
        """Never replaces a file: raises `NameTaken` if `new` exists, or if the server's answer may mean that."""

    def remove(self, name: str) -> Presence:
        """PRESENT if we removed it, ABSENT if it was not there, UNKNOWN if the server refused."""


class RemoteShell(Protocol):
    def run(self, script: str, write: Callable[[bytes], object]) -> None:
        """Run a POSIX shell script, and pass its output to `write`. Unless it exits with 0, raise `EtlFeedError`."""


class Server(Protocol):
    """An SSH server and the login for it."""

    @property
    def address(self) -> str:
        """host:port"""

    @property
    def login(self) -> str:
        """user@host:port, the same however the host is capitalised."""

    def folder(self, path: str, timeout: timedelta, cancellation: Cancellation) -> AbstractContextManager[RemoteFolder]:
        """Log in. `timeout` is how long the server may stay silent, at any point."""

    def shell(self, timeout: timedelta, cancellation: Cancellation) -> AbstractContextManager[RemoteShell]:
        """Log in to run commands."""


class Mailer(Protocol):
    def check(self) -> None:
        """Log in without sending."""

    def send(self, to: Sequence[str], subject: str, text: str, attachments: Sequence[tuple[str, bytes]] = ()) -> None:
        """Send plain text. Every failure is an `EtlFeedError`."""


@dataclass(frozen=True)
class SigningKey:
    private_key: str = field(repr=False)
    passphrase: str | None = field(default=None, repr=False)


class Connections(Protocol):
    """Looks connections up by id, without opening them. An unusable one is a `PermanentError`."""

    def postgres(self, conn_id: str) -> dict[str, Any]:
        """libpq keywords."""

    def server(self, conn_id: str) -> Server: ...

    def store(self, conn_id: str, scheme: str) -> ObjectStore: ...

    def mailer(self, conn_id: str) -> Mailer: ...

    def signing_key(self, conn_id: str) -> SigningKey: ...
