"""`local_only`: the files stay where they were made."""

from etl_feed.engine.destinations.base import Attempt, BytesGone, Destination
from etl_feed.engine.model.delivery import Delivery
from etl_feed.engine.model.places import LOCAL
from etl_feed.engine.parcel.files import Folders, NewFile, is_intact


class LocalDestination(Destination):
    def places(self) -> list[str]:
        return [LOCAL]

    def send(self, delivery: Delivery, attempt: Attempt) -> None:
        """The manifest beside the files tells whoever collects them that they passed."""
        for file in delivery.files:
            if not is_intact(file):
                raise BytesGone(file)
        attempt.advance(delivery, "announced" if delivery.stage == "queued" else delivery.stage)
        if self.feed.manifest:
            with NewFile(Folders(self.feed).work_file("manifest")) as manifest:
                manifest.write(delivery.manifest.encode())
                manifest.keep_as(delivery.file.path.with_name(delivery.manifest_name))
