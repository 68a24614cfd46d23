"""Where a delivery goes. A new kind is a `Destination`, a line here, and a case in the tests that all kinds share."""

from etl_feed.engine.destinations.base import Destination
from etl_feed.engine.destinations.bucket.destination import BucketDestination
from etl_feed.engine.destinations.local import LocalDestination
from etl_feed.engine.destinations.mail import MailCopy, MailDestination
from etl_feed.engine.destinations.sftp.destination import SftpDestination
from etl_feed.engine.feed import TenantFeed


def kinds_for(feed: TenantFeed) -> list[type[Destination]]:
    """In the order in which they get a delivery."""
    if feed.local_only:
        return [LocalDestination]
    stores: list[type[Destination]] = [SftpDestination] if feed.sftp_conn_id else []
    stores += [BucketDestination] if feed.destination else []
    if not feed.email_file:
        return stores
    return [*stores, MailCopy if stores else MailDestination]
