"""Watermarks: where the next incremental run starts."""

from dataclasses import dataclass
from datetime import UTC, datetime

from etl_feed.engine.database import Database
from etl_feed.engine.model.records import SourceState

BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)  # a watermark here stands before all rows

# A table that has been out of the feed since the upgrade from release 0.1.0 has no other witness.
_LAST_UNRECORDED = """
    SELECT max(id) FROM etl_feed.watermark WHERE stream_id = %(stream)s AND NOT state @> '{"recorded": true}'
"""


@dataclass(frozen=True)
class Watermark:
    start_at: datetime
    state: SourceState
    first_unsent: int | None = None  # the first sequence behind it that stayed in export_location

    @property
    def window_start(self) -> datetime | None:
        return self.start_at if self.start_at > BEGINNING else None


def active_watermark(ledger: Database, stream_id: int | None) -> Watermark | None:
    for start_at, state, unsent in ledger.rows(
        """SELECT start_at, state, first_unsent FROM etl_feed.watermark JOIN etl_feed.stream s ON s.id = stream_id
           WHERE stream_id = %s AND active""",
        [stream_id],
    ):
        return Watermark(start_at, SourceState.model_validate(state), unsent)
    return None


def old_watermark(ledger: Database, stream_id: int, target: str) -> Watermark | None:
    """The last of release 0.1.0, if it tells of this table, and that release did not rewind it away."""
    query = f"""SELECT start_at, state FROM etl_feed.watermark
                WHERE id = ({_LAST_UNRECORDED}) AND (active OR state ? 'inherited')"""
    for start_at, stored in ledger.rows(query, {"stream": stream_id}):
        if target in (state := SourceState.model_validate(stored)).tables:
            return Watermark(start_at, state)
    return None


def set_watermark(ledger: Database, stream_id: int, watermark: Watermark | None) -> None:
    ledger.execute(
        """UPDATE etl_feed.watermark
           SET active = false, state = CASE WHEN state ? 'tables' THEN state || '{"inherited": true}' ELSE state END
           WHERE stream_id = %s AND active""",
        [stream_id],
    )
    if watermark:
        ledger.execute(
            "INSERT INTO etl_feed.watermark (stream_id, start_at, state) VALUES (%s, %s, %s)",
            [stream_id, watermark.start_at, watermark.state.model_dump_json(exclude_defaults=True)],
        )


def note_unsent(ledger: Database, stream_id: int, sequence: int) -> None:
    ledger.execute(
        "UPDATE etl_feed.stream SET first_unsent = least(first_unsent, %s) WHERE id = %s", [sequence, stream_id]
    )


def forget_unsent(ledger: Database, stream_id: int, from_sequence: int = 1) -> None:
    ledger.execute(
        "UPDATE etl_feed.stream SET first_unsent = NULL WHERE id = %s AND first_unsent >= %s",
        [stream_id, from_sequence],
    )


def prune_watermarks(ledger: Database, stream_id: int | None, before: datetime) -> None:
    ledger.execute(
        f"""DELETE FROM etl_feed.watermark WHERE stream_id = %(stream)s AND NOT active AND created_at < %(before)s
            AND id IS DISTINCT FROM ({_LAST_UNRECORDED})""",
        {"stream": stream_id, "before": before},
    )
