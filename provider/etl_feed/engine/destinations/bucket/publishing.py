"""Getting one delivery's files and manifest into a bucket.

An object shows only when its upload is finished, and the store does that only if the name is free. The claim is
checked just before. Each object carries its SHA-256, by which a later attempt knows it.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from etl_feed.engine.destinations.base import Attempt, note_file_sent
from etl_feed.engine.destinations.bucket.prefix import Prefix
from etl_feed.engine.destinations.bucket.requests import Refusal
from etl_feed.engine.destinations.bucket.uploading import add_blocks, blocks_of
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.model.buckets import StoredObject, Trouble
from etl_feed.engine.model.delivery import Delivery
from etl_feed.engine.model.errors import NameTaken


@dataclass
class Publisher:
    feed: TenantFeed
    prefix: Prefix
    delivery: Delivery
    attempt: Attempt

    def __post_init__(self) -> None:
        self._was_sent = self.delivery.state != "new"  # perhaps, and by an earlier attempt

    def publish(self) -> None:
        delivery, attempt = self.delivery, self.attempt
        content = delivery.manifest.encode()
        manifest = StoredObject(len(content), hashlib.sha256(content).hexdigest())
        if delivery.stage in ("queued", "announced"):
            if self.feed.manifest and delivery.stage == "queued":
                self._is_there(delivery.manifest_name, manifest)  # no file goes whose manifest could not follow
            self._publish_files()
            attempt.advance(delivery, "file_sent")
        if self.feed.manifest and delivery.stage == "file_sent":
            self._create(delivery.manifest_name, manifest, [content], attempt.check_claim, lambda sent: None)
        attempt.advance(delivery, "manifest_sent")

    def _publish_files(self) -> None:
        delivery, attempt, files = self.delivery, self.attempt, self.delivery.files
        announce = partial(attempt.advance, delivery, "announced")
        for file in files[1:] if delivery.stage == "queued" else ():  # no part goes unless all could follow
            self._is_there(file.name, StoredObject(file.size, file.sha256))
        for number, file in enumerate(files, 1):
            if number <= delivery.files_sent and not self.prefix.lacks(file.name):
                continue
            ours = StoredObject(file.size, file.sha256)
            self._create(file.name, ours, blocks_of(file), announce, partial(attempt.progress, file))
            note_file_sent(delivery, attempt, number)

    def _create(
        self,
        name: str,
        ours: StoredObject,
        blocks: Iterable[bytes],
        last_check: Callable[[], None],
        progress: Callable[[int], None],
    ) -> None:
        if self._is_there(name, ours):
            return
        requests, delivery = self.prefix.requests, self.delivery
        is_first_sign = delivery.stage == "queued"  # so far, the tenant can have seen nothing of this sending
        try:
            with self.prefix.upload(name, ours.size, ours.sha256 or "", self.attempt) as upload:
                receipts = add_blocks(requests, upload, blocks, progress)
                last_check()
                requests.call(lambda: upload.finish(receipts))
        except Refusal as refusal:
            exists = refusal.trouble == Trouble.EXISTS
            if exists and (self._was_sent or not refusal.is_first_try) and self._is_ours(name, ours):
                return
            if is_first_sign and delivery.stage == "announced" and refusal.is_first_try:
                self.attempt.withdraw(delivery)
            raise (self._taken(name) if exists else refusal) from None

    def _is_there(self, name: str, ours: StoredObject) -> bool:
        """Whether an earlier sending is seen to have left this very file. Any other of that name is an error."""
        found = self.prefix.look(name)
        if found and not (self._was_sent and found == ours):
            raise self._taken(name)
        return found is not None

    def _is_ours(self, name: str, ours: StoredObject) -> bool:
        """Of an object that exists, and that we may have made."""
        if found := self.prefix.look(name):
            return found == ours
        if is_ours := self.attempt.has_own_name(self.delivery):
            self.attempt.note(f"{name} is taken to be our earlier upload; the bucket would not show it.")
        return is_ours

    def _taken(self, name: str) -> NameTaken:
        return NameTaken(name, str(self.prefix.requests.url))
