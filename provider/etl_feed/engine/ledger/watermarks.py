"""Watermarks: where the next incremental run starts."""

from dataclasses import dataclass
from datetime import UTC, datetime

from etl_feed.engine.database import Database
from etl_feed.engine.model.records import SourceState

BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)  # a watermark here stands before all rows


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


def set_watermark(ledger: Database, stream_id: int, watermark: Watermark | None) -> None:
    ledger.execute("UPDATE etl_feed.watermark SET active = false WHERE stream_id = %s AND active", [stream_id])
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
        "DELETE FROM etl_feed.watermark WHERE stream_id = %s AND NOT active AND created_at < %s", [stream_id, before]
    )
