"""The rows that a receiver lacks, or has with a reference set to NULL. A run stores only how that list changes."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice
from typing import NamedTuple

from etl_feed.engine.database import Database
from etl_feed.engine.ledger.runs import Run

_ROWS_A_STATEMENT = 5000


class Reject(NamedTuple):
    target: str
    key: str  # the text of an array
    column: str
    code: str
    message: str
    refused: bool = True  # false: the row goes, with NULL in this column


def open_rejects(ledger: Database, stream_id: int | None) -> defaultdict[str, list[Reject]]:
    """By target. Rejects repeat a few names and messages, of which one copy is kept."""
    by_target: defaultdict[str, list[Reject]] = defaultdict(list)
    for keys, target, *facts in ledger.rows(
        """SELECT array_agg(key), target, column_name, error_code, message, refused
           FROM etl_feed.reject WHERE stream_id = %s AND open GROUP BY 2, 3, 4, 5, 6""",
        [stream_id],
    ):
        by_target[target] += [Reject(target, key, *facts) for key in keys]
    return by_target


def record_rejects(ledger: Database, run: Run, new: Collection[Reject], mended: Collection[Reject]) -> None:
    """Both take effect when the run is delivered."""
    ledger.execute(
        """DELETE FROM etl_feed.reject WHERE run_id = %(run)s AND NOT open;
           UPDATE etl_feed.reject SET closed_by = NULL WHERE stream_id = %(stream)s AND open AND closed_by = %(run)s""",
        {"run": run.id, "stream": run.stream_id},
    )
    for columns in _in_columns(new):
        ledger.execute(
            """INSERT INTO etl_feed.reject (run_id, stream_id, target, key, column_name, error_code, message, refused)
               SELECT %s, %s, * FROM unnest(%s, %s, %s, %s, %s, %s)""",
            [run.id, run.stream_id, *columns],
        )
    for columns in _in_columns(mended):
        ledger.execute(
            """SET LOCAL enable_nestloop = off;
               UPDATE etl_feed.reject SET closed_by = %s WHERE stream_id = %s AND open
               AND (target, key, column_name, error_code, message, refused)
                   IN (SELECT * FROM unnest(%s, %s, %s, %s, %s, %s));
               RESET enable_nestloop""",
            [run.id, run.stream_id, *columns],
        )


def close_for_other_tables(ledger: Database, run: Run, targets: Collection[str]) -> None:
    """Nothing could mend those of a table that has left the feed. If it returns, its rows are judged again."""
    ledger.execute(
        "UPDATE etl_feed.reject SET closed_by = %s WHERE stream_id = %s AND open AND target <> ALL(%s)",
        [run.id, run.stream_id, list(targets)],
    )


def settle_rejects(ledger: Database, run: Run) -> None:
    ledger.execute(
        """DELETE FROM etl_feed.reject WHERE stream_id = %(stream)s AND open AND closed_by = %(run)s AND NOT refused;
           UPDATE etl_feed.reject SET open = false WHERE stream_id = %(stream)s AND open AND closed_by = %(run)s;
           UPDATE etl_feed.reject SET open = true WHERE run_id = %(run)s AND closed_by IS NULL""",
        {"stream": run.stream_id, "run": run.id},
    )


def _in_columns(rejects: Iterable[Reject]) -> Iterable[list[list[object]]]:
    rows = iter(rejects)
    while columns := [list(column) for column in zip(*islice(rows, _ROWS_A_STATEMENT), strict=True)]:
        yield columns
