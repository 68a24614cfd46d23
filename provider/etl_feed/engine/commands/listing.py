"""Reading a feed's tenants from its query, and telling the ledger, from which the monitoring page takes them."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from etl_feed.engine.commands.status import Expected
from etl_feed.engine.database import Database
from etl_feed.engine.feed import Feed
from etl_feed.engine.ledger import listings
from etl_feed.engine.ledger.runs import now
from etl_feed.engine.ledger.schema import has_tables
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import Connections
from etl_feed.engine.model.errors import Cancelled, EtlFeedError
from etl_feed.engine.source.snapshot import open_source
from etl_feed.engine.source.tenants import tenant_rows


def query_tenants(feed: Feed, connections: Connections, stop: Cancellation) -> Feed:
    return feed.with_rows(_rows(feed, connections, stop)) if feed.tenants_from else feed


def list_tenants(ledger: Database, feed: Feed, connections: Connections, stop: Cancellation) -> Feed:
    """The same, and the ledger learns of it. A failure removes nobody."""
    began = now(ledger)
    try:
        rows = _rows(feed, connections, stop) if feed.tenants_from else []
    except Cancelled:
        raise
    except EtlFeedError as error:
        listings.store_failure(ledger, feed.name, began, str(error))
        raise
    whole = feed.with_rows(rows) if feed.tenants_from else feed
    arrivals = _arrivals(listings.listing_of(ledger, feed.name))
    expected = [
        {
            "tenant": tenant,
            **Expected.of(whole, tenant).as_json(),
            "arrived_at": arrivals.get(tenant, began.isoformat()),
        }
        for tenant in whole.selected_tenants()
    ]
    listings.store_listing(ledger, feed.name, began, rows, expected)
    return whole


def with_arrivals(ledger: Database, feed: str, expected: list[Expected]) -> list[Expected]:
    """One that the last list lacks has come since, at the earliest just after it."""
    if not (listing := listings.listing_of(ledger, feed)) or not listing.tenants:
        return expected
    arrivals = {tenant: datetime.fromisoformat(at) for tenant, at in _arrivals(listing).items()}
    return [replace(one, arrived_at=arrivals.get(one.tenant, listing.read_at)) for one in expected]


def _arrivals(listing: listings.Listing | None) -> dict[str, str]:
    known = listing.tenants if listing else ()
    return {one["tenant"]: one["arrived_at"] for one in known if "arrived_at" in one and not one["paused"]}


def last_listed(ledger: Database, feed: Feed) -> Feed:
    return feed.with_rows(listings.stored_rows(ledger, feed.name)) if feed.tenants_from else feed


def leavers(ledger: Database, feed: str, present: Sequence[Expected], feed_file: str) -> list[Expected]:
    """Those that have had a file and are no longer listed."""
    known = {one.tenant for one in present}
    left = Expected(feed=feed, tenant="", feed_file=feed_file, left=True)
    return [replace(left, tenant=tenant) for tenant in listings.ever_delivered(ledger, feed) if tenant not in known]


def expected_in_ledger(ledger: Database, stand_in: Expected, served_by: str | None = None) -> list[Expected]:
    """The feed's tenants as last listed, and its leavers; or of those, the ones that a DAG has served."""
    listing = listings.listing_of(ledger, stand_in.feed) if has_tables(ledger) else None
    if listing is None:
        return []
    found = [Expected.from_json(stand_in.feed, {**one, "feed_file": stand_in.feed_file}) for one in listing.tenants]
    found += leavers(ledger, stand_in.feed, found, stand_in.feed_file) if found else []
    if served_by:
        served = listings.ever_served(ledger, stand_in.feed, served_by)
        found = [one for one in found if one.tenant in served]
    return [*found, replace(stand_in, problem=listing.problem)] if listing.problem else found


def _rows(feed: Feed, connections: Connections, stop: Cancellation) -> list[dict[str, Any]]:
    conn_id = (feed.tenants_from and feed.tenants_from.conn_id) or feed.source_conn_id or ""
    label = f"the tenants' database (connection {conn_id})"
    with open_source(label, connections.postgres(conn_id), feed.lock_timeout, stop, feed.row_security) as database:
        database.limit_waiting(feed.query_timeout)
        return tenant_rows(database, feed)
