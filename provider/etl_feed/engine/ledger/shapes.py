"""The columns that each receiver was given."""

from collections.abc import Collection, Mapping

from etl_feed.engine.database import Database, as_json
from etl_feed.engine.model.records import Shape


def shapes(ledger: Database, stream_id: int | None) -> dict[str, Shape]:
    rows = ledger.rows("SELECT target, shape FROM etl_feed.shape WHERE stream_id = %s", [stream_id])
    return {target: Shape.model_validate(shape) for target, shape in rows}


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
