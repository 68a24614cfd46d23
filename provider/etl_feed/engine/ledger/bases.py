"""Which delivery a tenant's next file follows. `model.turn` has the rule by which scripts use that."""

from datetime import datetime

from etl_feed.engine.database import Database
from etl_feed.engine.model.turn import Base, Turn


def next_time(ledger: Database, stream_id: int) -> datetime:
    """Later than any before it, even if the clock has gone back."""
    time: datetime = ledger.value(
        """UPDATE etl_feed.stream SET script_time = greatest(clock_timestamp(), script_time + interval '1 microsecond')
           WHERE id = %s RETURNING script_time""",
        [stream_id],
    )
    return time


def last_needed(ledger: Database, stream_id: int) -> int:
    """The sequence that a tenant must have loaded before the next; 0 for none."""
    return int(ledger.value("SELECT coalesce(max(sequence), 0) FROM etl_feed.base WHERE stream_id = %s", [stream_id]))


def time_needed(ledger: Database, stream_id: int) -> datetime | None:
    """The time of that sequence. A file of release 0.1.0, or of an external job, has none."""
    query = "SELECT time FROM etl_feed.base WHERE stream_id = %s ORDER BY sequence DESC LIMIT 1"
    time: datetime | None = ledger.value(query, [stream_id])
    return time


def base_for(ledger: Database, stream_id: int, dialect: str) -> Base | None:
    """None if that file has left no position to ask for: it did not keep one, or went to another kind of database."""
    last = ledger.records(
        "SELECT * FROM etl_feed.base WHERE stream_id = %s ORDER BY sequence DESC LIMIT 1", [stream_id]
    )
    return Base.model_validate(last[0]) if last and last[0]["dialect"] == dialect else None


def note_delivered(ledger: Database, stream_id: int, sequence: int, turn: Turn | None) -> None:
    dialect, first = (turn.dialect, turn.first) if turn and turn.is_tracked else (None, None)
    ledger.execute(
        "INSERT INTO etl_feed.base (stream_id, sequence, dialect, time, first) VALUES (%s, %s, %s, %s, %s)",
        [stream_id, sequence, dialect, turn.time if turn else None, first],
    )


def go_back(ledger: Database, stream_id: int, sequence: int) -> None:
    """The next file also loads where this sequence was the last."""
    was_later = last_needed(ledger, stream_id) > sequence
    ledger.execute("DELETE FROM etl_feed.base WHERE stream_id = %s AND sequence > %s", [stream_id, sequence])
    if was_later and sequence > 0 and not last_needed(ledger, stream_id):  # it is one of release 0.1.0
        note_delivered(ledger, stream_id, sequence, None)
