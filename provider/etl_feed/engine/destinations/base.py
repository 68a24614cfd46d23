"""What every kind of destination does, and what it may ask of the run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar, Protocol

from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import Connections
from etl_feed.engine.model.delivery import Delivery, Stage
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.records import StoredFile

# Waits for, and holds, one of the so many connections that all workers together may have to a server.
Slot = Callable[[str, int], AbstractContextManager[object]]


class DeadEnd(PermanentError):
    """A delivery that can never be finished."""

    reason = "a file of its name, perhaps half of our upload, stays on the server"


class BytesGone(DeadEnd):
    """The local file of a delivery that must be sent again is lost or changed."""

    reason = "its file is gone"

    def __init__(self, file: StoredFile) -> None:
        super().__init__(f"{file.path} is missing, or differs from the ledger's checksum.")


class Attempt(Protocol):
    """The run that sends. Once it was taken over, `check_claim` and all that records progress raise `ClaimLost`."""

    def check_claim(self) -> None: ...

    def advance(self, delivery: Delivery, stage: Stage) -> None: ...

    def withdraw(self, delivery: Delivery) -> None:
        """Take back the announcement of a delivery of which the tenant surely got nothing."""

    def has_own_name(self, delivery: Delivery) -> bool:
        """Whether no other delivery was ever given its name."""

    def temporaries(self) -> list[tuple[str, bool]]:
        """The names that attempts may have left behind, and whether each is too old for its file still to appear."""

    def remember_temporary(self, name: str) -> None: ...

    def forget_temporary(self, name: str) -> None: ...

    def note(self, text: str, *, for_tenant: bool = False) -> None: ...

    def progress(self, file: StoredFile, sent: int) -> None: ...


def note_file_sent(delivery: Delivery, attempt: Attempt, number: int) -> None:
    """So that a retry can go on after it, also where the login may not look."""
    if delivery.files_sent < number <= len(delivery.file.rest) and delivery.stage == "announced":
        delivery.files_sent = number
        attempt.advance(delivery, "announced")


@dataclass
class Destination(ABC):
    """Making one opens nothing. Every failure is an `EtlFeedError`."""

    feed: TenantFeed
    connections: Connections
    cancellation: Cancellation
    slot: Slot

    # Whether it takes a delivery through all its stages, and goes on from the last. At most one of a tenant's may.
    resumes: ClassVar[bool] = False

    @abstractmethod
    def places(self) -> list[str]:
        """Where files end up, spelled so that two ways to one place compare equal."""

    @abstractmethod
    def send(self, delivery: Delivery, attempt: Attempt) -> None:
        """The files in order, and the manifest last. It may be called again after any failure.

        The delivery must be `announced` before the tenant can see any of it. Nothing may be overwritten, and no bytes
        may show that differ from their checksum.
        """

    def check(self) -> list[str]:
        """Fail as `send` would, as far as can be told without writing. Returns warnings."""
        return []

    def rehearse(self) -> list[str]:
        """The same by writing, where the tenant would not notice."""
        return []

    def holds(self, names: Sequence[str]) -> dict[str, int | None]:
        """Those of the files that are still there, and so would not go again, with their sizes where known."""
        return {}

    def clear_up(self, attempt: Attempt) -> None:
        """Before all else: make sure that nothing can still appear which an earlier attempt began."""
        return

    def dataset(self) -> tuple[str, str] | None:
        """Its namespace and name in OpenLineage, if it has them."""
        return None
