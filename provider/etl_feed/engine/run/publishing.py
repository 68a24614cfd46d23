"""Getting one delivery's file and manifest onto the tenant's server, under their final names only when whole.

The ledger cannot fence a rename. So an upload goes to a name of this attempt, which is recorded first; the claim is
checked after it; and a successor removes recorded names before it does anything else, which makes a late rename fail.
"""

import hashlib
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from etl_feed.engine.ledger import deliveries
from etl_feed.engine.ledger.deliveries import Delivery, Stage
from etl_feed.engine.model.connections import Presence, RemoteFolder
from etl_feed.engine.model.errors import EtlFeedError, NameTaken, PermanentError
from etl_feed.engine.model.records import StoredFile
from etl_feed.engine.parcel.files import is_intact, locate
from etl_feed.engine.run.work import Work


class DeadEnd(PermanentError):
    """A delivery that can never be finished."""

    reason = "a file of its name, perhaps half of our upload, stays on the server"


class BytesGone(DeadEnd):
    """The local file of a delivery that must be sent again is lost or changed."""

    reason = "its file is gone"

    def __init__(self, file: StoredFile) -> None:
        super().__init__(f"{file.path} is missing, or differs from the ledger's checksum.")


def temporary_name() -> str:
    return f".etl-feed-{secrets.token_hex(8)}.part"


def remove_temporaries(work: Work, folder: RemoteFolder) -> None:
    session = work.session
    for name, is_old in deliveries.temporaries(session.ledger, session.run.stream_id):
        session.update()  # a run that was taken over must not remove its successor's upload
        removed = folder.remove(name)
        if removed == Presence.UNKNOWN:
            work.notes.append(f"The server would not remove {name}.")
        # An absent name is remembered for a while: a stalled attempt may yet create it, and then die.
        if removed == Presence.PRESENT or is_old:
            deliveries.forget_temporary(session.ledger, session.run.stream_id, name)


@dataclass
class Publisher:
    work: Work
    folder: RemoteFolder
    delivery: Delivery

    def publish(self) -> None:
        in_doubt = self.delivery.state == "in_doubt"
        try:
            self._publish()
        except NameTaken as error:
            if in_doubt:  # waiting for the name would hold up every later run
                raise DeadEnd(str(error)) from None
            raise

    def _publish(self) -> None:
        delivery, feed = self.delivery, self.work.feed
        began_at = delivery.stage
        if began_at in ("queued", "announced"):
            if feed.manifest and began_at == "queued" and not self._name_is_ours_alone():
                self._require_free(delivery.manifest_name)
            self._publish_file(in_doubt=began_at == "announced")
            self._advance("file_sent")
        if feed.manifest and delivery.stage == "file_sent":
            content = delivery.manifest.encode()
            digest = hashlib.sha256(content).hexdigest()
            if not self._is_there(delivery.manifest_name, len(content), in_doubt=began_at == "file_sent"):
                self._put(content, delivery.manifest_name, digest, self.work.session.update)
        self._advance("manifest_sent")

    def _publish_file(self, *, in_doubt: bool) -> None:
        delivery, file = self.delivery, self.delivery.file
        if self._is_there(file.name, file.size, in_doubt=in_doubt):
            return
        # A temporary name can be checked as it is sent; a final name, and a file in doubt, cannot.
        if (delivery.state != "new" or self._direct) and not is_intact(file):
            raise BytesGone(file)
        try:
            self._put(locate(file), file.name, file.sha256, lambda: self._advance("announced"))
        except PermanentError as refusal:
            # The server has answered, so we know that the name was not given.
            if not in_doubt and delivery.stage == "announced" and (isinstance(refusal, NameTaken) or not self._direct):
                with self.work.session.fenced() as ledger:
                    deliveries.withdraw(ledger, delivery)
            raise

    def _is_there(self, name: str, size: int, *, in_doubt: bool) -> bool:
        """Whether an earlier sending left this very file. Any other file of that name is an error."""
        presence, found_size = self.folder.presence(name)
        if presence == Presence.ABSENT:
            return False
        # The name was free when the sending began, or no other delivery has it.
        ours = (in_doubt and presence == Presence.PRESENT) or self._name_is_ours_alone()
        if ours and in_doubt and self._direct:  # it may be half written
            self.work.session.update()
            if self.folder.remove(name) != Presence.UNKNOWN:
                return False
        if presence == Presence.PRESENT and not (ours and found_size in (None, size)):
            raise self._taken(name)
        return presence == Presence.PRESENT

    def _put(self, content: Path | bytes, name: str, sha256: str, last_check: Callable[[], None]) -> None:
        """`last_check` runs, under the claim, just before the final name can appear."""
        if self._direct:
            last_check()
            # After a take-over, the name may hold the successor's finished file.
            self.folder.upload(content, name, sha256, self._progress(content), before_removing=self.work.session.update)
            return
        session, stream_id = self.work.session, self.delivery.stream_id
        sent_before, renamed = self._name_is_ours_alone(), False
        temporary = temporary_name()
        with session.fenced() as ledger:
            deliveries.remember_temporary(ledger, stream_id, temporary)
        try:
            self.folder.upload(content, temporary, sha256, self._progress(content), spread=True)
            last_check()
            renamed = self._rename(temporary, name, sent_before=sent_before)
        finally:
            with suppress(EtlFeedError):  # it stays recorded, for the next run to remove
                if renamed or self.folder.remove(temporary) != Presence.UNKNOWN:
                    deliveries.forget_temporary(session.ledger, stream_id, temporary)

    def _rename(self, temporary: str, name: str, *, sent_before: bool) -> bool:
        try:
            self.folder.rename(temporary, name)
        except NameTaken:
            if not sent_before or self.folder.presence(name)[0] == Presence.ABSENT:
                raise
            self.work.notes.append(f"{name} is taken to be our earlier upload; the server would not show it.")
            return False
        return True

    def _progress(self, content: Path | bytes) -> Callable[[int], None]:
        report, file = self.work.progress, self.delivery.file
        if report is None or isinstance(content, bytes):
            return lambda sent: None
        return lambda sent: report(f"upload {file.name}", sent, file.size, "bytes")

    @property
    def _direct(self) -> bool:
        return self.work.feed.upload == "direct"

    def _name_is_ours_alone(self) -> bool:
        """Whether this delivery may have been sent before, under a name that no other has had."""
        delivery = self.delivery
        same_name = "file ->> 'path' = %s AND sequence <> %s LIMIT 1"
        return delivery.state != "new" and not deliveries.find_deliveries(
            self.work.session.ledger, delivery.stream_id, same_name, str(delivery.file.path), delivery.sequence
        )

    def _require_free(self, name: str) -> None:
        if self.folder.presence(name)[0] == Presence.PRESENT:
            raise self._taken(name)

    def _taken(self, name: str) -> NameTaken:
        can_do_without = name == self.delivery.manifest_name and not self._direct
        hint = "For a tenant that never collects manifests, set `manifest: false`." if can_do_without else ""
        return NameTaken(name, f"{self.work.feed.remote_dir} on the tenant's server", other_way_out=hint)

    def _advance(self, stage: Stage) -> None:
        with self.work.session.fenced() as ledger:
            deliveries.advance(ledger, self.delivery, stage)
