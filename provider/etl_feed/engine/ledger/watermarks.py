"""Watermarks: where the next incremental run starts."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from etl_feed.engine.database import Database
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.records import SourceState

BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)  # a watermark here stands before all rows
REWIND_REACH = "1 year"  # for so long, all is kept that an exact rewind needs


@dataclass(frozen=True)
class Watermark:
    start_at: datetime
    state: SourceState
    first_unsent: int | None = None  # the first sequence behind it that stayed in export_location

    @property
    def window_start(self) -> datetime | None:
        return self.start_at if self.start_at > BEGINNING else None


def active_watermark(ledger: Database, stream_id: int | None) -> Watermark | None:
    return _first(ledger, "stream_id = %s AND active", stream_id)


def set_watermark(ledger: Database, stream_id: int, watermark: Watermark | None) -> None:
    ledger.execute("UPDATE etl_feed.watermark SET active = false WHERE stream_id = %s AND active", [stream_id])
    if watermark:
        ledger.execute(
            "INSERT INTO etl_feed.watermark (stream_id, start_at, state) VALUES (%s, %s, %s)",
            [stream_id, watermark.start_at, watermark.state.model_dump_json()],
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
    """A rewind needs one from before its date. So the source's first stays for good: it repeats more, never less."""
    ledger.execute(
        """DELETE FROM etl_feed.watermark
           WHERE stream_id = %(stream)s AND NOT active AND created_at < least(%(before)s, now() - %(reach)s::interval)
           AND id NOT IN (
               SELECT min(id) FROM etl_feed.watermark
               WHERE stream_id = %(stream)s AND NOT (state -> 'rewound')::boolean GROUP BY state ->> 'identity'
           )""",
        {"stream": stream_id, "before": before, "reach": REWIND_REACH},
    )


def rewound_watermark(ledger: Database, stream_id: int, to: datetime) -> Watermark:
    """A watermark at `to`, with the transaction ids of the last snapshot before it (or else of the oldest)."""
    active = active_watermark(ledger, stream_id)
    if active and to > active.start_at:
        raise PermanentError(
            f"The watermark is at {active.start_at.isoformat()}. Moving it on to {to.isoformat()} would skip rows: "
            "give an earlier date."
        )
    # The ids of an earlier cluster or timeline mean nothing now.
    identity = active.state.identity if active else None
    base = _first(
        ledger,
        """stream_id = %s AND state ->> 'identity' = %s AND NOT (state -> 'rewound')::boolean
           ORDER BY start_at <= %s DESC, CASE WHEN start_at <= %s THEN -id ELSE id END""",
        *(stream_id, identity, to, to),
    )
    base = base or active
    return Watermark(to, (base.state if base else SourceState()).model_copy(update={"rewound": True}))


def _first(ledger: Database, condition: str, *arguments: Any) -> Watermark | None:
    first_unsent = "SELECT first_unsent FROM etl_feed.stream WHERE id = stream_id"
    for start_at, state, unsent in ledger.rows(
        f"SELECT start_at, state, ({first_unsent}) FROM etl_feed.watermark WHERE {condition} LIMIT 1", arguments
    ):
        return Watermark(start_at, SourceState.model_validate(state), unsent)
    return None
