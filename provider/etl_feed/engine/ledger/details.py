"""A run's audit rows and rejects, for the monitoring page. It only reads."""

from typing import Any

from etl_feed.engine.database import Database

Row = dict[str, Any]

_STEPS = """
    SELECT name, status, started_at, finished_at, message FROM etl_feed.audit
    WHERE run_id = %s AND level = 'step' ORDER BY id
"""
# A retry writes a table again, and its last attempt is the one in the file.
_TABLES = """
    SELECT name, status, rows_read, rows_written, rows_deleted, rows_failed, write_rows_per_second AS rate,
           extract(epoch FROM finished_at - started_at)::float8 AS seconds, coalesce(batches, 0) AS batches
    FROM etl_feed.audit
    LEFT JOIN (SELECT name, count(DISTINCT batch_id) AS batches FROM etl_feed.audit
               WHERE run_id = %(run)s AND level = 'batch' AND status = 'FINISHED' GROUP BY name) b USING (name)
    WHERE id IN (SELECT max(id) FROM etl_feed.audit WHERE run_id = %(run)s AND level = 'table' GROUP BY name)
    ORDER BY id
"""
_TOTALS = """
    SELECT rows_read, rows_written, rows_succeeded, rows_failed, read_rows_per_second, write_rows_per_second
    FROM etl_feed.audit WHERE run_id = %s AND level = 'run'
"""
_REJECT_CAUSES = """
    SELECT target, column_name, error_code, refused, count(*) AS rows FROM etl_feed.reject
    WHERE run_id = %s GROUP BY 1, 2, 3, 4 ORDER BY rows DESC, 1, 2, 3
"""
_REJECTS = """
    SELECT target, array_to_string(key::text[], ', ', 'NULL') AS key, column_name, message, refused, open
    FROM (SELECT * FROM etl_feed.reject WHERE run_id = %s ORDER BY refused DESC, target, key LIMIT %s) j
"""


def steps(ledger: Database, run_id: int) -> list[Row]:
    return ledger.records(_STEPS, [run_id])


def tables(ledger: Database, run_id: int) -> list[Row]:
    return ledger.records(_TABLES, {"run": run_id})


def totals(ledger: Database, run_id: int) -> Row:
    return next(iter(ledger.records(_TOTALS, [run_id])), {})


def reject_causes(ledger: Database, run_id: int) -> list[Row]:
    return ledger.records(_REJECT_CAUSES, [run_id])


def rejects(ledger: Database, run_id: int, most: int) -> list[Row]:
    return ledger.records(_REJECTS, [run_id, most])
