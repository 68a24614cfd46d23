"""`prune`, which a run with `keep_for` also does by itself."""

from datetime import timedelta

from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.ledger.schema import has_tables
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.engine.run.retention import Pruned, remove_old
from etl_feed.engine.run.work import Access


def prune(access: Access, older_than: timedelta, *, dry_run: bool = False) -> Pruned:
    # Without its mount, the ledger would forget files that then stay for ever.
    access.folders.nearest_existing()
    with open_ledger(access.connections, access.feed.ledger_conn_id, migrated=not dry_run) as ledger:
        if not has_tables(ledger):  # a dry run does not even make the schema
            return Pruned()
        try:
            return remove_old(ledger, access.feed, older_than, dry_run=dry_run)
        except OSError as error:
            raise EtlFeedError(
                f"Cannot remove {error.filename}: {error.strerror}. Check its folder's rights."
            ) from None
