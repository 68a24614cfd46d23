"""What a DAG run was asked to do once, however often its tasks are retried or cleared."""

from etl_feed.engine.database import Database
from etl_feed.engine.ledger.runs import Purpose, update_run


def note_granted(ledger: Database, run_id: int) -> None:
    """Belongs in the transaction in which the run takes effect."""
    ledger.execute(
        """INSERT INTO etl_feed.granted (stream_id, request, purpose)
           SELECT stream_id, request, purpose FROM etl_feed.run WHERE id = %s AND request IS NOT NULL
           ON CONFLICT DO NOTHING""",
        [run_id],
    )


def note_resend(ledger: Database, run_id: int, sequences: list[int]) -> None:
    update_run(ledger, run_id, resent=sequences)
    note_granted(ledger, run_id)


def is_granted(ledger: Database, stream_id: int | None, request: str | None, purpose: Purpose) -> bool:
    granted = "SELECT true FROM etl_feed.granted WHERE (stream_id, request, purpose) = (%s, %s, %s)"
    return request is not None and bool(ledger.value(granted, [stream_id, request, purpose]))
