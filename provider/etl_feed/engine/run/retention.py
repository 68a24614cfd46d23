"""Removing old files and ledger rows, but none that a watermark or an unfinished delivery needs."""

import hashlib
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from etl_feed.engine.database import Database
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.ledger.deliveries import delivery_of
from etl_feed.engine.ledger.pruning import checksums_under_names, forget_run, spent_runs
from etl_feed.engine.ledger.runs import Run, find_run, find_stream, now
from etl_feed.engine.ledger.watermarks import prune_watermarks
from etl_feed.engine.model.manifest import manifest_name
from etl_feed.engine.model.records import StoredFile
from etl_feed.engine.parcel.files import Folders, copies, was_replaced


@dataclass
class Pruned:
    runs: int = 0
    files: list[Path] = field(default_factory=list)
    size: int = 0


def remove_old(ledger: Database, feed: TenantFeed, older_than: timedelta, *, dry_run: bool = False) -> Pruned:
    pruned = Pruned()
    stream_id, before = find_stream(ledger, feed.feed, feed.tenant), now(ledger) - older_than
    for run in filter(None, (find_run(ledger, id=run_id) for run_id in spent_runs(ledger, stream_id, before))):
        files = files_of(ledger, run, run.log_path or Folders(feed).log(run.started_at))
        size = sum(path.stat().st_size for path in files)
        if dry_run or forget_run(ledger, run, before):
            pruned.runs, pruned.size = pruned.runs + 1, pruned.size + size
            pruned.files += files
            for path in () if dry_run else files:
                path.unlink(missing_ok=True)
    if not dry_run:
        prune_watermarks(ledger, stream_id, before)
    return pruned


def files_of(ledger: Database, run: Run, log: Path | None, *, with_its_stream: bool = False) -> list[Path]:
    """Those that can go with the run, or when all the runs of its stream go."""
    found = list(log.parent.glob(f"{log.stem}*")) if log else []
    for parcel in filter(None, (run.export.file if run.export else None, run.parcel)):
        others = checksums_under_names(
            ledger, run, (file.path for file in parcel.parts), of_other_feeds=with_its_stream
        )
        for file in parcel.parts:
            found += _copies_of(file, others[file.path], with_its_stream)
    if delivery := delivery_of(ledger, run):  # its manifest may have been moved aside too
        text, path = delivery.manifest.encode(), delivery.file.path.with_name(delivery.manifest_name)
        found += copies(StoredFile(path=path, size=len(text), sha256=hashlib.sha256(text).hexdigest()))
    return [path for path in dict.fromkeys(found) if path.is_file()]


def _copies_of(file: StoredFile, others: list[str | None], with_its_stream: bool) -> list[Path]:
    """With a fixed to_file, the name may belong to another run by now, even of another feed or with the same bytes."""
    spare = list(copies(file))[others.count(file.sha256) :] if others or was_replaced(file) else [file.path]
    own = spare if with_its_stream else spare[-1:]
    if file.path in own:
        own.append(file.path.with_name(manifest_name(file.name)))
        if file.name.endswith(".zip.pgp"):
            own.append(file.path.with_suffix(""))
    return own
