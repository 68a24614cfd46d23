"""What a tenant has been given and what it lacks, for the monitoring page. It only reads."""

from dataclasses import dataclass, field
from datetime import datetime

from etl_feed.engine.database import Database
from etl_feed.engine.ledger.details import Row
from etl_feed.engine.ledger.runs import find_stream
from etl_feed.engine.ledger.schema import has_tables
from etl_feed.engine.model.delivery import Delivery
from etl_feed.engine.model.manifest import SchemaChange

_HELD = "SELECT target, (head ->> 'held')::bigint FROM etl_feed.record WHERE stream_id = %s ORDER BY target"
_DELIVERIES = "SELECT * FROM etl_feed.delivery WHERE stream_id = %s ORDER BY sequence DESC LIMIT 10"
_REJECT_CAUSES = """
    SELECT target, column_name, error_code, refused, count(*) AS rows FROM etl_feed.reject
    WHERE stream_id = %s AND open GROUP BY 1, 2, 3, 4 ORDER BY rows DESC, 1, 2, 3
"""
_SCHEMA_CHANGES = """
    SELECT sequence, change FROM etl_feed.delivery, json_array_elements(manifest::json -> 'schema_changes') change
    WHERE stream_id = %s ORDER BY sequence DESC LIMIT 50
"""
_OPEN_REJECTS = """
    SELECT target, array_to_string(key::text[], ', ', 'NULL') AS key, column_name, message, refused, open, run_id
    FROM (SELECT j.* FROM etl_feed.reject j JOIN etl_feed.stream s ON s.id = stream_id
          WHERE (feed, tenant) = (%s, %s) AND open ORDER BY refused DESC, target, key, column_name OFFSET %s LIMIT %s) j
"""


@dataclass(frozen=True, kw_only=True)
class Holdings:
    tables: dict[str, int] = field(default_factory=dict)  # the rows held, by target
    deliveries: list[Delivery] = field(default_factory=list)  # the newest first
    sent_at: dict[int, datetime] = field(default_factory=dict)  # by sequence
    reject_causes: list[Row] = field(default_factory=list)
    schema_changes: list[tuple[int, SchemaChange]] = field(default_factory=list)  # each with its sequence

    @property
    def last(self) -> Delivery | None:
        return next((delivery for delivery in self.deliveries if delivery.state == "delivered"), None)


def holdings_of(ledger: Database, feed: str, tenant: str) -> Holdings:
    if not has_tables(ledger):
        return Holdings()
    stream = [find_stream(ledger, feed, tenant)]
    deliveries = ledger.records(_DELIVERIES, stream)
    return Holdings(
        tables=dict(ledger.rows(_HELD, stream)),
        deliveries=[Delivery.model_validate(row) for row in deliveries],
        sent_at={row["sequence"]: row["announced_at"] for row in deliveries},
        reject_causes=ledger.records(_REJECT_CAUSES, stream),
        schema_changes=[
            (sequence, SchemaChange(**change)) for sequence, change in ledger.rows(_SCHEMA_CHANGES, stream)
        ],
    )


def open_rejects(ledger: Database, feed: str, tenant: str, skip: int, most: int) -> list[Row]:
    return ledger.records(_OPEN_REJECTS, [feed, tenant, skip, most]) if has_tables(ledger) else []
