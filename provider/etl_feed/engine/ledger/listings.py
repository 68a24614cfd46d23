"""The newest list of a feed's tenants."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from etl_feed.engine.database import Database

Rows = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Listing:
    tenants: Rows
    problem: str | None
    read_at: datetime


def store_listing(ledger: Database, feed: str, read_at: datetime, rows: Rows, tenants: Rows) -> None:
    """Unless a later reading got there first."""
    ledger.execute(
        """INSERT INTO etl_feed.listing AS old (feed, read_at, rows, tenants) VALUES (%s, %s, %s, %s)
           ON CONFLICT (feed) DO UPDATE
           SET read_at = excluded.read_at, rows = excluded.rows, tenants = excluded.tenants, problem = NULL
           WHERE old.read_at <= excluded.read_at""",
        [feed, read_at, json.dumps(rows), json.dumps(tenants)],
    )


def store_failure(ledger: Database, feed: str, read_at: datetime, problem: str) -> None:
    ledger.execute(
        """INSERT INTO etl_feed.listing AS old (feed, read_at, problem) VALUES (%s, %s, %s)
           ON CONFLICT (feed) DO UPDATE SET problem = excluded.problem WHERE old.read_at <= excluded.read_at""",
        [feed, read_at, problem],
    )


def stored_rows(ledger: Database, feed: str) -> Rows:
    return ledger.value("SELECT rows FROM etl_feed.listing WHERE feed = %s", [feed]) or []


def listing_of(ledger: Database, feed: str) -> Listing | None:
    found = ledger.rows("SELECT tenants, problem, read_at FROM etl_feed.listing WHERE feed = %s", [feed])
    return Listing(*found[0]) if found else None


def ever_delivered(ledger: Database, feed: str) -> list[str]:
    rows = ledger.rows("SELECT tenant FROM etl_feed.stream WHERE feed = %s AND last_sequence > 0 ORDER BY 1", [feed])
    return [tenant for (tenant,) in rows]


def ever_served(ledger: Database, feed: str, dag_id: str) -> set[str]:
    rows = ledger.rows(
        """SELECT tenant FROM etl_feed.stream s
           WHERE feed = %s AND EXISTS (SELECT FROM etl_feed.run WHERE stream_id = s.id AND dag_id = %s)""",
        [feed, dag_id],
    )
    return {tenant for (tenant,) in rows}
