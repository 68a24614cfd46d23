"""Getting one delivery's files and manifest onto the tenant's server, under their final names only when whole.

The ledger cannot fence a rename. So an upload goes to a name of this attempt, which is recorded first; the claim is
checked after it; and a successor removes recorded names before it does anything else, which makes a late rename fail.
"""

import hashlib
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from etl_feed.engine.destinations.base import Attempt, BytesGone, note_file_sent
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.model.connections import Presence, RemoteFolder
from etl_feed.engine.model.delivery import Delivery, Stage
from etl_feed.engine.model.errors import EtlFeedError, NameTaken, PermanentError
from etl_feed.engine.model.records import StoredFile
from etl_feed.engine.parcel.files import is_intact, locate


def temporary_name() -> str:
    return f".etl-feed-{secrets.token_hex(8)}.part"


@dataclass
class Publisher:
    feed: TenantFeed
    folder: RemoteFolder
    delivery: Delivery
    attempt: Attempt

    def publish(self) -> None:
        delivery, feed = self.delivery, self.feed
        began_at = delivery.stage
        if began_at in ("queued", "announced"):
            if feed.manifest and began_at == "queued" and not self._name_is_ours_alone():
                self._require_free(delivery.manifest_name)
            self._publish_files(in_doubt=began_at == "announced")
            self._advance("file_sent")
        if feed.manifest and delivery.stage == "file_sent":
            content = delivery.manifest.encode()
            digest = hashlib.sha256(content).hexdigest()
            if not self._is_there(delivery.manifest_name, len(content), in_doubt=began_at == "file_sent"):
                self._put(content, delivery.manifest_name, digest, self.attempt.check_claim)
        self._advance("manifest_sent")

    def _publish_files(self, *, in_doubt: bool) -> None:
        delivery, files = self.delivery, self.delivery.files
        is_first_try = delivery.state == "new"
        if not in_doubt:  # a retry takes whatever has one of these names for its own
            for file in files[1:]:
                self._is_there(file.name, file.size, in_doubt=False)
        for number, file in enumerate(files, 1):
            if number <= delivery.files_sent and self.folder.presence(file.name)[0] != Presence.ABSENT:
                continue
            self._publish_file(file, in_doubt=in_doubt, is_first_try=is_first_try)
            note_file_sent(delivery, self.attempt, number)

    def _publish_file(self, file: StoredFile, *, in_doubt: bool, is_first_try: bool) -> None:
        delivery = self.delivery
        is_first_sign = delivery.stage == "queued"  # so far, the tenant can have seen nothing of this sending
        if self._is_there(file.name, file.size, in_doubt=in_doubt):
            return
        # A temporary name can be checked as it is sent; a final name, and a file in doubt, cannot.
        if (not is_first_try or self._direct) and not is_intact(file):
            raise BytesGone(file)
        try:
            self._put(file, file.name, file.sha256, lambda: self._advance("announced"))
        except PermanentError as refusal:
            # The server has answered, so we know that the name was not given.
            if is_first_sign and delivery.stage == "announced" and (isinstance(refusal, NameTaken) or not self._direct):
                self.attempt.withdraw(delivery)
            raise

    def _is_there(self, name: str, size: int, *, in_doubt: bool) -> bool:
        """Whether an earlier sending left this very file. Any other file of that name is an error."""
        presence, found_size = self.folder.presence(name)
        if presence == Presence.ABSENT:
            return False
        # The name was free when the sending began, or no other delivery has it.
        ours = (in_doubt and presence == Presence.PRESENT) or self._name_is_ours_alone()
        if ours and in_doubt and self._direct:  # it may be half written
            self.attempt.check_claim()
            if self.folder.remove(name) != Presence.UNKNOWN:
                return False
        if presence == Presence.PRESENT and not (ours and found_size in (None, size)):
            raise self._taken(name)
        return presence == Presence.PRESENT

    def _put(self, what: StoredFile | bytes, name: str, sha256: str, last_check: Callable[[], None]) -> None:
        """`last_check` runs, under the claim, just before the final name can appear."""
        attempt = self.attempt
        content = what if isinstance(what, bytes) else locate(what)

        def progress(sent: int) -> None:
            if isinstance(what, StoredFile):
                attempt.progress(what, sent)

        if self._direct:
            last_check()
            # After a take-over, the name may hold the successor's finished file.
            self.folder.upload(content, name, sha256, progress, before_removing=attempt.check_claim)
            return
        sent_before, renamed = self._name_is_ours_alone(), False
        temporary = temporary_name()
        attempt.remember_temporary(temporary)
        try:
            self.folder.upload(content, temporary, sha256, progress, spread=True)
            last_check()
            renamed = self._rename(temporary, name, sent_before=sent_before)
        finally:
            with suppress(EtlFeedError):  # it stays recorded, for the next run to remove
                if renamed or self.folder.remove(temporary) != Presence.UNKNOWN:
                    attempt.forget_temporary(temporary)

    def _rename(self, temporary: str, name: str, *, sent_before: bool) -> bool:
        try:
            self.folder.rename(temporary, name)
        except NameTaken:
            if not sent_before or self.folder.presence(name)[0] == Presence.ABSENT:
                raise
            self.attempt.note(f"{name} is taken to be our earlier upload; the server would not show it.")
            return False
        return True

    @property
    def _direct(self) -> bool:
        return self.feed.upload == "direct"

    def _name_is_ours_alone(self) -> bool:
        """Whether this delivery may have been sent before, under a name that no other has had."""
        return self.delivery.state != "new" and self._has_own_name

    @cached_property
    def _has_own_name(self) -> bool:
        return self.attempt.has_own_name(self.delivery)

    def _require_free(self, name: str) -> None:
        if self.folder.presence(name)[0] == Presence.PRESENT:
            raise self._taken(name)

    def _taken(self, name: str) -> NameTaken:
        can_do_without = name == self.delivery.manifest_name and not self._direct
        hint = "For a tenant that never collects manifests, set `manifest: false`." if can_do_without else ""
        return NameTaken(name, f"{self.feed.remote_dir} on the tenant's server", other_way_out=hint)

    def _advance(self, stage: Stage) -> None:
        self.attempt.advance(self.delivery, stage)
