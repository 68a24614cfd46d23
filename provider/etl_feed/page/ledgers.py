"""Ledger sessions that cannot write, and cannot keep the page waiting."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from etl_feed.engine.database import Database
from etl_feed.engine.ledger.schema import has_tables, pending_migrations
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.hooks import AirflowConnections

CONNECT_SECONDS = 3
READ_SECONDS = 8


@contextmanager
def reading(conn_id: str, team: str | None = None) -> Iterator[Database]:
    """Raises `EtlFeedError` if the ledger is out of reach, too slow, or of another release. It may have no tables."""
    label = f"the ledger (connection {conn_id})"
    keywords = {**AirflowConnections(team).postgres(conn_id), "connect_timeout": CONNECT_SECONDS}
    # Unlike statement_timeout, this also ends the wait for a server that has gone silent.
    cancellation = Cancellation()
    too_slow = EtlFeedError(f"No answer from {label} within {READ_SECONDS} s. Check its load and its locks.")
    deadline = threading.Timer(READ_SECONDS, cancellation.cancel, [too_slow])
    deadline.start()
    try:
        with Database(label, keywords, cancellation, {"transaction_read_only": "on"}) as ledger:
            if has_tables(ledger) and pending_migrations(ledger):
                raise EtlFeedError(
                    f"The tables of {label} are those of an earlier release. "
                    "The next run migrates them, and so does `airflow etl-feed migrate`."
                )
            yield ledger
    finally:
        deadline.cancel()
