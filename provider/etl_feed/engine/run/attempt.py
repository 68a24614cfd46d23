"""A run as its destinations see it."""

from dataclasses import dataclass

from etl_feed.engine.ledger import deliveries
from etl_feed.engine.model.delivery import Delivery, Stage
from etl_feed.engine.model.records import StoredFile
from etl_feed.engine.run.work import Work


@dataclass(frozen=True)
class RunAttempt:
    """Is a `destinations.base.Attempt`."""

    work: Work

    def check_claim(self) -> None:
        self.work.session.update()

    def advance(self, delivery: Delivery, stage: Stage) -> None:
        with self.work.session.fenced() as ledger:
            deliveries.advance(ledger, delivery, stage)

    def withdraw(self, delivery: Delivery) -> None:
        with self.work.session.fenced() as ledger:
            deliveries.withdraw(ledger, delivery)

    def has_own_name(self, delivery: Delivery) -> bool:
        return deliveries.has_own_name(self.work.session.ledger, delivery)

    def temporaries(self) -> list[tuple[str, bool]]:
        return deliveries.temporaries(self.work.session.ledger, self._stream_id)

    def remember_temporary(self, name: str) -> None:
        with self.work.session.fenced() as ledger:
            deliveries.remember_temporary(ledger, self._stream_id, name)

    def forget_temporary(self, name: str) -> None:
        deliveries.forget_temporary(self.work.session.ledger, self._stream_id, name)

    def note(self, text: str, *, for_tenant: bool = False) -> None:
        if for_tenant:
            self.work.note(text)
        else:
            self.work.notes.append(text)

    def progress(self, file: StoredFile, sent: int) -> None:
        if self.work.progress:
            self.work.progress(f"upload {file.name}", sent, file.size, "bytes")

    @property
    def _stream_id(self) -> int:
        return self.work.session.run.stream_id
