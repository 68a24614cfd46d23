"""The columns that each receiver was given."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from etl_feed.engine.database import Database, as_json
from etl_feed.engine.model.records import Shape

# Each newcomer takes on what the others know, so the newest can speak for thousands.
_KNOWN_TO_THE_NEWEST = """
    SELECT DISTINCT first, known FROM jsonb_object_keys(%(first)s) first, LATERAL (
        SELECT (SELECT shape -> 'known' FROM etl_feed.shape WHERE stream_id = s.id AND target = first) AS known
        FROM etl_feed.stream s WHERE feed = (SELECT feed FROM etl_feed.stream WHERE id = %(stream)s)
        AND EXISTS (SELECT FROM etl_feed.shape WHERE stream_id = s.id AND target = first OFFSET 0)
        ORDER BY id DESC LIMIT 50
    ) newest
"""
_KNOWN_UNDER_ANOTHER_TARGET = """
    WITH streams AS (
        SELECT id FROM etl_feed.stream WHERE feed = (SELECT feed FROM etl_feed.stream WHERE id = %(stream)s)
    ), sent AS (
        SELECT DISTINCT key AS target, value -> 'name' AS name FROM etl_feed.contents, jsonb_each(contents -> 'tables')
        WHERE stream_id IN (TABLE streams)
    )
    SELECT DISTINCT first.key, shape -> 'known' FROM jsonb_each(%(first)s) first
    JOIN sent ON sent.name = first.value
    JOIN etl_feed.shape ON shape.target = sent.target AND stream_id IN (TABLE streams)
"""

_shape = lru_cache(maxsize=2000)(Shape.model_validate_json)  # most tenants have the same, so none may be changed


def shapes(ledger: Database, stream_id: int | None) -> dict[str, Shape]:
    rows = ledger.rows("SELECT target, shape::text FROM etl_feed.shape WHERE stream_id = %s", [stream_id])
    return {target: _shape(shape) for target, shape in rows}


def ruled_on(ledger: Database, stream_id: int, tables: Mapping[str, Sequence[str]]) -> dict[str, set[str]]:
    """By target, for the tables that this tenant gets first: the columns that the feed's other tenants know.

    `tables` has each target's name at the source, since a table may have gone under another target. One that never
    went has no entry.
    """
    own = {target for (target,) in ledger.rows("SELECT target FROM etl_feed.shape WHERE stream_id = %s", [stream_id])}
    found: dict[str, set[str]] = {}
    for query in _KNOWN_TO_THE_NEWEST, _KNOWN_UNDER_ANOTHER_TARGET:
        if first := {
            target: list(name) for target, name in tables.items() if target not in own and target not in found
        }:
            for target, known in ledger.rows(query, {"stream": stream_id, "first": as_json(first)}):
                found.setdefault(target, set()).update(known)
    return found


def store_shapes(ledger: Database, stream_id: int, new: Mapping[str, Shape], *, replace: bool) -> None:
    ledger.execute(
        """INSERT INTO etl_feed.shape SELECT %s, key, value FROM jsonb_each(%s)
           ON CONFLICT (stream_id, target) DO UPDATE SET shape = excluded.shape
           WHERE %s AND shape.shape <> excluded.shape""",
        [stream_id, as_json({target: shape.model_dump() for target, shape in new.items()}), replace],
    )


def repeat_alterations(ledger: Database, stream_id: int, targets: Collection[str] = ()) -> None:
    """Of these tables, or of all."""
    ledger.execute(
        """UPDATE etl_feed.shape SET shape = shape || '{"rewound": true}'
           WHERE stream_id = %s AND (%s OR target = ANY(%s))""",
        [stream_id, not targets, list(targets)],
    )
