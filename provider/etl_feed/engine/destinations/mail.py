"""`email_file`: a delivery as the attachments of one mail."""

import hashlib

from etl_feed.engine.destinations.base import Attempt, BytesGone, Destination
from etl_feed.engine.model.connections import Mailer
from etl_feed.engine.model.delivery import Delivery
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.places import mailbox
from etl_feed.engine.model.records import StoredFile
from etl_feed.engine.parcel.files import locate


class _TooLarge(PermanentError):
    """For max_mail_size."""


class MailDestination(Destination):
    def places(self) -> list[str]:
        return [mailbox(address) for address in sorted(self.feed.email)]

    def check(self) -> list[str]:
        self._mailer().check()
        return []

    def send(self, delivery: Delivery, attempt: Attempt) -> None:
        feed, files = self.feed, delivery.files
        names, size = ", ".join(file.name for file in files), sum(file.size for file in files)
        if size > feed.max_mail_size:
            zipping = "" if feed.zip or feed.format != "sql" else ", set `zip: true`"
            raise _TooLarge(
                f"{names} has {size:,} bytes, and max_mail_size is {feed.max_mail_size:,}. "
                f"Raise max_mail_size{zipping}, or deliver by SFTP or to a bucket."
            )
        attachments = [(file.name, _content(file)) for file in files]
        if feed.manifest:
            attachments.append((delivery.manifest_name, delivery.manifest.encode()))
        attempt.advance(delivery, "announced" if delivery.stage == "queued" else delivery.stage)
        checksums = "".join(f"SHA-256: {file.sha256}\n" for file in files)
        self._mailer().send(
            feed.email,
            f"{feed.feed} for {feed.tenant}: delivery {delivery.sequence}",
            f"{names} is attached. Load deliveries in the order of their numbers.\n{checksums}",
            attachments,
        )

    def _mailer(self) -> Mailer:
        return self.connections.mailer(self.feed.smtp_conn_id or "smtp_default")


class MailCopy(MailDestination):
    """Beside another destination, which is enough for a file that cannot be mailed."""

    def send(self, delivery: Delivery, attempt: Attempt) -> None:
        try:
            super().send(delivery, attempt)
        except (_TooLarge, BytesGone) as problem:
            why = "gone" if isinstance(problem, BytesGone) else "too large"
            way = "to the bucket" if self.feed.destination else "by SFTP"
            attempt.note(f"{delivery.file} went {way} only: it is {why}.", for_tenant=True)


def _content(file: StoredFile) -> bytes:
    path = locate(file)
    if not path.is_file() or hashlib.sha256(content := path.read_bytes()).hexdigest() != file.sha256:
        raise BytesGone(file)
    return content
