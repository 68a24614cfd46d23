"""Removing runs that nothing needs any more."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from etl_feed.engine.database import Database
from etl_feed.engine.ledger.runs import Run

# The newest run is kept for `status`, the newest delivery for the next manifest's `previous`, and the newest
# scheduled one for `send_every`.
_SPENT = """
    stream_id = %(stream)s AND status <> 'RUNNING' AND finished_at < %(before)s
    AND id <> (SELECT max(id) FROM etl_feed.run WHERE stream_id = %(stream)s AND purpose = 'feed')
    AND id IS DISTINCT FROM (
        SELECT max(id) FROM etl_feed.run JOIN etl_feed.delivery d ON d.run_id = id
        WHERE run.stream_id = %(stream)s AND due_at IS NOT NULL AND state = 'delivered'
    )
    AND id NOT IN (
        SELECT run_id FROM etl_feed.delivery WHERE stream_id = %(stream)s AND (
            stage <> 'done' OR sequence = (
                SELECT max(sequence) FROM etl_feed.delivery WHERE stream_id = %(stream)s AND state = 'delivered'
            )
        )
    )
"""
# Its open rejects pass to the newest run.
_FORGET = """
    UPDATE etl_feed.reject
    SET run_id = (SELECT max(id) FROM etl_feed.run WHERE stream_id = %(stream)s AND purpose = 'feed')
    WHERE run_id = %(run)s AND open;
    DELETE FROM etl_feed.chunk WHERE stream_id = %(stream)s AND run_id = %(run)s;
    DELETE FROM etl_feed.run WHERE id = %(run)s
"""
_SAME_NAME = """
    SELECT DISTINCT ON (r.id, file ->> 'path') file ->> 'path', file ->> 'sha256'
    FROM etl_feed.run r JOIN etl_feed.stream s ON s.id = r.stream_id,
         unnest(ARRAY[export -> 'file', parcel, jsonb_build_object('path', job_file)]) first,
         jsonb_array_elements(jsonb_build_array(first) || coalesce(first -> 'rest', '[]')) file
    WHERE s.tenant = %s AND r.id <> %s AND NOT (%s AND s.id = %s) AND file ->> 'path' = ANY (%s)
    ORDER BY r.id, 1, 2
"""


def spent_runs(ledger: Database, stream_id: int | None, before: datetime) -> list[int]:
    rows = ledger.rows(
        f"SELECT id FROM etl_feed.run WHERE {_SPENT} ORDER BY id", {"stream": stream_id, "before": before}
    )
    return [run_id for (run_id,) in rows]


def forget_run(ledger: Database, run: Run, before: datetime) -> bool:
    """Unless it is no longer spent."""
    names = {"stream": run.stream_id, "before": before, "run": run.id}
    with ledger.transaction():
        # Under the stream's lock, the run can be neither resumed nor resent meanwhile.
        ledger.execute("SELECT FROM etl_feed.stream WHERE id = %(stream)s FOR UPDATE", names)
        spent = ledger.rows(f"SELECT FROM etl_feed.run WHERE id = %(run)s AND {_SPENT} FOR UPDATE", names)
        if spent:
            ledger.execute(_FORGET, names)
    return bool(spent)


def checksums_under_names(
    ledger: Database, run: Run, paths: Iterable[Path], *, of_other_feeds: bool = False
) -> defaultdict[Path, list[str | None]]:
    """Of the files that the tenant's other runs, of any feed, have kept at these paths."""
    found = defaultdict[Path, list[str | None]](list)
    for path, checksum in ledger.rows(
        _SAME_NAME, [run.tenant, run.id, of_other_feeds, run.stream_id, [*map(str, paths)]]
    ):
        found[Path(path)].append(checksum)
    return found
