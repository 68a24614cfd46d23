"""Removing old files and ledger rows, but none that a watermark or an unfinished delivery needs."""

from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from etl_feed.engine.database import Database
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.ledger.runs import Run, find_runs, find_stream, now
from etl_feed.engine.ledger.watermarks import prune_watermarks
from etl_feed.engine.model.records import StoredFile
from etl_feed.engine.parcel.files import Folders, copies, was_replaced

# The newest run is kept for `status`, the newest delivery for the next manifest's `previous`.
_SPENT = """
    stream_id = %(stream)s AND status <> 'RUNNING' AND finished_at < %(before)s
    AND id <> (SELECT max(id) FROM etl_feed.run WHERE stream_id = %(stream)s AND purpose = 'feed')
    AND id NOT IN (SELECT run_id FROM etl_feed.reject WHERE stream_id = %(stream)s AND open)
    AND id NOT IN (
        SELECT run_id FROM etl_feed.delivery WHERE stream_id = %(stream)s AND (
            stage <> 'done' OR sequence = (
                SELECT max(sequence) FROM etl_feed.delivery WHERE stream_id = %(stream)s AND state = 'delivered'
            )
        )
    )
"""
_SAME_NAME = """
    SELECT DISTINCT ON (r.id) file ->> 'sha256'
    FROM etl_feed.run r JOIN etl_feed.stream s ON s.id = r.stream_id,
         unnest(ARRAY[export -> 'file', parcel, jsonb_build_object('path', job_file)]) file
    WHERE s.tenant = %s AND r.id <> %s AND file ->> 'path' = %s ORDER BY r.id, 1
"""


@dataclass
class Pruned:
    runs: int = 0
    files: list[Path] = field(default_factory=list)
    size: int = 0


def prune(ledger: Database, feed: TenantFeed, older_than: timedelta, *, dry_run: bool = False) -> Pruned:
    pruned = Pruned()
    stream_id, before = find_stream(ledger, feed.feed, feed.tenant), now(ledger) - older_than
    names: dict[str, object] = {"stream": stream_id, "before": before}
    for (run_id,) in ledger.rows(f"SELECT id FROM etl_feed.run WHERE {_SPENT} ORDER BY id", names):
        files = [path for run in find_runs(ledger, "id = %s", run_id) for path in _files_of(ledger, run, feed)]
        size = sum(path.stat().st_size for path in files)
        if dry_run or _forget(ledger, run_id, names):
            pruned.runs, pruned.size = pruned.runs + 1, pruned.size + size
            pruned.files += files
            for path in () if dry_run else files:
                path.unlink(missing_ok=True)
    if not dry_run:
        prune_watermarks(ledger, stream_id, before)
    return pruned


def _forget(ledger: Database, run_id: int, names: dict[str, object]) -> bool:
    with ledger.transaction():
        # Under the stream's lock, the run can be neither resumed nor resent meanwhile.
        ledger.execute("SELECT FROM etl_feed.stream WHERE id = %(stream)s FOR UPDATE", names)
        gone = ledger.rows(
            f"DELETE FROM etl_feed.run WHERE id = %(run)s AND {_SPENT} RETURNING delivered_at", {**names, "run": run_id}
        )
        if gone and gone[0][0] is None:  # without their run, its marks would pass for delivered
            ledger.execute(
                """UPDATE etl_feed.mirror_key SET sent_by = NULL WHERE sent_by = %(run)s
                   AND mirror_id IN (SELECT id FROM etl_feed.mirror WHERE stream_id = %(stream)s)""",
                {**names, "run": run_id},
            )
    return bool(gone)


def _files_of(ledger: Database, run: Run, feed: TenantFeed) -> list[Path]:
    log = run.log_path or Folders(feed).log(run.started_at)
    found = [path for path in log.parent.glob(f"{log.stem}*") if path.is_file()]
    for file in filter(None, (run.export.file if run.export else None, run.parcel)):
        found += _copies_of(ledger, run, file)
    return [path for path in dict.fromkeys(found) if path.is_file()]


def _copies_of(ledger: Database, run: Run, file: StoredFile) -> list[Path]:
    """With a fixed to_file, the name may belong to another run by now, even of another feed or with the same bytes."""
    others = [checksum for (checksum,) in ledger.rows(_SAME_NAME, [run.tenant, run.id, str(file.path)])]
    own = list(copies(file))[others.count(file.sha256) :][-1:] if others or was_replaced(file) else [file.path]
    if file.path in own:
        own.append(file.path.with_name(f"{file.name}.manifest.json"))
        if file.name.endswith(".zip.pgp"):
            own.append(file.path.with_suffix(""))
    return own
