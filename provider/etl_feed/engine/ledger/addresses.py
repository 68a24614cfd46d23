"""Where a feed's connections led when they were last looked up."""

from collections.abc import Collection, Mapping

from etl_feed.engine.database import Database


def recent_addresses(ledger: Database, feed: str, conn_ids: Collection[str]) -> dict[str, str]:
    return dict(
        ledger.rows(
            """SELECT conn_id, address FROM etl_feed.address
               WHERE feed = %s AND conn_id = ANY(%s) AND seen_at > now() - interval '1 hour'""",
            [feed, list(conn_ids)],
        )
    )


def store_addresses(ledger: Database, feed: str, addresses: Mapping[str, str]) -> None:
    # In one order, so that two runs cannot deadlock.
    ledger.execute(
        """INSERT INTO etl_feed.address (feed, conn_id, address)
           SELECT %s, * FROM unnest(%s::text[], %s::text[]) ORDER BY 2
           ON CONFLICT (feed, conn_id) DO UPDATE SET address = excluded.address, seen_at = excluded.seen_at""",
        [feed, list(addresses), list(addresses.values())],
    )
